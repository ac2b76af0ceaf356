//! The list of sandboxes, above the latest alerts.

use sidecar_core::model::text::printable;
use sidecar_core::model::{Level, RunState, Signal};
use sidecar_core::pipeline::SandboxStatus;

use super::{amount, condition, label, no_alerts, stamp};
use crate::cli::top::line::{Line, Tone, sparkline, width};
use crate::cli::top::state::State;

const GAP: usize = 2;
const WIDEST_NAME: usize = 40;
const WIDEST_CHART: usize = 60;

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Name,
    State,
    Profile,
    Baseline,
    Cpu,
    Memory,
    Alerts,
    Value,
    Chart,
}

/// The columns that fit, with their widths. Those that matter least go first.
fn layout(state: &State, room: usize) -> Vec<(Column, usize)> {
    let widest = |text: fn(&SandboxStatus) -> &str| {
        state.status.sandboxes.iter().map(|one| width(&printable(text(one)))).max().unwrap_or(0)
    };
    let name = widest(|one| &one.sandbox.name).min(room / 3).clamp(7, WIDEST_NAME);
    let mut columns = vec![
        (Column::Name, name),
        (Column::State, 9),
        (Column::Profile, widest(|one| &one.sandbox.profile).clamp(7, 16)),
        (Column::Baseline, 12),
        (Column::Cpu, 4),
        (Column::Memory, 9),
        (Column::Alerts, 9),
        (Column::Value, label(state.signal).len().max(9)),
        (Column::Chart, 12),
    ];
    let used =
        |columns: &[(Column, usize)]| columns.iter().map(|(_, width)| GAP + width).sum::<usize>();
    use Column::{Alerts, Baseline, Chart, Cpu, Memory, Profile, Value};
    for spare in [Profile, Baseline, Memory, Cpu, Alerts, Chart, Value] {
        if used(&columns) > room {
            columns.retain(|(column, _)| *column != spare);
        }
    }
    let rest = room.saturating_sub(used(&columns));
    if let Some((Chart, width)) = columns.last_mut() {
        *width = WIDEST_CHART.min(*width + rest);
    }
    columns
}

fn row(columns: &[(Column, usize)], mark: &str, cell: impl Fn(Column, usize) -> Line) -> Line {
    columns.iter().fold(Line::of(Tone::Strong, mark), |line, &(column, width)| {
        let line = line.and(Tone::Plain, " ".repeat(if column == Column::Name { 0 } else { GAP }));
        line.join(match column {
            Column::Cpu | Column::Memory | Column::Alerts | Column::Value => {
                cell(column, width).right(width)
            }
            _ => cell(column, width).left(width),
        })
    })
}

fn heading(state: &State, column: Column) -> Line {
    let text = match column {
        Column::Name => "SANDBOX",
        Column::State => "STATE",
        Column::Profile => "PROFILE",
        Column::Baseline => "BASELINE",
        Column::Cpu => "CPU",
        Column::Memory => "MEMORY",
        Column::Alerts => "WARN CRIT",
        Column::Value => return Line::of(Tone::Strong, label(state.signal).to_uppercase()),
        Column::Chart if state.busiest_first => "busiest first",
        Column::Chart => "",
    };
    Line::of(Tone::Faint, text)
}

fn cell(state: &State, one: &SandboxStatus, column: Column, width: usize) -> Line {
    let reading = |signal: Signal| {
        let now = one
            .signals
            .get(&signal)
            .filter(|_| one.state == RunState::Running || signal.is_gauge());
        let is_high = now.is_some_and(|now| now.high.is_some_and(|high| now.value > high));
        Line::of(
            if is_high { Tone::Warning } else { Tone::Plain },
            amount(signal, now.map(|now| now.value)),
        )
    };
    let count = |level, tone| match one.alerts.get(&level).copied().unwrap_or(0) {
        0 => Line::of(Tone::Faint, "0").right(4),
        1000.. => Line::of(tone, "999+"),
        count => Line::of(tone, count.to_string()).right(4),
    };
    match column {
        Column::Name => {
            let is_chosen =
                state.chosen.as_ref().is_some_and(|chosen| chosen.sandbox == one.sandbox);
            // Names that differ often do so only at their ends.
            let name = printable(&one.sandbox.name);
            Line::of(
                if is_chosen { Tone::Strong } else { Tone::Plain },
                sidecar_core::model::text::abridged(&name, width),
            )
        }
        Column::State => condition(one),
        Column::Profile => Line::of(Tone::Plain, &one.sandbox.profile),
        Column::Baseline => Line::of(
            Tone::Plain,
            one.baseline.as_ref().map_or("-".into(), |baseline| baseline.warmth()),
        ),
        Column::Cpu => reading(Signal::Cpu),
        Column::Memory => reading(Signal::Memory),
        Column::Alerts => count(Level::Warning, Tone::Warning)
            .and(Tone::Plain, " ")
            .join(count(Level::Critical, Tone::Critical)),
        Column::Value => reading(state.signal),
        Column::Chart => {
            let high = one.signals.get(&state.signal).and_then(|signal| signal.high);
            sparkline(&state.past(&one.sandbox.id, state.signal), high, width)
        }
    }
}

pub fn draw(state: &mut State, width: usize, height: usize) -> Vec<Line> {
    let (count, place) = (state.status.sandboxes.len(), state.place().unwrap_or(0));
    let for_alerts = if height >= 12 { height / 4 + 1 } else { 0 };
    state.page = (height - for_alerts).saturating_sub(1).max(1);
    state.scroll = state.scroll.clamp((place + 1).saturating_sub(state.page), place);
    state.scroll = state.scroll.min(count.saturating_sub(state.page));

    let (state, columns) = (&*state, layout(state, width));
    let mut lines = Vec::new();
    if count == 0 {
        lines.push(Line::of(Tone::Plain, "No sandbox is under watch."));
    } else if height > 1 {
        lines.push(row(&columns, "  ", |column, _| heading(state, column)));
    }
    for (number, one) in
        state.status.sandboxes.iter().enumerate().skip(state.scroll).take(state.page)
    {
        let mark = if number == place { "> " } else { "  " };
        lines.push(row(&columns, mark, |column, width| cell(state, one, column, width)));
    }
    let below = count.saturating_sub(state.scroll + state.page);
    lines.push(Line::of(
        Tone::Faint,
        if below > 0 { format!("  and {below} more") } else { String::new() },
    ));

    if state.alerts.is_empty() || state.unread.is_some() {
        lines.push(no_alerts(state));
    }
    let latest = state.alerts.iter().rev().take(height);
    lines.extend(latest.map(|alert| stamp(alert).and(Tone::Plain, &alert.record.message)));
    lines.truncate(height);
    lines
}
