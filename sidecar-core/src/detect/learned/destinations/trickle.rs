//! Finds a slow rise in one sandbox's requests to a destination, such as 100 a day becoming 10,000.

use super::excess::{Excess, Runs};
use super::norm::Terms;
use super::usual::Usual;
use crate::model::Signal;

/// The seconds of an average that is judged, and of one that is learned.
const WINDOW: f64 = 600.0;
const HOUR: f64 = 3600.0;
/// The least seconds over which a short life's rate is taken.
const MIN_SECONDS: f64 = 60.0;

/// Requests, and the seconds in which they were made.
type Count = (f64, f64);

#[derive(Clone, Debug, Default)]
pub struct Trickle {
    window: Count,
    hour: Count,
    /// The last whole hour. It is learned once a usual average follows, since it may hold the start of a rise.
    held: Option<Count>,
    runs: Runs,
    excess: Option<Excess>,
    /// The highest average in an excess, for a person to accept.
    pub peak: f64,
}

impl Trickle {
    /// Adds requests, and judges the average that they end. Unless `may_learn`, their hour is not learned.
    pub fn push(&mut self, more: Count, usual: &mut Usual, may_learn: bool, terms: Terms<'_>) {
        self.window = (self.window.0 + more.0, self.window.1 + more.1);
        self.hour =
            if may_learn { (self.hour.0 + more.0, self.hour.1 + more.1) } else { (0.0, 0.0) };
        if self.window.1 < WINDOW {
            return;
        }
        let (requests, seconds) = std::mem::take(&mut self.window);
        let (rate, bounds) = (requests / seconds, usual.hourly_thresholds(terms));
        self.runs.count(rate, bounds.as_ref());
        let figures = [rate, usual.hourly_mean(), WINDOW, 0.0];
        self.excess =
            bounds.and_then(|bounds| self.runs.excess(Signal::Requests, figures, &bounds));
        if self.excess.is_some() {
            (self.held, self.hour, self.peak) = (None, (0.0, 0.0), self.peak.max(rate));
        } else if !self.runs.is_running() {
            self.release(usual);
        }
        if self.hour.1 >= HOUR && self.held.is_none() {
            self.held = Some(std::mem::take(&mut self.hour));
        }
    }

    pub fn excess(&self) -> Option<Excess> {
        self.excess.clone()
    }

    /// Learns what was waiting, since the sandbox is done with the destination.
    pub fn finish(&mut self, usual: &mut Usual) {
        self.release(usual);
        let (requests, seconds) = std::mem::take(&mut self.hour);
        usual.learn_hour(requests / seconds.max(MIN_SECONDS), seconds);
    }

    fn release(&mut self, usual: &mut Usual) {
        if let Some((requests, seconds)) = self.held.take() {
            usual.learn_hour(requests / seconds, seconds);
        }
    }

    /// Drops all averages and runs.
    pub fn restart(&mut self) {
        *self = Self { peak: self.peak, ..Self::default() };
    }
}
