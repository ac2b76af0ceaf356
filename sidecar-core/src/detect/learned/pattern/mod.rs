//! The pattern detector: values, shapes and levels that a series' own past does not hold, at any time or at this time
//! of day, and columns that stop moving together.
//!
//! Live, it reads each sandbox's five-minute averages. `sidecar backtest` hands it the rows of a file.

mod column;
mod joint;
mod surprise;

use std::collections::VecDeque;

use column::{ColumnHistory, ViewScores};
use joint::Joint;

use crate::model::Level;

/// The seconds that make one row, live.
pub const ROW_SECONDS: f64 = 300.0;
/// Evidence is a repeat unless it is `NEW_EVIDENCE_RATIO` times stronger than any in the last `REPEAT_ROWS` rows.
const REPEAT_ROWS: usize = 100;
const NEW_EVIDENCE_RATIO: f64 = 1.5;
/// How many columns' worth of evidence broken correlations are.
const JOINT_WEIGHT: f64 = 3.0;
/// The score from which a row is reported, the rows that must have passed, and the rows until the next report.
const THRESHOLD: f64 = 1.0;
const WARM_UP_ROWS: u64 = 96;
const REPORT_EVERY: u64 = 12;
/// The factor by which a value must differ from the recent level to be worth a report, however sure the score is.
const MATERIAL: f64 = 1.25;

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
pub struct PatternModel {
    columns: Vec<ColumnHistory>,
    joint: Joint,
    strongest: VecDeque<f64>,
    rows: u64,
    quiet_until: u64,
}

impl PatternModel {
    /// Scores a row by the rows before it, and remembers it. Missing values are NaN.
    ///
    /// `floors` are amounts too small to matter, and `seconds` is the time from row to row, if that is known.
    pub fn push(&mut self, row: &[f64], floors: &[f64], seconds: Option<f64>) -> PatternScore {
        let day =
            seconds.map(|seconds| (86_400.0 / seconds).round() as usize).filter(|&day| day >= 4);
        self.columns.resize_with(row.len(), ColumnHistory::default);
        self.rows += 1;
        let mut result =
            PatternScore { score: 0.0, column: 0, value: 0.0, level_before: 0.0, report: None };
        let (mut total, mut strongest, mut blame) = (0.0, ViewScores::default(), (false, 0.0));
        for (at, (column, &value)) in self.columns.iter_mut().zip(row).enumerate() {
            if value.is_nan() {
                column.skip();
                continue;
            }
            let level_before = column.level();
            let evidence = column.push(value as f32, day);
            total += evidence.lasting;
            if evidence.all > strongest.all {
                strongest = evidence;
            }
            let least = value.abs().min(level_before.abs()) + floors[at];
            let material = (value - level_before).abs() > least * (MATERIAL - 1.0);
            if evidence.all > 0.0 && (material, evidence.all) > blame {
                blame = (material, evidence.all);
                result = PatternScore { column: at, value, level_before, ..result };
            }
        }
        // The strongest column counts only if it is not a repeat. The others' lasting evidence always counts.
        total -= strongest.lasting;
        if !self.is_repeat(strongest.all) {
            total += strongest.all;
        }
        if row.len() > 1 {
            total += JOINT_WEIGHT * self.joint.push(row);
        }
        result.score = total.max(0.0) / (row.len() as f64).sqrt();
        let stands_out = result.score >= THRESHOLD && blame >= (true, THRESHOLD);
        if stands_out && self.rows > WARM_UP_ROWS.max(self.quiet_until) {
            self.quiet_until = self.rows + REPORT_EVERY;
            let rose = result.value > result.level_before;
            result.report = Some(if rose { Level::Warning } else { Level::Info });
        }
        result
    }

    fn is_repeat(&mut self, evidence: f64) -> bool {
        let size = evidence.exp_m1();
        let repeat = self.strongest.iter().any(|&earlier| size <= earlier * NEW_EVIDENCE_RATIO);
        self.strongest.truncate(REPEAT_ROWS - 1);
        self.strongest.push_front(size);
        repeat
    }
}
