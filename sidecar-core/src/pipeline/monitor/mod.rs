//! One sandbox's way through the pipeline. A `Monitor` owns the steps and calls them in order; no step knows of another's
//! state. `detect.rs` leads from observations to findings, and `respond.rs` from findings to effects.

mod detect;
mod respond;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::alerts::AlertQueue;
use super::baselines::Baselines;
use super::containment::{Contained, Containment};
use super::ender::CommandEnder;
use super::hosts::TrafficByHost;
use super::learning_break::LearningBreak;
use super::log::SandboxLog;
use super::mutes::Mutes;
use super::outbox::Outbox;
use super::reach::Reach;
use super::sandbox::Sandbox;
use super::usage::Usage;
use crate::breaker::Breaker;
use crate::commands::Commands;
use crate::config::Limit;
use crate::detect::budget::Guard;
use crate::detect::{
    Ceilings, Detector, DetectorStatus, EXFILTRATION, ProfileChange, SavedState, all_detectors,
};
use crate::model::{Body, CgroupId, Event, Level, Moment, OnCritical, Signal, SpendCeiling};
use crate::policy::{Evaluator, Rulebook};

/// What a resume does about the finding that tripped the breaker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ResumeOptions {
    /// Whether the baseline takes the behaviour as normal.
    pub accept: bool,
    /// For how much running time the finding is only `info`.
    pub mute: Option<Duration>,
    /// What becomes of the command that tripped it.
    #[serde(default)]
    pub command: Option<CommandChoice>,
}

/// What a resume does with the command that tripped the breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CommandChoice {
    /// End it first.
    End,
    /// Let it go on.
    Continue,
}

/// The thresholds that the probes keep for a sandbox.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Thresholds {
    /// A mask of the muted rules, for which the probes must not stop the sandbox.
    pub muted: u64,
    /// Whether credential exfiltration is muted, so that the probes must not stop the sandbox for it.
    pub may_send_credentials: bool,
    /// The most live tasks that it may have.
    pub task_ceiling: Option<u64>,
    /// The most bytes that the sandbox may send, counted from when monitoring began.
    pub byte_ceiling: Option<u64>,
    /// The spend at which the gateway refuses calls to models, counted over the sandbox's life. A ledger takes it as it is.
    pub spend_ceiling: SpendCeiling,
    /// While a loop is suspected: reads of files that have changed since this moment are to be reported.
    pub changed_since: Option<Moment>,
}

/// What must survive a daemon's restart: one sandbox's limit usage and mutes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedUsage {
    #[serde(flatten)]
    detectors: SavedState,
    muted: Mutes,
}

/// What all sandboxes share.
pub struct Shared {
    pub rulebook: Arc<Rulebook>,
    pub baselines: Baselines,
    pub outbox: Outbox,
    /// The sandboxes whose breakers are open, so that finding them takes no pass over all.
    pub open: BTreeSet<CgroupId>,
}

pub struct Monitor {
    sandbox: Sandbox,
    usage: Usage,
    /// For the events that the probes did not evaluate. Few sandboxes have any, so it is made on first use.
    evaluator: Option<Evaluator>,
    /// The last event. It is not settled until the next observation, which may be a hit on it.
    unsettled: Option<(Moment, Event)>,
    commands: Commands,
    /// The time of the last sample in which it ran.
    last_ran: Moment,
    detectors: Vec<Box<dyn Detector>>,
    learning_break: LearningBreak,
    hosts: TrafficByHost,
    reach: Reach,
    mutes: Mutes,
    alerts: AlertQueue,
    containment: Containment,
    ender: CommandEnder,
    log: SandboxLog,
}

impl Monitor {
    pub fn new(sandbox: Sandbox, containment: Containment) -> Self {
        Self {
            sandbox,
            usage: Usage::default(),
            evaluator: None,
            unsettled: None,
            commands: Commands::default(),
            last_ran: Moment::default(),
            detectors: all_detectors(),
            learning_break: LearningBreak::default(),
            hosts: TrafficByHost::default(),
            reach: Reach::default(),
            mutes: Mutes::default(),
            alerts: AlertQueue::default(),
            containment,
            ender: CommandEnder::default(),
            log: SandboxLog::default(),
        }
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    pub fn usage(&self) -> &Usage {
        &self.usage
    }

    pub fn usage_mut(&mut self) -> &mut Usage {
        &mut self.usage
    }

    pub fn commands(&self) -> &Commands {
        &self.commands
    }

    pub fn breaker(&self) -> &Breaker {
        &self.containment.breaker
    }

    pub fn contained(&self) -> Option<Contained> {
        self.containment.contained(&self.sandbox)
    }

    pub fn alert_counts(&self) -> &BTreeMap<Level, u64> {
        self.log.alert_counts()
    }

    pub fn detector_status(&self) -> DetectorStatus {
        let mut status = DetectorStatus::default();
        self.detectors.iter().for_each(|detector| detector.status(&mut status));
        status
    }

    /// Notes that a later run of the sandbox has begun.
    pub fn supersede(&mut self) {
        self.containment.supersede();
    }

    pub fn saved_usage(&self) -> SavedUsage {
        let mut saved = SavedState::default();
        self.detectors.iter().for_each(|detector| detector.save(&mut saved));
        SavedUsage { detectors: saved, muted: self.mutes.clone() }
    }

    pub fn restore(&mut self, usage: SavedUsage) {
        self.detectors.iter_mut().for_each(|detector| detector.restore(&usage.detectors));
        self.mutes = usage.muted;
    }

    pub fn thresholds(&self) -> Thresholds {
        let Sandbox { profile, coverage, .. } = &self.sandbox;
        let is_muted = |name| self.mutes.covers_name(name);
        let mut ceilings = Ceilings::default();
        for detector in &self.detectors {
            detector.ceilings(profile, &self.usage.resources().room, &mut ceilings);
        }
        let mut thresholds = Thresholds {
            may_send_credentials: is_muted(EXFILTRATION),
            changed_since: ceilings.changed_since,
            ..Thresholds::default()
        };
        for (index, rule) in profile.rules.iter().enumerate() {
            thresholds.muted |= u64::from(is_muted(&rule.name)) << index;
        }
        if coverage.is_in_kernel()
            && !is_muted(Limit::Tasks.name())
            && !is_muted(Guard::Tasks.name())
        {
            thresholds.task_ceiling = ceilings.live_tasks;
        }
        if !is_muted(Limit::BytesSent.name()) {
            let sent = self.usage.total(Signal::BytesOut);
            thresholds.byte_ceiling = ceilings.bytes_left.map(|left| left.saturating_add(sent));
        }
        let applies = |limit: Limit| !is_muted(limit.name());
        let tokens = ceilings.spend.tokens.filter(|_| applies(Limit::Tokens));
        let cost = ceilings.spend.cost.filter(|_| applies(Limit::Cost));
        if tokens.is_some() || cost.is_some() {
            thresholds.spend_ceiling = SpendCeiling { tokens, cost, ..ceilings.spend };
        }
        thresholds
    }

    /// Matches the sandbox to a profile again. If none matches, it keeps the one that it has.
    pub fn match_profile(&mut self, now: Moment, shared: &mut Shared) {
        let Sandbox { description, profile: old, .. } = &self.sandbox;
        let Some(profile) = shared.rulebook.profile_for(description) else { return };
        let baseline = shared.baselines.key_for(&profile, description);
        let change = ProfileChange {
            has_new_baseline: baseline != self.sandbox.baseline,
            has_new_rules: profile.rules != old.rules,
        };
        self.detectors.iter_mut().for_each(|detector| detector.profile_changed(change));
        if change.has_new_rules {
            self.evaluator = None;
        }
        if old.on_critical == OnCritical::None && profile.on_critical != OnCritical::None {
            self.rearm_detectors();
        }
        self.sandbox.set_profile(profile, baseline);
        self.log.shortfalls(now, &self.sandbox, &mut shared.outbox);
    }

    /// A detector may report an episode only once, so without this one that was not acted on would never alert again.
    fn rearm_detectors(&mut self) {
        self.detectors.iter_mut().for_each(|detector| detector.rearm());
    }

    fn record(&self, body: Body, now: Moment, shared: &mut Shared) {
        shared.outbox.record(now, &self.sandbox.reference, body);
    }
}
