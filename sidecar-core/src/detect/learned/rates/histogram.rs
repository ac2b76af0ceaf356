//! A distribution of logarithms, in bounded memory.

use serde::{Deserialize, Serialize};

/// A bin's width, so that neighbours differ by 13%.
const STEP: f64 = 0.125;
/// The last bin, which starts at 480 million times the signal's floor.
const LAST_BIN: usize = 160;

/// Counts by bin. Bin 0 holds exact zeros, and bin `n` what lies above bin `n - 1` up to `n` steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LogHistogram(Vec<u32>);

impl LogHistogram {
    pub fn add(&mut self, log: f64) {
        let bin = ((log / STEP).ceil() as usize).min(LAST_BIN);
        if self.0.len() <= bin {
            self.0.resize(bin + 1, 0);
        }
        self.0[bin] = self.0[bin].saturating_add(1);
    }

    pub fn count(&self) -> f64 {
        self.0.iter().copied().map(f64::from).sum()
    }

    /// How many samples are not zero.
    pub fn active(&self) -> f64 {
        self.count() - self.0.first().copied().map_or(0.0, f64::from)
    }

    /// The highest value that is left when the top `ignored` samples are set aside.
    pub fn below_top(&self, ignored: f64) -> f64 {
        let mut above = 0.0;
        for (bin, &count) in self.0.iter().enumerate().rev() {
            let count = f64::from(count);
            if above + count > ignored {
                return ((bin as f64 - (ignored - above) / count) * STEP).max(0.0);
            }
            above += count;
        }
        0.0
    }

    /// How many samples lie in the bins above that of `log`.
    pub fn count_above(&self, log: f64) -> f64 {
        self.0.iter().skip((log / STEP).ceil() as usize + 1).copied().map(f64::from).sum()
    }

    /// The samples that have been added since it was `earlier`.
    pub fn without(&self, earlier: &Self) -> Self {
        let earlier = earlier.0.iter().chain(std::iter::repeat(&0));
        Self(
            self.0.iter().zip(earlier).map(|(all, earlier)| all.saturating_sub(*earlier)).collect(),
        )
    }

    /// Halves the weight of all that has been seen.
    pub fn fade(&mut self) {
        self.0.iter_mut().for_each(|count| *count /= 2);
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        for (count, more) in self.0.iter_mut().zip(&other.0) {
            *count = count.saturating_add(*more);
        }
    }

    pub fn is_valid(&self) -> bool {
        self.0.len() <= LAST_BIN + 1
    }
}
