//! Status reports on the pipeline's sandboxes and baselines.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Contained, Pipeline, Sandbox, SharedState, Shortfall, Stall};
use crate::breaker::Position;
use crate::detect::learned::{Baseline, BaselineKey, ThingKind};
use crate::model::{CgroupId, Coverage, Level, Moment, Readings, RunState, SandboxRef, Signal};

/// One sandbox, now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SandboxStatus {
    /// The sandbox's identity.
    #[serde(flatten)]
    pub sandbox: SandboxRef,
    /// Whether it runs.
    pub state: RunState,
    /// The breaker's state.
    pub breaker: Position,
    /// Whether its breaker is open and it has been seen to be paused.
    pub contained: bool,
    /// The rule, limit or signal that tripped the breaker.
    pub cause: Option<String>,
    /// Why the breaker is open.
    pub reason: Option<String>,
    /// Its baseline.
    pub baseline: Option<BaselineStatus>,
    /// For each event type, how well it is monitored and enforced.
    pub coverage: Coverage,
    /// The rules, limits and guards that cannot apply to the sandbox, or cannot deny there.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub shortfalls: BTreeMap<String, Shortfall>,
    /// How many alerts it has had.
    pub alerts: BTreeMap<Level, u64>,
    /// The signals over the last second. Unavailable ones are left out.
    pub signals: BTreeMap<Signal, SignalStatus>,
    /// Each signal summed over its life, or for a gauge its peak.
    pub totals: BTreeMap<String, serde_json::Number>,
    /// How often it has made each syscall.
    pub syscalls: BTreeMap<String, u64>,
}

/// One signal of one sandbox, against its baseline.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SignalStatus {
    /// What it read in the last second.
    pub value: f64,
    /// What it usually reads.
    pub expected: Option<f64>,
    /// The lower edge of its usual band.
    pub low: Option<f64>,
    /// The upper edge.
    pub high: Option<f64>,
    /// Its Z-score, once the baseline is warm.
    pub score: Option<f64>,
}

/// One baseline, now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BaselineStatus {
    /// Its profile.
    pub profile: String,
    /// Its image.
    pub image: String,
    /// Whether its rates raise alerts.
    pub warm: bool,
    /// The seconds of activity that it has learned from.
    pub learned: f64,
    /// The seconds that it needs to be warm.
    pub warmup: f64,
    /// Whether its rate alerts are barred from tripping breakers for now, because they tripped too many.
    pub disarmed: bool,
    /// Why the baseline is not learning, if it is stalled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stalled: Option<Stall>,
    /// The novelty sets that are full. New items of these kinds are neither learned nor reported.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub full: Vec<ThingKind>,
}

impl BaselineStatus {
    /// The baseline's state in a word or two, with the reason if it is stalled or full.
    pub fn warmth(&self) -> String {
        let state = match (self.disarmed, self.warm) {
            (true, _) => "disarmed".into(),
            (false, true) => "warm".into(),
            (false, false) => {
                format!("learning {:.0}%", (100.0 * self.learned / self.warmup).floor())
            }
        };
        let full: Vec<_> = self.full.iter().map(|kind| kind.name()).collect();
        match self.stalled {
            Some(stall) => format!("{state} (stalled: {})", stall.reason()),
            None if !full.is_empty() => format!("{state} (full: {})", full.join(", ")),
            None => state,
        }
    }
}

/// A borrowed view of one sandbox's status.
pub struct StatusView<'a> {
    /// Its cgroup.
    pub cgroup: CgroupId,
    /// The sandbox's identity.
    pub sandbox: &'a SandboxRef,
    /// Whether it runs.
    pub state: RunState,
    /// The breaker's state.
    pub breaker: Position,
    /// For each event type, how well it is monitored and enforced.
    pub coverage: &'a Coverage,
    /// The signals over the last second.
    pub readings: &'a Readings,
    /// Each signal summed over its life, or for a gauge its peak.
    pub totals: &'a BTreeMap<Signal, f64>,
}

impl Pipeline {
    /// A view of every monitored sandbox.
    pub fn glances(&self) -> impl Iterator<Item = StatusView<'_>> {
        self.sandboxes.values().map(|sandbox| StatusView {
            cgroup: sandbox.cgroup,
            sandbox: &sandbox.reference,
            state: sandbox.state,
            breaker: self.position(sandbox),
            coverage: &sandbox.coverage,
            readings: &sandbox.readings,
            totals: &sandbox.totals.signals,
        })
    }

    /// What every baseline has learned.
    pub fn each_baseline(&self) -> impl Iterator<Item = (&BaselineKey, &Baseline)> {
        self.shared.baselines.iter()
    }

    /// Every sandbox under watch, then the other contained ones.
    pub fn status(&self, now: Moment) -> Vec<SandboxStatus> {
        let dormant = self.idle_dormant().map(|Contained { sandbox, trip, .. }| SandboxStatus {
            sandbox: sandbox.clone(),
            state: self.dormant_state(sandbox),
            breaker: Position::Open,
            contained: self.dormant_state(sandbox) == RunState::Paused,
            cause: trip.cause.clone(),
            reason: Some(trip.reason.clone()),
            baseline: None,
            coverage: Default::default(),
            shortfalls: BTreeMap::new(),
            alerts: BTreeMap::new(),
            signals: BTreeMap::new(),
            totals: BTreeMap::new(),
            syscalls: BTreeMap::new(),
        });
        self.sandboxes.values().map(|sandbox| self.describe(sandbox, now)).chain(dormant).collect()
    }

    /// The sandbox in `cgroup`.
    pub fn status_of(&self, cgroup: CgroupId, now: Moment) -> Option<SandboxStatus> {
        self.sandboxes.get(&cgroup).map(|sandbox| self.describe(sandbox, now))
    }

    /// Every baseline.
    pub fn baseline_status(&self, now: Moment) -> Vec<BaselineStatus> {
        let in_use: BTreeSet<_> = self.sandboxes.values().map(|sandbox| &sandbox.key).collect();
        let describe = |(key, _)| {
            let mut status = self.describe_baseline(key, now)?;
            if !in_use.contains(key) {
                status.stalled = (!status.warm).then_some(Stall::Unused);
            }
            Some(status)
        };
        self.shared.baselines.iter().filter_map(describe).collect()
    }

    fn describe_baseline(&self, key: &BaselineKey, now: Moment) -> Option<BaselineStatus> {
        let SharedState { rulebook, baselines, .. } = &self.shared;
        let settings = rulebook
            .config
            .profile(&key.profile)
            .map(|profile| profile.baseline.clone())
            .unwrap_or_default();
        let baseline = baselines.get(key)?;
        let warmth = baseline.warmth(&settings);
        Some(BaselineStatus {
            profile: key.profile.clone(),
            image: key.image.clone(),
            warm: warmth.is_warm(),
            learned: warmth.learned.as_secs_f64(),
            warmup: warmth.needed.as_secs_f64(),
            disarmed: baselines.is_braked(key, now),
            stalled: baselines.stall(key, now),
            full: baseline.full_kinds().collect(),
        })
    }

    fn position(&self, sandbox: &Sandbox) -> Position {
        self.left_open(sandbox).map_or(sandbox.breaker.position(), |_| Position::Open)
    }

    fn describe(&self, sandbox: &Sandbox, now: Moment) -> SandboxStatus {
        let signal = |(signal, value)| {
            let band =
                self.shared.baselines.get(&sandbox.key).and_then(|baseline| baseline.band(signal));
            let (expected, low, high) =
                (band.map(|band| band.mean), band.map(|band| band.low), band.map(|band| band.high));
            (
                signal,
                SignalStatus { value, expected, low, high, score: sandbox.tracker.score(signal) },
            )
        };
        let mut shortfalls = sandbox.shortfalls();
        let unheld = sandbox.budget.shortfalls();
        shortfalls.extend(unheld.map(|check| (check.name().into(), Shortfall::CannotApply)));
        let left_open = self.left_open(sandbox);
        let trip = left_open.or(sandbox.breaker.trip());
        SandboxStatus {
            sandbox: (*sandbox.reference).clone(),
            state: sandbox.state,
            breaker: self.position(sandbox),
            contained: sandbox.breaker.contains()
                || left_open.is_some() && sandbox.state == RunState::Paused,
            cause: trip.and_then(|trip| trip.cause.clone()),
            reason: trip.map(|trip| trip.reason.clone()),
            baseline: self.describe_baseline(&sandbox.key, now),
            coverage: sandbox.coverage.clone(),
            shortfalls,
            alerts: sandbox.alerts.clone(),
            signals: sandbox.readings.iter().map(signal).collect(),
            totals: sandbox.totals.by_name(),
            syscalls: sandbox.totals.calls_by_name(),
        }
    }
}
