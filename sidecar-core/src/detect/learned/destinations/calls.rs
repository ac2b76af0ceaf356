//! One sandbox's moving averages at one destination, which find a loop of calls or a bulk upload.

use super::amounts::Amounts;
use super::excess::{Excess, Runs, worse};
use super::norm::Terms;
use super::peaks::EpisodeId;
use super::usual::{PRIORS, REQUESTS, SIGNALS, Usual};
use crate::model::Signal;

/// The lengths of the short and the long moving average, in seconds.
pub const WINDOWS: [f64; 2] = [5.0, 60.0];
/// For each of them, the prior for small requests on an open connection.
const SMALL_REQUEST_PRIORS: [f64; 2] = [20.0, 8.0];
/// The same for the connects of a wait for a server, which looks up to ten times a second.
const POLL_PRIORS: [f64; 2] = [11.0, 8.0];

/// One moving average of each signal.
#[derive(Clone, Debug, Default)]
struct Window {
    amounts: Amounts,
    /// The last three averages, newest first.
    last: [[f64; 3]; 3],
    runs: [Runs; 3],
    excess: Option<Excess>,
}

#[derive(Clone, Debug, Default)]
pub struct Calls {
    windows: [Window; WINDOWS.len()],
    /// Each signal's highest average in an excess, for a person to accept.
    peaks: [f64; 3],
}

impl Calls {
    /// Takes what was spent in one short window, and judges each average that this ends.
    pub fn push(&mut self, spent: &Amounts, usual: &Usual, persistence: f64, terms: Terms<'_>) {
        for (index, window) in self.windows.iter_mut().enumerate() {
            window.amounts.add(spent);
            if window.amounts.seconds < WINDOWS[index] - WINDOWS[0] / 2.0 {
                continue;
            }
            let amounts = std::mem::take(&mut window.amounts);
            window.excess = None;
            for (column, sum) in amounts.sums().into_iter().enumerate() {
                let mut prior = PRIORS[index][column];
                let mut rate = sum / amounts.seconds;
                if column == REQUESTS && !amounts.has_prompts() {
                    prior = SMALL_REQUEST_PRIORS[index];
                }
                if SIGNALS[column] == Signal::Connects && amounts.is_polling() {
                    prior = POLL_PRIORS[index];
                }
                if column == REQUESTS && !amounts.keeps_alive() {
                    rate = 0.0;
                }
                let [newer, older, _] = window.last[column];
                window.last[column] = [rate, newer, older];
                let bounds = (terms.is_warm && rate > prior)
                    .then(|| usual.thresholds(index, column, prior, terms));
                window.runs[column].count(rate, bounds.as_ref());
                let figures = [rate, usual.mean(column), WINDOWS[index], persistence];
                let excess = bounds.and_then(|bounds| {
                    window.runs[column].excess(SIGNALS[column], figures, &bounds)
                });
                if excess.is_some() {
                    self.peaks[column] = self.peaks[column].max(rate).max(newer).max(older);
                }
                window.excess = worse(window.excess.take(), excess);
            }
        }
    }

    /// The worst excess that stands.
    pub fn excess(&self) -> Option<Excess> {
        self.windows.iter().map(|window| window.excess.clone()).fold(None, worse)
    }

    /// Whether the latest average of some signal lay beyond a threshold.
    pub fn is_unusual(&self) -> bool {
        self.windows.iter().flat_map(|window| window.runs).any(Runs::is_running)
    }

    /// Teaches `usual` the rates that the last three averages have kept up, so that a burst teaches nothing.
    pub fn teach(&self, usual: &mut Usual, episode: EpisodeId, terms: Terms<'_>) {
        for (index, window) in self.windows.iter().enumerate() {
            for (column, norm) in usual.norms.iter_mut().enumerate() {
                let lasting = window.last[column].into_iter().fold(f64::INFINITY, f64::min);
                norm.learn(index, episode, [lasting, PRIORS[0][column]], terms);
            }
        }
    }

    pub fn peaks(&self) -> [f64; 3] {
        self.peaks
    }

    pub fn forget_peaks(&mut self) {
        self.peaks = [0.0; 3];
    }

    /// Drops all averages and runs.
    pub fn restart(&mut self) {
        self.windows = Default::default();
    }
}
