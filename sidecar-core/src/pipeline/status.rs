//! Status reports on sandboxes and baselines.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::baselines::{BaselineEntry, Baselines};
use super::containment::Contained;
use super::coverage::{Shortfall, gateway_shortfalls, shortfall};
use super::monitor::Monitor;
use super::progress::Stall;
use crate::breaker::{Position, Trip, TrippedCommand};
use crate::config::Config;
use crate::detect::learned::{BaselineKey, DestinationStatus, ThingKind};
use crate::model::{
    CgroupId, CommandsStatus, Coverage, Level, LoopStatus, Moment, Readings, RunState, SandboxRef,
    Signal, SnapshotRecord, SpendTally,
};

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
    /// Its commands.
    #[serde(default)]
    pub commands: CommandsStatus,
    /// The commands that it is repeating with no progress, from the third round on.
    #[serde(rename = "loop", default, skip_serializing_if = "Option::is_none")]
    pub repeating: Option<LoopStatus>,
    /// The command that tripped the breaker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<TrippedCommand>,
    /// Its latest snapshot, if it has one or should have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<SnapshotRecord>,
    /// How many alerts it has had.
    pub alerts: BTreeMap<Level, u64>,
    /// The signals over the last second. Unavailable ones are left out.
    pub signals: BTreeMap<Signal, SignalStatus>,
    /// Each signal summed over its life, or for a gauge its peak.
    pub totals: BTreeMap<String, serde_json::Number>,
    /// How often it has made each syscall.
    pub syscalls: BTreeMap<String, u64>,
    /// Its requests through the gateway, if it has made any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spend: Option<SpendTally>,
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
    /// Whether it has seen steady real work, so that local effort can warn and trip.
    #[serde(default)]
    pub steady: bool,
    /// Its usual destinations, most used first. A sandbox's own status leaves them out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub destinations: Vec<DestinationStatus>,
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

/// `inherited` is the trip that an earlier daemon left for a sandbox that this dry run monitors.
pub fn view<'a>(monitor: &'a Monitor, inherited: Option<&Trip>) -> StatusView<'a> {
    let sandbox = monitor.sandbox();
    StatusView {
        cgroup: sandbox.cgroup,
        sandbox: &sandbox.reference,
        state: sandbox.state,
        breaker: position(monitor, inherited),
        coverage: &sandbox.coverage,
        readings: monitor.usage().readings(),
        totals: monitor.usage().totals(),
    }
}

fn position(monitor: &Monitor, inherited: Option<&Trip>) -> Position {
    if inherited.is_some() { Position::Open } else { monitor.breaker().position() }
}

pub fn of_monitored(
    monitor: &Monitor,
    inherited: Option<&Trip>,
    baselines: &Baselines,
    config: &Config,
    now: Moment,
) -> SandboxStatus {
    let (sandbox, usage, breaker) = (monitor.sandbox(), monitor.usage(), monitor.breaker());
    let detectors = monitor.detector_status();
    let entry = baselines.get(&sandbox.baseline);
    let mut signals = BTreeMap::new();
    for (signal, value) in usage.readings().iter() {
        let band = entry.and_then(|entry| entry.baseline.band(signal));
        let status = SignalStatus {
            value,
            expected: band.map(|band| band.mean),
            low: band.map(|band| band.low),
            high: band.map(|band| band.high),
            score: detectors.scores[signal],
        };
        signals.insert(signal, status);
    }
    let mut shortfalls = BTreeMap::new();
    for rule in &sandbox.profile.rules {
        if let Some(shortfall) = shortfall(rule, &sandbox.coverage) {
            shortfalls.insert(rule.name.clone(), shortfall);
        }
    }
    let gateway = gateway_shortfalls(&sandbox.profile, &sandbox.coverage).iter().copied();
    for name in detectors.cannot_apply.into_iter().chain(gateway) {
        shortfalls.insert(name.into(), Shortfall::CannotApply);
    }
    let trip = inherited.or(breaker.trip());
    SandboxStatus {
        sandbox: (*sandbox.reference).clone(),
        state: sandbox.state,
        breaker: position(monitor, inherited),
        contained: breaker.contains() || inherited.is_some() && sandbox.state == RunState::Paused,
        cause: trip.and_then(|trip| trip.cause.clone()),
        reason: trip.map(|trip| trip.reason.clone()),
        baseline: of_baseline(&sandbox.baseline, baselines, config, now),
        coverage: sandbox.coverage.clone(),
        shortfalls,
        commands: monitor.commands().status(now),
        repeating: detectors.repeating,
        command: trip.and_then(|trip| trip.command.clone()),
        snapshot: detectors.snapshot,
        alerts: monitor.alert_counts().clone(),
        signals,
        totals: usage.totals_by_name(),
        syscalls: usage.calls_by_name(),
        spend: usage.spend().cloned(),
    }
}

pub fn of_dormant(Contained { sandbox, trip, .. }: &Contained, state: RunState) -> SandboxStatus {
    SandboxStatus {
        sandbox: sandbox.clone(),
        state,
        breaker: Position::Open,
        contained: state == RunState::Paused,
        cause: trip.cause.clone(),
        reason: Some(trip.reason.clone()),
        baseline: None,
        coverage: Coverage::default(),
        shortfalls: BTreeMap::new(),
        commands: CommandsStatus::default(),
        repeating: None,
        command: trip.command.clone(),
        snapshot: None,
        alerts: BTreeMap::new(),
        signals: BTreeMap::new(),
        totals: BTreeMap::new(),
        syscalls: BTreeMap::new(),
        spend: None,
    }
}

pub fn of_baseline(
    key: &BaselineKey,
    baselines: &Baselines,
    config: &Config,
    now: Moment,
) -> Option<BaselineStatus> {
    let settings = config.profile(&key.profile).map(|profile| profile.baseline.clone());
    let BaselineEntry { baseline, brake, progress, .. } = baselines.get(key)?;
    let warmth = baseline.warmth(&settings.unwrap_or_default());
    Some(BaselineStatus {
        profile: key.profile.clone(),
        image: key.image.clone(),
        warm: warmth.is_warm(),
        learned: warmth.learned.as_secs_f64(),
        warmup: warmth.needed.as_secs_f64(),
        disarmed: brake.is_applied(now),
        stalled: progress.stall(now),
        full: baseline.full_kinds().collect(),
        steady: baseline.is_steady(),
        destinations: Vec::new(),
    })
}
