//! The ways in which a figure is followed over time: as a total, over a window, or as a gauge.

use std::collections::VecDeque;
use std::time::Duration;

use super::status::LimitStatus;

/// A measurement that may be missing. A brief gap, as when a cgroup is being removed, does not count as lost.
#[derive(Debug, Default)]
pub struct Reading {
    pub value: Option<f64>,
    /// The ticks left before a missing value counts as lost.
    grace: u8,
}

impl Reading {
    pub fn note(&mut self, value: Option<f64>) {
        self.value = value;
        self.grace = if value.is_some() { 3 } else { self.grace.saturating_sub(1) };
    }

    /// Whether it is missing, and not just for a moment.
    pub fn is_lost(&self) -> bool {
        self.grace == 0
    }

    /// The value, or if it is missing, the status of a limit on it.
    pub fn or_status(&self) -> Result<f64, LimitStatus> {
        self.value.ok_or(if self.is_lost() { LimitStatus::Unmeasured } else { LimitStatus::Near })
    }
}

/// An amount that only grows, and the point from which its allowance counts.
#[derive(Debug, Default)]
pub struct Total {
    sum: f64,
    /// What the kernel has counted, which may be ahead of the ticks.
    known: f64,
    from: f64,
    has_begun: bool,
    /// What the last tick added.
    pub added: Reading,
}

impl Total {
    /// Takes the kernel's own running `sum` where there is one, since that cannot drift, and else adds `step`.
    pub fn note(&mut self, sum: Option<f64>, step: Option<f64>) {
        let before = self.sum;
        self.sum = sum.map_or(before + step.unwrap_or(0.0), |sum| sum.max(before));
        // A first sum holds all that the sandbox did before it was found.
        let added =
            if self.has_begun || sum.is_none() { self.sum - before } else { step.unwrap_or(0.0) };
        self.added.note(sum.or(step).map(|_| added));
        self.has_begun |= sum.is_some();
        if self.from > self.sum {
            (self.from, self.known) = (self.sum, self.sum);
        }
    }

    /// Adds an amount between ticks.
    pub fn add(&mut self, amount: f64) {
        self.sum += amount;
    }

    pub fn sum(&self) -> f64 {
        self.sum
    }

    /// The sum at which `allowance` is used up.
    pub fn ceiling(&self, allowance: f64) -> f64 {
        self.from + allowance
    }

    /// Its sum, and the point from which its allowance counts.
    pub fn stands_at(&self) -> (f64, f64) {
        (self.sum.max(self.known), self.from)
    }

    pub fn at((sum, from): (f64, f64)) -> Self {
        Self { sum, from, ..Self::default() }
    }

    pub fn latest(&self) -> Option<f64> {
        self.added.value
    }

    pub fn used(&self) -> f64 {
        self.sum.max(self.known) - self.from
    }

    /// Notes that more than `allowance` is used, though no tick has shown it yet.
    pub fn exhaust(&mut self, allowance: f64) {
        self.known = self.from + allowance + 1.0;
    }

    pub fn renew(&mut self) {
        self.from = self.sum.max(self.known);
    }
}

/// The fewest steps that make a window steady, however long they are.
const MIN_STEPS: usize = 3;

/// The changes in a figure over its last `SECONDS`.
#[derive(Debug, Default)]
pub struct Window<const SECONDS: u8> {
    /// Each tick's seconds and its change a second, newest first.
    steps: VecDeque<(f64, f64)>,
}

impl<const SECONDS: u8> Window<SECONDS> {
    pub fn push(&mut self, span: Duration, change: f64) {
        self.steps.push_front((span.as_secs_f64(), change / span.as_secs_f64()));
        let needed = self.covered().count().max(MIN_STEPS);
        self.steps.truncate(needed.min(usize::from(SECONDS) * 10));
    }

    /// The steps, cut to the window. A sliver left by ticks that came a little early is dropped.
    fn covered(&self) -> impl Iterator<Item = (f64, f64)> {
        self.steps.iter().scan(f64::from(SECONDS), |left, &(seconds, rate)| {
            let share = (*left > 0.1).then_some(seconds.min(*left))?;
            *left -= share;
            Some((share, rate))
        })
    }

    /// The mean change a second. Time before the first tick counts as no change.
    pub fn mean(&self) -> f64 {
        self.covered().map(|(seconds, rate)| seconds * rate).sum::<f64>() / f64::from(SECONDS)
    }

    /// The lowest mean rate among the window's thirds. Unlike [`Self::steady`], it tolerates stepwise growth.
    pub fn steady_in_steps(&self) -> f64 {
        let third = f64::from(SECONDS) / 3.0;
        let (mut changes, mut age) = ([0.0; 3], 0.0);
        for (seconds, rate) in self.covered() {
            changes[(((age + seconds / 2.0) / third) as usize).min(2)] += seconds * rate;
            age += seconds;
        }
        changes.into_iter().fold(f64::INFINITY, f64::min).max(0.0) / third
    }

    /// The lowest rate in the window. A single burst, even across two ticks, gives zero.
    pub fn steady(&self) -> f64 {
        let is_full = self.steps.len() >= MIN_STEPS
            && self.covered().map(|(seconds, _)| seconds).sum::<f64>() > f64::from(SECONDS) - 0.5;
        let rates = self.steps.iter().map(|&(_, rate)| rate);
        if is_full { rates.fold(f64::INFINITY, f64::min).max(0.0) } else { 0.0 }
    }
}

/// An amount held at one time.
#[derive(Debug, Default)]
pub struct Gauge {
    pub now: Reading,
    pub growth: Window<3>,
    /// The value allowed since a resume, even if it exceeds the threshold.
    pub leeway: f64,
}

impl Gauge {
    pub fn note(&mut self, value: Option<f64>, span: Duration) {
        if let Some((value, before)) = value.zip(self.now.value) {
            self.growth.push(span, value - before);
        }
        self.now.note(value);
    }

    /// Allows `held` plus a tenth, or plus half of the distance to `hard_limit` if that is less.
    pub fn make_room(&mut self, held: f64, hard_limit: Option<u64>) {
        let halfway =
            hard_limit.map_or(f64::INFINITY, |limit| (limit as f64 - held).max(0.0) / 2.0);
        self.leeway = held + (held / 10.0).ceil().min(halfway);
        self.growth = Window::default();
    }

    /// Ends the leeway once the gauge is well below `threshold` again.
    pub fn settle(&mut self, threshold: f64) {
        if self.now.value.is_some_and(|value| value <= threshold * 0.9) {
            self.leeway = 0.0;
        }
    }
}
