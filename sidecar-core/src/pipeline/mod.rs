//! Observations in, records and commands out. It is pure, so `watch`, `run` and `replay` all run this same code.

mod alerts;
mod baselines;
mod coverage;
mod credentials;
mod dedup;
mod dormant;
mod events;
mod hosts;
mod learning;
mod sandbox;
mod standing;
mod status;
#[cfg(test)]
mod tests;
mod ticks;
mod wording;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub use baselines::Baselines;
pub use coverage::Shortfall;
pub use learning::Stall;
use sandbox::Sandbox;
use serde::{Deserialize, Serialize};
pub use standing::Standing;
pub use status::{BaselineStatus, SandboxStatus, SignalStatus, StatusView};

use crate::breaker::{Breaker, Order, Trip};
use crate::config::Route;
use crate::model::{
    Action, AlertId, Arrival, Body, CgroupId, Means, Moment, Observation, Report, ResponseRecord,
    RunState, SandboxRef,
};
use crate::policy::Rulebook;

/// The most contained sandboxes that are remembered while they do not run. Past it, the oldest is forgotten.
const MAX_DORMANT: usize = 4096;

/// What the pipeline wants done.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Add a record to the journal.
    Record {
        /// When it happened.
        time: Moment,
        /// The sandbox that it is about.
        sandbox: Option<Arc<SandboxRef>>,
        /// What it says.
        body: Body,
    },
    /// Cut a sandbox's network.
    Cut(CgroupId),
    /// Restore a sandbox's network, continue the processes that the probes stopped, and reset its rule counters.
    Release(CgroupId),
    /// Carry out an action, and tell [`Pipeline::finish`] how it went.
    Act {
        /// The sandbox to act on.
        cgroup: CgroupId,
        /// The action.
        action: Action,
        /// What paused the sandbox, if sidecar paused it.
        paused_by: Option<Means>,
    },
    /// Answer a person's request.
    Reply(u64, Result<ResponseRecord, String>),
}

/// What a resume does about the finding that tripped the breaker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResumeOptions {
    /// Whether the baseline takes the behaviour as normal.
    pub accept: bool,
    /// For how much running time the finding is only `info`.
    pub mute: Option<Duration>,
}

/// A sandbox whose breaker is open.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contained {
    /// The sandbox.
    pub sandbox: SandboxRef,
    /// Why its breaker is open.
    pub trip: Trip,
    /// How to reach the sandbox to resume it. `None` in state saved by an older daemon.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route: Option<Route>,
}

impl Contained {
    /// Whether the sandbox's next run is contained too. One that was to be killed starts afresh.
    fn outlasts_run(&self) -> bool {
        self.trip.action == Action::Pause
    }
}

/// The thresholds that the probes keep for a sandbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Thresholds {
    /// A mask of the muted rules, for which the probes must not stop the sandbox.
    pub muted: u64,
    /// Whether credential exfiltration is muted, so that the probes must not stop the sandbox for it.
    pub may_send_credentials: bool,
    /// The most live tasks that it may have.
    pub task_ceiling: Option<u64>,
    /// The most bytes that the sandbox may send, counted from when monitoring began.
    pub byte_ceiling: Option<u64>,
}

/// The state that the steps of the pipeline share, whichever sandbox they work on.
struct SharedState {
    rulebook: Arc<Rulebook>,
    baselines: Baselines,
    dry_run: bool,
    last_alert: AlertId,
    effects: Vec<Effect>,
    /// The sandboxes whose open flows should be logged.
    tripped: BTreeSet<CgroupId>,
}

/// The context for processing one sandbox at one moment.
struct Turn<'a> {
    sandbox: &'a mut Sandbox,
    shared: &'a mut SharedState,
    now: Moment,
}

/// The state of every sandbox under watch, and their baselines.
pub struct Pipeline {
    sandboxes: BTreeMap<CgroupId, Sandbox>,
    /// Contained sandboxes that have no `Breaker` in this pipeline, oldest first.
    dormant: Vec<Contained>,
    /// The run state of each dormant sandbox that still has processes, by id.
    lasting: BTreeMap<String, RunState>,
    shared: SharedState,
}

impl Pipeline {
    /// An empty pipeline. The sandboxes in `contained` are contained again when they appear.
    pub fn new(
        rulebook: Arc<Rulebook>,
        baselines: Baselines,
        contained: Vec<Contained>,
        dry_run: bool,
    ) -> Self {
        let shared = SharedState {
            rulebook,
            baselines,
            dry_run,
            last_alert: AlertId(0),
            effects: Vec::new(),
            tripped: BTreeSet::new(),
        };
        Self { sandboxes: BTreeMap::new(), dormant: contained, lasting: BTreeMap::new(), shared }
    }

    /// Takes the effects queued since the last call.
    pub fn effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.shared.effects)
    }

    /// The sandboxes that have had a critical alert or been cut off since the last call. A paused sandbox's flows do
    /// not end, so what they have carried should be logged now.
    pub fn take_tripped(&mut self) -> BTreeSet<CgroupId> {
        std::mem::take(&mut self.shared.tripped)
    }

    /// The baselines.
    pub fn baselines(&mut self) -> &mut Baselines {
        &mut self.shared.baselines
    }

    fn turn(&mut self, cgroup: CgroupId, now: Moment, step: impl FnOnce(&mut Turn<'_>)) {
        if let Some(sandbox) = self.sandboxes.get_mut(&cgroup) {
            let mut turn = Turn { sandbox, shared: &mut self.shared, now };
            step(&mut turn);
            turn.follow_breaker();
        }
    }

    /// Processes an observation of the sandbox in `cgroup`, made at `time`.
    pub fn observe(&mut self, time: Moment, cgroup: CgroupId, observation: Observation) {
        let ends = matches!(observation, Observation::Ended(_));
        if let Observation::Started(arrival) = &observation {
            self.admit(time, cgroup, arrival);
        }
        self.turn(cgroup, time, |turn| turn.take(observation));
        if ends {
            self.shared.tripped.remove(&cgroup);
        }
        if ends
            && let Some(sandbox) = self.sandboxes.remove(&cgroup)
            && let Some(contained) = sandbox.contained().filter(Contained::outlasts_run)
        {
            self.dormant.drain(..(self.dormant.len() + 1).saturating_sub(MAX_DORMANT));
            self.dormant.push(contained);
        }
    }

    fn admit(&mut self, now: Moment, cgroup: CgroupId, arrival: &Arrival) {
        let Some(profile) = self.shared.rulebook.profile_for(&arrival.description) else { return };
        let is_it = |sandbox: &SandboxRef| sandbox.is(&arrival.description);
        let place = self.dormant.iter().position(|contained| is_it(&contained.sandbox));
        let dormant =
            place.filter(|_| !self.shared.dry_run).map(|place| self.dormant.remove(place));
        // A restart's new cgroup can come before the last events of the old one.
        let ending = || {
            let runs = self.sandboxes.values().filter(|run| is_it(&run.reference));
            runs.filter_map(Sandbox::contained).find(Contained::outlasts_run)
        };
        let breaker = match dormant.or_else(ending) {
            Some(contained) => Breaker::reopened(contained.trip, now),
            None => Breaker::new(self.shared.dry_run),
        };
        let key =
            self.shared.baselines.key_for(&profile, &sandbox::baseline_image(&arrival.description));
        self.sandboxes.insert(cgroup, Sandbox::new(cgroup, arrival, profile, key, breaker));
        // The kernel numbers cgroups in the order in which they are made.
        let runs = self.sandboxes.values_mut().filter(|run| is_it(&run.reference));
        runs.rev().skip(1).for_each(|earlier| earlier.is_superseded = true);
    }

    /// Takes the outcome of an [`Effect::Act`].
    pub fn finish(&mut self, now: Moment, cgroup: CgroupId, report: Report) {
        self.turn(cgroup, now, |turn| {
            turn.sandbox.state = report.state;
            turn.sandbox.breaker.finish(report, now);
        });
    }

    /// Handles an action that a user requested for the sandbox in `cgroup`.
    pub fn ask(&mut self, cgroup: CgroupId, order: Order, options: ResumeOptions) {
        if let (Some(request), false) = (order.request, self.sandboxes.contains_key(&cgroup)) {
            let refusal = "the sandbox is no longer watched; see `sidecar status`".into();
            self.shared.effects.push(Effect::Reply(request, Err(refusal)));
        }
        self.turn(cgroup, order.since, |turn| {
            if order.action == Action::Resume {
                turn.apply_resume_options(options, &order.by);
            }
            turn.sandbox.breaker.ask(order, turn.now);
        });
    }

    /// Every sandbox whose breaker is open.
    pub fn contained(&self) -> impl Iterator<Item = Contained> {
        self.dormant.iter().cloned().chain(self.sandboxes.values().filter_map(Sandbox::contained))
    }

    /// The breaker of the sandbox in `cgroup`.
    pub fn breaker(&self, cgroup: CgroupId) -> Option<&Breaker> {
        self.sandboxes.get(&cgroup).map(|sandbox| &sandbox.breaker)
    }

    /// The thresholds that the probes should keep for the sandbox in `cgroup`.
    pub fn thresholds(&self, cgroup: CgroupId) -> Thresholds {
        self.sandboxes.get(&cgroup).map(Sandbox::thresholds).unwrap_or_default()
    }

    /// Puts every sandbox under a new rulebook. One that it does not match keeps its profile until it is ended.
    pub fn reload(&mut self, now: Moment, rulebook: Arc<Rulebook>) {
        self.shared.rulebook = rulebook;
        for cgroup in self.sandboxes.keys().copied().collect::<Vec<_>>() {
            self.turn(cgroup, now, |turn| turn.match_profile());
        }
    }

    /// Writes the alerts that are still waiting for deduplication.
    pub fn flush(&mut self, now: Moment) {
        for cgroup in self.sandboxes.keys().copied().collect::<Vec<_>>() {
            self.turn(cgroup, now, |turn| {
                turn.learn_last_event();
                turn.flush_alerts(true);
            });
        }
    }
}
