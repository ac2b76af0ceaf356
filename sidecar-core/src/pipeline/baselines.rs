//! All baselines, each with its brake and its progress.

use std::collections::BTreeMap;

use super::brake::Brake;
use super::progress::LearningProgress;
use crate::config::{BaselineScope, Profile};
use crate::detect::learned::{Baseline, BaselineKey, Training};
use crate::model::{Description, RuntimeProperties};

/// Past this many baselines, a new image shares its profile's.
const MAX_BASELINES: usize = 512;

/// A baseline, and what its sandboxes share that is not stored.
#[derive(Default)]
pub struct BaselineEntry {
    pub baseline: Baseline,
    pub brake: Brake,
    pub progress: LearningProgress,
    /// The revision last handed out for saving.
    saved: u64,
}

/// The baselines, by profile and image.
#[derive(Default)]
pub struct Baselines(BTreeMap<BaselineKey, BaselineEntry>);

impl FromIterator<(BaselineKey, Baseline)> for Baselines {
    fn from_iter<I: IntoIterator<Item = (BaselineKey, Baseline)>>(stored: I) -> Self {
        let entry = |baseline: Baseline| BaselineEntry {
            saved: baseline.revision(),
            baseline,
            ..BaselineEntry::default()
        };
        Self(stored.into_iter().map(|(key, baseline)| (key, entry(baseline))).collect())
    }
}

impl Baselines {
    /// The key of the baseline that `sandbox` shares under `profile`. The baseline is made if need be.
    pub(super) fn key_for(&mut self, profile: &Profile, sandbox: &Description) -> BaselineKey {
        let prefix = RuntimeProperties::of(sandbox.runtime).baseline_prefix;
        let image = format!("{prefix}{}", sandbox.image);
        let mut key = BaselineKey::of(&profile.name, &image, &profile.baseline);
        if self.0.len() >= MAX_BASELINES && !self.0.contains_key(&key) {
            key = BaselineKey::of(&profile.name, "", &profile.baseline);
        }
        if profile.baseline.by == BaselineScope::Profile && !self.0.contains_key(&key) {
            *self.get_mut(&key) = self.merged(&profile.name);
        }
        self.get_mut(&key).apply_settings(&profile.baseline);
        key
    }

    /// All that the baselines of `profile` have learned, in one.
    fn merged(&self, profile: &str) -> Baseline {
        let mut merged = Baseline::default();
        self.iter().filter(|(key, _)| key.profile == profile).for_each(|(_, it)| merged.merge(it));
        merged
    }

    pub(super) fn entry(&mut self, key: &BaselineKey) -> &mut BaselineEntry {
        if !self.0.contains_key(key) {
            self.0.insert(key.clone(), BaselineEntry::default());
        }
        self.0.get_mut(key).expect("it was just put in")
    }

    /// The baseline of `key`, which is made if need be.
    pub fn get_mut(&mut self, key: &BaselineKey) -> &mut Baseline {
        &mut self.entry(key).baseline
    }

    pub(super) fn get(&self, key: &BaselineKey) -> Option<&BaselineEntry> {
        self.0.get(key)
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
        let due = |(key, BaselineEntry { baseline, .. }): (&BaselineKey, &mut BaselineEntry)| {
            let job = baseline.training_due(&baseline.last_settings().clone())?;
            Some((key.clone(), job))
        };
        self.0.iter_mut().filter_map(due).collect()
    }
}
