//! Follows the log for one sink, and queues a notice for each record that the sink wants.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use sidecar_core::config::SinkSettings;
use sidecar_core::model::Level;
use tokio::sync::watch;

use super::cursor::Cursor;
use super::notice::Notice;
use crate::output::journal::Journal;
use crate::output::journal::read::Tail;

/// The most that is read ahead of what has been sent: in notices, in their bytes, and in lines of any kind.
pub const MAX_NOTICES: usize = 64;
const MAX_BYTES: usize = 256 << 10;
const MAX_LINES: usize = 50_000;

/// What a line begins with.
#[derive(Deserialize)]
struct Head<'a> {
    seq: u64,
    #[serde(borrow)]
    kind: Cow<'a, str>,
}

/// What one read came across.
#[derive(Default)]
pub struct ReadSummary {
    /// Whether it reached the end of the log.
    pub caught_up: bool,
    /// Whether the cursor's file needs more than a new position.
    pub changed: bool,
    /// How many records were pruned before they could be read.
    pub missed: u64,
    /// The last critical record.
    pub critical: Option<u64>,
    /// Why it could read no further.
    pub error: Option<String>,
}

pub struct Reader {
    state_dir: PathBuf,
    /// Opened by the first read, and again whenever the log's files have been restored.
    tail: Option<Tail>,
    restores: watch::Receiver<()>,
    writes: watch::Receiver<u64>,
}

impl Reader {
    pub fn new(state_dir: &Path, journal: &Journal) -> Self {
        Self {
            state_dir: state_dir.into(),
            tail: None,
            restores: journal.restores(),
            writes: journal.writes(),
        }
    }

    /// Waits until the log has been written since the last read. Fails once the journal is closed.
    pub async fn changed(&mut self) -> Result<(), watch::error::RecvError> {
        self.writes.changed().await
    }

    /// Moves `cursor` on, to the end of the log or to a bound. It stays put while it holds all that it may.
    pub fn read(&mut self, cursor: &mut Cursor, settings: &SinkSettings) -> ReadSummary {
        let mut summary = ReadSummary::default();
        if self.restores.has_changed().unwrap_or(false) {
            self.restores.mark_unchanged();
            self.tail = None;
            summary.changed = true;
        }
        if cursor.waiting() >= MAX_NOTICES {
            return summary;
        }
        self.writes.mark_unchanged();
        let tail = self.tail.get_or_insert_with(|| Tail::new(&self.state_dir, cursor.next));
        let mut bytes = 0;
        for _ in 0..MAX_LINES {
            match tail.next_line() {
                Ok(Some(line)) => {
                    if add_record(line, cursor, settings, &mut summary) {
                        summary.changed = true;
                        bytes += line.len();
                        if cursor.outbox.len() >= MAX_NOTICES || bytes >= MAX_BYTES {
                            break;
                        }
                    }
                }
                Ok(None) => return ReadSummary { caught_up: true, ..summary },
                Err(error) => return ReadSummary { error: Some(error.to_string()), ..summary },
            }
        }
        summary
    }
}

/// Moves `cursor` past the record in `line`, and returns whether the sink wants that record.
fn add_record(
    line: &[u8],
    cursor: &mut Cursor,
    settings: &SinkSettings,
    summary: &mut ReadSummary,
) -> bool {
    let Ok(Head { seq, kind }) = serde_json::from_slice(line) else { return false };
    if let missed @ 1.. = seq.saturating_sub(cursor.next) {
        let name = &settings.name;
        let message = format!("{missed} records left the log before the sink {name} had read them");
        tracing::warn!("{message}");
        cursor.outbox.push_back(Notice::of_loss(Some(missed), message));
        summary.missed += missed;
    }
    cursor.next = seq + 1;
    if !Notice::can_be(&kind) {
        return false;
    }
    let Some(notice) = Notice::of(line, &mut cursor.pauses) else { return false };
    if notice.level < settings.level && !notice.topic.is_action() {
        return false;
    }
    if notice.level == Level::Critical {
        summary.critical = Some(seq);
    }
    cursor.repeats.add(notice, settings, &mut cursor.outbox);
    true
}
