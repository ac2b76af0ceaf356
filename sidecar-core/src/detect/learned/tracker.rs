//! What the detectors keep about one sandbox.

use std::collections::{BTreeSet, VecDeque};

use super::destinations::Traffic;
use super::novelty::{Thing, ThingKind};
use super::pattern::{PatternModel, PatternScore, ROW_SECONDS};
use super::rates::{Averages, Band};
use super::recent::RecentRows;
use super::signals;
use super::work::WorkMeter;
use crate::model::{History, Level, Signal};

/// The seconds below a level after which reaching it again is a new episode.
const CALM: f64 = 60.0;
/// The seconds for which other evidence adds weight to rates.
const SUSPECT_FOR: f64 = 60.0;
/// The novelties that a sandbox may report at once, and the seconds in which it earns one more.
const NOVELTY_BURST: f64 = 5.0;
const NOVELTY_EVERY: f64 = 60.0;
/// The most new items that are remembered while they cannot be learned.
const MAX_UNLEARNED: usize = 256;
/// The most rule-breaking items that are remembered for a sandbox. The oldest is dropped.
const MAX_OFFENCES: usize = 256;
/// The seconds after a rule's warning in which a sandbox's unusual averages are not learned.
const WARNED_FOR: f64 = 30.0;

/// A period in which a detector keeps finding the same sandbox anomalous.
#[derive(Clone, Debug, Default)]
pub(super) struct Episode {
    /// For each level, the seconds until it may be reported again.
    quiet_for: [f64; 3],
}

impl Episode {
    /// Records the current level after `seconds` more, and returns whether it should be reported.
    pub fn reaches(&mut self, level: Option<Level>, seconds: f64) -> bool {
        let is_new = level.is_some_and(|level| self.quiet_for[level as usize] <= 0.0);
        for (left, &each) in self.quiet_for.iter_mut().zip(Level::ALL) {
            *left = if Some(each) <= level { CALM } else { (*left - seconds).max(0.0) };
        }
        is_new
    }

    pub fn is_at(&self, level: Level) -> bool {
        self.quiet_for[level as usize] > 0.0
    }
}

/// One sandbox's recent past. It lives as long as the sandbox, and is not stored.
#[derive(Clone, Debug, Default)]
pub struct Tracker {
    pub(super) averages: Averages,
    pub(super) episode: Episode,
    pub(crate) work: WorkMeter,
    pub(crate) traffic: Traffic,
    pub(super) traffic_episode: Episode,
    pub(super) unlearned: BTreeSet<(ThingKind, String)>,
    /// How many seconds in a row a trained model has found unusual.
    pub(super) unusual_ticks: u32,
    pub(super) model_episode: Episode,
    pattern: PatternModel,
    /// The pattern detector's next row so far: its seconds, and each signal's sum and the seconds that it covers.
    row: (f64, [(f64, f64); Signal::COUNT]),
    recent: RecentRows,
    suspect_for: f64,
    novelties_spent: f64,
    offences: VecDeque<(ThingKind, String)>,
    warned_for: f64,
}

impl Tracker {
    /// The signal's last minute, with the `band` that its baseline allows it.
    pub fn history(&self, signal: Signal, band: Option<Band>) -> History {
        let values = self.recent.column(signal);
        // By way of its shortest decimal form, so that 0.1 is not logged as 0.10000000149.
        let values =
            values.filter(|value| value.is_finite()).flat_map(|value| value.to_string().parse());
        let (low, high) = band.map_or((0.0, 0.0), |band| (band.low, band.high));
        History { values: values.collect(), low, high }
    }

    /// The Z-score of the signal's last second, once the baseline is warm.
    pub fn score(&self, signal: Signal) -> Option<f64> {
        self.averages.score(signal as usize)
    }

    /// Records a rule's warning about `things`, which are then not learned from this sandbox.
    pub fn warned<'a>(&mut self, things: impl IntoIterator<Item = Thing<'a>>) {
        self.warned_for = WARNED_FOR;
        for offence in things.into_iter().map(Thing::normalised) {
            if !self.offences.contains(&offence) {
                self.offences.truncate(MAX_OFFENCES - 1);
                self.offences.push_front(offence);
            }
        }
    }

    /// Forgets the items that broke rules, so that they can be learned.
    pub fn forget_offences(&mut self) {
        self.offences.clear();
    }

    /// Whether the sandbox's rates are at `warning` or above, so that nothing is learned from it.
    pub fn is_alerting(&self) -> bool {
        self.episode.is_at(Level::Warning) || self.traffic_episode.is_at(Level::Warning)
    }

    pub(super) fn is_warned(&self) -> bool {
        self.warned_for > 0.0
    }

    pub(super) fn is_offence(&self, kind: ThingKind, pattern: &str) -> bool {
        self.offences.iter().any(|offence| offence.0 == kind && offence.1 == pattern)
    }

    /// Starts afresh after a pause. A sandbox that is still running away trips again, after the usual persistence.
    pub fn resumed(&mut self) {
        self.averages.restart();
        self.traffic.restart();
        (self.episode, self.traffic_episode) = Default::default();
        self.suspect_for = 0.0;
        (self.unusual_ticks, self.model_episode) = Default::default();
    }

    pub(super) fn pass(&mut self, seconds: f64, values: &[f64; Signal::COUNT]) {
        self.recent.push(values, seconds);
        self.suspect_for = (self.suspect_for - seconds).max(0.0);
        self.warned_for = (self.warned_for - seconds).max(0.0);
        self.novelties_spent = (self.novelties_spent - seconds / NOVELTY_EVERY).max(0.0);
    }

    /// Adds a tick to the pattern detector's next row, and returns the verdict on the row if that ends it.
    pub(super) fn extend_pattern(
        &mut self,
        seconds: f64,
        values: &[f64; Signal::COUNT],
    ) -> Option<PatternScore> {
        self.row.0 += seconds;
        for ((sum, covered), value) in
            self.row.1.iter_mut().zip(values).filter(|(_, value)| !value.is_nan())
        {
            *sum += value * seconds;
            *covered += seconds;
        }
        if self.row.0 < ROW_SECONDS {
            return None;
        }
        let (elapsed, sums) = std::mem::take(&mut self.row);
        // The excess is carried over, so that a day stays the same number of rows.
        self.row.0 = elapsed % ROW_SECONDS;
        Some(self.pattern.push(
            &sums.map(|(sum, covered)| sum / covered),
            &signals::floors(),
            Some(ROW_SECONDS),
        ))
    }

    pub(super) fn suspect(&mut self) {
        self.suspect_for = SUSPECT_FOR;
    }

    pub(super) fn is_suspect(&self) -> bool {
        self.suspect_for > 0.0
    }

    /// Remembers a thing that the baseline has not taken in, and says whether this is the first time.
    pub(super) fn set_aside(&mut self, kind: ThingKind, pattern: String) -> bool {
        self.unlearned.len() < MAX_UNLEARNED && self.unlearned.insert((kind, pattern))
    }

    pub(super) fn may_report_novelty(&mut self) -> bool {
        let may = self.novelties_spent + 1.0 <= NOVELTY_BURST;
        self.novelties_spent += f64::from(u8::from(may));
        may
    }
}
