//! The work that goes by the clock. Each sandbox is sampled on its own second, which spreads the cost.

use std::time::Duration;

use futures_util::FutureExt;
use sidecar_common::slot::order;

use super::{BEAT, Daemon, Done};
use crate::kernel;
use crate::model::{CgroupId, Level, Moment, Observation, RunState};
use crate::sandbox::Host;

const SECOND: Duration = Duration::from_secs(1);
const SAVE_EVERY: Duration = Duration::from_secs(10);
/// How long a removed container's name is kept for events that are still on their way.
const NAME_KEPT: Duration = Duration::from_secs(30);

pub struct Timers {
    second: Moment,
    saved: Moment,
    host: (Moment, Host),
}

impl Timers {
    pub fn new(now: Moment) -> Self {
        Self { second: Moment::default(), saved: now, host: (now, Host::read()) }
    }

    /// The host, as it was after any sandbox's last sample. Free space that stood still for one sample would hide
    /// that a disk is filling.
    pub fn host(&mut self, now: Moment) -> &Host {
        if now.since(self.host.0) + BEAT >= SECOND {
            self.host = (now, Host::read());
        }
        &self.host.1
    }
}

impl Daemon {
    pub(super) fn keep_time(&mut self) {
        let now = kernel::now();
        let new_second = now.since(self.timers.second) >= SECOND;
        if new_second {
            self.timers.second = now;
            kernel::send_canary();
        }
        // A sandbox ends only in a later turn than its cgroup, when the rings have given up its last events.
        let removed: Vec<CgroupId> = self
            .watched
            .iter()
            .filter(|(_, watched)| watched.removed.is_some())
            .map(|(&id, _)| id)
            .collect();
        self.take_events();
        for cgroup in removed {
            let overdue = self
                .watched
                .get(&cgroup)
                .and_then(|watched| watched.removed)
                .is_some_and(|time| now.since(time) > 5 * SECOND);
            if (!self.backlog || overdue) && !self.is_busy(cgroup) {
                self.end(cgroup, now);
            }
        }
        let live = self.watched.iter().filter(|(_, watched)| watched.removed.is_none());
        let live: Vec<(CgroupId, bool)> = live
            .map(|(&id, watched)| (id, now.since(watched.sampled) + BEAT / 2 >= SECOND))
            .collect();
        for (cgroup, due) in live {
            if due {
                self.sample(cgroup, kernel::now());
            } else if self.pipeline.breaker(cgroup).is_some_and(|breaker| breaker.trip().is_some())
            {
                self.look_at(cgroup, now);
            }
        }
        while let Some((_, slot)) =
            self.cooling.pop_front_if(|(since, _)| now.since(*since) >= BEAT)
        {
            self.probes.tables.recycle(slot);
        }
        if new_second {
            self.every_second(now);
        }
        self.announce_readiness();
    }

    fn every_second(&mut self, now: Moment) {
        self.dismiss_strangers(now);
        self.engines.containers.retain(|_, container| {
            container.removed.is_none_or(|time| now.since(time) < NAME_KEPT)
        });
        self.check_losses();
        self.check_recording();
        self.take_baseline_changes();
        self.start_training();
        self.save_breakers();
        if now.since(self.timers.saved) >= SAVE_EVERY {
            self.timers.saved = now;
            self.save_baselines();
        }
    }

    fn start_training(&mut self) {
        for (key, job) in self.pipeline.baselines().training_due() {
            let training = tokio::task::spawn_blocking(move || job.run());
            self.tasks.push(training.map(|models| Done::Trained(key, models.ok())).boxed_local());
        }
    }

    /// Tells the pipeline whether a sandbox runs, if that is news or its breaker is open.
    pub(super) fn look_at(&mut self, cgroup: CgroupId, now: Moment) {
        let Some(watched) = self.watched.get_mut(&cgroup) else { return };
        let state = watched.look();
        // The probes' event can be lost, but an empty cgroup can be asked.
        if state == RunState::Stopped
            && watched.cgroup.as_ref().is_none_or(|cgroup| !cgroup.exists())
        {
            watched.removed.get_or_insert(now);
        }
        let is_news = std::mem::replace(&mut watched.state, state) != state;
        if is_news || self.pipeline.breaker(cgroup).is_some_and(|breaker| breaker.trip().is_some())
        {
            self.observe(now, cgroup, Observation::Found(state));
        }
    }

    /// Hands the pipeline what a sandbox has done since its last sample.
    pub(super) fn sample(&mut self, cgroup: CgroupId, now: Moment) {
        self.look_at(cgroup, now);
        self.report_traffic(cgroup, now, false);
        let Some(watched) =
            self.watched.get_mut(&cgroup).filter(|watched| watched.removed.is_none())
        else {
            return;
        };
        watched.forget_held();
        let (news, sample) = watched.sample(self.timers.host(now), now);
        let is_shelved = watched.is_shelved;
        news.into_iter()
            .chain([Observation::Sampled(sample)])
            .for_each(|observation| self.observe(now, cgroup, observation));
        self.steer(cgroup);
        if is_shelved && !self.is_busy(cgroup) {
            self.rematch(cgroup);
        }
    }

    /// Takes in the last of what the sandboxes did, and leaves none held that its engine could not free.
    pub(super) fn wind_down(&mut self) {
        self.catch_up();
        let now = kernel::now();
        for cgroup in self.watched.keys().copied().collect::<Vec<_>>() {
            self.look_at(cgroup, now);
            let Some(watched) = self.watched.get_mut(&cgroup) else { continue };
            // A sandbox that is paused stays so, but nothing may be stopped from now on.
            watched.slot.orders.flags.update(|flags| flags & !order::HOLD);
            watched.release();
            if watched.removed.is_some() || watched.state == RunState::Stopped {
                self.end(cgroup, now);
            } else {
                self.take_folded(cgroup, Level::Warning, now);
                self.report_traffic(cgroup, now, true);
            }
        }
        self.pipeline.flush(now);
        self.apply_effects();
        self.save_breakers();
    }
}
