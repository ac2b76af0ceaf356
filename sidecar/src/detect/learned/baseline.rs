//! What the sandboxes of one profile and image usually do.

use std::time::Duration;

use super::novelty::{Known, Seen, Thing, ThingKind};
use super::rates::{Band, Rates, Step};
use super::{Tracker, signals, wording};
use crate::config::BaselineSettings;
use crate::model::{Finding, Level, Signal, Tick};

/// The most that a reading is taken to be, which keeps every sum of readings finite.
const LARGEST: f64 = 1e18;

/// What the pipeline knows about a sandbox, and the baseline does not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Context {
    /// Whether a rule or a limit has lately raised a warning or worse, so that nothing may be learned.
    pub alerting: bool,
}

/// What came of meeting a thing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Met {
    /// Whether the baseline, warm or not, did not know it.
    pub new: bool,
    /// What to report, if anything.
    pub finding: Option<Finding>,
}

/// How far a baseline's warm-up has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Warmth {
    /// The active time that it has learned from.
    pub learned: Duration,
    /// The active time that it needs.
    pub needed: Duration,
}

impl Warmth {
    /// Whether rates raise alerts.
    pub fn is_warm(self) -> bool {
        self.learned >= self.needed
    }

    /// From 0 to 1.
    pub fn fraction(self) -> f64 {
        if self.is_warm() { 1.0 } else { self.learned.div_duration_f64(self.needed) }
    }
}

/// The learned behaviour that the sandboxes of one key share.
#[derive(Clone, Debug)]
pub struct Baseline {
    pub(super) active: Duration,
    pub(super) rates: Rates,
    pub(super) seen: Seen,
    revision: u64,
}

impl Default for Baseline {
    fn default() -> Self {
        Self::from_parts(Duration::ZERO, Rates::new(signals::units()), Seen::default())
    }
}

impl Baseline {
    /// A baseline that knows nothing.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn from_parts(active: Duration, rates: Rates, seen: Seen) -> Self {
        Self { active, rates, seen, revision: 0 }
    }

    /// Judges a sandbox's tick and learns from it. A finding is returned once for each episode and level.
    pub fn observe(
        &mut self,
        tracker: &mut Tracker,
        settings: &BaselineSettings,
        tick: &Tick,
        context: Context,
    ) -> Vec<Finding> {
        let seconds = tick.span.as_secs_f64();
        if seconds == 0.0 {
            return Vec::new();
        }
        let values: [f64; Signal::COUNT] = std::array::from_fn(|at| {
            let reading = tick.readings[Signal::ALL[at]].filter(|value| value.is_finite());
            reading.map_or(f64::NAN, |value| value.clamp(0.0, LARGEST))
        });
        let alerting = context.alerting || tracker.episode.is_at(Level::Warning);
        self.judge_by(settings);
        tracker.pass(seconds, &values);
        if !tracker.episode.is_at(Level::Info) {
            tracker.watch.forget_peaks();
        }
        let step = Step { seconds, values: &values, alerting, suspect: tracker.is_suspect() };
        let departure = tracker.watch.step(&mut self.rates, step);
        let mut findings = Vec::new();
        if tracker.episode.reaches(departure.map(|departure| departure.level), seconds) {
            findings.extend(departure.as_ref().map(wording::departure));
        }
        if !alerting {
            // A long tick with few syscalls cannot have had one in each of its seconds.
            let calls = values[Signal::Syscalls as usize] * seconds;
            if calls > 0.0 {
                let active = Duration::try_from_secs_f64(calls.ceil()).unwrap_or(Duration::MAX);
                self.active = self.active.saturating_add(tick.span.min(active));
            }
            self.revision += 1;
        }
        findings
    }

    /// Notes that a sandbox used `thing`, and learns it unless the sandbox is alerting.
    pub fn meet(
        &mut self,
        tracker: &mut Tracker,
        settings: &BaselineSettings,
        thing: Thing<'_>,
        context: Context,
    ) -> Met {
        let (kind, pattern) = thing.folded();
        if self.seen.contains(kind, &pattern) {
            return Met::default();
        }
        if !context.alerting && !tracker.episode.is_at(Level::Warning) {
            self.seen.insert(kind, &pattern);
            self.revision += 1;
        }
        let first = self.seen.contains(kind, &pattern) || tracker.set_aside(kind, pattern);
        // A full set cannot tell what is new from what it had no room for.
        let telling = first && !self.seen.of(kind).overflowed();
        if !(telling && settings.novelty && self.warmth(settings).is_warm()) {
            return Met { new: true, finding: None };
        }
        tracker.suspect();
        Met { new: true, finding: tracker.may_report_novelty().then(|| wording::novelty(thing)) }
    }

    /// Whether `thing`, or its like, has been learned.
    pub fn knows(&self, thing: Thing<'_>) -> bool {
        let (kind, pattern) = thing.folded();
        self.seen.contains(kind, &pattern)
    }

    /// The learned things of one kind.
    pub fn known(&self, kind: ThingKind) -> &Known {
        self.seen.of(kind)
    }

    /// Takes as normal what the sandbox did in its last episode, and lets it start afresh.
    pub fn accept(&mut self, tracker: &mut Tracker) {
        self.rates.accept(&tracker.watch);
        for (kind, pattern) in std::mem::take(&mut tracker.unlearned) {
            self.seen.insert(kind, &pattern);
        }
        tracker.resumed();
        self.revision += 1;
    }

    /// Adds all that `other` has learned.
    pub fn merge(&mut self, other: &Self) {
        self.active = self.active.saturating_add(other.active);
        self.rates.merge(&other.rates);
        self.seen.merge(&other.seen);
        self.revision += 1;
    }

    /// Makes [`Self::band`] follow `settings`, as [`Self::observe`] does.
    pub fn judge_by(&mut self, settings: &BaselineSettings) {
        self.rates.prepare(settings, self.warmth(settings).is_warm());
    }

    /// Where the signal usually lies, if it has ever been read.
    pub fn band(&self, signal: Signal) -> Option<Band> {
        self.rates.band(signal as usize)
    }

    /// How far the warm-up has come.
    pub fn warmth(&self, settings: &BaselineSettings) -> Warmth {
        Warmth { learned: self.active, needed: settings.warmup.0 }
    }

    /// From 0 for steady work, which is judged in seconds, to 1 for bursty work, which is judged by what lasts.
    pub fn width(&self) -> f64 {
        self.rates.width()
    }

    /// A number that grows whenever there is something new to save.
    pub fn revision(&self) -> u64 {
        self.revision
    }
}
