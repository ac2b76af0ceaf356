//! A file that differs from a snapshot, with the command that the log has for it.

use serde::Serialize;
use sidecar_core::model::text::{abridged, number};
use sidecar_snapshot::{Change, ChangeKind, FileType, What};

use super::{Author, Authors};
use crate::output::commands::CHANGES;
use crate::snapshot::path_text;

const MAX_LINE_CHARS: usize = 100;

/// One change. Its texts are not yet safe to print.
#[derive(Clone, Debug, Serialize)]
pub struct ChangeRow {
    /// `created`, `changed` or `deleted`.
    pub change: &'static str,
    /// Its path on the host.
    pub path: String,
    /// Its path in the sandbox.
    pub inside: String,
    /// What it is, or was.
    #[serde(rename = "type")]
    pub file_type: FileType,
    /// What has changed of it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub what: Vec<&'static str>,
    /// Whether someone else changed it, after the sandbox stopped.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub later: bool,
    /// The command behind it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Author>,
}

impl ChangeRow {
    /// The row for `change`.
    pub fn new(change: &Change, authors: &Authors) -> Self {
        let (kind, what) = match change.kind {
            ChangeKind::Created => (0, None),
            ChangeKind::Changed(what) => (1, Some(what)),
            ChangeKind::Deleted => (2, None),
        };
        // The log has nothing on modes, owners and times, so no command can be inferred for those.
        let is_logged = what.is_none_or(|what| what.content || what.file_type || what.target);
        let inside = path_text(&change.inside);
        let command = authors.of(&inside, kind).filter(|it| is_logged || !it.inferred);
        Self {
            change: CHANGES[kind],
            path: path_text(&change.host),
            inside,
            file_type: change.file_type,
            what: what.map(parts).unwrap_or_default(),
            later: change.later,
            command: command.filter(|_| !change.later),
        }
    }

    /// Its path, marked if it is a folder's, and what changed if that is more than the contents.
    pub fn label(&self) -> String {
        let slash = if self.file_type == FileType::Folder { "/" } else { "" };
        match self.what[..] {
            [] | ["contents"] | ["contents", "time"] => format!("{}{slash}", self.path),
            _ => format!("{}{slash} ({})", self.path, self.what.join(", ")),
        }
    }

    /// Who made the change, if that is known.
    pub fn author(&self) -> Option<String> {
        if self.later {
            return Some("by someone else, after the sandbox stopped".into());
        }
        let Author { line, inferred, .. } = self.command.as_ref()?;
        let doubt = if *inferred { "probably " } else { "" };
        Some(format!("{doubt}by `{}`", abridged(line, MAX_LINE_CHARS)))
    }
}

fn parts(what: What) -> Vec<&'static str> {
    let all = [
        (what.file_type, "type"),
        (what.content, "contents"),
        (what.target, "target"),
        (what.mode, "mode"),
        (what.owner, "owner"),
        (what.times, "time"),
        (what.links, "hard links"),
        (what.xattrs, "attributes"),
    ];
    all.into_iter().filter(|&(differs, _)| differs).map(|(_, name)| name).collect()
}

/// Such as `2 created, 1 changed, 312 deleted`.
pub fn count_changes(changes: impl Iterator<Item = Change>) -> String {
    let mut counts = [0u64; 3];
    for change in changes {
        match change.kind {
            ChangeKind::Created => counts[0] += 1,
            ChangeKind::Changed(_) => counts[1] += 1,
            ChangeKind::Deleted => counts[2] += 1,
        }
    }
    let parts =
        counts.iter().zip(CHANGES).map(|(&count, kind)| format!("{} {kind}", number(count as f64)));
    parts.collect::<Vec<_>>().join(", ")
}
