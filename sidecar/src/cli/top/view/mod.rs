//! Draws the state as rows. It knows nothing of the terminal but its size.

mod fleet;
mod sandbox;

use std::time::{Duration, Instant};

use jiff::tz::TimeZone;
use sidecar_core::breaker::Position;
use sidecar_core::model::{Action, Level, RunState, Signal, text};
use sidecar_core::pipeline::SandboxStatus;

use super::feed::Alert;
use super::line::{Line, Tone};
use super::state::{Question, State};

/// How old the daemon's last answer may be before the view says so.
const STALE: Duration = Duration::from_secs(3);
/// The most rows used for the daemon's problems.
const MAX_PROBLEMS: usize = 3;

/// Exactly `height` rows, of at most `width` columns.
pub fn draw(state: &mut State, width: usize, height: usize, now: Instant) -> Vec<Line> {
    let above = height.saturating_sub(1);
    let mut lines = header(state, now);
    lines.truncate((above / 4).clamp(1, 1 + MAX_PROBLEMS));
    lines.extend((height >= 12).then(Line::default));
    let room = above.saturating_sub(lines.len());
    lines.extend(match state.inspecting {
        true => sandbox::draw(state, width, room),
        false => fleet::draw(state, width, room),
    });
    lines.resize(above, Line::default());
    lines.push(footer(state, width));
    lines.into_iter().map(|line| line.clipped(width)).collect()
}

fn header(state: &State, now: Instant) -> Vec<Line> {
    let (status, age) = (&state.status, now.saturating_duration_since(state.heard));
    let title = Line::of(Tone::Strong, "sidecar  ");
    if state.lost.is_some() || age > STALE {
        let age = text::span(Duration::from_secs(age.as_secs().max(1)));
        let title = title
            .and(Tone::Critical, "NO ANSWER")
            .and(Tone::Plain, format!("  this is {age} old; still trying"));
        return [title]
            .into_iter()
            .chain(state.lost.iter().map(|why| Line::of(Tone::Critical, why)))
            .collect();
    }
    let open = status.sandboxes.iter().filter(|one| one.breaker == Position::Open).count();
    let title = match status.ready {
        true => title.and(Tone::Good, "ready"),
        false => title.and(Tone::Critical, "NOT READY"),
    };
    let engine = status.engine.as_ref().map_or(String::new(), |engine| format!(", {engine}"));
    let title = title
        .and(Tone::Warning, if status.dry_run { "  DRY RUN" } else { "" })
        .and(Tone::Plain, format!("  {} watched, ", status.sandboxes.len()))
        .and(if open > 0 { Tone::Critical } else { Tone::Plain }, format!("{open} tripped"))
        .and(Tone::Faint, format!("  {} tier{engine}", status.tier));
    let problems = status.problems.iter().map(|problem| Line::of(Tone::Critical, problem));
    let sinks =
        status.sinks.iter().filter_map(|sink| Some(Line::of(Tone::Warning, sink.trouble()?)));
    [title].into_iter().chain(problems).chain(sinks).collect()
}

fn footer(state: &State, width: usize) -> Line {
    if let Some(Question { action, sandbox }) = &state.question {
        let verb = if *action == Action::Resume { "Resume " } else { "Pause " };
        let end = Line::of(Tone::Warning, "? y/n");
        let whom = Line::of(Tone::Warning, verb).and(Tone::Strong, &sandbox.name);
        return whom.clipped(width.saturating_sub(end.width())).join(end);
    }
    let mut keys = match (&state.outcome, state.inspecting) {
        (Some(Ok(outcome)), _) => return Line::of(Tone::Good, outcome),
        (Some(Err(why)), _) => return Line::of(Tone::Critical, why),
        (None, true) => {
            vec![("q", "quit"), ("esc", "back"), ("r", "resume"), ("p", "pause"), ("↑↓", "scroll")]
        }
        (None, false) => vec![
            ("q", "quit"),
            ("enter", "inspect"),
            ("r", "resume"),
            ("p", "pause"),
            ("↑↓", "choose"),
            ("←→", "signal"),
            ("s", "sort"),
        ],
    };
    loop {
        let hint = |line: Line, (key, does): &(&str, &str)| {
            let gap = if line.width() > 0 { "  " } else { "" };
            line.and(Tone::Strong, format!("{gap}{key}")).and(Tone::Faint, format!(" {does}"))
        };
        let line = keys.iter().fold(Line::default(), hint);
        if line.width() <= width || keys.pop().is_none() {
            return line;
        }
    }
}

/// A sandbox's state and its breaker, in a word.
fn condition(one: &SandboxStatus) -> Line {
    match (one.breaker, one.state) {
        (Position::Open, _) if one.contained => Line::of(Tone::Critical, "CONTAINED"),
        (Position::Open, RunState::Stopped) => Line::of(Tone::Critical, "STOPPED"),
        (Position::Open, _) => Line::of(Tone::Critical, "TRIPPED"),
        (Position::HalfOpen, RunState::Running) => Line::of(Tone::Warning, "half open"),
        (_, RunState::Running) => Line::of(Tone::Good, "running"),
        (_, state) => Line::of(Tone::Faint, state.name()),
    }
}

/// A value of `signal`, in at most nine columns.
fn amount(signal: Signal, value: Option<f64>) -> String {
    use Signal::{BytesIn, BytesOut, Cpu, DiskRead, DiskWritten, Memory};
    match (signal, value) {
        (_, None) => "-".into(),
        (Cpu, Some(cores)) => format!("{:.0}%", cores * 100.0),
        (BytesIn | BytesOut | DiskRead | DiskWritten | Memory, Some(bytes)) => {
            text::bytes(bytes.round())
        }
        (_, Some(count @ 9_999_999.0..)) => format!("{}M", text::number(count / 1e6)),
        (_, Some(count)) => text::number(count),
    }
}

/// A signal's name, with `/s` for a rate.
fn label(signal: Signal) -> String {
    let is_rate = !signal.is_gauge() && signal != Signal::Cpu;
    format!("{signal}{}", if is_rate { "/s" } else { "" })
}

/// What comes before an alert's message.
fn stamp(alert: &Alert) -> Line {
    let zone = TimeZone::system();
    let (time, today) =
        (zone.to_datetime(alert.time), zone.to_datetime(jiff::Timestamp::now()).date());
    let format = if time.date() == today { "%H:%M:%S " } else { "%b %e   " };
    let (tone, level) = match alert.record.level {
        Level::Critical => (Tone::Critical, "CRIT "),
        _ => (Tone::Warning, "WARN "),
    };
    Line::of(Tone::Faint, time.strftime(format).to_string()).and(tone, level)
}

/// What stands in for alerts where there are none to show.
fn no_alerts(state: &State) -> Line {
    match &state.unread {
        Some(why) => Line::of(Tone::Warning, format!("The log cannot be read: {why}")),
        None => Line::of(Tone::Faint, "No recent warning or critical alert."),
    }
}
