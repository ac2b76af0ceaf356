//! Draws the state: a header, the list or one sandbox's details, and a footer.

mod chart;
mod commands;
mod details;
mod labels;
mod list;
mod spend;
mod text;

use std::time::{Duration, Instant};

use ratatui::layout::Constraint::{Fill, Length};
use ratatui::prelude::{Buffer, Layout, Line};
use sidecar_core::breaker::Position;
use sidecar_core::model::{self, Action};
use sidecar_core::pipeline::CommandChoice;
use text::{CRITICAL, FAINT, GOOD, PLAIN, STRONG, WARNING, clip, draw_lines, line, span};

use super::state::{Question, State};

/// How old the daemon's last answer may be before the view says so.
const STALE: Duration = Duration::from_secs(3);
/// The most rows used for the daemon's problems.
const MAX_PROBLEMS: u16 = 3;

/// The keys that the footer names. A narrow terminal gets only the first few.
const LIST_KEYS: &[(&str, &str)] = &[
    ("q", "quit"),
    ("enter", "inspect"),
    ("r", "resume"),
    ("p", "pause"),
    ("↑↓", "select"),
    ("←→", "signal"),
    ("s", "sort"),
];
const DETAILS_KEYS: &[(&str, &str)] =
    &[("q", "quit"), ("esc", "back"), ("r", "resume"), ("p", "pause"), ("↑↓", "scroll")];
/// The keys that follow `r` where one command tripped the selected sandbox.
const COMMAND_KEYS: &[(&str, &str)] = &[("e", "end command"), ("c", "continue")];

pub fn draw(state: &mut State, now: Instant, screen: &mut Buffer) {
    let area = screen.area;
    let [above, bottom] = area.layout(&Layout::vertical([Fill(1), Length(1)]));
    let mut header = header(state, now);
    header.truncate((above.height / 4).clamp(1, 1 + MAX_PROBLEMS).into());
    if area.height >= 12 {
        header.push(Line::default());
    }
    let [top, body] = above.layout(&Layout::vertical([Length(header.len() as u16), Fill(1)]));
    draw_lines(header, top, screen);
    if state.inspecting {
        details::draw(state, body, screen);
    } else {
        list::draw(state, body, screen);
    }
    draw_lines([footer(state, area.width.into())], bottom, screen);
}

fn header(state: &State, now: Instant) -> Vec<Line<'static>> {
    let (status, age) = (&state.status, now.saturating_duration_since(state.last_answer));
    let mut title = line(STRONG, "sidecar  ");
    if state.daemon_error.is_some() || age > STALE {
        let age = model::text::span(Duration::from_secs(age.as_secs().max(1)));
        title += span(CRITICAL, "NO ANSWER");
        title += span(PLAIN, format!("  these figures are {age} old; retrying"));
        let mut lines = vec![title];
        lines.extend(state.daemon_error.iter().map(|why| line(CRITICAL, why)));
        return lines;
    }
    title += if status.ready { span(GOOD, "ready") } else { span(CRITICAL, "NOT READY") };
    if status.gateway.is_some_and(|gateway| !gateway.is_up) {
        title += span(CRITICAL, "  GATEWAY DOWN");
    }
    if status.dry_run {
        title += span(WARNING, "  DRY RUN");
    }
    let tripped = status.sandboxes.iter().filter(|one| one.breaker == Position::Open).count();
    title += span(PLAIN, format!("  {} watched, ", status.sandboxes.len()));
    title += span(if tripped > 0 { CRITICAL } else { PLAIN }, format!("{tripped} tripped"));
    title += span(FAINT, format!("  {} tier", status.tier));
    if let Some(engine) = &status.engine {
        title += span(FAINT, format!(", {engine}"));
    }
    let mut lines = vec![title];
    lines.extend(status.problems.iter().map(|problem| line(CRITICAL, problem)));
    lines.extend(status.sinks.iter().filter_map(|sink| Some(line(WARNING, sink.trouble()?))));
    lines
}

fn footer(state: &State, width: usize) -> Line<'static> {
    if let Some(Question { action, sandbox, command }) = &state.question {
        let verb = match (action, command) {
            (_, Some(CommandChoice::End)) => "End its command and resume ",
            (_, Some(CommandChoice::Continue)) => "Let its command go on and resume ",
            (Action::Resume, None) => "Resume ",
            (_, None) => "Pause ",
        };
        let start = line(WARNING, verb) + span(STRONG, &sandbox.name);
        let end = span(WARNING, "? y/n");
        return clip(start, width.saturating_sub(end.width())) + end;
    }
    match &state.outcome {
        Some(Ok(outcome)) => line(GOOD, outcome),
        Some(Err(why)) => line(CRITICAL, why),
        None => {
            let keys = if state.inspecting { DETAILS_KEYS } else { LIST_KEYS };
            let has_command = state.selected.as_ref().is_some_and(|one| one.command.is_some());
            let (first, rest) = keys.split_at(3);
            key_hints(&[first, if has_command { COMMAND_KEYS } else { &[] }, rest].concat(), width)
        }
    }
}

fn key_hints(keys: &[(&str, &str)], width: usize) -> Line<'static> {
    let mut hints = Line::default();
    for (key, meaning) in keys {
        let gap = if hints.spans.is_empty() { "" } else { "  " };
        let hint = line(STRONG, format!("{gap}{key}")) + span(FAINT, format!(" {meaning}"));
        if hints.width() + hint.width() > width {
            break;
        }
        hints.extend(hint);
    }
    hints
}

#[cfg(test)]
mod tests {
    use ratatui::prelude::{Rect, Widget};

    use super::chart::Chart;
    use super::*;

    #[test]
    fn bars_are_scaled_to_the_band_and_tell_nothing_from_zero() {
        let bars = |high, width| -> String {
            let mut screen = Buffer::empty(Rect::new(0, 0, width, 1));
            let values = vec![Some(9.0), None, Some(0.0), Some(0.01), Some(4.0)];
            Chart { values, high }.render(screen.area, &mut screen);
            screen.content.iter().map(|cell| cell.symbol()).collect()
        };
        assert_eq!(bars(None, 4), " ▁▂█");
        assert_eq!(bars(Some(14.0), 6), "▆ ▁▂▃ ");
    }

    #[test]
    fn text_wraps_between_words_below_its_start() {
        let lines = text::wrap(line(PLAIN, "> "), PLAIN, "one two three-and-more", 9);
        let lines: Vec<_> = lines.iter().map(ToString::to_string).collect();
        assert_eq!(lines, ["> one two", "  three-a", "  nd-more"]);
    }
}
