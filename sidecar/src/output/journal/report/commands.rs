//! The table of commands: the one that tripped first, then the rest in order, with repeats folded.

use std::collections::BTreeSet;

use jiff::Timestamp;
use sidecar_core::commands::line::folded;
use sidecar_core::model::CommandRecord;
use sidecar_core::model::text::{abridged, number};

use super::incident::{Incident, is_same};
use super::repeats;
use super::table::{Item, Table};
use crate::output::commands::{self, CHANGES, CommandOutcome, seconds};

/// How many paths of each kind of change are in view, and the most that a row holds.
const IN_VIEW: usize = 3;
const MAX_PATHS: usize = 100;

/// One command, or its repeats.
pub struct CommandCells {
    pub line: String,
    /// Where it ran, if not where the one before did, and what it started.
    pub note: String,
    /// Such as `×20, failed each time`.
    pub repeats: String,
    /// That of the last run.
    pub status: String,
    /// The status's CSS class.
    pub class: &'static str,
    pub duration: String,
    pub files: Vec<FileCells>,
}

/// The files with one kind of change.
pub struct FileCells {
    pub change: &'static str,
    pub in_view: Vec<String>,
    pub folded: Vec<String>,
    /// How many are not in view, in words.
    pub more: Option<String>,
}

struct Run {
    time: Timestamp,
    command: CommandRecord,
    is_blamed: bool,
}

pub fn table(incident: &Incident) -> Table<CommandCells> {
    let runs = runs(incident);
    let key = |Run { time, command, is_blamed }: &Run| {
        let text = format!("{}\n{}", command.cwd.as_deref().unwrap_or_default(), command.line);
        let is_later = *time > incident.zero() && !is_blamed;
        (folded(&text, &BTreeSet::new()), command.running, command.ended_for.clone(), is_later)
    };
    let (mut items, mut folder) = (Vec::new(), None);
    for places in repeats::group(&runs.iter().map(key).collect::<Vec<_>>()) {
        let group: Vec<_> = places.iter().map(|&place| &runs[place]).collect();
        let [.., last] = group[..] else { continue };
        let marked = group.iter().any(|run| run.is_blamed);
        let commands: Vec<_> = group.iter().map(|run| &run.command).collect();
        let cwd = last.command.cwd.as_deref();
        let has_moved = !marked && std::mem::replace(&mut folder, cwd) != cwd;
        let cells = cells(&last.command, &commands, cwd.filter(|_| marked || has_moved));
        items.push(Item { time: last.time, cells, marked });
    }
    items.sort_by_key(|item| item.time);
    let mut table = Table::new(incident, &incident.commands, items);
    table.lead_with_marked();
    if incident.health_checks > 0 {
        table.count +=
            &format!("; health checks left out: {}", number(incident.health_checks as f64));
    }
    table
}

/// The commands by when they ended. The one to blame is there even if it has no record of its own.
fn runs(incident: &Incident) -> Vec<Run> {
    let records = incident.commands.records().into_iter();
    let mut runs: Vec<_> = records
        .filter_map(|it| Some(Run { time: it.time, command: it.command()?, is_blamed: false }))
        .collect();
    if let Some((time, command)) = incident.blamed.clone() {
        runs.retain(|run| !is_same(&run.command, &command));
        let place = runs.partition_point(|run| run.time <= time);
        runs.insert(place, Run { time, command, is_blamed: true });
    }
    runs
}

fn cells(last: &CommandRecord, all: &[&CommandRecord], cwd: Option<&str>) -> CommandCells {
    let sum =
        |figure: fn(&CommandRecord) -> u64| all.iter().map(|it| figure(it) as f64).sum::<f64>();
    let repeats = match (number(all.len() as f64), sum(|it| it.has_failed().into())) {
        _ if all.len() == 1 => String::new(),
        (count, 0.0) => format!("×{count}"),
        (count, failed) if failed == all.len() as f64 => format!("×{count}, failed each time"),
        (count, failed) => format!("×{count}, of which {} failed", number(failed)),
    };
    let (execs, connects) = (sum(|it| it.execs), sum(|it| it.connects));
    let notes = [
        last.ended_for.as_ref().map(|cause| format!("ended for {}", abridged(cause, 80))),
        cwd.map(|cwd| format!("in {}", abridged(cwd, 200))),
        (execs > 2.0 * all.len() as f64).then(|| format!("{} execs", number(execs))),
        (connects > 0.0).then(|| format!("connects: {}", number(connects))),
    ];
    CommandCells {
        line: abridged(&last.line, 2000).into(),
        note: notes.into_iter().flatten().collect::<Vec<_>>().join(" · "),
        repeats,
        status: commands::status(last),
        class: match CommandOutcome::of(last) {
            _ if last.running => "response",
            CommandOutcome::Succeeded => "succeeded",
            CommandOutcome::Failed | CommandOutcome::Ended => "critical",
            CommandOutcome::Unknown => "",
        },
        duration: seconds(all.iter().map(|it| it.duration).sum()),
        files: (0..CHANGES.len()).filter_map(|kind| files(all, kind)).collect(),
    }
}

/// The files that any of `all` changed in the way `CHANGES[kind]`.
fn files(all: &[&CommandRecord], kind: usize) -> Option<FileCells> {
    let paths: BTreeSet<_> = all.iter().flat_map(|it| commands::lists(&it.files)[kind]).collect();
    let counts = all.iter().map(|it| commands::counts(it.files.counts)[kind]);
    let count = counts.max().unwrap_or(0).max(paths.len() as u64);
    let mut shown = paths.iter().take(MAX_PATHS).map(|path| abridged(path, 600).into_owned());
    let in_view: Vec<_> = shown.by_ref().take(IN_VIEW).collect();
    // Repeats may have changed the same files or others, which their counts do not tell.
    let bound = if all.len() > 1 { "at least " } else { "" };
    let more = match number((count - in_view.len() as u64) as f64) {
        _ if count == in_view.len() as u64 => None,
        rest if in_view.is_empty() => Some(format!("{bound}{rest}, not listed")),
        rest => Some(format!("and {bound}{rest} more")),
    };
    (count > 0).then(|| FileCells { change: CHANGES[kind], in_view, folded: shown.collect(), more })
}
