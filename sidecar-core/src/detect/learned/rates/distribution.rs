//! What one signal's averages over one window usually are.

use serde::{Deserialize, Serialize};

use super::histogram::LogHistogram;

/// How many standard deviations a normal distribution's 90th percentile lies above its median.
const Z_90: f64 = 1.2816;
/// The least standard deviation, in logarithms, so that a constant signal has a finite Z-score.
const MIN_DEVIATION: f64 = 0.05;

/// A distribution in brief, as logarithms of `1 + value / floor`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub centre: f64,
    pub deviation: f64,
    /// The most that ordinary work keeps up.
    pub tail: f64,
    /// The highest value reached, apart from rare outliers.
    pub peak: f64,
}

impl Shape {
    fn widest(self, other: Self) -> Self {
        Self {
            centre: self.centre.max(other.centre),
            deviation: self.deviation.max(other.deviation),
            tail: self.tail.max(other.tail),
            peak: self.peak.max(other.peak),
        }
    }
}

/// The learned averages.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Distribution {
    count: u32,
    mean: f64,
    averages: LogHistogram,
    /// The minimum of each three consecutive averages: the sustained level, which a lone burst does not move.
    lasting: LogHistogram,
    /// The shape when it was first known, from which drift is measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub anchor: Option<Shape>,
}

impl Distribution {
    /// Takes in one average. Once `memory` of them are held, the old ones fade.
    pub fn learn(&mut self, value: f64, lasting: f64, floor: f64, memory: u32) {
        while self.count >= memory {
            self.averages.fade();
            self.lasting.fade();
            self.count /= 2;
        }
        self.count += 1;
        self.mean += (value - self.mean) / f64::from(self.count);
        self.averages.add((value / floor).ln_1p());
        self.lasting.add((lasting / floor).ln_1p());
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn mean(&self) -> f64 {
        self.mean
    }

    /// The shape whose tail leaves out the share `brief` of all averages and the share `rare` of those that lasted.
    pub fn shape(&self, brief: f64, rare: f64) -> Shape {
        let count = self.averages.count();
        let centre = self.averages.below_top(count * 0.5);
        let deviation = (self.averages.below_top(count * 0.1) - centre) / Z_90;
        let tail = self.averages.below_top(count * brief).max(self.lasting.below_top(count * rare));
        let peak = self.averages.below_top(count * rare).max(tail);
        Shape { centre, deviation: deviation.max(MIN_DEVIATION), tail, peak }
    }

    /// The logarithm that all but one average in a hundred lie above.
    pub fn bottom(&self) -> f64 {
        self.reached_by(0.99)
    }

    /// The logarithm that this `share` of the averages reach.
    pub fn reached_by(&self, share: f64) -> f64 {
        self.averages.below_top(self.averages.count() * share)
    }

    /// The share of the averages that are not zero.
    pub fn active_share(&self) -> f64 {
        self.averages.active() / self.averages.count().max(1.0)
    }

    /// The share of the averages whose logarithm lies above `log`.
    pub fn share_above(&self, log: f64) -> f64 {
        self.averages.count_above(log) / self.averages.count().max(1.0)
    }

    /// What has been learned since it was `earlier`, which must not have faded meanwhile.
    pub fn without(&self, earlier: &Self) -> Self {
        let count = self.count.saturating_sub(earlier.count);
        let sum = |part: &Self| part.mean * f64::from(part.count);
        Self {
            count,
            mean: ((sum(self) - sum(earlier)) / f64::from(count.max(1))).max(0.0),
            averages: self.averages.without(&earlier.averages),
            lasting: self.lasting.without(&earlier.lasting),
            anchor: None,
        }
    }

    /// How far the busy averages lie above the calm ones, as a logarithm. Idle time does not count.
    pub fn spread(&self) -> f64 {
        let active = self.averages.active();
        // A few stray bursts must not make a young baseline look wide.
        let strays = (active * 0.02).max((active * 0.25).min(8.0));
        self.averages.below_top(strays) - self.averages.below_top(active * 0.75)
    }

    pub fn merge(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        self.mean +=
            (other.mean - self.mean) * f64::from(other.count) / f64::from(self.count.max(1));
        self.averages.merge(&other.averages);
        self.lasting.merge(&other.lasting);
        self.anchor = self.anchor.into_iter().chain(other.anchor).reduce(Shape::widest);
    }

    pub fn is_valid(&self) -> bool {
        self.mean >= 0.0 && self.averages.is_valid() && self.lasting.is_valid()
    }
}
