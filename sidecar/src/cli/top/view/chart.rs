//! A signal's recent values as one row of bars.

use ratatui::prelude::{Buffer, Rect, Widget};
use ratatui::widgets::{Sparkline, SparklineBar};

use super::text::{CHART, FAINT, WARNING};

/// A full bar's height, in eighths of a row.
const FULL: u64 = 8;

pub struct Chart {
    /// Oldest first. The latest that fit are drawn.
    pub values: Vec<Option<f64>>,
    /// The top of the baseline's band. Values above it stand out.
    pub high: Option<f64>,
}

impl Widget for Chart {
    fn render(self, area: Rect, screen: &mut Buffer) {
        let values = &self.values[self.values.len().saturating_sub(area.width.into())..];
        let top = values.iter().flatten().chain(&self.high).copied().fold(0.0, f64::max);
        // A missing value has no bar, zero has the lowest, and anything more has a higher one.
        let bars = values.iter().map(|&value| match value {
            None => SparklineBar::from(None),
            Some(..=0.0) => SparklineBar::from(1).style(FAINT),
            Some(value) => {
                let height = 1 + (value / top * (FULL - 1) as f64).round() as u64;
                let is_high = self.high.is_some_and(|high| value > high);
                SparklineBar::from(height.max(2)).style(if is_high { WARNING } else { CHART })
            }
        });
        Sparkline::default().data(bars).max(FULL).render(area, screen);
    }
}
