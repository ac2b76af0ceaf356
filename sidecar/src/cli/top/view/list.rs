//! The list of sandboxes, above the commands of the selected one and the latest alerts.

use ratatui::layout::Constraint::{Fill, Length};
use ratatui::prelude::{Buffer, Layout, Line, Rect, StatefulWidget, Widget};
use ratatui::widgets::{Row, Table, TableState};
use sidecar_core::model::text::{abridged, number, printable};
use sidecar_core::model::{Level, ModelTally, RunState, Signal};
use sidecar_core::pipeline::{BaselineStatus, SandboxStatus};

use super::chart::Chart;
use super::labels::{alert_prefix, alerts_notice, amount, condition, signal_name};
use super::text::{CRITICAL, FAINT, PLAIN, STRONG, WARNING, clip, draw_lines, line, span};
use super::{commands, spend};
use crate::cli::top::state::State;
use crate::output::requests;

/// The space before each column. The selection's mark stands in the first.
const GAP: usize = 2;
const MAX_NAME_WIDTH: usize = 40;
const MAX_CHART_WIDTH: usize = 60;

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Name,
    State,
    Profile,
    Baseline,
    Cpu,
    Memory,
    Tokens,
    Cost,
    Alerts,
    Value,
    Chart,
}

pub fn draw(state: &mut State, area: Rect, screen: &mut Buffer) {
    let count = state.status.sandboxes.len();
    let for_alerts = if area.height >= 12 { area.height / 4 + 1 } else { 0 };
    let for_commands = if area.height >= 18 { area.height / 4 } else { 0 };
    state.page = (area.height - for_alerts - for_commands).saturating_sub(1).max(1).into();
    state.scroll = state.scroll.min(count.saturating_sub(state.page));
    let height = Length(1 + count.min(state.page) as u16);
    let [table, rest] = area.layout(&Layout::vertical([height, Fill(1)]));
    if count == 0 {
        draw_lines([line(PLAIN, "No sandbox is being watched.")], table, screen);
    } else {
        draw_table(state, table, screen);
    }

    let mut lines = vec![match count.saturating_sub(state.scroll + state.page) {
        0 => Line::default(),
        below => line(FAINT, format!("  and {below} more")),
    }];
    lines.extend(about_selected(state, rest.width.into(), rest.height.saturating_sub(for_alerts)));
    lines.extend(alerts_notice(state, state.alerts.len()));
    for alert in state.alerts.iter().rev().take(rest.height.into()) {
        lines.push(alert_prefix(alert) + span(PLAIN, &alert.record.message));
    }
    draw_lines(lines, rest, screen);
}

/// The selected sandbox's commands and a blank row after them, in at most `height` rows.
fn about_selected(state: &State, width: usize, height: u16) -> Vec<Line<'static>> {
    let Some(one) = &state.selected else { return Vec::new() };
    let mut lines = commands::lead(state, one, width, 1);
    if let Some(stall) = one.baseline.as_ref().and_then(|baseline| baseline.stalled) {
        lines.push(line(FAINT, format!("Baseline stalled: {}", stall.reason())));
    }
    lines.extend(spend::summary(one));
    lines.extend(commands::latest(one, width));
    lines.truncate(height.saturating_sub(1).into());
    lines.extend((!lines.is_empty()).then(Line::default));
    lines
}

fn draw_table(state: &mut State, area: Rect, screen: &mut Buffer) {
    let columns = columns(state, area.width.into());
    let rows = state.status.sandboxes.iter();
    let rows = rows.map(|one| row(&columns, |column, width| cell(state, one, column, width)));
    let mut table = Table::new(rows, columns.iter().map(|&(_, width)| width as u16))
        .column_spacing(GAP as u16)
        .highlight_symbol(span(STRONG, "> "));
    let has_header = area.height > 1;
    if has_header {
        table = table.header(row(&columns, |column, _| heading(state, column)));
    }
    let mut position =
        TableState::new().with_offset(state.scroll).with_selected(state.selected_index());
    StatefulWidget::render(table, area, screen, &mut position);
    state.scroll = position.offset();

    // A table's cells hold only text, so the charts are drawn over its last column.
    if let Some((&(Column::Chart, width), before)) = columns.split_last() {
        let charts =
            Rect { x: area.x + (total_width(before) + GAP) as u16, width: width as u16, ..area };
        let shown = state.status.sandboxes.iter().skip(state.scroll);
        for (row, one) in charts.rows().skip(has_header.into()).zip(shown) {
            let values = state.history.values(&one.sandbox.id, state.signal);
            let high = one.signals.get(&state.signal).and_then(|signal| signal.high);
            Chart { values, high }.render(row, screen);
        }
    }
}

/// The columns that fit in `room`, with their widths. Those that matter least are dropped first.
fn columns(state: &State, room: usize) -> Vec<(Column, usize)> {
    use Column::{Alerts, Baseline, Chart, Cost, Cpu, Memory, Name, Profile, Tokens, Value};
    let widest = |text: fn(&SandboxStatus) -> &str| {
        state.status.sandboxes.iter().map(|one| span(PLAIN, text(one)).width()).max().unwrap_or(0)
    };
    let mut columns = vec![
        (Name, widest(|one| &one.sandbox.name).min(room / 3).clamp(7, MAX_NAME_WIDTH)),
        (Column::State, 9),
        (Profile, widest(|one| &one.sandbox.profile).clamp(7, 16)),
        (Baseline, 12),
        (Cpu, 4),
        (Memory, 9),
        (Tokens, 11),
        (Cost, 7),
        (Alerts, 9),
        (Value, signal_name(state.signal).len().max(9)),
        (Chart, 12),
    ];
    let spends = || state.status.sandboxes.iter().filter_map(model_calls);
    columns.retain(|(column, _)| match column {
        Tokens => spends().next().is_some(),
        Cost => spends().any(|total| total.cost.is_some()),
        _ => true,
    });
    for optional in [Profile, Baseline, Memory, Cpu, Tokens, Cost, Alerts, Chart, Value] {
        if total_width(&columns) > room {
            columns.retain(|&(column, _)| column != optional);
        }
    }
    let spare = room.saturating_sub(total_width(&columns));
    if let Some((Chart, width)) = columns.last_mut() {
        *width = MAX_CHART_WIDTH.min(*width + spare);
    }
    columns
}

/// What a sandbox's calls to models have used, if it has made any.
fn model_calls(one: &SandboxStatus) -> Option<&ModelTally> {
    one.spend.as_ref().map(|spend| &spend.total).filter(|total| total.calls > 0)
}

fn total_width(columns: &[(Column, usize)]) -> usize {
    columns.iter().map(|(_, width)| GAP + width).sum()
}

fn row(columns: &[(Column, usize)], cell: impl Fn(Column, usize) -> Line<'static>) -> Row<'static> {
    Row::new(columns.iter().map(|&(column, width)| {
        let cell = clip(cell(column, width), width);
        match column {
            Column::Name | Column::State | Column::Profile | Column::Baseline | Column::Chart => {
                cell
            }
            _ => cell.right_aligned(),
        }
    }))
}

fn heading(state: &State, column: Column) -> Line<'static> {
    let text = match column {
        Column::Name => "SANDBOX",
        Column::State => "STATE",
        Column::Profile => "PROFILE",
        Column::Baseline => "BASELINE",
        Column::Cpu => "CPU",
        Column::Memory => "MEMORY",
        Column::Tokens => "TOKENS",
        Column::Cost => "COST",
        Column::Alerts => "WARN CRIT",
        Column::Value => return line(STRONG, signal_name(state.signal).to_uppercase()),
        Column::Chart if state.busiest_first => "busiest first",
        Column::Chart => "",
    };
    line(FAINT, text)
}

fn cell(state: &State, one: &SandboxStatus, column: Column, width: usize) -> Line<'static> {
    let alerts = |level, style| match one.alerts.get(&level).copied().unwrap_or(0) {
        0 => span(FAINT, "   0"),
        1000.. => span(style, "999+"),
        count => span(style, format!("{count:4}")),
    };
    match column {
        Column::Name => {
            let is_selected = state.selected.as_ref().is_some_and(|it| it.sandbox == one.sandbox);
            // Names that differ often do so only at their ends.
            let name = printable(&one.sandbox.name);
            line(if is_selected { STRONG } else { PLAIN }, abridged(&name, width))
        }
        Column::State => condition(one),
        Column::Profile => line(PLAIN, &one.sandbox.profile),
        Column::Baseline => line(PLAIN, one.baseline.as_ref().map_or("-".into(), brief_warmth)),
        Column::Cpu => current_value(one, Signal::Cpu),
        Column::Memory => current_value(one, Signal::Memory),
        Column::Tokens => {
            line(PLAIN, model_calls(one).map_or("-".into(), |total| number(total.tokens() as f64)))
        }
        Column::Cost => {
            line(PLAIN, model_calls(one).and_then(requests::cost).unwrap_or("-".into()))
        }
        Column::Alerts => {
            alerts(Level::Warning, WARNING) + span(PLAIN, " ") + alerts(Level::Critical, CRITICAL)
        }
        Column::Value => current_value(one, state.signal),
        Column::Chart => Line::default(),
    }
}

/// A baseline's state, as its column has room for. The reason for a stall is shown below the list.
fn brief_warmth(baseline: &BaselineStatus) -> String {
    BaselineStatus { stalled: None, full: Vec::new(), ..baseline.clone() }.warmth()
}

fn current_value(one: &SandboxStatus, signal: Signal) -> Line<'static> {
    match one.signals.get(&signal) {
        Some(now) if one.state == RunState::Running || signal.is_gauge() => {
            let is_high = now.high.is_some_and(|high| now.value > high);
            line(if is_high { WARNING } else { PLAIN }, amount(signal, Some(now.value)))
        }
        _ => line(PLAIN, amount(signal, None)),
    }
}
