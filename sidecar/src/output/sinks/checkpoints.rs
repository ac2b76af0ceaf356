//! Decides when a sink is sent the log's newest checkpoint.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::watch;

use super::control::DesiredState;
use super::cursor::Cursor;
use super::notice::Notice;
use crate::output::journal::{Checkpoint, Journal};

pub struct Checkpoints {
    newest: watch::Receiver<Option<Arc<Checkpoint>>>,
    /// The checkpoint last sent by itself, and when.
    sent: Option<(Arc<Checkpoint>, Instant)>,
    /// The newest critical record that no checkpoint has sealed yet.
    unsealed: Option<u64>,
}

impl Checkpoints {
    pub fn new(journal: &Journal) -> Self {
        Self { newest: journal.checkpoints(), sent: None, unsealed: None }
    }

    pub fn newest(&self) -> Option<Arc<Checkpoint>> {
        self.newest.borrow().clone()
    }

    /// Waits for a new checkpoint. Fails once the journal is closed.
    pub async fn changed(&mut self) -> Result<(), watch::error::RecvError> {
        self.newest.changed().await
    }

    /// Makes the first checkpoint that seals the critical record `seq` due at once.
    pub fn note_critical(&mut self, seq: u64) {
        self.unsealed = Some(seq);
    }

    /// Queues the newest checkpoint if it is due, and every earlier notice has gone.
    pub fn queue_due(&mut self, cursor: &mut Cursor, desired: &DesiredState) {
        let Some(newest) = self.newest.borrow_and_update().clone() else { return };
        if !cursor.outbox.is_empty() {
            return;
        }
        let seals_critical = self.unsealed.take_if(|seq| newest.size() > *seq).is_some();
        if seals_critical {
            cursor.board.renew_held();
        }
        let Some(every) = desired.settings.checkpoint_every else { return };
        let is_urgent =
            !desired.settings.is_for_people() && (seals_critical || desired.end.is_some());
        let is_due = match &self.sent {
            Some((last, time)) => *last != newest && (is_urgent || time.elapsed() >= every),
            None => true,
        };
        if is_due {
            cursor.outbox.push_back(Notice::of_checkpoint(&newest));
            self.sent = Some((newest, Instant::now()));
        }
    }
}
