//! Scans server-sent events: first their data, joined up field by field, and then the stream as it is.

use std::mem;
use std::sync::Arc;

use super::bytes::{Mode, Stream};
use super::fields::Fields;
use super::json::{FieldId, JsonStrings, begins_json};
use crate::hits::Found;
use crate::search::Search;

/// The field of data that is not JSON.
const PLAIN: FieldId = 0;
const DATA: &[u8] = b"data: ";

/// Where in a line the input is.
#[derive(Clone, Copy)]
enum Line {
    /// After this many bytes of `data: `.
    Start(usize),
    Data,
    Other,
}

/// What the data of the current event is.
enum Data {
    None,
    Plain,
    Json(JsonStrings),
}

/// Scans server-sent events, also for a secret that is spread over several. At most 576 KiB wait for one.
pub struct Events {
    fields: Fields,
    whole: Stream,
    /// When only reporting, the input that has not been passed on.
    originals: Option<Vec<u8>>,
    line: Line,
    data: Data,
    follows_return: bool,
}

impl Events {
    pub(crate) fn new(search: Arc<Search>, mode: Mode) -> Self {
        Self {
            fields: Fields::new(search.clone()),
            whole: Stream::new(search, Mode::Redact),
            originals: (mode == Mode::Report).then(Vec::new),
            line: Line::Start(0),
            data: Data::None,
            follows_return: false,
        }
    }

    /// Takes a chunk, which may end anywhere, and returns the bytes that may go on now.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        if let Some(originals) = &mut self.originals {
            originals.extend_from_slice(chunk);
        }
        let mut offset = self.fields.append(chunk);
        for part in chunk.split_inclusive(|byte| b"\r\n".contains(byte)) {
            let (text, end) = match part {
                [text @ .., end @ (b'\r' | b'\n')] => (text, Some(*end)),
                _ => (part, None),
            };
            self.read(text, offset, end.is_some());
            let follows_return = mem::replace(&mut self.follows_return, end == Some(b'\r'));
            if end.is_some() && !(follows_return && part == b"\n") {
                self.end_line();
            }
            offset += part.len();
        }
        let output = self.whole.push(&self.fields.release(false));
        self.or_originals(output)
    }

    /// Gives up what is held, at the end or after a quiet time. The rest of a split secret is still overwritten.
    pub fn flush(&mut self) -> Vec<u8> {
        let mut output = self.whole.push(&self.fields.release(true));
        output.append(&mut self.whole.flush());
        self.or_originals(output)
    }

    /// Whether [`Self::flush`] would return anything.
    pub fn is_holding(&self) -> bool {
        self.fields.is_holding() || self.whole.is_holding()
    }

    /// What has been found since the last call.
    pub fn take_found(&mut self) -> Found {
        self.fields.take_found(self.whole.take_found())
    }

    /// Reads a line, or a part of one, which is at `offset` in the input.
    fn read(&mut self, mut text: &[u8], mut offset: usize, ends_line: bool) {
        let begins_line = matches!(self.line, Line::Start(_));
        while let (Line::Start(matched), [byte, rest @ ..]) = (self.line, text) {
            let is_last = matched == DATA.len() - 1;
            self.line = match *byte == DATA[matched] {
                _ if is_last => Line::Data,
                true => Line::Start(matched + 1),
                false => Line::Other,
            };
            if *byte == DATA[matched] {
                (text, offset) = (rest, offset + 1);
            }
        }
        let (Line::Data, Some(&first)) = (self.line, text.first()) else { return };
        if let Data::None = self.data {
            self.data =
                if begins_json(first) { Data::Json(JsonStrings::default()) } else { Data::Plain };
        }
        match &mut self.data {
            Data::Json(json) => json.read(text, |field, place| {
                let is_whole = place.start > 0 && place.end < text.len();
                self.fields.piece(field, offset + place.start..offset + place.end, is_whole);
            }),
            _ => self.fields.piece(PLAIN, offset..offset + text.len(), begins_line && ends_line),
        }
    }

    fn end_line(&mut self) {
        if let Line::Start(0) = mem::replace(&mut self.line, Line::Start(0)) {
            self.data = Data::None;
            self.fields.end_event();
        }
    }

    fn or_originals(&mut self, output: Vec<u8>) -> Vec<u8> {
        let Some(originals) = self.originals.as_mut().filter(|_| !output.is_empty()) else {
            return output;
        };
        let rest = originals.split_off(output.len());
        mem::replace(originals, rest)
    }
}
