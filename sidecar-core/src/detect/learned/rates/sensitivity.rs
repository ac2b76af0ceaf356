//! From settings to thresholds: how far out, and for how long, a value must be for each level.

use statrs::distribution::{ContinuousCDF, Normal};

use super::column::{ColumnKind, WINDOWS};
use super::distribution::Shape;
use crate::config::{Algorithm, BaselineSettings};

const DAY: f64 = 86_400.0;
/// About how many signals share the budget of false alerts.
const SIGNALS: f64 = 21.0;
const WARNING_RATIO: f64 = 2.5;
const CRITICAL_RATIO: f64 = 10.0;
const WARNING_Z: f64 = 3.0;
const CRITICAL_Z: f64 = 5.0;
/// The ratios of busy to calm seconds up to which a baseline is steady, and from which it is fully wide.
const STEADY_SPREAD: f64 = 5.0;
const WIDE_SPREAD: f64 = 20.0;
/// The seconds that a departure from a fully wide baseline must last, for each level.
const WIDE_PERSISTENCE: [f64; 3] = [120.0, 600.0, 3600.0];
/// The extra drift allowed to a fully bursty baseline, which keeps seeing new kinds of work.
const WIDE_DRIFT: f64 = 1e6;
/// The share of one window's tail that a fully wide baseline grants the next: what bursty work has done for a
/// while, another task may do for longer.
const WIDE_CARRY: f64 = 0.4;
/// The share of the critical margin that is left for a gauge that keeps rising, as a leak does.
const RISING_MARGIN: f64 = 0.6;
/// The factor by which values are scaled up when there is other evidence against a sandbox, for a steady baseline.
const SUSPICION: f64 = 1.25;

/// The thresholds of one signal over one window, in the signal's own unit.
#[derive(Clone, Copy, Debug)]
pub struct LevelThresholds {
    /// Where `info`, `warning` and `critical` begin.
    pub levels: [f64; 3],
    /// The highest value that is learned at once. It ignores accepted values, so that they do not widen the baseline.
    pub learnable: f64,
    /// Where `critical` begins for a gauge that keeps rising.
    pub rising: f64,
    pub floor: f64,
    pub shape: Shape,
}

impl LevelThresholds {
    /// The Z-score of `value`.
    pub fn score(&self, value: f64) -> f64 {
        ((value / self.floor).ln_1p() - self.shape.centre) / self.shape.deviation
    }
}

/// The width of a signal, given the logarithm of the ratio of its busy seconds to its calm ones.
pub fn width(spread: f64) -> f64 {
    ((spread - STEADY_SPREAD.ln()) / (WIDE_SPREAD / STEADY_SPREAD).ln()).clamp(0.0, 1.0)
}

/// The settings, worked out for a signal of a given width.
#[derive(Clone, Debug)]
pub struct Sensitivity {
    /// From 0 for a steady signal to 1 for a bursty one.
    pub width: f64,
    /// For each window and level, how many averages in a row must pass the threshold.
    pub needed: [[u32; 3]; WINDOWS.len()],
    /// The seconds that a departure must last for a warning.
    pub persistence: u32,
    /// The factor on the values of a sandbox against which there is other evidence.
    pub suspicion: f64,
    margins: [f64; 3],
    scores: [f64; 3],
    drift: f64,
    budget: f64,
}

impl Sensitivity {
    pub fn new(settings: &BaselineSettings, width: f64) -> Self {
        let caution = caution(settings.false_alerts_per_day);
        let margin = |given: Option<f64>, usual: f64| given.map_or(usual.ln() * caution, f64::ln);
        let margins = ordered_levels(
            margin(settings.warning_ratio, WARNING_RATIO),
            margin(settings.critical_ratio, CRITICAL_RATIO),
            settings.critical_ratio.is_some(),
        );
        let scores = ordered_levels(
            settings.warning_z.unwrap_or(WARNING_Z * caution),
            settings.critical_z.unwrap_or(CRITICAL_Z * caution),
            settings.critical_z.is_some(),
        );
        let critical = settings.persistence.0.as_secs_f64().max(1.0);
        let steady = [critical * 0.75, critical * 0.75, critical];
        let persistence = [0, 1, 2].map(|level| {
            let wide = (WIDE_PERSISTENCE[level] * caution).max(steady[level]);
            steady[level] * (wide / steady[level]).powf(width)
        });
        let needed = std::array::from_fn(|window| {
            let detector = if window == 0 { Algorithm::ZScore } else { Algorithm::MovingAverage };
            if !settings.detectors.contains(&detector) {
                return [u32::MAX; 3];
            }
            std::array::from_fn(|level| {
                // One burst can straddle two averages.
                let least = if window == 0 { 1 } else { [3, 3, 4][level] };
                ((persistence[level] / WINDOWS[window]).round() as u32).max(least)
            })
        });
        Self {
            width,
            needed,
            persistence: persistence[1].round() as u32,
            suspicion: SUSPICION.powf(1.0 - width),
            margins,
            scores,
            drift: settings.max_drift.ln() + width * WIDE_DRIFT.ln(),
            budget: settings.false_alerts_per_day,
        }
    }

    /// The same, with no level above `info` ever reached.
    pub fn only_info(mut self) -> Self {
        self.needed.iter_mut().for_each(|needed| needed[1..].fill(u32::MAX));
        self
    }

    /// The share of a window's lasting averages that may lie beyond the tail, within the budget.
    pub fn rare(&self, window: usize) -> f64 {
        (self.budget * WINDOWS[window] / DAY / SIGNALS).min(0.01)
    }

    /// The least tail of a window, given that of the window before. Both are in the signal's own unit.
    pub fn carried(&self, shorter_tail: f64, unit: ColumnKind) -> f64 {
        // A gauge carries over in full, since holding an amount for longer takes no further work.
        shorter_tail * self.width * if unit.gauge { 1.0 } else { WIDE_CARRY }
    }

    /// The thresholds for `shape`, no further above those for `anchor` than drift allows, and clear of `accepted`.
    pub fn bounds(
        &self,
        shape: Shape,
        anchor: Shape,
        accepted: f64,
        floor: f64,
        unit: ColumnKind,
    ) -> LevelThresholds {
        let accepted = (accepted / floor).ln_1p();
        let learned = |level: usize, margin: f64| {
            let of = |shape: Shape| {
                (shape.tail + margin).max(shape.centre + self.scores[level] * shape.deviation)
            };
            of(shape).min(of(anchor) + self.drift)
        };
        let threshold = |level: usize, share: f64| {
            let margin = self.margins[level] * share;
            learned(level, margin).max(accepted + margin).exp_m1() * floor
        };
        let learnable = learned(0, self.margins[0]).exp_m1() * floor;
        let levels = [0, 1, 2].map(|level| threshold(level, 1.0));
        let share = RISING_MARGIN + (1.0 - RISING_MARGIN) * self.width;
        let rising = if unit.gauge { threshold(2, share).max(levels[1]) } else { levels[2] };
        LevelThresholds { levels, learnable, rising, floor, shape }
    }
}

/// The thresholds of all three levels, in order even where the two given are not.
fn ordered_levels(warning: f64, critical: f64, critical_is_given: bool) -> [f64; 3] {
    let critical = if critical_is_given { critical } else { critical.max(warning) };
    let warning = warning.min(critical);
    [warning / 2.0, warning, critical]
}

/// The factor on the default thresholds for a budget of false alerts: 1 at ten a day, and more for fewer.
fn caution(per_day: f64) -> f64 {
    let score =
        |per_day: f64| Normal::standard().inverse_cdf((per_day / DAY / SIGNALS).clamp(1e-15, 0.01));
    (score(per_day) / score(10.0)).powi(2)
}
