//! Scans WebSocket messages: their JSON strings joined up field by field, then all joined up, then each alone.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use super::bytes::{Mode, Stream};
use super::fields::Fields;
use super::json::{JsonStrings, begins_json};
use crate::hits::{Found, count};
use crate::search::Search;

/// The most messages that wait. Empty ones would otherwise count towards no bound.
const MAX_MESSAGES: usize = 8192;

/// Scans messages, also for a secret that is spread over several. Behind the first that waits, at most 576 KiB do.
pub struct Messages {
    search: Arc<Search>,
    mode: Mode,
    fields: Fields,
    joined: Stream,
    /// The messages that have not been passed on, as they came.
    waiting: VecDeque<Vec<u8>>,
    /// As much of them as has been through `fields` and `joined`.
    scanned: Vec<u8>,
    found: Found,
}

impl Messages {
    pub(crate) fn new(search: Arc<Search>, mode: Mode) -> Self {
        let (waiting, scanned, found) = Default::default();
        let (fields, joined) =
            (Fields::new(search.clone()), Stream::new(search.clone(), Mode::Redact));
        Self { search, mode, fields, joined, waiting, scanned, found }
    }

    /// Takes a message, and returns those that may go on now, in order and each as long as it was.
    pub fn push(&mut self, message: Vec<u8>) -> Vec<Vec<u8>> {
        let offset = self.fields.append(&message);
        if message.trim_ascii_start().first().is_some_and(|&first| begins_json(first)) {
            JsonStrings::default().read(&message, |field, place| {
                self.fields.piece(field, offset + place.start..offset + place.end, true);
            });
        }
        self.fields.end_event();
        self.waiting.push_back(message);
        self.release(self.waiting.len() > MAX_MESSAGES)
    }

    /// Gives up what is held, at the end or after a quiet time. The rest of a split secret is still overwritten.
    pub fn flush(&mut self) -> Vec<Vec<u8>> {
        self.release(true)
    }

    /// Whether [`Self::flush`] would return anything.
    pub fn is_holding(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// What has been found since the last call.
    pub fn take_found(&mut self) -> Found {
        let mut found = self.fields.take_found(mem::take(&mut self.found));
        self.joined.take_found().iter().for_each(|(kind, times)| count(&mut found, kind, *times));
        found
    }

    fn release(&mut self, is_flush: bool) -> Vec<Vec<u8>> {
        self.scanned.append(&mut self.joined.push_piece(&self.fields.release(is_flush)));
        if is_flush {
            self.scanned.append(&mut self.joined.flush());
        }
        let (mut messages, mut rest) = (Vec::new(), &mut self.scanned[..]);
        while let Some(mut message) = self.waiting.pop_front_if(|next| next.len() <= rest.len()) {
            let scanned;
            (scanned, rest) = rest.split_at_mut(message.len());
            // Joined to the message before, a key at the start can look like the middle of a word.
            self.search.redact(scanned, &mut self.found);
            if self.mode == Mode::Redact {
                message.copy_from_slice(scanned);
            }
            messages.push(message);
        }
        if !messages.is_empty() {
            self.scanned = rest.to_vec();
            self.waiting.shrink_to(2 * self.waiting.len() + 4);
        }
        messages
    }
}
