//! A moving average of traffic that has stayed beyond a threshold.

use crate::detect::learned::rates::LevelThresholds;
use crate::model::{Endpoint, Level, Process, Signal};

/// The averages in a row that make a warning, and that are critical. One burst can straddle two.
const NEEDED: [(Level, u32); 2] = [(Level::Warning, 3), (Level::Critical, 4)];

#[derive(Clone, Debug)]
pub struct Excess {
    pub level: Level,
    pub signal: Signal,
    /// The latest average, per second. For a sweep, the destinations tried.
    pub value: f64,
    pub seconds: f64,
    pub mean: f64,
    pub threshold: f64,
    pub score: f64,
    pub endpoint: Option<Endpoint>,
    pub process: Option<Process>,
}

/// How many averages in a row have passed the thresholds for a warning and for `critical`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Runs([u32; 2]);

impl Runs {
    /// Counts the next average. Without `bounds` it is not judged.
    pub fn count(&mut self, value: f64, bounds: Option<&LevelThresholds>) {
        for (run, (level, _)) in self.0.iter_mut().zip(NEEDED) {
            let passes = bounds.is_some_and(|bounds| value > bounds.levels[level as usize]);
            *run = if passes { run.saturating_add(1) } else { 0 };
        }
    }

    /// Whether the last average lay beyond a threshold.
    pub fn is_running(self) -> bool {
        self.0[0] > 0
    }

    /// The excess, if averages of `length` seconds have passed a threshold often enough and for `persistence` seconds.
    pub fn excess(
        self,
        signal: Signal,
        [value, mean, length, persistence]: [f64; 4],
        bounds: &LevelThresholds,
    ) -> Option<Excess> {
        let has_lasted = |&(run, (level, needed)): &(u32, (Level, u32))| {
            let share = if level == Level::Critical { 1.0 } else { 0.75 };
            run >= needed && f64::from(run) * length >= persistence * share
        };
        let (run, (level, _)) = self.0.into_iter().zip(NEEDED).rev().find(has_lasted)?;
        let threshold = bounds.levels[Level::Warning as usize];
        Some(Excess {
            level,
            signal,
            value,
            seconds: f64::from(run) * length,
            // The mean counts a runaway in the warm-up, which the thresholds leave out.
            mean: mean.min(threshold),
            threshold,
            score: bounds.score(value),
            endpoint: None,
            process: None,
        })
    }
}

/// The worse of two, or else the first.
pub fn worse(one: Option<Excess>, other: Option<Excess>) -> Option<Excess> {
    let level = |excess: &Option<Excess>| excess.as_ref().map(|excess| excess.level);
    if level(&other) > level(&one) { other } else { one }
}
