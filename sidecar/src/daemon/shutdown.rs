//! Stops the daemon, and decides what stays in the kernel.

use std::time::{Duration, Instant};

use serde_json::json;
use sidecar_core::model::text::sandboxes;
use sidecar_core::model::{CgroupId, Level, RunState};

use super::Daemon;
use crate::enforce::{doomed, hold};
use crate::enrol::Enrolment;
use crate::kernel;
use crate::registry::Sandbox;
use crate::store::names::SavedRun;
use crate::watcher::Watcher;

/// How long a stop waits for the actions under way.
const TIME_TO_STOP: Duration = Duration::from_millis(500);
/// How long into a stop the sinks may still send.
const TIME_TO_SEND: Duration = Duration::from_millis(800);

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
        let keep = self.watcher.rulebook.config.daemon.keep_enforcing;
        self.shut_down(keep).await
    }

    /// Like [`Self::stop`], but the probes go on enforcing, for the next daemon to take over.
    pub async fn hand_over(self) -> anyhow::Result<()> {
        self.shut_down(true).await
    }

    async fn shut_down(mut self, keep: bool) -> anyhow::Result<()> {
        let began = Instant::now();
        let settling = async {
            self.enrolment.catch_up(&mut self.watcher);
            self.run_until(|daemon| !daemon.enrolment.awaits_engine(&daemon.watcher)).await;
            self.settle().await;
            while awaits_gateway(&mut self.watcher) || self.is_saving() {
                self.step().await;
            }
        };
        let _ = tokio::time::timeout(TIME_TO_STOP, settling).await;
        let Self { watcher, enrolment, takeover, health, is_asked_to_unload, .. } = &mut self;
        enrolment.stop_waiting(watcher);
        takeover.retire(watcher);
        let stay = match () {
            () if !takeover.is_pinned() => Stay::Nobody,
            () if keep => Stay::All,
            () if watcher.registry.sandboxes().any(|it| must_stay_cut(watcher, it.id)) => {
                Stay::Contained
            }
            () => Stay::Nobody,
        };
        wind_down(watcher, enrolment, stay);
        if health.is_service() {
            save_names(watcher);
        }
        watcher.outputs.finish_saving(&mut watcher.pipeline);
        announce_stop(watcher, stay, *is_asked_to_unload);
        let unpinned = if stay == Stay::Nobody { takeover.unpin() } else { Ok(()) };
        let closed = self.watcher.outputs.close(began + TIME_TO_SEND);
        unpinned.map_err(|error| anyhow::anyhow!("cannot unpin the probes: {error}"))?;
        closed
    }
}

/// Whether the gateway has yet to report the last calls of a sandbox that has stopped.
fn awaits_gateway(Watcher { registry, sources, .. }: &mut Watcher) -> bool {
    registry.sandboxes().any(|it| {
        let is_last = sources.gateway().is_serving(it.id) && it.look() == Some(RunState::Stopped);
        is_last.then(|| sources.gateway().close(it.id)).is_some()
    })
}

fn must_stay_cut(watcher: &Watcher, id: CgroupId) -> bool {
    watcher.is_tripped(id)
        && watcher.registry.get(id).is_some_and(|sandbox| sandbox.look() != Some(RunState::Stopped))
}

/// Processes the last events, and releases every sandbox that the probes do not stay loaded for.
fn wind_down(watcher: &mut Watcher, enrolment: &mut Enrolment, stay: Stay) {
    let now = kernel::now();
    watcher.enforcer.stop(now, stay == Stay::All);
    if stay != Stay::All {
        let contained: Vec<_> = watcher.pipeline.contained().collect();
        let kept = contained.iter().filter(|_| stay == Stay::Contained);
        watcher.enforcer.withdraw_all_but(kept.map(|one| one.sandbox.id.as_str()));
        enrolment.release_all(watcher);
    }
    for id in watcher.registry.cgroups() {
        watcher.look_at(id, now);
        let stays = stay == Stay::All || stay == Stay::Contained && must_stay_cut(watcher, id);
        let Some(sandbox) = watcher.registry.get_mut(id) else { continue };
        doomed::end_all(&sandbox.slot, sandbox.cgroup.as_ref());
        hold::forget_held(sandbox);
        if !stays {
            // A sandbox that is paused stays so, but nothing may be stopped from now on.
            hold::disarm(&sandbox.slot);
            hold::release(sandbox);
        }
        if sandbox.removed().is_some() || sandbox.state == RunState::Stopped && !stays {
            watcher.end(id, now);
            continue;
        }
        let description = sandbox.description.clone();
        watcher.take_unsent_hits(id, Level::Warning, now);
        watcher.flush(id);
        if !stays && stay == Stay::Contained {
            watcher.enforcer.dismiss(id, None);
            watcher.enforcer.detach_network(&description);
        }
    }
    watcher.pipeline.flush(now);
    watcher.apply_effects();
    watcher.outputs.state().save_breakers(&watcher.pipeline);
}

/// Saves running sandboxes' DNS answers and spend for the next daemon.
fn save_names(watcher: &mut Watcher) {
    let saved = |Sandbox { id, description, names, .. }: &Sandbox| SavedRun {
        id: description.id.clone(),
        cgroup: *id,
        addresses: names.addresses().map(|address| (address, names.of(address).to_vec())).collect(),
        spend: watcher.pipeline.spend(*id).cloned(),
    };
    let sandboxes = watcher.registry.sandboxes().map(saved).collect();
    // Until the daemon has been ready, the engine may not have identified every sandbox that has names saved.
    watcher.outputs.state().save_names(sandboxes, !watcher.has_been_ready);
}

fn announce_stop(watcher: &mut Watcher, stay: Stay, is_unloading: bool) {
    let contained = watcher.pipeline.contained().count();
    let left = match contained {
        0 => String::new(),
        _ => format!(", and leaves {} contained", sandboxes(contained)),
    };
    let probes = match stay {
        Stay::Nobody => "",
        _ if is_unloading => "; `sidecar unload` goes on from here",
        Stay::Contained => "; the probes stay for those until the next start, or `sidecar unload`",
        Stay::All => "; the probes go on enforcing until the next start, or `sidecar unload`",
    };
    let details = json!({ "contained": contained, "probes_stay": stay != Stay::Nobody });
    watcher.outputs.log_daemon("stop", format!("sidecar stopped{left}{probes}"), details);
}
