//! Stops the daemon, and decides what stays in the kernel.

use std::time::{Duration, Instant};

use serde_json::json;
use sidecar_common::slot::mode;
use sidecar_core::model::text::sandboxes;
use sidecar_core::model::{CgroupId, Level, RunState};

use super::Daemon;
use super::watched::Watched;
use crate::kernel;

/// How long a stop waits for the actions under way.
const TIME_TO_STOP: Duration = Duration::from_millis(500);
/// How long into a stop the sinks may still send, and the least time that they get.
const TIME_TO_SEND: Duration = Duration::from_millis(800);
const MIN_TIME_TO_SEND: Duration = Duration::from_millis(200);

/// Where records go that cannot be written to the state folder. It is writable under systemd and in the container too.
const RESCUE_FOLDER: &str = "/run/sidecar";

/// Which sandboxes the probes stay loaded for.
#[derive(Clone, Copy, PartialEq)]
enum Stay {
    Nobody,
    Contained,
    All,
}

impl Daemon {
    /// Finishes the actions under way, saves what has been learned and seals the log. The probes are unloaded, unless
    /// a sandbox is contained or the config says to keep enforcing.
    pub async fn stop(self) -> anyhow::Result<()> {
        let keep = self.rulebook.config.daemon.keep_enforcing;
        self.shut_down(keep).await
    }

    /// Like [`Self::stop`], but the probes go on enforcing, for the next daemon to take over.
    pub async fn hand_over(self) -> anyhow::Result<()> {
        self.shut_down(true).await
    }

    async fn shut_down(mut self, keep: bool) -> anyhow::Result<()> {
        let began = Instant::now();
        let settling = async {
            self.catch_up();
            self.run_until(|daemon| !daemon.awaits_engine()).await;
            self.settle().await;
        };
        let _ = tokio::time::timeout(TIME_TO_STOP, settling).await;
        self.stop_waiting();
        self.retire_other_sets(kernel::now(), true);
        let stay = match () {
            () if self.pins.is_none() => Stay::Nobody,
            () if keep => Stay::All,
            () if self.watched.keys().any(|&cgroup| self.must_stay_cut(cgroup)) => Stay::Contained,
            () => Stay::Nobody,
        };
        self.wind_down(stay);
        self.save_names();
        self.end_recording();
        self.save_baselines();
        self.finish_saving();
        self.announce_stop(stay);
        let unpinned = self.pins.take_if(|_| stay == Stay::Nobody).map(|pins| pins.remove());
        let closed = self.journal.close().map_err(|error| {
            match self.journal.rescue(RESCUE_FOLDER.as_ref()) {
                Some(Ok(file)) => {
                    anyhow::anyhow!("{error}; its newest records are kept in {}", file.display())
                }
                Some(Err(why)) => anyhow::anyhow!("{error}; its newest records are lost: {why}"),
                None => error.into(),
            }
        });
        self.sinks.finish((began + TIME_TO_SEND).max(Instant::now() + MIN_TIME_TO_SEND));
        unpinned
            .transpose()
            .map_err(|error| anyhow::anyhow!("cannot unpin the probes: {error}"))?;
        closed
    }

    fn must_stay_cut(&self, cgroup: CgroupId) -> bool {
        self.pipeline.breaker(cgroup).is_some_and(|breaker| breaker.trip().is_some())
            && self
                .watched
                .get(&cgroup)
                .is_some_and(|watched| watched.look() != Some(RunState::Stopped))
    }

    /// Processes the last events, and releases every sandbox that the probes do not stay loaded for.
    fn wind_down(&mut self, stay: Stay) {
        let now = kernel::now();
        self.probes.tables.control.last_beat.set(now.0);
        self.probes.tables.control.daemon.set(0);
        if stay != Stay::All {
            self.probes.tables.control.resting.set(1);
            let contained: Vec<_> = self.pipeline.contained().collect();
            let kept = contained.iter().filter(|_| stay == Stay::Contained);
            self.probes.tables.forget_all_but(kept.map(|one| one.sandbox.id.as_str()));
            self.release_provisional();
        }
        for cgroup in self.watched.keys().copied().collect::<Vec<_>>() {
            self.look_at(cgroup, now);
            let stays = stay == Stay::All || stay == Stay::Contained && self.must_stay_cut(cgroup);
            let Some(watched) = self.watched.get_mut(&cgroup) else { continue };
            if !stays {
                // A sandbox that is paused stays so, but nothing may be stopped from now on.
                watched.slot.config.flags.update(|flags| flags & !(mode::HOLD | mode::DENY));
                watched.release();
            }
            if watched.removed.is_some() || watched.state == RunState::Stopped && !stays {
                self.end(cgroup, now);
                continue;
            }
            let description = watched.description.clone();
            self.take_unsent_hits(cgroup, Level::Warning, now);
            self.report_traffic(cgroup, now, true);
            if !stays && stay == Stay::Contained {
                self.probes.tables.dismiss(cgroup);
                self.detach_from(&description);
                self.notes.forget(cgroup);
            }
        }
        self.pipeline.flush(now);
        self.apply_effects();
        self.save_breakers();
    }

    fn release_provisional(&mut self) {
        for (id, provisional) in std::mem::take(&mut self.provisional) {
            let cgroup = self.hierarchy.open(&provisional.path).ok();
            self.probes.tables.dismiss(id);
            Watched::release_slot(&provisional.slot, cgroup.as_ref(), false);
        }
    }

    fn announce_stop(&mut self, stay: Stay) {
        let contained = self.pipeline.contained().count();
        let left = match contained {
            0 => String::new(),
            _ => format!(", and leaves {} contained", sandboxes(contained)),
        };
        let probes = match stay {
            Stay::Nobody => "",
            _ if self.is_asked_to_unload => "; `sidecar unload` goes on from here",
            Stay::Contained => {
                "; the probes stay for those until the next start, or `sidecar unload`"
            }
            Stay::All => "; the probes go on enforcing until the next start, or `sidecar unload`",
        };
        let details = json!({ "contained": contained, "probes_stay": stay != Stay::Nobody });
        self.record_own("stop", format!("sidecar stopped{left}{probes}"), details);
    }
}
