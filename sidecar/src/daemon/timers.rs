//! Periodic work. Each sandbox is sampled on its own one-second schedule, which spreads the cost.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::FutureExt;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use sidecar_core::model::{CgroupId, Moment, Observation, RunState, text};

use super::{BEAT, Daemon, Done};
use crate::kernel;
use crate::sandbox::Host;

const SECOND: Duration = Duration::from_secs(1);
const SAVE_EVERY: Duration = Duration::from_secs(10);
/// How long a removed container's name is kept for events that are still on their way.
const NAME_KEPT: Duration = Duration::from_secs(30);
/// How long one turn may spend sampling, and so how long sampling can delay a hit.
const SAMPLING: Duration = Duration::from_millis(2);

/// The wall clock's time when the monotonic clock read 0.
fn clock_origin() -> Timestamp {
    let wall = Timestamp::now();
    wall.checked_sub(Duration::from_nanos(kernel::now().0)).unwrap_or(wall)
}

pub struct Timers {
    /// The sandboxes that wait to be sampled.
    pub due: VecDeque<CgroupId>,
    /// Since when pinned probes of another layout have waited to be unloaded.
    pub others_wait_since: Option<Moment>,
    clock_origin: Timestamp,
    second: Moment,
    saved: Moment,
    host: (Moment, Host),
}

impl Timers {
    pub fn new(now: Moment) -> Self {
        Self {
            due: VecDeque::new(),
            others_wait_since: None,
            clock_origin: clock_origin(),
            second: Moment::default(),
            saved: now,
            host: (now, Host::read()),
        }
    }

    /// The host's figures, read since any sandbox's last sample. Stale free space would hide that a disk is filling.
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
        crate::panics::if_a_test_asks("turn");
        self.probes.tables.control.last_beat.set(now.0);
        self.check_panics();
        let new_second = now.since(self.timers.second) >= SECOND;
        if new_second {
            self.timers.second = now;
            kernel::send_canary();
        }
        // End a sandbox a turn after its cgroup is removed, so that its last events are read from the rings first.
        let removed: Vec<CgroupId> = self
            .watched
            .iter()
            .filter(|(_, watched)| watched.removed.is_some())
            .map(|(&id, _)| id)
            .collect();
        self.take_events();
        self.take_traces(None);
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
        let (has_room, mut tripped) = (self.timers.due.is_empty(), Vec::new());
        for (&cgroup, watched) in self.watched.iter().filter(|(_, one)| one.removed.is_none()) {
            if has_room && now.since(watched.sampled) + BEAT / 2 >= SECOND {
                self.timers.due.push_back(cgroup);
            } else if self.pipeline.breaker(cgroup).is_some_and(|breaker| breaker.trip().is_some())
            {
                tripped.push(cgroup);
            }
        }
        tripped.into_iter().for_each(|cgroup| self.look_at(cgroup, now));
        self.retire_other_sets(now, false);
        while let Some((_, slot)) =
            self.slots_in_grace.pop_front_if(|(since, _)| now.since(*since) >= BEAT)
        {
            self.probes.tables.recycle(slot);
        }
        self.take_baseline_changes();
        if new_second {
            self.every_second(now);
        }
        self.announce_readiness();
    }

    /// Samples some of the sandboxes that are due.
    pub(super) fn sample_some(&mut self) {
        let began = kernel::now();
        while let Some(cgroup) = self.timers.due.pop_front() {
            let now = kernel::now();
            self.sample(cgroup, now);
            if now.since(began) > SAMPLING {
                break;
            }
        }
    }

    /// Logs a jump of the wall clock, which affects only the log's timestamps.
    fn check_clock(&mut self) {
        // Preemption between the two clock reads gives too early an origin, but rarely twice in a row.
        let origin = clock_origin().max(clock_origin());
        let step = origin.duration_since(std::mem::replace(&mut self.timers.clock_origin, origin));
        if step.abs() > SignedDuration::from_secs(1) {
            let way = if step.is_negative() { "back" } else { "forward" };
            let message = format!(
                "the wall clock stepped {way} by {}, and the log's times with it; its order, the limits and the baselines do not go by that clock",
                text::span(step.unsigned_abs())
            );
            self.record_own("clock", message, json!({ "step": step.as_secs_f64() }));
        }
    }

    fn every_second(&mut self, now: Moment) {
        self.check_clock();
        self.dismiss_unclaimed(now);
        self.engines.containers.retain(|_, container| {
            container.removed.is_none_or(|time| now.since(time) < NAME_KEPT)
        });
        self.traces.sweep(now);
        self.look_at_dormant();
        self.check_losses();
        self.check_recording();
        self.announce_lapse();
        self.save_what_is_missing();
        self.start_training();
        self.save_breakers();
        if now.since(self.timers.saved) >= SAVE_EVERY {
            self.timers.saved = now;
            self.save_baselines();
            kernel::release_memory();
        }
    }

    fn start_training(&mut self) {
        for (key, job) in self.pipeline.baselines().training_due() {
            let training = tokio::task::spawn_blocking(move || job.run());
            self.tasks.push(training.map(|models| Done::Trained(key, models.ok())).boxed_local());
        }
    }

    /// Reports a sandbox's run state to the pipeline, if it has changed or the breaker is open.
    pub(super) fn look_at(&mut self, cgroup: CgroupId, now: Moment) {
        let Some(watched) = self.watched.get_mut(&cgroup) else { return };
        // An unreadable state counts as unchanged: the sandbox has neither escaped nor been paused.
        let Some(state) = watched.look() else { return };
        // The probes' removal event can be lost, so check whether an empty cgroup still exists.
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
        // A sandbox that has used no CPU has not started or ended, and its engine reports a pause.
        let is_closed = self.pipeline.breaker(cgroup).is_some_and(|one| one.trip().is_none());
        let sampler = self.watched.get_mut(&cgroup).and_then(|watched| watched.sampler.as_mut());
        if !(is_closed && sampler.is_some_and(|sampler| sampler.rests())) {
            self.look_at(cgroup, now);
        }
        self.report_traffic(cgroup, now, false);
        self.check_trace(cgroup, now, false);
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
        self.push_thresholds(cgroup);
        self.note_standing(cgroup);
        if is_shelved && !self.is_busy(cgroup) {
            self.rematch(cgroup);
        }
    }
}
