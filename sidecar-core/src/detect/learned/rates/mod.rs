//! The Z-score and moving-average detectors, over any number of columns.
//!
//! Each column is averaged over windows from a second to six hours. An average departs when it lies both a margin
//! beyond the tail of that window's learned averages and enough standard deviations above their centre. A level is
//! reached when enough averages in a row depart. Missing values are NaN.

mod averages;
mod column;
mod distribution;
mod generations;
mod histogram;
mod sensitivity;
mod stats;

pub use averages::{Averages, Departure, TickInput};
pub use column::ColumnKind;
use column::WINDOWS;
pub use distribution::{Distribution, Shape};
use generations::Generations;
pub use sensitivity::{LevelThresholds, Sensitivity};
use serde::Serialize;
pub use stats::ColumnStats;
use stats::ENOUGH;

use crate::config::BaselineSettings;

/// How fast a rate's floor sinks as the window grows: a trickle that is nothing for a second adds up over a day.
const FLOOR_DECAY: f64 = 0.6;
/// The sandbox-seconds after which old averages begin to fade, and the least averages that a window keeps.
const MEMORY: f64 = 1_048_576.0;
const MIN_MEMORY: u32 = 1024;
/// The share of the seconds that reach a column's common value.
const COMMON_SHARE: f64 = 0.75;

/// Where a signal usually lies, from second to second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Band {
    /// Its mean.
    pub mean: f64,
    /// The lower edge.
    pub low: f64,
    /// The upper edge, where `info` begins.
    pub high: f64,
    /// Where `warning` begins.
    pub warning: f64,
    /// Where `critical` begins.
    pub critical: f64,
    /// From 0 for a steady signal, which alerts in seconds, to 1 for a bursty one, where a rise must last.
    pub width: f64,
}

/// The learned rates of all the sandboxes of a baseline.
#[derive(Clone, Debug)]
pub struct Rates {
    units: Vec<ColumnKind>,
    floors: Vec<[f64; WINDOWS.len()]>,
    columns: Vec<ColumnStats>,
    generations: Generations,
    /// Whether steady work has been seen. Until then everything is learned, and nothing is above `info`.
    steady: bool,
    /// The fields below are derived from the columns periodically, since that is too costly for every tick.
    settings: BaselineSettings,
    /// The width of the columns that say how bursty the work is. No column is narrower.
    width: f64,
    /// For a width of zero, and then for each column.
    narrowest: Sensitivity,
    sensitivities: Vec<Sensitivity>,
    common: Vec<f64>,
    bounds: Vec<Option<[LevelThresholds; WINDOWS.len()]>>,
    warm: bool,
    updates_until_refresh: u32,
}

impl Rates {
    pub fn new(units: Vec<ColumnKind>) -> Self {
        let columns = vec![ColumnStats::default(); units.len()];
        Self::with_columns(units, columns)
    }

    pub fn with_columns(units: Vec<ColumnKind>, columns: Vec<ColumnStats>) -> Self {
        let floors = |unit: &ColumnKind| {
            WINDOWS
                .map(|window| unit.floor / if unit.gauge { 1.0 } else { window.powf(FLOOR_DECAY) })
        };
        let settings = BaselineSettings::default();
        let mut rates = Self {
            floors: units.iter().map(floors).collect(),
            units,
            columns,
            generations: Generations::default(),
            steady: true,
            width: 0.0,
            narrowest: Sensitivity::new(&settings, 0.0),
            sensitivities: Vec::new(),
            common: Vec::new(),
            settings,
            bounds: Vec::new(),
            warm: false,
            updates_until_refresh: 0,
        };
        rates.refresh();
        rates
    }

    pub fn settings(&self) -> &BaselineSettings {
        &self.settings
    }

    pub fn columns(&self) -> &[ColumnStats] {
        &self.columns
    }

    /// From 0 for a steady baseline to 1 for a bursty one.
    pub fn width(&self) -> f64 {
        self.width
    }

    pub fn steady_sensitivity(&self) -> &Sensitivity {
        &self.narrowest
    }

    /// For each column, the value that three seconds in four reach. For steady work, silent seconds do not count.
    pub fn common(&self) -> &[f64] {
        &self.common
    }

    pub fn set_steady(&mut self, steady: bool) {
        if std::mem::replace(&mut self.steady, steady) != steady {
            self.refresh();
        }
    }

    /// Forgets a runaway that was learned early on, once the baseline's `age` in active seconds has doubled without it.
    pub fn review(&mut self, age: f64) {
        if self.generations.review(&mut self.columns, age) {
            self.refresh();
        }
    }

    /// The seconds that a departure must last for a warning.
    pub fn persistence(&self) -> u32 {
        self.sensitivities.iter().map(|one| one.persistence).min().unwrap_or(0)
    }

    pub fn band(&self, column: usize) -> Option<Band> {
        let LevelThresholds { levels: [high, warning, critical], floor, .. } =
            self.bounds[column]?[0];
        let seconds = self.columns[column].seconds();
        let low = (seconds.bottom().exp_m1() * floor).min(seconds.mean());
        let width = self.sensitivities[column].width;
        Some(Band { mean: seconds.mean(), low, high, warning, critical, width })
    }

    /// Brings the thresholds up to date, if they are not.
    pub fn prepare(&mut self, settings: &BaselineSettings, warm: bool) {
        if self.updates_until_refresh == 0 || self.warm != warm || self.settings != *settings {
            self.settings.clone_from(settings);
            self.warm = warm;
            self.refresh();
        }
    }

    /// Takes as normal the values that `averages` saw in its last departure.
    pub fn accept(&mut self, averages: &Averages) {
        for (column, &peak) in self.columns.iter_mut().zip(averages.peaks()) {
            column.accepted = column.accepted.max(peak);
        }
        self.refresh();
    }

    pub fn merge(&mut self, other: &Self) {
        for (column, other) in self.columns.iter_mut().zip(&other.columns) {
            column.start.merge(&other.start);
            column
                .windows
                .iter_mut()
                .zip(&other.windows)
                .for_each(|(distribution, more)| distribution.merge(more));
            column.accepted = column.accepted.max(other.accepted);
        }
        self.refresh();
    }

    /// Learns one average of each column, with the least of the last three, for `window` or else for the start.
    fn learn(&mut self, window: Option<usize>, row: impl Iterator<Item = (f64, f64)>) {
        let at = window.unwrap_or(0);
        let memory = ((MEMORY / WINDOWS[at]) as u32).max(MIN_MEMORY);
        for ((column, floors), (value, lasting)) in
            self.columns.iter_mut().zip(&self.floors).zip(row)
        {
            if !value.is_nan() {
                let distribution =
                    if window.is_some() { &mut column.windows[at] } else { &mut column.start };
                distribution.learn(value, lasting, floors[at], memory);
            }
        }
        self.updates_until_refresh = self.updates_until_refresh.saturating_sub(1);
    }

    fn refresh(&mut self) {
        let width_columns =
            self.columns.iter().zip(&self.units).filter(|(_, unit)| unit.sets_width);
        let spread =
            width_columns.clone().map(|(column, _)| column.seconds().spread()).fold(0.0, f64::max);
        self.width = sensitivity::width(spread);
        self.narrowest = Sensitivity::new(&self.settings, 0.0);
        let shared = match self.steady {
            true => Sensitivity::new(&self.settings, self.width),
            false => Sensitivity::new(&self.settings, 1.0).only_info(),
        };
        let own = |column: &ColumnStats| match sensitivity::width(column.seconds().spread()) {
            width if width > shared.width => Sensitivity::new(&self.settings, width),
            _ => shared.clone(),
        };
        self.sensitivities = self.columns.iter().map(own).collect();
        // A service's standby replica, or its night, does not make its work less usual.
        let awake = width_columns.map(|(column, _)| column.windows[0].active_share());
        let share = COMMON_SHARE * if self.steady { awake.fold(0.0, f64::max) } else { 1.0 };
        let common = |(column, unit): (&ColumnStats, &ColumnKind)| {
            column.windows[0].reached_by(share).exp_m1() * unit.floor
        };
        self.common = self.columns.iter().zip(&self.units).map(common).collect();
        self.bounds = (0..self.columns.len()).map(|column| self.bounds_of(column)).collect();
        let learned = self.columns.iter().map(|column| column.windows[0].count()).max();
        self.updates_until_refresh = (learned.unwrap_or(0) / 16).clamp(1, 256);
    }

    fn bounds_of(&mut self, index: usize) -> Option<[LevelThresholds; WINDOWS.len()]> {
        let (column, sensitivity) = (&mut self.columns[index], &self.sensitivities[index]);
        let (unit, floors, accepted) = (self.units[index], self.floors[index], column.accepted);
        // A window with too few samples uses the previous one's peak, which no longer average can exceed.
        let borrowed = |shape: Shape, anchor: Shape, floor: f64| {
            let at_peak = |shape: Shape| Shape { tail: shape.peak, ..shape };
            sensitivity.bounds(at_peak(shape), at_peak(anchor), accepted, floor, unit)
        };
        if column.seconds().count() == 0 {
            return None;
        }
        let start = column.start.shape(0.01, 0.01);
        let (mut fallback, mut shorter_tail) = (borrowed(start, start, floors[0]), 0.0);
        Some(std::array::from_fn(|window| {
            let distribution = &mut column.windows[window];
            if distribution.count() < ENOUGH {
                return fallback;
            }
            let mut shape =
                distribution.shape(if window == 0 { 0.1 } else { 0.01 }, sensitivity.rare(window));
            shape.tail =
                shape.tail.max((sensitivity.carried(shorter_tail, unit) / floors[window]).ln_1p());
            shape.peak = shape.peak.max(shape.tail);
            shorter_tail = shape.tail.exp_m1() * floors[window];
            if !self.steady {
                distribution.anchor = None;
            } else if self.warm {
                distribution.anchor.get_or_insert(shape);
            }
            let anchor = distribution.anchor.unwrap_or(shape);
            fallback = borrowed(shape, anchor, floors[window]);
            sensitivity.bounds(shape, anchor, accepted, floors[window], unit)
        }))
    }
}
