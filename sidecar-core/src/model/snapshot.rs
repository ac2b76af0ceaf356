//! Snapshots and undos, as the log and the status tell of them. Neither ever holds a file's contents.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Phase, text};

super::named! {
    /// How far a snapshot has come.
    pub enum SnapshotState {
        /// Its files are being copied.
        Saving = "saving",
        /// It has everything that was not excluded.
        Complete = "complete",
        /// Some files are missing from it, and an undo leaves those alone.
        Partial = "partial",
        /// Nothing was saved.
        Failed = "failed",
    }
}

/// A snapshot of a sandbox's host folders.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SnapshotRecord {
    /// How far it has come.
    pub state: SnapshotState,
    /// Whether the sandbox began to run before its files were saved.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub late: bool,
    /// Whether an earlier daemon took it, and logged it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inherited: bool,
    /// Its id in the store, once it is there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Who asked for it, unless it is that of the sandbox's start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// The host's folders that it is of.
    pub folders: Vec<String>,
    /// The files in it, not counting folders.
    pub files: u64,
    /// The size of their contents.
    pub bytes: u64,
    /// How much of that the store did not have yet.
    pub bytes_added: u64,
    /// How many files and folders could not be saved.
    pub unsaved: u64,
    /// The seconds that it took.
    pub duration: f64,
    /// Why it is late, partial or failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

impl SnapshotRecord {
    /// A snapshot of `folders` that has just begun.
    pub fn begun(folders: Vec<String>, by: Option<String>) -> Self {
        Self {
            state: SnapshotState::Saving,
            late: false,
            inherited: false,
            id: None,
            by,
            folders,
            files: 0,
            bytes: 0,
            bytes_added: 0,
            unsaved: 0,
            duration: 0.0,
            problem: None,
        }
    }

    /// The same snapshot, given up for the reason `why`.
    pub fn failed(self, why: impl Into<String>) -> Self {
        Self { state: SnapshotState::Failed, problem: Some(why.into()), ..self }
    }

    /// Whether it is, or may yet be, all that a user would want.
    pub fn is_sound(&self) -> bool {
        !self.late && matches!(self.state, SnapshotState::Saving | SnapshotState::Complete)
    }

    /// Such as `is complete: 1,204 files of /srv/app (35 MiB, 2 MiB new) in 120ms`.
    pub fn describe(&self) -> String {
        let state = match (self.state, self.late) {
            (SnapshotState::Failed, _) => "has failed".into(),
            (SnapshotState::Saving, false) => "is being saved".into(),
            (SnapshotState::Saving, true) => "is late, and still being saved".into(),
            (state, late) => format!("is {state}{}", if late { ", and late" } else { "" }),
        };
        let folders = self.folders.join(", ");
        let saved = match self.id {
            None => folders,
            Some(_) => format!(
                "{} of {folders} ({}, {} new) in {}",
                text::counted(self.files, "file", "files"),
                text::bytes(self.bytes as f64),
                text::bytes(self.bytes_added as f64),
                text::span(Duration::try_from_secs_f64(self.duration).unwrap_or_default())
            ),
        };
        let parts = [Some(&saved).filter(|it| !it.is_empty()), self.problem.as_ref()];
        let parts: Vec<&str> = parts.into_iter().flatten().map(String::as_str).collect();
        format!("{state}: {}", parts.join("; "))
    }
}

/// An undo. One record is written before it changes a file, and one afterwards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UndoRecord {
    /// Which of the two it is. The counts of the first are those of the plan.
    pub event: Phase,
    /// The id of the snapshot that the files go back to.
    pub snapshot: String,
    /// Who asked.
    pub by: String,
    /// The first of the host's paths that it was asked for.
    pub paths: Vec<String>,
    /// The files and folders put back.
    pub restored: u64,
    /// Those removed, since the snapshot did not have them.
    pub removed: u64,
    /// Those left alone, since someone else has changed them.
    pub left: u64,
    /// Those that could not be put back or removed.
    pub failed: u64,
    /// The id of the snapshot that has what it replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saved: Option<String>,
    /// What stopped it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl UndoRecord {
    /// What was planned or done, in a sentence with no full stop.
    pub fn describe(&self) -> String {
        let Self { snapshot, by, .. } = self;
        let (restored, removed) = (text::paths(self.restored), text::number(self.removed as f64));
        let paths = self.paths.join(", ");
        let mut sentence = match (self.event, &self.error) {
            (_, Some(error)) => return format!("{by} could not undo changes in {paths}: {error}"),
            (Phase::Started, _) => {
                format!("{by} is restoring {restored} and removing {removed} in {paths}")
            }
            (Phase::Ended, _) => {
                format!("{by} restored {restored} and removed {removed} in {paths}")
            }
        };
        sentence += &format!(", as of snapshot {snapshot}");
        for (count, words) in [(self.left, "left alone"), (self.failed, "FAILED")] {
            sentence
                .extend((count > 0).then(|| format!("; {} {words}", text::number(count as f64))));
        }
        sentence
    }
}
