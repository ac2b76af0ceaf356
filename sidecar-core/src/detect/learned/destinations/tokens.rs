//! Finds a sandbox that spends far more tokens than its baseline's sandboxes do.
//!
//! A call's tokens come in one lump at its end, and honest histories grow a hundredfold, so the detectors of other
//! signals would misjudge them.

use serde::{Deserialize, Serialize};

use super::conversations::Conversations;
use super::excess::{Excess, Runs, worse};
use super::norm::{self, DEVIATION, Terms};
use crate::detect::learned::rates::{Band, Distribution, LevelThresholds};
use crate::model::{Endpoint, Level, Process, RequestRecord, Signal, Spend};

/// The lengths of the short and the long average, in seconds.
const WINDOWS: [f64; 2] = [5.0, 60.0];
/// For each, the new tokens a second up to which nothing is a warning, and up to which nothing is critical.
const NEW_PRIORS: [[f64; 2]; 2] = [[2_500.0, 10_000.0], [1_500.0, 5_000.0]];
/// The same for all tokens, in the long average. Ten agents that each send 200,000 every five seconds stay under the second.
const TOTAL_PRIORS: [f64; 2] = [300_000.0, 1_000_000.0];
/// The most that a warm baseline learns, so that a slow ramp does not take the thresholds with it.
const MAX_LEARNED: f64 = 100_000.0;
/// The tokens a second that are too few to matter.
pub const FLOOR: f64 = 50.0;
/// The averages after which old ones fade.
const MEMORY: u32 = 4096;

/// What one sandbox of a baseline usually spends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UsualTokens {
    /// The short averages that had a call, and the seconds that they cover.
    averages: Distribution,
    seconds: f64,
    /// The highest rate that a person has declared normal.
    accepted: f64,
}

impl UsualTokens {
    /// A baseline may be warm from other work, or from before its profile had a gateway.
    fn is_warm(&self, terms: Terms<'_>) -> bool {
        terms.is_warm && self.seconds > 0.0 && self.seconds >= terms.warmup / 2.0
    }

    fn thresholds(&self, [warning, critical]: [f64; 2], terms: Terms<'_>) -> LevelThresholds {
        let mut shape = self.averages.shape(0.05, 0.01);
        shape.deviation = shape.deviation.min(DEVIATION.1);
        let mut bounds = norm::thresholds(shape, FLOOR, self.accepted, warning, terms);
        let top = &mut bounds.levels[Level::Critical as usize];
        *top = top.max(critical);
        bounds
    }

    /// Learns the newest of a sandbox's `last` averages.
    fn learn(&mut self, last: [f64; 3], terms: Terms<'_>) {
        let most = match terms.is_warm {
            true => MAX_LEARNED.max(self.averages.shape(0.05, 0.01).tail.exp_m1() * FLOOR),
            false => f64::INFINITY,
        };
        self.averages.learn(
            last[0].min(most),
            last.into_iter().fold(most, f64::min),
            FLOOR,
            MEMORY,
        );
        self.seconds += WINDOWS[0];
    }

    /// Where the short average of new tokens usually lies, once a call has been seen.
    pub fn band(&self, terms: Terms<'_>) -> Option<Band> {
        (self.averages.count() > 0).then(|| {
            let [high, warning, critical] = self.thresholds(NEW_PRIORS[0], terms).levels;
            Band { mean: self.averages.mean(), low: 0.0, high, warning, critical, width: 0.0 }
        })
    }

    pub fn accept(&mut self, rate: f64) {
        self.accepted = self.accepted.max(rate);
    }

    pub fn merge(&mut self, other: &Self) {
        self.averages.merge(&other.averages);
        self.seconds += other.seconds;
        self.accept(other.accepted);
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn is_valid(&self) -> bool {
        [self.seconds, self.accepted].iter().all(|number| (0.0..1e100).contains(number))
            && self.averages.is_valid()
    }
}

/// One average of a sandbox's tokens.
#[derive(Clone, Debug, Default)]
struct Window {
    seconds: f64,
    new: f64,
    total: f64,
    /// The last three averages of all tokens, newest first.
    last: [f64; 3],
    /// For new tokens, and for all.
    runs: [Runs; 2],
    excess: Option<Excess>,
}

impl Window {
    /// Ends the average, and judges it.
    fn close(&mut self, index: usize, usual: &UsualTokens, persistence: f64, terms: Terms<'_>) {
        let (new, total) = (self.new / self.seconds, self.total / self.seconds);
        (self.seconds, self.new, self.total) = (0.0, 0.0, 0.0);
        self.last = [total, self.last[0], self.last[1]];
        let is_long = index > 0;
        let mut priors = NEW_PRIORS[index];
        // Each sub-agent's first prompt is new, so among growing histories only a lasting excess is critical.
        if !is_long && new < total / 2.0 {
            priors[1] = f64::INFINITY;
        }
        let judged =
            [(new, priors, usual.is_warm(terms)), (total, TOTAL_PRIORS, is_long && terms.is_warm)];
        self.excess = None;
        for (runs, (rate, priors, applies)) in self.runs.iter_mut().zip(judged) {
            let bounds = (applies && rate > priors[0]).then(|| usual.thresholds(priors, terms));
            runs.count(rate, bounds.as_ref());
            let figures = [total, usual.averages.mean(), WINDOWS[index], persistence];
            let excess = bounds.and_then(|bounds| runs.excess(Signal::Tokens, figures, &bounds));
            self.excess = worse(self.excess.take(), excess);
        }
    }
}

/// What one sandbox is spending.
#[derive(Clone, Debug, Default)]
pub struct Tokens {
    conversations: Conversations,
    windows: [Window; WINDOWS.len()],
    /// Where the last call went, and whose it was.
    last_call: Option<(Endpoint, Option<Process>)>,
    /// The highest average in an excess, for a person to accept.
    pub peak: f64,
}

impl Tokens {
    pub fn note(&mut self, request: &RequestRecord) {
        let Some(usage) = &request.usage else { return };
        let new = self.conversations.new_tokens(usage);
        for window in &mut self.windows {
            window.new += new as f64;
            window.total += Spend::from(usage).tokens as f64;
        }
        self.last_call = Some((request.request.endpoint(), request.process.clone()));
    }

    /// Lets `seconds` pass, learns from them if it may, and returns the worst excess that stands.
    pub fn step(
        &mut self,
        seconds: f64,
        usual: &mut UsualTokens,
        may_learn: bool,
        persistence: f64,
        terms: Terms<'_>,
    ) -> Option<Excess> {
        for (index, window) in self.windows.iter_mut().enumerate() {
            window.seconds += seconds;
            if window.seconds >= WINDOWS[index] - 0.5 {
                window.close(index, usual, persistence, terms);
                if window.excess.is_some() {
                    self.peak = window.last.into_iter().fold(self.peak, f64::max);
                }
            }
        }
        let short = &self.windows[0];
        let is_unusual = self.windows.iter().flat_map(|window| window.runs).any(Runs::is_running);
        if short.seconds == 0.0 && short.last[0] > 0.0 && may_learn && !is_unusual {
            usual.learn(short.last, terms);
        }
        let excess = self.windows.iter().map(|window| window.excess.clone()).fold(None, worse)?;
        let (endpoint, process) = self.last_call.clone().unzip();
        Some(Excess { endpoint, process: process.flatten(), ..excess })
    }

    /// Drops all averages and runs.
    pub fn restart(&mut self) {
        self.windows = Default::default();
    }
}
