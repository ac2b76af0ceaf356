//! The live detectors, run over any table of numbers, each row scored by the rows before it.

use std::time::Duration;

use super::models::{Models, Reservoir};
use super::pattern::PatternModel;
use super::rates::{Averages, ColumnKind, Rates, TickInput};
use super::signals::{self, LARGEST};
use super::tracker::Episode;
use crate::config::units::Span;
use crate::config::{Algorithm, BaselineSettings};
use crate::model::{Level, Signal};

/// The rows after which the rate detectors are warm.
const WARM_UP: u64 = 100;
/// The floor of a column that is none of the signals, as a share of its first value that is not zero.
const FLOOR_SHARE: f64 = 0.05;

/// A detector's result for one row.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Score {
    /// Zero or more, and higher for a stranger row.
    pub score: f64,
    /// The alert that it would raise.
    pub level: Option<Level>,
    /// The columns behind the score, most to blame first.
    pub columns: Vec<usize>,
}

/// One detector, and what it has learned from a table so far.
#[derive(Debug)]
pub struct Scorer {
    settings: BaselineSettings,
    units: Vec<Option<ColumnKind>>,
    rows: u64,
    episode: Episode,
    state: ScorerState,
}

#[derive(Debug)]
enum ScorerState {
    Pattern(PatternModel),
    /// A column begins at its first value that is not zero, which sets its floor. Until then its zeros are counted.
    Rates(Vec<(u64, Option<(Rates, Averages)>)>),
    Trained {
        reservoir: Reservoir,
        models: Models,
        run: u32,
    },
}

impl Scorer {
    /// A scorer for columns of these names. One that is named like a signal gets that signal's floor.
    pub fn new(detector: Algorithm, names: &[String]) -> Self {
        let state = match detector {
            Algorithm::Pattern => ScorerState::Pattern(PatternModel::default()),
            Algorithm::ZScore | Algorithm::MovingAverage => {
                ScorerState::Rates(vec![(0, None); names.len()])
            }
            Algorithm::IsolationForest | Algorithm::Autoencoder => ScorerState::Trained {
                reservoir: Reservoir::default(),
                models: Models::default(),
                run: 0,
            },
        };
        let warmup = Span(Duration::from_secs(WARM_UP));
        Self {
            settings: BaselineSettings { warmup, detectors: vec![detector], ..Default::default() },
            units: names
                .iter()
                .map(|name| name.parse::<Signal>().ok().map(signals::unit))
                .collect(),
            rows: 0,
            episode: Episode::default(),
            state,
        }
    }

    /// Scores a row, and then learns from it. `step` is the usual time from row to row, if that is known.
    pub fn push(&mut self, row: &[Option<f64>], step: Option<Duration>) -> Score {
        let usable =
            |value: &Option<f64>| value.map_or(f64::NAN, |value| value.clamp(-LARGEST, LARGEST));
        let row: Vec<f64> = row.iter().map(usable).collect();
        self.rows += 1;
        let mut score = match &mut self.state {
            ScorerState::Pattern(pattern) => {
                let floors: Vec<_> =
                    self.units.iter().map(|unit| unit.map_or(0.0, |unit| unit.floor)).collect();
                let result = pattern.push(&row, &floors, step.map(|step| step.as_secs_f64()));
                let columns = Vec::from_iter((result.score > 0.0).then_some(result.column));
                return Score { score: result.score, level: result.report, columns };
            }
            ScorerState::Rates(columns) => {
                let (settings, warm) = (&self.settings, self.rows > WARM_UP);
                let scores = columns.iter_mut().zip(&self.units).zip(&row).enumerate().map(
                    |(at, ((column, &unit), &value))| {
                        let (level, score) = rate(column, unit, value, settings, warm);
                        Score { score, level, columns: Vec::from_iter((score > 0.0).then_some(at)) }
                    },
                );
                let worse = |next: &Score, worst: &Score| {
                    (next.level, next.score) > (worst.level, worst.score)
                };
                scores.fold(
                    Score::default(),
                    |worst, next| if worse(&next, &worst) { next } else { worst },
                )
            }
            ScorerState::Trained { reservoir, models, run } => {
                let scored = models.evaluate(&row, &self.settings.detectors).pop();
                *run =
                    if scored.as_ref().is_some_and(|scored| scored.unusual) { *run + 1 } else { 0 };
                reservoir.offer(&row);
                if let Some(job) = reservoir.training_due(&self.settings.detectors, 0.0) {
                    *models = job.run();
                }
                scored.map_or_else(Score::default, |scored| Score {
                    score: scored.score,
                    level: (*run >= super::models::PERSISTENCE).then_some(Level::Warning),
                    columns: scored.columns.iter().map(|(column, _)| *column).collect(),
                })
            }
        };
        if !self.episode.reaches(score.level, 1.0) {
            score.level = None;
        }
        score
    }
}

/// Runs one value through the rate detectors, as one second of a sandbox.
fn rate(
    (zeros, column): &mut (u64, Option<(Rates, Averages)>),
    unit: Option<ColumnKind>,
    value: f64,
    settings: &BaselineSettings,
    warm: bool,
) -> (Option<Level>, f64) {
    let step = |(rates, averages): &mut (Rates, Averages), value: f64, warm: bool| {
        rates.prepare(settings, warm);
        averages.step(
            rates,
            TickInput {
                seconds: 1.0,
                values: &[value],
                alerting: false,
                warned: false,
                suspect: false,
            },
        )
    };
    let size = value.abs();
    if column.is_none() && (size == 0.0 || size.is_nan()) {
        *zeros += u64::from(size == 0.0);
        return (None, 0.0);
    }
    let column = column.get_or_insert_with(|| {
        let floor = (size * FLOOR_SHARE).max(1e-12);
        let unit = unit.unwrap_or(ColumnKind {
            floor,
            gauge: false,
            sets_width: true,
            general: false,
            destroys: false,
        });
        let mut column = (Rates::new(vec![unit]), Averages::default());
        (0..*zeros).for_each(|_| _ = step(&mut column, 0.0, false));
        column
    });
    let level = step(column, size, warm).map(|departure| departure.level);
    let (rates, averages) = column;
    let score = if settings.detectors == [Algorithm::ZScore] {
        averages.score(0)
    } else {
        averages.average_score(rates, 0)
    };
    (level, score.filter(|_| warm).unwrap_or(0.0).max(0.0))
}
