//! The messages that go out in one request, in the form that the sink's protocol wants.

use jiff::Timestamp;
use serde_json::Value;
use sidecar_core::config::{SinkKind, WebhookFormat};

use super::cursor::Cursor;
use super::notice::Origin;
use super::{otlp, slack, webhook};
use crate::output::journal::Checkpoint;
use crate::output::journal::read::inert;

/// The most records in a request to an OTLP collector.
const MAX_OTLP_RECORDS: usize = 64;

pub struct Batch {
    /// A webhook's message id. Empty for the other protocols.
    pub id: String,
    pub body: Vec<u8>,
    messages: Messages,
    made: Timestamp,
}

/// Where a batch's messages lie in the cursor.
enum Messages {
    /// This many notices from the front of the outbox.
    Outbox(usize),
    /// The alerts at these indexes of the board.
    Board(Vec<usize>),
}

impl Batch {
    /// What `cursor` has to send at `now`, if anything.
    pub fn next(
        cursor: &Cursor,
        origin: &Origin,
        checkpoint: Option<&Checkpoint>,
        now: Timestamp,
    ) -> Option<Self> {
        let Cursor { outbox, board, .. } = cursor;
        let mut id = String::new();
        let (messages, body) = match origin.settings.kind {
            SinkKind::Alertmanager => {
                let places = Some(board.due(now)).filter(|places| !places.is_empty())?;
                let body = board.body(&places, origin, checkpoint, now);
                (Messages::Board(places), json(&body))
            }
            SinkKind::Otlp if outbox.is_empty() => return None,
            SinkKind::Otlp => {
                let notices = outbox.iter().take(MAX_OTLP_RECORDS);
                (Messages::Outbox(notices.len()), otlp::body(notices, origin, now))
            }
            SinkKind::Webhook => {
                let notice = outbox.front()?;
                id.clone_from(&notice.id);
                let body = match origin.settings.format {
                    WebhookFormat::Json => webhook::body(notice, origin),
                    WebhookFormat::Slack => slack::body(notice, origin, checkpoint),
                };
                (Messages::Outbox(1), json(&body))
            }
        };
        Some(Self { id, body, messages, made: now })
    }

    /// How many messages it holds.
    pub fn count(&self) -> u64 {
        match &self.messages {
            Messages::Outbox(count) => *count as u64,
            Messages::Board(places) => places.len() as u64,
        }
    }

    /// Marks the messages as done with. Returns false if they only renewed alerts, which leaves nothing new to save.
    pub fn finish(self, cursor: &mut Cursor) -> bool {
        match self.messages {
            Messages::Outbox(count) => {
                cursor.outbox.drain(..count);
                true
            }
            Messages::Board(places) => {
                let had_changes = cursor.board.waiting() > 0;
                cursor.board.mark_sent(&places, self.made);
                had_changes
            }
        }
    }
}

fn json(body: &Value) -> Vec<u8> {
    inert(body.to_string().as_bytes()).into_owned()
}
