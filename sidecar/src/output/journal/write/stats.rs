//! How the open log is doing.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Serialize;

use crate::output::journal::checkpoint::Checkpoint;

/// For how long the log counts as failing after its files were disturbed. Whatever did it may still be at work, and
/// a readiness probe would miss anything shorter.
const DISTURBED_FOR: Duration = Duration::from_secs(10);

/// Counts since the log was opened, and its state now.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Stats {
    /// Records written.
    pub records: u64,
    /// Bytes written.
    pub bytes: u64,
    /// Entries that were not kept, for any reason.
    pub dropped: u64,
    /// How often its files were put back after they had been deleted, moved or replaced.
    pub restores: u64,
    /// How many records the log has ever held, which is the next one's `seq`.
    pub size: u64,
    /// How many of them the newest checkpoint seals.
    pub sealed_size: u64,
    /// When that was signed.
    pub sealed_time: Option<Timestamp>,
    /// Why records cannot be written or sealed just now.
    pub error: Option<String>,
    /// The damage that was found, when the log was opened or since. Logging goes on.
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

#[derive(Default)]
pub(super) struct Health {
    pub counts: Stats,
    pub write_error: Option<String>,
    pub seal_error: Option<String>,
    /// When its files were last restored or found damaged, and why.
    pub disturbed: Option<(Instant, String)>,
}

impl Health {
    pub fn new(size: u64, damage: Option<String>) -> Self {
        Self { counts: Stats { size, damage, ..Stats::default() }, ..Self::default() }
    }

    pub fn stats(&self, checkpoint: Option<&Checkpoint>) -> Stats {
        let disturbed = self.disturbed.as_ref().filter(|(time, _)| time.elapsed() < DISTURBED_FOR);
        let errors = [self.seal_error.clone(), self.write_error.clone()];
        let error = errors.into_iter().flatten().reduce(|one, other| format!("{one}; {other}"));
        Stats {
            sealed_size: checkpoint.map_or(0, Checkpoint::size),
            sealed_time: checkpoint.map(|checkpoint| checkpoint.time),
            error: error.or_else(|| disturbed.map(|(_, cause)| cause.clone())),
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
