//! A sandbox's requests, and its spend by model.

use ratatui::prelude::{Line, Style};
use sidecar_core::pipeline::SandboxStatus;

use super::text::{FAINT, PLAIN, clip, line, span, wrap};
use crate::output::requests::{HEADINGS, figures, totals};

const FIGURE_WIDTH: usize = 12;
const MIN_NAME_WIDTH: usize = 12;
const MAX_NAME_WIDTH: usize = 40;

/// The totals in one row, if the sandbox has used the gateway.
pub fn summary(one: &SandboxStatus) -> Option<Line<'static>> {
    one.spend.as_ref().map(|spend| line(FAINT, "Gateway: ") + span(PLAIN, totals(spend)))
}

/// The totals, and a row for each model. Nothing if the sandbox has not used the gateway.
pub fn by_model(one: &SandboxStatus, width: usize) -> Vec<Line<'static>> {
    let Some(spend) = &one.spend else { return Vec::new() };
    let mut rows = wrap(line(FAINT, "Gateway: "), PLAIN, &totals(spend), width);
    let Some(widest) = spend.models.keys().map(|name| span(PLAIN, name).width()).max() else {
        return rows;
    };
    let room = width.saturating_sub(HEADINGS.len() * FIGURE_WIDTH);
    let name_width = widest.min(room).clamp(MIN_NAME_WIDTH, MAX_NAME_WIDTH);
    let row = |style: Style, name: &str, figures: [String; 5]| {
        let name = clip(line(style, name), name_width);
        let padding = " ".repeat(name_width.saturating_sub(name.width()));
        let figures = figures.map(|figure| format!(" {figure:>0$}", FIGURE_WIDTH - 1));
        name + span(style, padding + &figures.concat())
    };
    rows.push(row(FAINT, "MODEL", HEADINGS.map(Into::into)));
    rows.extend(spend.ranked().into_iter().map(|(name, tally)| row(PLAIN, name, figures(tally))));
    rows
}
