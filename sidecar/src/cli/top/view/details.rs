//! One sandbox: why it tripped, its commands, its signals against their baselines, and its alerts.

use ratatui::layout::Constraint::{Fill, Length};
use ratatui::prelude::{Buffer, Layout, Line, Rect, Style, Widget};
use sidecar_core::model::{Cause, Level, RunState, Signal, text};
use sidecar_core::pipeline::{SandboxStatus, SignalStatus};

use super::chart::Chart;
use super::labels::{alert_prefix, alerts_notice, amount, condition, signal_name};
use super::text::{CRITICAL, FAINT, PLAIN, STRONG, WARNING, clip, draw_lines, line, span, wrap};
use super::{commands, spend};
use crate::cli::top::feed::Alert;
use crate::cli::top::state::State;

/// The most alerts that are shown.
const MAX_SHOWN: usize = 20;
/// The most rows of a command's line, of its files, and of a loop.
const MAX_LEAD_ROWS: usize = 4;
const NAME_WIDTH: usize = 15;
const FIGURE_WIDTH: usize = 10;
const MIN_CHART_WIDTH: usize = 8;

/// The page's rows, which scroll as one. Each is a line of text, and perhaps a chart after it.
struct Page {
    width: usize,
    rows: Vec<(Line<'static>, Option<Chart>)>,
}

pub fn draw(state: &mut State, area: Rect, screen: &mut Buffer) {
    let Some(one) = &state.selected else { return };
    let [top, body] = area.layout(&Layout::vertical([Length(1), Fill(1)]));
    let Page { width, rows } = Page::new(state, one, area.width.into());
    state.page = body.height.into();
    state.scroll = state.scroll.min(rows.len().saturating_sub(state.page));

    let has_ended = state.selected_index().is_none();
    let condition = if has_ended { line(WARNING, "ended") } else { condition(one) };
    let mut title =
        clip(line(STRONG, &one.sandbox.name), width.saturating_sub(condition.width() + 2));
    title += span(PLAIN, "  ");
    title.extend(condition);
    let below = rows.len().saturating_sub(state.scroll + state.page);
    if below > 0 {
        title += span(FAINT, format!("  ↓ {below} more rows"));
    }
    draw_lines([title], top, screen);

    for (row, (text, chart)) in body.rows().zip(rows.into_iter().skip(state.scroll)) {
        if let Some(chart) = chart {
            let [_, rest] = row.layout(&Layout::horizontal([Length(text.width() as u16), Fill(1)]));
            chart.render(rest, screen);
        }
        draw_lines([text], row, screen);
    }
}

impl Page {
    fn new(state: &State, one: &SandboxStatus, width: usize) -> Self {
        let is_its =
            |alert: &&Alert| alert.sandbox.as_ref().is_some_and(|it| it.id == one.sandbox.id);
        let alerts: Vec<_> = state.alerts.iter().rev().filter(is_its).take(MAX_SHOWN).collect();
        let mut page = Self { width, rows: Vec::new() };
        page.add_wrapped(Line::default(), FAINT, &facts(one));
        page.add_paragraph(commands::lead(state, one, width, MAX_LEAD_ROWS));
        if let Some(reason) = &one.reason {
            page.add(Line::default());
            page.add_wrapped(line(CRITICAL, "Why: "), PLAIN, reason);
            page.rows.extend(alerts.iter().find_map(|alert| trip_chart(alert, one)));
        }
        page.add_paragraph(spend::by_model(one, width));
        page.add_paragraph(commands::latest(one, width));
        page.add(Line::default());
        page.add_signals(state, one);
        page.add(Line::default());
        if let Some(notice) = alerts_notice(state, alerts.len()) {
            page.add(notice);
        }
        for alert in alerts {
            page.add_wrapped(alert_prefix(alert), PLAIN, &alert.record.message);
        }
        page
    }

    fn add(&mut self, text: Line<'static>) {
        self.rows.push((text, None));
    }

    fn add_paragraph(&mut self, lines: Vec<Line<'static>>) {
        if !lines.is_empty() {
            self.add(Line::default());
        }
        lines.into_iter().for_each(|line| self.add(line));
    }

    fn add_wrapped(&mut self, prefix: Line<'static>, style: Style, text: &str) {
        for line in wrap(prefix, style, text, self.width) {
            self.add(line);
        }
    }

    /// A row for each signal that is active now or usually, and the names of the rest.
    fn add_signals(&mut self, state: &State, one: &SandboxStatus) {
        if one.signals.is_empty() {
            return self.add(line(
                FAINT,
                "No signals yet: this daemon has not seen it run for a full second.",
            ));
        }
        let is_running = one.state == RunState::Running;
        let headings = [if is_running { "NOW" } else { "PEAK" }, "USUAL MAX", "USUAL", "SCORE"];
        self.add(self.signal_row((FAINT, "SIGNAL"), headings.map(|it| (FAINT, it.into()))));
        let mut idle = Vec::new();
        for (&signal, &SignalStatus { value, expected, high, score, .. }) in &one.signals {
            let values = state.history.values(&one.sandbox.id, signal);
            let peak = values.iter().flatten().copied().reduce(f64::max);
            let value = if is_running || signal.is_gauge() { Some(value) } else { peak };
            if values.iter().chain([&expected, &value]).flatten().all(|&value| value == 0.0) {
                idle.push(signal.name());
                continue;
            }
            let style = if high.is_some() && value > high { WARNING } else { PLAIN };
            // Adding zero turns -0 into 0.
            let score = score.map(|score| text::number((score * 10.0).round() / 10.0 + 0.0));
            let figures = [
                (style, amount(signal, value)),
                (PLAIN, amount(signal, high)),
                (PLAIN, amount(signal, expected)),
                (style, score.unwrap_or("-".into())),
            ];
            let text = self.signal_row((style, &signal_name(signal)), figures);
            self.rows.push((text, Some(Chart { values, high })));
        }
        let expected = Signal::ALL.iter().filter(|signal| !signal.needs_gateway());
        let missing = expected.filter(|signal| !one.signals.contains_key(signal));
        let missing = missing.map(|signal| signal.name()).collect();
        for (title, names) in [("At zero: ", idle), ("Not measured: ", missing)] {
            if !names.is_empty() {
                self.add_wrapped(line(FAINT, title), FAINT, &names.join(", "));
            }
        }
    }

    /// A signal's name, and as many of its figures as leave room for a chart.
    fn signal_row(
        &self,
        (style, name): (Style, &str),
        figures: [(Style, String); 4],
    ) -> Line<'static> {
        let room = self.width.saturating_sub(NAME_WIDTH + 2 + MIN_CHART_WIDTH);
        let mut row = clip(line(style, format!("{name:NAME_WIDTH$}")), NAME_WIDTH);
        for (style, figure) in figures.into_iter().take((room / FIGURE_WIDTH).max(1)) {
            row.extend(clip(line(style, format!("{figure:>FIGURE_WIDTH$}")), FIGURE_WIDTH));
        }
        row + span(PLAIN, "  ")
    }
}

fn facts(one: &SandboxStatus) -> String {
    let facts = [
        ("id", format!("{:.12}", one.sandbox.id)),
        ("image", one.sandbox.image.clone()),
        ("profile", one.sandbox.profile.clone()),
        ("baseline", one.baseline.as_ref().map(|baseline| baseline.warmth()).unwrap_or_default()),
    ];
    let known = facts.iter().filter(|(_, value)| !value.is_empty());
    known.map(|(name, value)| format!("{name} {value}")).collect::<Vec<_>>().join(", ")
}

/// The seconds before a trip on a rate. They come from the log, since the view may have started after the trip.
fn trip_chart(alert: &Alert, one: &SandboxStatus) -> Option<(Line<'static>, Option<Chart>)> {
    let (record, history) = (&alert.record, alert.record.history.as_ref()?);
    let Cause::Signal { signal, .. } = record.cause else { return None };
    if record.level != Level::Critical || one.cause.as_deref() != Some(signal.name()) {
        return None;
    }
    let values = history.values.iter().copied().map(Some).collect();
    let text = line(PLAIN, format!("     {} before the trip ", signal_name(signal)));
    Some((text, Some(Chart { values, high: Some(history.high) })))
}
