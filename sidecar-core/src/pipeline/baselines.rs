//! All baselines, and the brake that disarms one that trips too many sandboxes.

use std::collections::BTreeMap;
use std::time::Duration;

use super::learning::{Progress, Stall};
use crate::config::Profile;
use crate::detect::learned::{Baseline, BaselineKey, Training};
use crate::model::{CgroupId, Moment};

/// Past this many baselines, a new image shares its profile's.
const MAX_BASELINES: usize = 512;

/// How many sandboxes one baseline may trip within [`BRAKE_WINDOW`].
pub const MAX_TRIPS: usize = 4;
pub const BRAKE_WINDOW: Duration = Duration::from_secs(60);
/// How long a disarmed baseline's rate alerts trip no breaker.
pub const BRAKE_TIME: Duration = Duration::from_secs(600);

/// Whether a baseline may trip a sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Brake {
    Off,
    /// This trip exceeded the limit, and disarmed the baseline.
    JustApplied,
    On,
}

#[derive(Default)]
struct Entry {
    baseline: Baseline,
    saved: u64,
    trips: Vec<(Moment, CgroupId)>,
    braked_until: Moment,
    progress: Progress,
}

/// The baselines, by profile and image.
#[derive(Default)]
pub struct Baselines(BTreeMap<BaselineKey, Entry>);

impl FromIterator<(BaselineKey, Baseline)> for Baselines {
    fn from_iter<I: IntoIterator<Item = (BaselineKey, Baseline)>>(stored: I) -> Self {
        let entry =
            |baseline: Baseline| Entry { saved: baseline.revision(), baseline, ..Entry::default() };
        Self(stored.into_iter().map(|(key, baseline)| (key, entry(baseline))).collect())
    }
}

impl Baselines {
    pub(super) fn key_for(&mut self, profile: &Profile, image: &str) -> BaselineKey {
        let mut key = BaselineKey::of(&profile.name, image, &profile.baseline);
        if self.0.len() >= MAX_BASELINES && !self.0.contains_key(&key) {
            key = BaselineKey::of(&profile.name, "", &profile.baseline);
        }
        self.get_mut(&key).apply_settings(&profile.baseline);
        key
    }

    fn entry(&mut self, key: &BaselineKey) -> &mut Entry {
        if !self.0.contains_key(key) {
            self.0.insert(key.clone(), Entry::default());
        }
        self.0.get_mut(key).expect("it was just put in")
    }

    /// The baseline of `key`, which is made if need be.
    pub fn get_mut(&mut self, key: &BaselineKey) -> &mut Baseline {
        &mut self.entry(key).baseline
    }

    /// The baseline of `key`.
    pub fn get(&self, key: &BaselineKey) -> Option<&Baseline> {
        self.0.get(key).map(|entry| &entry.baseline)
    }

    pub(super) fn progress_mut(&mut self, key: &BaselineKey) -> &mut Progress {
        &mut self.entry(key).progress
    }

    /// Why the baseline of `key` is not learning, if it is stalled.
    pub(super) fn stall(&self, key: &BaselineKey, now: Moment) -> Option<Stall> {
        self.0.get(key)?.progress.stall(now)
    }

    /// Every baseline.
    pub fn iter(&self) -> impl Iterator<Item = (&BaselineKey, &Baseline)> {
        self.0.iter().map(|(key, entry)| (key, &entry.baseline))
    }

    /// The baselines that have changed since the last call.
    pub fn take_changed(&mut self) -> impl Iterator<Item = (&BaselineKey, &Baseline)> {
        self.0.iter_mut().filter_map(|(key, entry)| {
            let changed =
                std::mem::replace(&mut entry.saved, entry.baseline.revision()) != entry.saved;
            changed.then_some((key, &entry.baseline))
        })
    }

    /// The trainings that are due. Each is handed out once.
    pub fn training_due(&mut self) -> Vec<(BaselineKey, Training)> {
        let due = |(key, Entry { baseline, .. }): (&BaselineKey, &mut Entry)| {
            let job = baseline.training_due(&baseline.last_settings().clone())?;
            Some((key.clone(), job))
        };
        self.0.iter_mut().filter_map(due).collect()
    }

    /// Whether the baseline of `key` is disarmed, so that its rate alerts trip no breaker.
    pub fn is_braked(&self, key: &BaselineKey, now: Moment) -> bool {
        self.0.get(key).is_some_and(|entry| now < entry.braked_until)
    }

    /// Counts a trip of `cgroup` on one of `key`'s rates.
    pub(super) fn trip(&mut self, key: &BaselineKey, cgroup: CgroupId, now: Moment) -> Brake {
        if self.is_braked(key, now) {
            return Brake::On;
        }
        let entry = self.entry(key);
        entry.trips.retain(|&(time, other)| other != cgroup && now.since(time) < BRAKE_WINDOW);
        entry.trips.push((now, cgroup));
        if entry.trips.len() <= MAX_TRIPS {
            return Brake::Off;
        }
        entry.braked_until = now + BRAKE_TIME;
        Brake::JustApplied
    }
}
