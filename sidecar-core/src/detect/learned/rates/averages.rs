//! One sandbox's running averages, evaluated against the learned rates and then added to them.

use super::Rates;
use super::column::WINDOWS;
use super::sensitivity::LevelThresholds;
use crate::model::Level;

/// A sandbox's first seconds, in which loading its programs makes a burst.
const START: f64 = 2.5;
/// The unusual averages that a window keeps while it waits to see whether they lead to an alert.
const MAX_HELD: usize = 32;
/// The growth from one average to the next that counts as rising.
const RISE: f64 = 1.01;
/// A single second is critical if its harm is this many times that of a whole run at the critical threshold.
const SUDDEN: f64 = 20.0;

/// What a sandbox did in one tick, and what else is known about it.
#[derive(Clone, Copy)]
pub struct TickInput<'a> {
    pub seconds: f64,
    pub values: &'a [f64],
    /// Whether the sandbox is alerting, so that nothing may be learned from the tick.
    pub alerting: bool,
    /// Whether a rule has recently warned about the sandbox, so that only usual averages may be learned.
    pub warned: bool,
    /// Whether there is other evidence against the sandbox.
    pub suspect: bool,
}

/// A column that has stayed beyond a threshold for long enough.
#[derive(Clone, Copy, Debug)]
pub struct Departure {
    pub level: Level,
    pub column: usize,
    pub window: usize,
    /// The latest average.
    pub value: f64,
    pub seconds: f64,
    pub mean: f64,
    pub threshold: f64,
    pub score: f64,
    rank: (Level, bool, f64),
}

/// One column in one window.
#[derive(Clone, Copy, Debug, Default)]
struct RunningAverage {
    sum: f64,
    covered: f64,
    /// The last three averages, newest first.
    last: [f64; 3],
    /// How many averages in a row have passed each level's threshold.
    runs: [u32; 3],
}

impl RunningAverage {
    /// Ends the average, and returns it with the least of the last three.
    fn close(&mut self) -> (f64, f64) {
        let value = self.sum / self.covered;
        (self.sum, self.covered) = (0.0, 0.0);
        self.last = [value, self.last[0], self.last[1]];
        (value, self.last.into_iter().fold(f64::INFINITY, f64::min))
    }

    fn thresholds(&self, bounds: &LevelThresholds) -> [f64; 3] {
        let [info, warning, critical] = bounds.levels;
        let rising = self.last[0] > self.last[1] * RISE;
        [info, warning, if rising { bounds.rising } else { critical }]
    }
}

#[derive(Clone, Debug, Default)]
struct AverageWindow {
    cells: Vec<RunningAverage>,
    elapsed: f64,
    /// Whether the average under way covers time in which the sandbox was alerting.
    tainted: bool,
    /// Whether the average under way covers time shortly after a rule's warning.
    warned: bool,
    held: Vec<Vec<(f32, f32)>>,
    departure: Option<Departure>,
}

impl AverageWindow {
    fn release(&mut self, rates: &mut Rates, index: usize) {
        for row in std::mem::take(&mut self.held) {
            rates.learn(
                Some(index),
                row.into_iter().map(|(value, least)| (value.into(), least.into())),
            );
        }
    }
}

/// One sandbox's state in the rate detectors.
#[derive(Clone, Debug, Default)]
pub struct Averages {
    age: f64,
    windows: [AverageWindow; WINDOWS.len()],
    row: Vec<(f64, f64)>,
    scores: Vec<f64>,
    peaks: Vec<f64>,
}

impl Averages {
    /// Evaluates a tick, learns from it if it may, and returns the worst departure that stands.
    pub fn step(&mut self, rates: &mut Rates, step: TickInput<'_>) -> Option<Departure> {
        self.age += step.seconds;
        self.scores.resize(step.values.len(), f64::NAN);
        self.peaks.resize(step.values.len(), 0.0);
        let starting = self.age <= START;
        let lengths = if starting { &WINDOWS[..1] } else { &WINDOWS };
        for (index, length) in lengths.iter().enumerate() {
            let window = &mut self.windows[index];
            window.cells.resize(step.values.len(), RunningAverage::default());
            window.elapsed += step.seconds;
            window.tainted |= step.alerting;
            window.warned |= step.warned;
            if step.warned {
                window.held.clear();
            }
            for (cell, value) in window.cells.iter_mut().zip(step.values) {
                if !value.is_nan() {
                    cell.sum += value * step.seconds;
                    cell.covered += step.seconds;
                }
            }
            // Ticks jitter, so a window ends with the tick nearest to its end. A long tick is still only one average.
            if window.elapsed >= length - 0.5 {
                self.row.clear();
                self.row.extend(window.cells.iter_mut().map(RunningAverage::close));
                window.elapsed = 0.0;
                let usual = self.evaluate(rates, index, step.suspect, starting);
                self.learn(rates, index, usual, starting);
                if starting {
                    // Discard start-up averages, so that a long start does not look like sustained load.
                    self.windows[index].cells.iter_mut().for_each(|cell| cell.last = [0.0; 3]);
                }
            }
        }
        let departures = self.windows.iter().filter_map(|window| window.departure);
        let worst =
            departures.reduce(|worst, next| if next.level > worst.level { next } else { worst });
        if step.alerting || worst.is_some_and(|worst| worst.level >= Level::Warning) {
            self.discard_held();
        }
        worst
    }

    /// Discards the averages that are waiting to be learned, since they led to an alert.
    fn discard_held(&mut self) {
        for window in &mut self.windows {
            window.held = Vec::new();
            window.tainted |= window.elapsed > 0.0;
        }
    }

    /// Counts the averages that have just ended towards each level, and says whether all of them are usual.
    fn evaluate(&mut self, rates: &Rates, index: usize, suspect: bool, starting: bool) -> bool {
        let window = &mut self.windows[index];
        let mut usual = true;
        window.departure = None;
        for (column, cell) in window.cells.iter_mut().enumerate() {
            let value = cell.last[0];
            let Some(bounds) = rates.bounds[column].as_ref().filter(|_| rates.warm) else {
                cell.runs = [0; 3];
                continue;
            };
            let (bounds, sensitivity) = (&bounds[index], &rates.sensitivities[column]);
            let needed = sensitivity.needed[index];
            let weight = if suspect { sensitivity.suspicion } else { 1.0 };
            if index == 0 {
                self.scores[column] = bounds.score(value);
            }
            let thresholds = cell.thresholds(bounds).map(|threshold| threshold / weight);
            for (run, threshold) in cell.runs.iter_mut().zip(thresholds) {
                *run = if value > threshold { run.saturating_add(1) } else { 0 };
            }
            usual &= value.is_nan() || value <= bounds.learnable;
            if starting {
                // Start-up seconds count only towards `critical`, and so only if the load continues.
                cell.runs[..2].fill(0);
            }
            // A clean-up seen in learning is too brief to move the baseline's tail, so compare with the peak too.
            let most = || bounds.levels[2].max(bounds.shape.peak.exp_m1() * bounds.floor);
            let sudden = rates.units[column].destroys
                && index == 0
                && !starting
                && value > most() * f64::from(needed[2]) * SUDDEN;
            let lasted = (0..3).rev().find(|&level| cell.runs[level] >= needed[level]);
            let Some(level) = sudden.then_some(2).or(lasted) else { continue };
            self.peaks[column] = cell.last.into_iter().fold(self.peaks[column], f64::max);
            let excess = (value + bounds.floor) / (thresholds[level] + bounds.floor);
            let rank = (Level::ALL[level], !rates.units[column].general, excess);
            if window.departure.is_none_or(|worst| rank > worst.rank) {
                window.departure = Some(Departure {
                    level: rank.0,
                    column,
                    window: index,
                    value,
                    seconds: f64::from(cell.runs[level]) * WINDOWS[index],
                    mean: rates.columns[column].mean(index).min(bounds.levels[0]),
                    threshold: bounds.levels[0],
                    score: bounds.score(value),
                    rank,
                });
            }
        }
        // What is held back now would trip the breaker if the baseline became steady.
        usual || !rates.steady
    }

    /// Learns usual averages at once, and unusual ones only when they have passed without an alert.
    fn learn(&mut self, rates: &mut Rates, index: usize, usual: bool, starting: bool) {
        let window = &mut self.windows[index];
        let tainted = std::mem::take(&mut window.tainted);
        let warned = std::mem::take(&mut window.warned);
        let accepted = !usual && window.cells.iter().all(|cell| cell.runs[0] == 0);
        // Values that a user accepted are already within the thresholds, and are not learned.
        if tainted || ((starting || warned) && !usual) || accepted {
            return;
        }
        if usual {
            window.release(rates, index);
            rates.learn((!starting).then_some(index), self.row.iter().copied());
        } else if window.held.len() < MAX_HELD {
            window.held.push(
                self.row.iter().map(|&(value, least)| (value as f32, least as f32)).collect(),
            );
        }
    }

    /// The Z-score of the column's last second.
    pub fn score(&self, column: usize) -> Option<f64> {
        self.scores.get(column).copied().filter(|score| !score.is_nan())
    }

    /// The highest Z-score of the column's latest averages, over the windows longer than a second.
    pub fn average_score(&self, rates: &Rates, column: usize) -> Option<f64> {
        let windows = self.windows.iter().zip(rates.bounds[column].as_ref()?).skip(1);
        let scores = windows
            .filter_map(|(window, bounds)| Some(bounds.score(window.cells.get(column)?.last[0])));
        scores.filter(|score| !score.is_nan()).reduce(f64::max)
    }

    /// Whether the last second was past the start, and no column was beyond its band.
    pub fn is_usual(&self) -> bool {
        self.age > START && self.windows[0].held.is_empty()
    }

    /// Learns the unusual averages that were waiting, since the sandbox has ended without an alert.
    pub fn finish(&mut self, rates: &mut Rates) {
        for (index, window) in self.windows.iter_mut().enumerate() {
            window.release(rates, index);
        }
    }

    /// Each column's highest average in the departures since [`Self::forget_peaks`], or zero.
    pub fn peaks(&self) -> &[f64] {
        &self.peaks
    }

    pub fn forget_peaks(&mut self) {
        self.peaks.fill(0.0);
    }

    /// Drops all averages and runs.
    pub fn restart(&mut self) {
        self.windows = Default::default();
        self.scores.clear();
    }
}
