//! The trait that every detector implements, and the types that its hooks take.

use serde::{Deserialize, Serialize};

use super::budget::Allowances;
use super::input::Input;
use super::learned::{Baseline, Learning};
use crate::config::Profile;
use crate::dedup::Deduplicator;
use crate::model::{
    Arrival, Coverage, Finding, LoopStatus, Metadata, Moment, Readings, Resources, Room,
    RuntimeProperties, SnapshotRecord, SpendCeiling,
};
use crate::policy::Rulebook;

/// Finds one kind of trouble in one sandbox. Each sandbox has its own instance, made with `Default`.
///
/// Most detectors implement only [`Self::observe`].
#[allow(unused_variables, reason = "the default bodies do nothing")]
pub trait Detector: Send {
    /// Takes an input, and returns what it finds.
    fn observe(&mut self, input: Input<'_>, context: &mut Context<'_>) -> Vec<Finding>;

    /// Monitoring of the sandbox has begun.
    fn started(&mut self, arrival: &Arrival) {}

    /// A finding with a named cause, from any detector, was raised above `info`. What it is about must not be learned.
    fn warned(&mut self, finding: &Finding, profile: &Profile) {}

    /// An episode that was already reported must be reported again if it goes on: the sandbox was resumed, a command was ended, or whatever
    /// kept its alerts from tripping the breaker has ended.
    fn rearm(&mut self) {}

    /// The sandbox was resumed. [`Self::rearm`] is called too.
    fn resumed(&mut self) {}

    /// A user has declared the sandbox's latest behaviour normal.
    fn accept(&mut self, baseline: &mut Baseline) {}

    /// The sandbox was matched to a profile again, after a reload or a rename.
    fn profile_changed(&mut self, change: ProfileChange) {}

    /// Writes down what the next daemon needs.
    fn save(&self, state: &mut SavedState) {}

    /// Takes back what the previous daemon saved.
    fn restore(&mut self, state: &SavedState) {}

    /// Adds its part to the sandbox's status.
    fn status(&self, status: &mut DetectorStatus) {}

    /// Sets the ceilings that the probes are to enforce between samples.
    fn ceilings(&self, profile: &Profile, room: &Room, ceilings: &mut Ceilings) {}
}

/// What a detector may read about its sandbox, and the baseline that it may update.
pub struct Context<'a> {
    /// When the input happened.
    pub now: Moment,
    pub profile: &'a Profile,
    pub coverage: &'a Coverage,
    pub runtime: RuntimeProperties,
    pub metadata: &'a Metadata,
    /// What its cgroup said at the last sample.
    pub resources: &'a Resources,
    /// Set from the sandbox's last sample on.
    pub has_ended: bool,
    /// It is shared with the other sandboxes of the profile and image.
    pub baseline: &'a mut Baseline,
    pub learning: Learning,
    pub rulebook: &'a Rulebook,
    /// The deduplicated findings of about the last minute.
    pub recent: &'a Deduplicator,
}

/// How a sandbox's new profile differs from its last.
#[derive(Clone, Copy)]
pub struct ProfileChange {
    pub has_new_baseline: bool,
    pub has_new_rules: bool,
}

/// The detectors' state that outlasts a daemon. This is a stored format, so a new field needs `#[serde(default)]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SavedState {
    pub allowances: Allowances,
}

/// What the detectors add to a sandbox's status.
#[derive(Default)]
pub struct DetectorStatus {
    /// Each signal's Z-score over the last second.
    pub scores: Readings,
    /// The causes that cannot apply to the sandbox, such as a limit on something that is not measured.
    pub cannot_apply: Vec<&'static str>,
    /// Whether its rates are at `warning` or above, so that nothing is learned from it.
    pub is_anomalous: bool,
    /// The commands that it is repeating with no progress.
    pub repeating: Option<LoopStatus>,
    /// Its latest snapshot.
    pub snapshot: Option<SnapshotRecord>,
}

/// The amounts past which the probes stop a sandbox, or say more of it.
#[derive(Default)]
pub struct Ceilings {
    pub live_tasks: Option<u64>,
    /// Counted from the last sample.
    pub bytes_left: Option<u64>,
    /// The gateway enforces this one.
    pub spend: SpendCeiling,
    /// Reads of files that have changed since this moment are to be reported.
    pub changed_since: Option<Moment>,
}
