//! Compares a column's newest value with its history in four views: value, shape, level and time of day.

use std::collections::VecDeque;

use super::surprise::Surprise;

/// The rows that are remembered: two weeks of five-minute rows.
const MEMORY: usize = 4096;
/// The rows that make a shape.
const SHAPE: usize = 4;
/// The rows over which the level is smoothed.
const LEVEL: f32 = 12.0;
/// The weights of the value, the shape, the level and the time of day.
const WEIGHTS: [f64; 4] = [0.4, 0.2, 0.2, 0.2];

/// How unlike its past a value is.
#[derive(Clone, Copy, Debug, Default)]
pub struct ViewScores {
    /// The weighted evidence of all four views.
    pub all: f64,
    /// The evidence of the views that span a few rows: shape and time of day.
    pub lasting: f64,
}

/// One column's past.
#[derive(Clone, Debug, Default)]
pub struct ColumnHistory {
    /// Newest first, so that a value's index is its lag less one.
    past: VecDeque<f32>,
    /// For each lag, the fading mean of the squared difference between the series and itself that long ago.
    mismatch: Vec<f32>,
    /// The smoothed level before the oldest row that is remembered.
    oldest_level: f32,
    level: f32,
    off_schedule: f64,
    surprises: [Surprise; 4],
}

impl ColumnHistory {
    /// The level that the last rows have held.
    pub fn level(&self) -> f64 {
        self.level.into()
    }

    /// Takes in a value, and returns the evidence that it is unlike the past. `day` is a day's number of rows.
    pub fn push(&mut self, value: f32, day: Option<usize>) -> ViewScores {
        if self.past.is_empty() {
            (self.oldest_level, self.level) = (value, value);
        }
        self.level += (value - self.level) / LEVEL;
        let distances = [
            self.nearest_value(value),
            self.nearest_shape(value),
            self.nearest_level(),
            day.and_then(|day| self.nearest_at_this_hour(value, day)),
        ];
        self.remember(value);
        // Rounding alone moves a value by this much.
        let grain = f64::from(value.abs() * f32::EPSILON * 8.0);
        let grains =
            [grain / f64::from(value.abs().sqrt()).max(f64::MIN_POSITIVE), grain, grain, grain];
        let views: [f64; 4] = std::array::from_fn(|view| {
            distances[view].map_or(0.0, |distance| self.surprises[view].of(distance, grains[view]))
        });
        let [_, shape, _, schedule] = views;
        ViewScores {
            all: views.iter().zip(WEIGHTS).map(|(view, weight)| view * weight).sum(),
            lasting: if day.is_some() { shape.midpoint(schedule) } else { shape },
        }
    }

    /// Fills a gap with the last value, so that a day stays the same number of rows.
    pub fn skip(&mut self) {
        if let Some(&last) = self.past.front() {
            self.level += (last - self.level) / LEVEL;
            self.remember(last);
        }
    }

    fn remember(&mut self, value: f32) {
        if self.past.len() == MEMORY {
            let oldest = self.past.pop_back().unwrap_or(value);
            self.oldest_level += (oldest - self.oldest_level) / LEVEL;
        }
        self.past.push_front(value);
    }

    /// The distance to the nearest past value, in square roots, since the noise of a count grows with its square root.
    fn nearest_value(&self, value: f32) -> Option<f64> {
        let root = |value: f32| value.abs().sqrt().copysign(value);
        let own = root(value);
        least(self.past.iter().map(|&old| (root(old) - own).abs()))
    }

    fn nearest_shape(&mut self, value: f32) -> Option<f64> {
        self.mismatch.resize(self.past.len(), 0.0);
        for (mismatch, old) in self.mismatch.iter_mut().zip(&self.past) {
            *mismatch += ((value - old).powi(2) - *mismatch) / SHAPE as f32;
            // Left to fade, it would become subnormal, and every sum with it slow.
            *mismatch = mismatch.max(1e-30);
        }
        // The shortest lags overlap the shape itself, and the longest have only just begun to be compared.
        let settled = self.mismatch.get(SHAPE - 1..self.mismatch.len().checked_sub(3 * SHAPE)?)?;
        least(settled.iter().copied()).map(f64::sqrt)
    }

    fn nearest_level(&self) -> Option<f64> {
        let mut level = f64::from(self.oldest_level);
        let (keep, own) = (1.0 - 1.0 / f64::from(LEVEL), f64::from(self.level));
        least(self.past.iter().rev().map(|&old| {
            level = level * keep + f64::from(old) * (1.0 - keep);
            (level - own).abs() as f32
        }))
    }

    /// The distance to the nearest value within an hour of this time on earlier days, smoothed over `SHAPE` rows.
    fn nearest_at_this_hour(&mut self, value: f32, day: usize) -> Option<f64> {
        let (hour, known) = ((day / 24).max(1), self.past.len());
        let days = (day..known.saturating_sub(hour)).step_by(day);
        let olds = days.flat_map(|lag| self.past.range(lag - hour - 1..lag + hour));
        let distance = least(olds.map(|old| (old - value).abs()))?;
        self.off_schedule += (distance - self.off_schedule) / SHAPE as f64;
        Some(self.off_schedule)
    }
}

fn least(distances: impl Iterator<Item = f32>) -> Option<f64> {
    let least = distances.fold(f32::INFINITY, f32::min);
    least.is_finite().then_some(least.into())
}
