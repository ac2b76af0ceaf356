//! Commands and loops in words, as the log, the report, `top` and `status` show them.
//!
//! The text holds a sandbox's own, so it is not yet safe to print.

use std::time::Duration;

use sidecar_core::model::text::{abridged, number, span};
use sidecar_core::model::{ChangedFiles, CommandRecord, CommandsStatus, FileCounts, LoopStatus};

/// The most characters of a command's line, and of a path, in a sentence.
const MAX_LINE_CHARS: usize = 400;
const MAX_PATH_CHARS: usize = 120;
/// The most paths that a sentence names of each kind of change.
const MAX_NAMED: usize = 3;
/// The kinds of change to a file, in the order of [`counts`].
pub const CHANGES: [&str; 3] = ["created", "changed", "deleted"];

sidecar_core::model::named! {
    /// How a command ended.
    pub enum CommandOutcome {
        /// With status 0.
        Succeeded = "succeeded",
        /// With another status, or by a signal.
        Failed = "failed",
        /// Sidecar ended it.
        Ended = "ended",
        /// Its end was not seen, or is yet to come.
        Unknown = "unknown",
    }
}

impl CommandOutcome {
    /// The outcome of `command`.
    pub fn of(command: &CommandRecord) -> Self {
        match command.exit_code {
            _ if command.ended_for.is_some() => Self::Ended,
            _ if command.has_failed() => Self::Failed,
            Some(_) => Self::Succeeded,
            None => Self::Unknown,
        }
    }
}

/// A duration that a record gives in seconds.
pub fn seconds(seconds: f64) -> String {
    span(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

/// Such as `exit 1`, `SIGKILL` or `running`.
pub fn status(command: &CommandRecord) -> String {
    match (command.exit_code, command.signal) {
        _ if command.running => "running".into(),
        _ if command.ended_for.is_some() => "ended by sidecar".into(),
        (Some(code), _) => format!("exit {code}"),
        (None, Some(signal)) => signal_hook::low_level::signal_name(signal.into())
            .map_or_else(|| format!("signal {signal}"), Into::into),
        (None, None) => "status unknown".into(),
    }
}

/// Such as `exit 1 after 2.3s`.
pub fn status_and_time(command: &CommandRecord) -> String {
    let (status, time) = (status(command), seconds(command.duration));
    match &command.ended_for {
        _ if command.running => format!("{status} for {time}"),
        Some(cause) => format!("{status} for {cause} after {time}"),
        None => format!("{status} after {time}"),
    }
}

/// The command in one line. Its status comes first, where the sandbox's text cannot imitate it.
pub fn sentence(command: &CommandRecord) -> String {
    let kind = if command.health_check { "health check, " } else { "" };
    let line = abridged(&command.line, MAX_LINE_CHARS);
    let text = format!("#{} {kind}{}: {line}", command.number, status_and_time(command));
    match files(&command.files) {
        Some(files) => format!("{text} [{files}]"),
        None => text,
    }
}

/// The counts, in the order of [`CHANGES`].
pub fn counts(counts: FileCounts) -> [u64; 3] {
    [counts.created, counts.changed, counts.deleted]
}

/// The paths, in the order of [`CHANGES`].
pub fn lists(files: &ChangedFiles) -> [&[String]; 3] {
    [&files.created, &files.changed, &files.deleted]
}

/// Such as `created /a; deleted /b, /c, /d and 97 more`, or `changed 2 files` where none is listed.
pub fn files(files: &ChangedFiles) -> Option<String> {
    let mut clauses = Vec::new();
    for ((change, count), paths) in CHANGES.iter().zip(counts(files.counts)).zip(lists(files)) {
        let named = paths.iter().take(MAX_NAMED).map(|path| abridged(path, MAX_PATH_CHARS));
        let named: Vec<_> = named.collect();
        let more = count.saturating_sub(named.len() as u64);
        clauses.push(match (named.join(", "), more) {
            (_, 0) if named.is_empty() => continue,
            (_, 1) if named.is_empty() => format!("{change} 1 file"),
            _ if named.is_empty() => format!("{change} {} files", number(more as f64)),
            (named, 0) => format!("{change} {named}"),
            (named, _) => format!("{change} {named} and {} more", number(more as f64)),
        });
    }
    (!clauses.is_empty()).then(|| clauses.join("; "))
}

/// Such as `12 succeeded, 3 failed`.
pub fn totals(commands: &CommandsStatus) -> String {
    let [succeeded, failed] = [commands.succeeded, commands.failed].map(|it| number(it as f64));
    format!("{succeeded} succeeded, {failed} failed")
}

/// Such as ``12 rounds of `pytest -x`, failing each time, with no progress``.
pub fn repetition(repeating: &LoopStatus) -> String {
    let quoted = |line: &String| format!("`{}`", abridged(line, MAX_PATH_CHARS));
    let lines: Vec<_> = repeating.commands.iter().map(quoted).collect();
    let failing = if repeating.failing { ", failing each time," } else { "" };
    let rounds = number(repeating.rounds.into());
    format!("{rounds} rounds of {}{failing} with no progress", lines.join(", then "))
}

/// Cuts a record down to `paths` in each list, and its texts to `chars`. The counts stay true.
pub fn shorten(command: &mut CommandRecord, paths: usize, chars: usize) {
    let ChangedFiles { created, changed, deleted, .. } = &mut command.files;
    let process = &mut command.process;
    process.argv_shortened |=
        process.argv.len() > paths || process.argv.iter().any(|word| word.chars().count() > chars);
    let lists = [created, changed, deleted, &mut process.argv].into_iter().flat_map(|list| {
        list.truncate(paths);
        list
    });
    for text in lists.chain([&mut command.line, &mut process.exe]).chain(&mut command.cwd) {
        *text = abridged(text, chars).into_owned();
    }
}
