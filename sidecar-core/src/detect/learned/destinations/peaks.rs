//! The highest rates that episodes have kept up, of which no one episode decides what is normal.

use serde::{Deserialize, Serialize};

/// A rate is normal once this many episodes have kept it up.
const QUORUM: usize = 3;
const MAX_PEAKS: usize = 2 * QUORUM;
/// A peak is forgotten once its baseline is this many times as old as when a like rate was last seen.
const LIFETIME: f64 = 8.0;
/// The share of a peak that counts as a like rate.
const LIKE: f64 = 0.5;

/// One sandbox's use of a destination, up to a quiet minute.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EpisodeId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Peak {
    episode: EpisodeId,
    rate: f64,
    /// The baseline's age, in active seconds, when a like rate was last seen.
    seen: f64,
}

/// The highest episodes of one signal, highest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Peaks(Vec<Peak>);

impl Peaks {
    /// The most that is normal at the baseline's `age`.
    pub fn tail(&self, age: f64) -> f64 {
        let mut current = self.0.iter().filter(|peak| age <= peak.seen * LIFETIME);
        current.nth(QUORUM - 1).map_or(0.0, |peak| peak.rate)
    }

    /// Notes that `episode` has kept up `rate`.
    pub fn learn(&mut self, episode: EpisodeId, rate: f64, age: f64) {
        if rate <= 0.0 {
            return;
        }
        self.0.retain(|peak| age <= peak.seen * LIFETIME);
        self.0.iter_mut().filter(|peak| rate >= peak.rate * LIKE).for_each(|peak| peak.seen = age);
        match self.0.iter_mut().find(|peak| peak.episode == episode) {
            Some(peak) => peak.rate = peak.rate.max(rate),
            None => self.0.push(Peak { episode, rate, seen: age }),
        }
        self.keep_highest();
    }

    /// Takes back what `episode` taught, since it led to an alert.
    pub fn retract(&mut self, episode: EpisodeId) {
        self.0.retain(|peak| peak.episode != episode);
    }

    /// Adds the peaks of another baseline, whose episodes are numbered from `first` on. `age` is that of both together.
    pub fn merge(&mut self, other: &Self, first: u64, age: f64) {
        let renumbered =
            |peak: &Peak| Peak { episode: EpisodeId(peak.episode.0.wrapping_add(first)), ..*peak };
        self.0.extend(other.0.iter().map(renumbered));
        self.0.iter_mut().for_each(|peak| peak.seen = age);
        self.keep_highest();
    }

    fn keep_highest(&mut self) {
        self.0.sort_by(|one, other| other.rate.total_cmp(&one.rate));
        self.0.truncate(MAX_PEAKS);
    }

    pub fn is_valid(&self) -> bool {
        self.0.len() <= MAX_PEAKS && self.0.iter().all(|peak| peak.rate >= 0.0 && peak.seen >= 0.0)
    }
}
