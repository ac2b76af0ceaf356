//! The distributions of one column's averages, window by window.

use serde::{Deserialize, Serialize};

use super::column::WINDOWS;
use super::distribution::Distribution;

/// The averages that a window needs before it has thresholds of its own.
pub const ENOUGH: u32 = 8;

/// All that has been learned about one column.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnStats {
    /// The first seconds of each sandbox, which are unlike the rest.
    pub(super) start: Distribution,
    pub(super) windows: [Distribution; WINDOWS.len()],
    /// The highest value that a person has declared normal.
    pub(super) accepted: f64,
}

impl ColumnStats {
    pub fn is_valid(&self) -> bool {
        self.accepted >= 0.0
            && self.start.is_valid()
            && self.windows.iter().all(Distribution::is_valid)
    }

    /// The mean over `window`, or the one-second mean while that window has too few samples.
    pub(super) fn mean(&self, window: usize) -> f64 {
        let distribution = &self.windows[window];
        if distribution.count() >= ENOUGH { distribution.mean() } else { self.seconds().mean() }
    }

    /// The distribution of one-second values. Falls back on start-up seconds, which are all that short sandboxes have.
    pub(super) fn seconds(&self) -> &Distribution {
        if self.windows[0].count() >= ENOUGH { &self.windows[0] } else { &self.start }
    }

    /// What has been learned since it was `earlier`.
    pub(super) fn without(&self, earlier: &Self) -> Self {
        Self {
            start: self.start.clone(),
            windows: std::array::from_fn(|at| self.windows[at].without(&earlier.windows[at])),
            accepted: self.accepted,
        }
    }
}
