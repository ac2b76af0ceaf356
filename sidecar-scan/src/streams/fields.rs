//! Scans the pieces of each field as one text, and writes the result back among the bytes around them.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use super::bytes::{Mode, Stream};
use super::json::FieldId;
use crate::hits::{Found, count};
use crate::search::Search;

/// Past this many fields, the one that was least recently seen is forgotten.
const MAX_FIELDS: usize = 12;
/// The most input that waits for a field. A private key takes about a thousand events of 250 bytes.
pub const MAX_WAITING: usize = 512 << 10;
/// After this many events without a piece of it, a field holds nothing back.
const MAX_SILENCE: u64 = 32;

struct Field {
    id: FieldId,
    stream: Stream,
    /// Where in the input the bytes that `stream` holds belong.
    places: VecDeque<Range<usize>>,
    last_event: u64,
}

/// The input that has not been passed on.
#[derive(Default)]
struct Waiting {
    bytes: Vec<u8>,
    /// How much came before it.
    offset: usize,
}

impl Field {
    fn write_back(&mut self, mut output: &[u8], waiting: &mut Waiting, found: &mut Found) {
        while let Some(place) = self.places.front_mut().filter(|_| !output.is_empty()) {
            let (part, rest) = output.split_at(output.len().min(place.len()));
            waiting.bytes[place.start - waiting.offset..][..part.len()].copy_from_slice(part);
            (place.start, output) = (place.start + part.len(), rest);
            if place.start == place.end {
                self.places.pop_front();
            }
        }
        if self.places.is_empty() {
            self.places.shrink_to(4);
        }
        self.stream.take_found().iter().for_each(|(kind, times)| count(found, kind, *times));
    }

    fn flush(&mut self, waiting: &mut Waiting, found: &mut Found) {
        let output = self.stream.flush();
        self.write_back(&output, waiting, found);
    }
}

/// It always overwrites, so that a later search of the whole does not count a secret again.
pub struct Fields {
    search: Arc<Search>,
    /// The most recently seen is last.
    fields: Vec<Field>,
    waiting: Waiting,
    events: u64,
    found: Found,
}

impl Fields {
    pub fn new(search: Arc<Search>) -> Self {
        let (fields, waiting, found) = Default::default();
        Self { search, fields, waiting, events: 0, found }
    }

    /// Takes more input, and returns its offset.
    pub fn append(&mut self, bytes: &[u8]) -> usize {
        self.waiting.bytes.extend_from_slice(bytes);
        self.waiting.offset + self.waiting.bytes.len() - bytes.len()
    }

    /// Scans a part of what was just appended as a field's next piece. One that is not whole may be cut anywhere.
    pub fn piece(&mut self, id: FieldId, place: Range<usize>, is_whole: bool) {
        let mut field = match self.fields.iter().position(|field| field.id == id) {
            Some(index) => self.fields.remove(index),
            None => {
                if self.fields.len() == MAX_FIELDS {
                    let idle = self.fields.iter().position(|field| field.places.is_empty());
                    self.fields.remove(idle.unwrap_or(0)).flush(&mut self.waiting, &mut self.found);
                }
                let stream = Stream::new(self.search.clone(), Mode::Redact);
                Field { id, stream, places: VecDeque::new(), last_event: 0 }
            }
        };
        let piece = &self.waiting.bytes[place.start - self.waiting.offset..][..place.len()];
        let output =
            if is_whole { field.stream.push_piece(piece) } else { field.stream.push(piece) };
        field.places.push_back(place);
        field.last_event = self.events;
        field.write_back(&output, &mut self.waiting, &mut self.found);
        self.fields.push(field);
    }

    pub fn end_event(&mut self) {
        self.events += 1;
        let is_silent = |field: &&mut Field| self.events - field.last_event == MAX_SILENCE;
        for field in self.fields.iter_mut().filter(is_silent) {
            field.flush(&mut self.waiting, &mut self.found);
        }
    }

    /// Returns the input up to the first byte that a field holds, or all of it.
    pub fn release(&mut self, is_flush: bool) -> Vec<u8> {
        let end = self.waiting.offset + self.waiting.bytes.len();
        let mut held = end;
        for field in &mut self.fields {
            let Some(start) = field.places.front().map(|place| place.start) else { continue };
            if is_flush || end - start > MAX_WAITING {
                field.flush(&mut self.waiting, &mut self.found);
            } else {
                held = held.min(start);
            }
        }
        if held == self.waiting.offset {
            return Vec::new();
        }
        let rest = self.waiting.bytes.split_off(held - self.waiting.offset);
        self.waiting.offset = held;
        mem::replace(&mut self.waiting.bytes, rest)
    }

    pub fn is_holding(&self) -> bool {
        !self.waiting.bytes.is_empty()
    }

    /// What the fields have found since the last call, with `more`.
    pub fn take_found(&mut self, mut more: Found) -> Found {
        mem::take(&mut self.found).iter().for_each(|(kind, times)| count(&mut more, kind, *times));
        more
    }
}
