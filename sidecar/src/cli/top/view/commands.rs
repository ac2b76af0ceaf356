//! A sandbox's commands: the one that tripped it, any loop, and the latest.

use ratatui::prelude::Line;
use sidecar_core::breaker::TrippedCommand;
use sidecar_core::model::{CommandRecord, Level};
use sidecar_core::pipeline::SandboxStatus;

use super::text::{CRITICAL, FAINT, GOOD, PLAIN, STRONG, WARNING, clip, line, span, wrap};
use crate::cli::top::state::State;
use crate::output::commands::{self, CommandOutcome};

const STATUS_WIDTH: usize = 16;

/// The rows on the command that tripped the breaker and on any loop, each wrapped to at most `most` rows.
pub fn lead(state: &State, one: &SandboxStatus, width: usize, most: usize) -> Vec<Line<'static>> {
    let mut rows = Vec::new();
    let mut add = |prefix: Line<'static>, style, text: &str| {
        let wrapped = wrap(prefix.clone(), style, text, width);
        if wrapped.len() <= most {
            rows.extend(wrapped);
        } else if most == 1 {
            rows.push(prefix + span(style, text));
        } else {
            rows.extend(wrapped.into_iter().take(most - 1).chain([line(FAINT, "…")]));
        }
    };
    if let Some(tripped) = &one.command {
        add(line(CRITICAL, "Tripped by: "), STRONG, &tripped.line);
        if let Some(record) = blamed(state, one, tripped) {
            let facts = [Some(commands::status_and_time(record)), commands::files(&record.files)];
            let facts: Vec<_> = facts.into_iter().flatten().collect();
            add(line(PLAIN, "            "), PLAIN, &facts.join("; "));
        }
    }
    if let Some(repeating) = &one.repeating {
        add(line(WARNING, "Loop: "), PLAIN, &commands::repetition(repeating));
    }
    rows
}

/// The tripped command as its alert has it, since a status lists no files.
fn blamed<'a>(
    state: &'a State,
    one: &'a SandboxStatus,
    tripped: &TrippedCommand,
) -> Option<&'a CommandRecord> {
    let alerts = state.alerts.iter().rev().filter(|alert| {
        alert.record.level == Level::Critical
            && alert.sandbox.as_ref().is_some_and(|it| it.id == one.sandbox.id)
    });
    let records = alerts.filter_map(|alert| alert.record.command.as_ref());
    records.chain(one.commands.latest.iter().rev()).find(|record| record.line == tripped.line)
}

/// A heading and a row for each of the latest commands, newest first. Nothing if there is none.
pub fn latest(one: &SandboxStatus, width: usize) -> Vec<Line<'static>> {
    if one.commands.latest.is_empty() {
        return Vec::new();
    }
    let totals = commands::totals(&one.commands);
    let heading = format!("{:STATUS_WIDTH$} {:>7}  COMMAND ({totals})", "STATUS", "TIME");
    let rows = one.commands.latest.iter().rev().map(|command| row(command, width));
    [line(FAINT, heading)].into_iter().chain(rows).collect()
}

fn row(command: &CommandRecord, width: usize) -> Line<'static> {
    let style = match CommandOutcome::of(command) {
        _ if command.running => STRONG,
        CommandOutcome::Succeeded => GOOD,
        CommandOutcome::Failed | CommandOutcome::Ended => CRITICAL,
        CommandOutcome::Unknown => FAINT,
    };
    let start = line(style, format!("{:STATUS_WIDTH$}", commands::status(command)))
        + span(PLAIN, format!(" {:>7}  ", commands::seconds(command.duration)))
        + span(PLAIN, &command.line);
    match commands::files(&command.files) {
        Some(files) => {
            let files = span(FAINT, format!("  {files}"));
            clip(start, width.saturating_sub(files.width()).max(width * 2 / 3)) + files
        }
        None => start,
    }
}
