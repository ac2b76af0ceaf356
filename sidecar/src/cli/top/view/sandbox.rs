//! One sandbox: why it tripped, its alerts, and its signals against their bands.

use sidecar_core::model::{Cause, Level, RunState, Signal, text};
use sidecar_core::pipeline::{SandboxStatus, SignalStatus};

use super::{amount, condition, label, no_alerts, stamp};
use crate::cli::top::feed::Alert;
use crate::cli::top::line::{Line, Tone, sparkline};
use crate::cli::top::state::State;

/// The most alerts that are shown.
const MAX_SHOWN: usize = 20;
const LABEL: usize = 15;
const FIGURE: usize = 10;
const WIDEST_CHART: usize = 120;

pub fn draw(state: &mut State, width: usize, height: usize) -> Vec<Line> {
    let Some(one) = &state.chosen else { return Vec::new() };
    let standing =
        if state.place().is_some() { condition(one) } else { Line::of(Tone::Warning, "ended") };
    let name = Line::of(Tone::Strong, &one.sandbox.name)
        .clipped(width.saturating_sub(standing.width() + 2));
    let title = name.and(Tone::Plain, "  ").join(standing);

    let is_its =
        |alert: &&Alert| alert.sandbox.as_ref().is_some_and(|sandbox| sandbox.id == one.sandbox.id);
    let alerts: Vec<&Alert> = state.alerts.iter().rev().filter(is_its).take(MAX_SHOWN).collect();
    let mut lines = Line::default().wrap(Tone::Faint, &facts(one), width);
    if let Some(reason) = &one.reason {
        lines.push(Line::default());
        lines.extend(Line::of(Tone::Critical, "Why: ").wrap(Tone::Plain, reason, width));
        lines.extend(alerts.iter().find_map(|alert| lead_up(alert, one, width)));
    }
    lines.push(Line::default());
    lines.extend(signals(state, one, width));
    lines.push(Line::default());
    if alerts.is_empty() || state.unread.is_some() {
        lines.push(no_alerts(state));
    }
    lines.extend(
        alerts
            .iter()
            .flat_map(|alert| stamp(alert).wrap(Tone::Plain, &alert.record.message, width)),
    );

    state.page = height.saturating_sub(1);
    state.scroll = state.scroll.min(lines.len().saturating_sub(state.page));
    let below = lines.len().saturating_sub(state.scroll + state.page);
    let title = title
        .and(Tone::Faint, if below > 0 { format!("  ↓ {below} more rows") } else { String::new() });
    [title].into_iter().chain(lines.into_iter().skip(state.scroll)).take(height).collect()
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

/// The seconds before a trip on a rate. They come from the log, since the view may be younger than the trip.
fn lead_up(alert: &Alert, one: &SandboxStatus, width: usize) -> Option<Line> {
    let (record, history) = (&alert.record, alert.record.history.as_ref()?);
    let Cause::Signal { signal, .. } = record.cause else { return None };
    let values: Vec<_> = history.values.iter().copied().map(Some).collect();
    let head = Line::of(Tone::Plain, format!("     {} up to the trip ", label(signal)));
    let columns = values.len().min(width.saturating_sub(head.width()));
    (record.level == Level::Critical && one.cause.as_deref() == Some(signal.name()))
        .then(|| head.join(sparkline(&values, Some(history.high), columns)))
}

/// A row for each signal that is active now or usually, and the names of the rest.
fn signals(state: &State, one: &SandboxStatus, width: usize) -> Vec<Line> {
    if one.signals.is_empty() {
        return vec![Line::of(
            Tone::Faint,
            "It has not run for a second under this daemon, so it has no signals.",
        )];
    }
    let figures = (width.saturating_sub(LABEL + 10) / FIGURE).clamp(1, 4);
    let chart = width.saturating_sub(LABEL + figures * FIGURE + 2).min(WIDEST_CHART);
    let row = |name: Line, cells: [Line; 4]| {
        let cells = cells.into_iter().take(figures).map(|cell| cell.right(FIGURE));
        cells.fold(name.left(LABEL), Line::join).and(Tone::Plain, "  ")
    };
    let first = if one.state == RunState::Running { "NOW" } else { "PEAK" };
    let heads = [first, "UP TO", "USUAL", "SCORE"].map(|head| Line::of(Tone::Faint, head));
    let (mut lines, mut still) = (vec![row(Line::of(Tone::Faint, "SIGNAL"), heads)], Vec::new());
    for (&signal, &SignalStatus { value, expected, high, score, .. }) in &one.signals {
        let past = state.past(&one.sandbox.id, signal);
        let value = match one.state == RunState::Running || signal.is_gauge() {
            true => Some(value),
            false => past.iter().flatten().copied().reduce(f64::max),
        };
        if past.iter().flatten().chain(&expected).chain(&value).all(|&value| value == 0.0) {
            still.push(signal);
            continue;
        }
        let tone = if high.is_some() && value > high { Tone::Warning } else { Tone::Plain };
        let cells = [
            Line::of(tone, amount(signal, value)),
            Line::of(Tone::Plain, amount(signal, high)),
            Line::of(Tone::Plain, amount(signal, expected)),
            Line::of(
                tone,
                score.map_or("-".into(), |score| text::number((score * 10.0).round() / 10.0 + 0.0)),
            ),
        ];
        lines.push(row(Line::of(tone, label(signal)), cells).join(sparkline(&past, high, chart)));
    }
    let absent = Signal::ALL.iter().copied().filter(|signal| !one.signals.contains_key(signal));
    for (title, signals) in [("At zero: ", still), ("Not to be had: ", absent.collect())] {
        let names: Vec<&str> = signals.iter().map(|signal| signal.name()).collect();
        if !names.is_empty() {
            lines.extend(Line::of(Tone::Faint, title).wrap(Tone::Faint, &names.join(", "), width));
        }
    }
    lines
}
