//! The pattern detector: values, shapes and levels that a series' own past does not hold, at any time or at this time
//! of day, and columns that stop moving together.
//!
//! Live, it reads each sandbox's five-minute averages. `sidecar backtest` hands it the rows of a file.

mod column;
mod joint;

use std::collections::VecDeque;

use column::{Column, Evidence};
use joint::Joint;

use crate::model::Level;

/// The seconds that make one row, live.
pub const ROW_SECONDS: f64 = 300.0;
/// Evidence is a repeat unless it is `NEWS` times stronger than any in the last `REPEAT_ROWS` rows.
const REPEAT_ROWS: usize = 100;
const NEWS: f64 = 1.5;
/// How many columns' worth of evidence broken correlations are.
const JOINT_WEIGHT: f64 = 3.0;
/// The score from which a row is reported, the rows that must have passed, and the rows until the next report.
const THRESHOLD: f64 = 1.0;
const PROBATION: u64 = 96;
const REPORT_EVERY: u64 = 12;
/// The factor by which a value must differ from the recent level to be worth a report, however sure the score is.
const MATERIAL: f64 = 1.25;

/// Turns a distance into evidence, by how it compares with the distances before it.
#[derive(Clone, Copy, Debug, Default)]
struct Surprise {
    count: f64,
    mean: f64,
    mean_square: f64,
}

impl Surprise {
    const MEMORY: f64 = 2000.0;
    const ENOUGH: f64 = 24.0;
    const LARGEST: f64 = 1000.0;

    /// The logarithm of one plus the Z-score, so that several views that agree outweigh one extreme view.
    fn of(&mut self, distance: f64, grain: f64) -> f64 {
        let deviation = (self.mean_square - self.mean * self.mean).max(0.0).sqrt();
        let excess = distance - self.mean - grain;
        let score =
            if self.count >= Self::ENOUGH && excess > 1e-14 { excess / deviation } else { 0.0 };
        self.count = (self.count + 1.0).min(Self::MEMORY);
        self.mean += (distance - self.mean) / self.count;
        self.mean_square += (distance * distance - self.mean_square) / self.count;
        score.min(Self::LARGEST).ln_1p()
    }
}

/// The detector's result for one row.
#[derive(Clone, Copy, Debug)]
pub struct PatternScore {
    pub score: f64,
    /// The column most to blame, its value, and the level that it had held.
    pub column: usize,
    pub value: f64,
    pub level_before: f64,
    /// `warning` for a rise and `info` for a fall, where the row is worth a report.
    pub report: Option<Level>,
}

/// The past of one set of series.
#[derive(Clone, Debug, Default)]
pub struct Pattern {
    columns: Vec<Column>,
    joint: Joint,
    loudest: VecDeque<f64>,
    rows: u64,
    quiet_until: u64,
}

impl Pattern {
    /// Scores a row by the rows before it, and remembers it. Missing values are NaN.
    ///
    /// `floors` are amounts too small to matter, and `seconds` is the time from row to row, if that is known.
    pub fn push(&mut self, row: &[f64], floors: &[f64], seconds: Option<f64>) -> PatternScore {
        let day =
            seconds.map(|seconds| (86_400.0 / seconds).round() as usize).filter(|&day| day >= 4);
        self.columns.resize_with(row.len(), Column::default);
        self.rows += 1;
        let mut verdict =
            PatternScore { score: 0.0, column: 0, value: 0.0, level_before: 0.0, report: None };
        let (mut total, mut loudest, mut blame) = (0.0, Evidence::default(), (false, 0.0));
        for (at, (column, &value)) in self.columns.iter_mut().zip(row).enumerate() {
            if value.is_nan() {
                column.skip();
                continue;
            }
            let level_before = column.level();
            let evidence = column.push(value as f32, day);
            total += evidence.lasting;
            if evidence.all > loudest.all {
                loudest = evidence;
            }
            let least = value.abs().min(level_before.abs()) + floors[at];
            let material = (value - level_before).abs() > least * (MATERIAL - 1.0);
            if evidence.all > 0.0 && (material, evidence.all) > blame {
                blame = (material, evidence.all);
                verdict = PatternScore { column: at, value, level_before, ..verdict };
            }
        }
        // The strongest column counts only if it is not a repeat. The others' lasting evidence always counts.
        total -= loudest.lasting;
        if !self.is_repeat(loudest.all) {
            total += loudest.all;
        }
        if row.len() > 1 {
            total += JOINT_WEIGHT * self.joint.push(row);
        }
        verdict.score = total.max(0.0) / (row.len() as f64).sqrt();
        let stands_out = verdict.score >= THRESHOLD && blame >= (true, THRESHOLD);
        if stands_out && self.rows > PROBATION.max(self.quiet_until) {
            self.quiet_until = self.rows + REPORT_EVERY;
            let rose = verdict.value > verdict.level_before;
            verdict.report = Some(if rose { Level::Warning } else { Level::Info });
        }
        verdict
    }

    fn is_repeat(&mut self, evidence: f64) -> bool {
        let size = evidence.exp_m1();
        let repeat = self.loudest.iter().any(|&earlier| size <= earlier * NEWS);
        self.loudest.truncate(REPEAT_ROWS - 1);
        self.loudest.push_front(size);
        repeat
    }
}
