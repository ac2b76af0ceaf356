//! How the open log is doing.

use jiff::Timestamp;
use serde::Serialize;

use crate::journal::checkpoint::Checkpoint;

/// Counts since the log was opened, and its state now.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Stats {
    /// Records written.
    pub records: u64,
    /// Bytes written.
    pub bytes: u64,
    /// Entries that were not kept, for any reason.
    pub dropped: u64,
    /// How many records the log has ever held, which is the next one's `seq`.
    pub size: u64,
    /// How many of them the newest checkpoint seals.
    pub sealed_size: u64,
    /// When that was signed.
    pub sealed_time: Option<Timestamp>,
    /// Why records cannot be written or sealed just now.
    pub error: Option<String>,
    /// The damage that was found when the log was opened. Logging goes on.
    pub damage: Option<String>,
    /// With an archive: the records before this one are in it.
    pub archived_size: Option<u64>,
    /// Why the archive cannot be written to just now.
    pub archive_error: Option<String>,
}

impl Stats {
    /// Whether records are being written and sealed.
    pub fn healthy(&self) -> bool {
        self.error.is_none()
    }
}

pub(super) struct Health {
    pub counts: Stats,
    pub write_error: Option<String>,
    pub seal_error: Option<String>,
}

impl Health {
    pub fn new(size: u64, damage: Option<String>) -> Self {
        Self {
            counts: Stats { size, damage, ..Stats::default() },
            write_error: None,
            seal_error: None,
        }
    }

    pub fn stats(&self, checkpoint: Option<&Checkpoint>) -> Stats {
        Stats {
            sealed_size: checkpoint.map_or(0, Checkpoint::size),
            sealed_time: checkpoint.map(|checkpoint| checkpoint.time),
            error: self.write_error.clone().or(self.seal_error.clone()),
            ..self.counts.clone()
        }
    }
}

/// Tells the operator when something begins to fail, and when it works again. Call it with no lock held.
pub fn announce(what: &str, before: Option<String>, now: Option<&String>) {
    match (before, now) {
        (None, Some(error)) => tracing::error!("{what} fails: {error}"),
        (Some(_), None) => tracing::info!("{what} works again"),
        _ => {}
    }
}
