//! Periodic work. Each sandbox is sampled on its own one-second schedule, which spreads the cost.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use sidecar_core::detect::learned::{BaselineKey, Models};
use sidecar_core::model::{CgroupId, Moment, RunState, text};
use tokio::time::{Interval, MissedTickBehavior};

use super::health::Health;
use super::takeover::Takeover;
use crate::enforce::Paused;
use crate::enrol::Enrolment;
use crate::kernel;
use crate::watcher::Watcher;

/// How often the events that trigger no wake-up are read.
const TICK: Duration = Duration::from_millis(100);
const SECOND: Duration = Duration::from_secs(1);
const SAVE_EVERY: Duration = Duration::from_secs(10);
/// How long one turn may spend sampling, and so how long sampling can delay a hit.
const SAMPLING: Duration = Duration::from_millis(2);
/// How long a removed sandbox waits for the rings to be read empty.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Work whose time has come.
pub enum Due {
    Tick,
    Samples,
    /// A baseline's trained models, or `None` if the training panicked.
    Trained(BaselineKey, Option<Models>),
}

pub struct Schedule {
    ticks: Interval,
    /// The sandboxes that wait to be sampled.
    to_sample: VecDeque<CgroupId>,
    training: FuturesUnordered<LocalBoxFuture<'static, Due>>,
    clock_origin: Timestamp,
    last_second: Moment,
    last_save: Moment,
    /// Set at the first save, by when the start and the first samples are over.
    has_released_code: bool,
}

/// The wall clock's time when the monotonic clock read 0.
fn clock_origin() -> Timestamp {
    let wall = Timestamp::now();
    wall.checked_sub(Duration::from_nanos(kernel::now().0)).unwrap_or(wall)
}

impl Schedule {
    pub fn new() -> Self {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            ticks,
            to_sample: VecDeque::new(),
            training: FuturesUnordered::new(),
            clock_origin: clock_origin(),
            last_second: Moment::default(),
            last_save: kernel::now(),
            has_released_code: false,
        }
    }

    /// Waits for the next work. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Due {
        tokio::select! {
            _ = self.ticks.tick() => Due::Tick,
            () = tokio::task::yield_now(), if !self.to_sample.is_empty() => Due::Samples,
            Some(trained) = self.training.next() => trained,
        }
    }

    pub fn run(
        &mut self,
        due: Due,
        watcher: &mut Watcher,
        enrolment: &mut Enrolment,
        takeover: &mut Takeover,
        health: &mut Health,
    ) {
        match due {
            Due::Tick => {
                let now = kernel::now();
                crate::panics::if_a_test_asks("turn");
                health.check_panics(watcher);
                self.tick(watcher, enrolment, now);
                takeover.retire_when_due(watcher, enrolment, now);
                if now.since(self.last_second) >= SECOND {
                    self.last_second = now;
                    self.every_second(watcher, enrolment, now);
                    health.announce_lapse(watcher, enrolment);
                }
                health.announce_readiness(watcher, enrolment);
            }
            Due::Samples => self.sample_some(watcher),
            Due::Trained(key, Some(models)) => {
                watcher.pipeline.baselines().get_mut(&key).install(models)
            }
            Due::Trained(key, None) => {
                tracing::error!("the training for the baseline {key} failed")
            }
        }
    }

    fn tick(&mut self, watcher: &mut Watcher, enrolment: &mut Enrolment, now: Moment) {
        watcher.tick(now);
        // End a sandbox a turn after its cgroup is removed, so that its last events are read from the rings first.
        let removed = watcher.registry.sandboxes().filter_map(|one| Some((one.id, one.removed()?)));
        let removed: Vec<_> = removed.collect();
        enrolment.read_sources(watcher);
        for (id, time) in removed {
            watcher.sources.gateway().close(id);
            let is_drained = !watcher.sources.probes().has_backlog()
                && !watcher.sources.gateway().is_serving(id);
            if (is_drained || now.since(time) > DRAIN_TIMEOUT) && !watcher.is_busy(id) {
                watcher.end(id, now);
            }
        }
        let (has_room, mut paused) = (self.to_sample.is_empty(), Vec::new());
        for sandbox in watcher.registry.sandboxes().filter(|one| one.removed().is_none()) {
            if has_room && now.since(sandbox.sampled) + TICK / 2 >= SECOND {
                self.to_sample.push_back(sandbox.id);
            } else if watcher.is_tripped(sandbox.id)
                || sandbox.state == RunState::Paused && watcher.snapshots.follows(sandbox.id)
            {
                paused.push(sandbox.id);
            }
        }
        paused.into_iter().for_each(|id| watcher.look_at(id, now));
        watcher.outputs.state().take_changes(watcher.pipeline.baselines());
        watcher.outputs.report_exposure();
        watcher.outputs.update_sinks(&watcher.pipeline);
    }

    fn sample_some(&mut self, watcher: &mut Watcher) {
        let began = kernel::now();
        while let Some(id) = self.to_sample.pop_front() {
            let now = kernel::now();
            watcher.sample(id, now);
            if now.since(began) > SAMPLING {
                break;
            }
        }
    }

    fn every_second(&mut self, watcher: &mut Watcher, enrolment: &mut Enrolment, now: Moment) {
        self.check_clock(watcher);
        enrolment.expire(watcher, now);
        watcher.registry.containers_mut().sweep(now);
        watcher.pipeline.see_dormant(|one| Paused::from(one).look(&watcher.hierarchy));
        enrolment.recover(watcher);
        let Watcher { registry, pipeline, enforcer, outputs, snapshots, .. } = watcher;
        snapshots.tick(pipeline.contained().map(|one| one.sandbox.id), now);
        if outputs.check_recording() {
            enforcer.send_every_file(false);
            registry
                .sandboxes()
                .for_each(|it| enforcer.push_config(it, pipeline.thresholds(it.id)));
        }
        for (key, job) in pipeline.baselines().training_due() {
            let training = tokio::task::spawn_blocking(move || job.run());
            self.training.push(training.map(|models| Due::Trained(key, models.ok())).boxed_local());
        }
        outputs.state().save_what_is_missing(pipeline);
        outputs.state().save_breakers(pipeline);
        if now.since(self.last_save) >= SAVE_EVERY {
            self.last_save = now;
            outputs.state().save_baselines(pipeline.baselines());
            kernel::release_memory();
            if !std::mem::replace(&mut self.has_released_code, true) {
                kernel::release_code();
            }
        }
    }

    /// Logs a jump of the wall clock, which affects only the log's timestamps.
    fn check_clock(&mut self, watcher: &mut Watcher) {
        // Preemption between the two clock reads gives too early an origin, but rarely twice in a row.
        let origin = clock_origin().max(clock_origin());
        let step = origin.duration_since(std::mem::replace(&mut self.clock_origin, origin));
        if step.abs() > SignedDuration::from_secs(1) {
            let way = if step.is_negative() { "back" } else { "forward" };
            let message = format!(
                "the wall clock stepped {way} by {}, and the log's times with it; its order, the limits and the baselines do not go by that clock",
                text::span(step.unsigned_abs())
            );
            watcher.outputs.log_daemon("clock", message, json!({ "step": step.as_secs_f64() }));
        }
    }
}
