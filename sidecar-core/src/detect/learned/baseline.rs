//! What the sandboxes of one profile and image usually do.

use std::time::Duration;

use super::destinations::{DestinationStatus, Destinations, Terms};
use super::models::{Models, Reservoir, Training};
use super::novelty::{Known, NoveltySets, Thing, ThingKind};
use super::rates::{Band, Rates, TickInput};
use super::routines::Routines;
use super::work::WorkShare;
use super::{Tracker, signals, wording};
use crate::config::{Algorithm, BaselineSettings};
use crate::model::{Finding, Level, Signal, Tick};

/// The lowest standard deviation that the trained models assume for a signal, on a log scale.
const MIN_DEVIATION: f64 = 0.1;
/// The width of syscalls or CPU from which work is not steady.
const BURSTY_WIDTH: f64 = 0.5;

/// Whether a baseline may learn from a sandbox, as far as the other detectors and the breaker are concerned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Learning {
    /// It may.
    #[default]
    Allowed,
    /// It may not, as after a new kind of warning.
    Suspended,
}

/// The result of checking an item, such as a program or a folder, for novelty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NoveltyCheck {
    /// Whether the item was new to the baseline, warm or not.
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
}

/// The learned behaviour shared by the sandboxes of one profile and image.
#[derive(Clone, Debug)]
pub struct Baseline {
    pub(super) active: Duration,
    pub(super) rates: Rates,
    pub(super) seen: NoveltySets,
    pub(super) work: WorkShare,
    pub(super) destinations: Destinations,
    pub(super) routines: Routines,
    pub(super) reservoir: Reservoir,
    pub(super) models: Models,
    revision: u64,
}

impl Default for Baseline {
    fn default() -> Self {
        Self::from_parts(Duration::ZERO, Rates::new(signals::units()), NoveltySets::default())
    }
}

impl Baseline {
    pub(super) fn from_parts(active: Duration, rates: Rates, seen: NoveltySets) -> Self {
        Self {
            active,
            rates,
            seen,
            work: WorkShare::default(),
            destinations: Destinations::default(),
            routines: Routines::default(),
            reservoir: Reservoir::default(),
            models: Models::default(),
            revision: 0,
        }
    }

    /// Evaluates a sandbox's tick and learns from it. A finding is returned once for each episode and level.
    pub fn observe(
        &mut self,
        tracker: &mut Tracker,
        settings: &BaselineSettings,
        tick: &Tick,
        learning: Learning,
    ) -> Vec<Finding> {
        let seconds = tick.span.as_secs_f64();
        if seconds == 0.0 {
            return Vec::new();
        }
        let mut values: [f64; Signal::COUNT] = std::array::from_fn(|at| {
            let reading = tick.readings[Signal::ALL[at]].filter(|value| value.is_finite());
            reading.map_or(f64::NAN, |value| value.clamp(0.0, signals::LARGEST))
        });
        let alerting = learning == Learning::Suspended || tracker.is_alerting();
        if self.warmth(settings).is_warm() {
            self.rates.review(self.active.as_secs_f64());
        }
        self.apply_settings(settings);
        let warned = tracker.is_warned();
        tracker.pass(seconds, &values);
        // Tokens have a detector of their own, among those of the destinations.
        values[Signal::Tokens as usize] = f64::NAN;
        if !tracker.episode.is_at(Level::Info) {
            tracker.averages.forget_peaks();
        }
        let step =
            TickInput { seconds, values: &values, alerting, warned, suspect: tracker.is_suspect() };
        let departure = tracker.averages.step(&mut self.rates, step);
        let mut findings = Vec::new();
        if tracker.episode.reaches(departure.map(|departure| departure.level), seconds) {
            findings.extend(departure.as_ref().map(wording::departure));
        }
        findings.extend(self.check_destinations(tracker, settings, step));
        let alerting = alerting || tracker.is_alerting();
        tracker.work.pass(seconds, &values, (!alerting).then_some(&mut self.work));
        let others = [
            self.check_pattern(tracker, settings, seconds, &values),
            self.check_models(tracker, settings, step, alerting),
        ];
        for finding in others.into_iter().flatten() {
            tracker.suspect();
            // Do not repeat what the rate detectors have already reported.
            if !tracker.episode.is_at(finding.level) {
                findings.push(finding);
            }
        }
        if !alerting {
            // A long tick with few syscalls cannot have had one in each of its seconds.
            let calls = values[Signal::Syscalls as usize] * seconds;
            // Where syscalls are not seen, as in a microVM, a hundredth of a core is activity.
            let works = tick.readings[Signal::Syscalls].is_none()
                && tick.readings[Signal::Cpu] >= Some(0.01);
            let calls = if works { seconds } else { calls };
            if calls > 0.0 {
                let active = Duration::try_from_secs_f64(calls.ceil()).unwrap_or(Duration::MAX);
                self.active = self.active.saturating_add(tick.span.min(active));
            }
            self.revision += 1;
        }
        findings
    }

    fn check_destinations(
        &mut self,
        tracker: &mut Tracker,
        settings: &BaselineSettings,
        step: TickInput<'_>,
    ) -> Option<Finding> {
        if !tracker.traffic_episode.is_at(Level::Info) {
            tracker.traffic.forget_peaks();
        }
        let terms = terms(&self.rates, self.active);
        let (tick, persistence) =
            ((step.seconds, step.values), settings.persistence.0.as_secs_f64());
        let excess =
            tracker.traffic.step(tick, &mut self.destinations, !step.alerting, persistence, terms);
        let excess = excess.filter(|_| settings.detectors.contains(&Algorithm::MovingAverage));
        let level = excess.as_ref().map(|excess| excess.level);
        let is_new = tracker.traffic_episode.reaches(level, step.seconds);
        // A steady baseline has already reported the same traffic, by its total.
        excess.filter(|excess| is_new && !tracker.episode.is_at(excess.level)).map(wording::excess)
    }

    /// The training of the isolation forest or the autoencoder, if one is due. Each job is handed out once.
    pub fn training_due(&mut self, settings: &BaselineSettings) -> Option<Training> {
        let warm = self.warmth(settings).is_warm();
        warm.then(|| self.reservoir.training_due(&settings.detectors, MIN_DEVIATION))?
    }

    /// Puts to use the models that a [`Training`] has made.
    pub fn install(&mut self, models: Models) {
        self.models = models;
    }

    /// Learns the unusual averages still pending when a sandbox ends, unless it was alerting.
    pub fn ended(&mut self, tracker: &mut Tracker, learning: Learning) {
        if learning == Learning::Allowed {
            tracker.averages.finish(&mut self.rates);
            tracker.work.finish(&mut self.work);
            tracker.traffic.finish(&mut self.destinations, terms(&self.rates, self.active).age);
            self.revision += 1;
        }
    }

    /// Notes that a sandbox used `thing`, and learns it unless the sandbox is alerting or broke a rule with it.
    pub fn observe_thing(
        &mut self,
        tracker: &mut Tracker,
        settings: &BaselineSettings,
        thing: Thing<'_>,
        learning: Learning,
    ) -> NoveltyCheck {
        let (kind, pattern) = thing.normalised();
        if self.seen.contains(kind, &pattern) {
            return NoveltyCheck::default();
        }
        if learning == Learning::Allowed
            && !tracker.is_alerting()
            && !tracker.is_offence(kind, &pattern)
        {
            self.seen.insert(kind, &pattern);
            self.revision += 1;
        }
        let first = self.seen.contains(kind, &pattern) || tracker.set_aside(kind, pattern);
        // A full set cannot tell a new item from one that it had no room for.
        let is_reportable = first && !self.seen.of(kind).overflowed();
        if !(is_reportable && settings.novelty && self.warmth(settings).is_warm()) {
            return NoveltyCheck { new: true, finding: None };
        }
        tracker.suspect();
        NoveltyCheck {
            new: true,
            finding: tracker.may_report_novelty().then(|| wording::novelty(thing)),
        }
    }

    /// Whether the normalised pattern of `thing` has been learned.
    pub fn knows(&self, thing: Thing<'_>) -> bool {
        let (kind, pattern) = thing.normalised();
        self.seen.contains(kind, &pattern)
    }

    /// The learned things of one kind.
    pub fn known(&self, kind: ThingKind) -> &Known {
        self.seen.of(kind)
    }

    /// The kinds whose novelty sets have overflowed.
    pub fn full_kinds(&self) -> impl Iterator<Item = ThingKind> {
        ThingKind::ALL.iter().copied().filter(|&kind| self.known(kind).overflowed())
    }

    /// Accepts the sandbox's last episode as normal, and resets its detectors.
    pub fn accept(&mut self, tracker: &mut Tracker) {
        self.rates.accept(&tracker.averages);
        tracker.traffic.accept(&mut self.destinations, terms(&self.rates, self.active).age);
        for (kind, pattern) in std::mem::take(&mut tracker.unlearned) {
            self.seen.insert(kind, &pattern);
        }
        tracker.resumed();
        self.revision += 1;
    }

    /// Adds all that `other` has learned.
    pub fn merge(&mut self, other: &Self) {
        if self.active.is_zero() {
            self.apply_settings(other.last_settings());
        }
        self.active = self.active.saturating_add(other.active);
        self.rates.merge(&other.rates);
        self.seen.merge(&other.seen);
        self.work.merge(other.work);
        self.routines.merge(&other.routines);
        self.destinations.merge(&other.destinations, terms(&self.rates, self.active).age);
        self.rates.set_steady(self.is_steady());
        self.revision += 1;
    }

    /// Makes [`Self::band`] follow `settings`, as [`Self::observe`] does.
    pub fn apply_settings(&mut self, settings: &BaselineSettings) {
        self.rates.set_steady(self.is_steady());
        self.rates.prepare(settings, self.warmth(settings).is_warm());
    }

    /// The settings last applied. For a baseline loaded from disk, only the warm-up is known.
    pub fn last_settings(&self) -> &BaselineSettings {
        self.rates.settings()
    }

    /// Where the signal usually lies, if it has ever been read.
    pub fn band(&self, signal: Signal) -> Option<Band> {
        match signal {
            Signal::Tokens => self.destinations.tokens_band(terms(&self.rates, self.active)),
            _ => self.rates.band(signal as usize),
        }
    }

    /// How far the warm-up has come.
    pub fn warmth(&self, settings: &BaselineSettings) -> Warmth {
        Warmth { learned: self.active, needed: settings.warmup.0 }
    }

    /// How bursty its syscalls and CPU are, from 0 to 1.
    pub fn width(&self) -> f64 {
        self.rates.width()
    }

    /// Whether it has seen steady real work. Until then its signals' totals raise nothing above `info`.
    pub fn is_steady(&self) -> bool {
        self.work.is_steady() && self.width() < BURSTY_WIDTH
    }

    /// Its usual destinations, most used first.
    pub fn destinations(&self) -> Vec<DestinationStatus> {
        self.destinations.status(terms(&self.rates, self.active))
    }

    /// The commands that its sandboxes repeat as a matter of course.
    pub fn routines(&self) -> &Routines {
        &self.routines
    }

    /// The same, to be changed.
    pub fn routines_mut(&mut self) -> &mut Routines {
        self.revision += 1;
        &mut self.routines
    }

    /// A number that grows whenever there is something new to save.
    pub fn revision(&self) -> u64 {
        self.revision
    }
}

fn terms(rates: &Rates, active: Duration) -> Terms<'_> {
    let warmup = rates.settings().warmup.0;
    Terms {
        sensitivity: rates.steady_sensitivity(),
        age: active.max(warmup).as_secs_f64(),
        warmup: warmup.as_secs_f64(),
        is_warm: active >= warmup,
        common: rates.common(),
    }
}
