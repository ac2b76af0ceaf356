//! What one signal usually reads at one destination, and the thresholds that follow.

use serde::{Deserialize, Serialize};

use super::peaks::{EpisodeId, Peaks};
use crate::detect::learned::rates::{ColumnKind, LevelThresholds, Sensitivity, Shape};

/// A signal's floor, as a share of its prior.
const FLOOR_SHARE: f64 = 0.025;
/// The bounds of the standard deviation, in logarithms. The upper one keeps a few busy episodes from hiding a loop.
pub const DEVIATION: (f64, f64) = (0.05, 0.5);

/// What a baseline's thresholds depend on, besides what it has learned about the destination.
#[derive(Clone, Copy)]
pub struct Terms<'a> {
    /// The settings, worked out for a steady signal.
    pub sensitivity: &'a Sensitivity,
    /// The baseline's active seconds, or its warm-up if that is longer.
    pub age: f64,
    /// Its warm-up, in seconds.
    pub warmup: f64,
    pub is_warm: bool,
    /// By signal, the rate that three in four of the baseline's seconds reach, over all destinations.
    pub common: &'a [f64],
}

/// The thresholds for `shape`, of which none lies below `prior`.
pub fn thresholds(
    shape: Shape,
    floor: f64,
    accepted: f64,
    prior: f64,
    terms: Terms<'_>,
) -> LevelThresholds {
    let kind =
        ColumnKind { floor, gauge: false, sets_width: false, general: false, destroys: false };
    let mut bounds = terms.sensitivity.bounds(shape, shape, accepted, floor, kind);
    bounds.levels = bounds.levels.map(|level| level.max(prior));
    bounds
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Norm {
    /// For the short moving average, and for the long one.
    peaks: [Peaks; 2],
    /// The highest rate that a person has declared normal.
    accepted: f64,
}

impl Norm {
    /// The thresholds of the moving average `window`. `common` is a rate that is normal whatever the peaks say.
    pub fn thresholds(
        &self,
        window: usize,
        [mean, common, prior]: [f64; 3],
        terms: Terms<'_>,
    ) -> LevelThresholds {
        let floor = prior * FLOOR_SHARE;
        let tail = (self.tail(window, terms).max(common) / floor).ln_1p();
        // The mean has no quorum, so a runaway in the warm-up may have raised it.
        let centre = (mean / floor).ln_1p().min(tail);
        let deviation = (tail - centre).clamp(DEVIATION.0, DEVIATION.1);
        let shape = Shape { centre, deviation, tail, peak: tail };
        thresholds(shape, floor, self.accepted, prior, terms)
    }

    fn tail(&self, window: usize, terms: Terms<'_>) -> f64 {
        self.peaks[..=window].iter().map(|peaks| peaks.tail(terms.age)).fold(0.0, f64::max)
    }

    /// Learns a rate that `episode` kept up. Past the warm-up the tail cannot rise beyond `prior`, so that a fleet
    /// that ramps up together does not take its thresholds with it.
    pub fn learn(
        &mut self,
        window: usize,
        episode: EpisodeId,
        [rate, prior]: [f64; 2],
        terms: Terms<'_>,
    ) {
        let most = if terms.is_warm { self.tail(window, terms).max(prior) } else { rate };
        self.peaks[window].learn(episode, rate.min(most), terms.age);
    }

    pub fn retract(&mut self, episode: EpisodeId) {
        self.peaks.iter_mut().for_each(|peaks| peaks.retract(episode));
    }

    pub fn accept(&mut self, rate: f64) {
        self.accepted = self.accepted.max(rate);
    }

    pub fn accepted(&self) -> f64 {
        self.accepted
    }

    pub fn merge(&mut self, other: &Self, first_episode: u64, age: f64) {
        for (peaks, more) in self.peaks.iter_mut().zip(&other.peaks) {
            peaks.merge(more, first_episode, age);
        }
        self.accept(other.accepted);
    }

    pub fn is_valid(&self) -> bool {
        self.accepted >= 0.0 && self.peaks.iter().all(Peaks::is_valid)
    }
}
