//! Picks the strings out of JSON that comes in chunks, and names the field that each belongs to.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

/// How much of a key is kept.
const MAX_KEY: usize = 32;
/// Fields that every event repeats or that describe it. Joined up, they would only delay events.
const LABELS: &str = "id type object model role event name status obfuscation signature \
    system_fingerprint service_tier finish_reason stop_reason finishReason modelVersion \
    responseId created_at timestamp jsonrpc method";

/// Strings under the same key, in the same choice of a completion, are one field.
pub type FieldId = u64;

/// Reads one document. It accepts anything, and is right about valid JSON.
#[derive(Default)]
pub struct JsonStrings {
    /// A bit for each of the innermost 64 open brackets, set for an object.
    objects: u64,
    expects_key: bool,
    in_string: bool,
    is_escaped: bool,
    key: Vec<u8>,
    /// Whether the next `index` is a choice's, and what the last such one was.
    in_choices: bool,
    choice: u8,
}

impl JsonStrings {
    /// Calls `visit` with each part of `chunk` that is within a string value.
    pub fn read(&mut self, chunk: &[u8], mut visit: impl FnMut(FieldId, Range<usize>)) {
        let mut at = 0;
        while at < chunk.len() {
            if !self.in_string {
                self.punctuation(chunk[at]);
                at += 1;
                continue;
            }
            let end = self.string_end(chunk, at);
            if self.expects_key {
                self.key.extend(chunk[at..end].iter().take(MAX_KEY - self.key.len()));
            } else if at < end && !self.is_label() {
                let hasher = BuildHasherDefault::<DefaultHasher>::default();
                visit(hasher.hash_one((&self.key, self.choice)), at..end);
            }
            (self.in_string, at) = (end == chunk.len(), end + 1);
        }
    }

    fn punctuation(&mut self, byte: u8) {
        match byte {
            b'"' => {
                self.in_string = true;
                if self.expects_key {
                    self.key.clear();
                }
            }
            b'{' | b'[' => {
                self.expects_key = byte == b'{';
                self.objects = self.objects << 1 | u64::from(self.expects_key);
                self.in_choices |= self.key == b"choices";
            }
            b'}' | b']' => self.objects >>= 1,
            b',' => self.expects_key = self.objects & 1 == 1,
            b':' => self.expects_key = false,
            b'0'..=b'9' if self.in_choices && self.key == b"index" && self.objects == 0b101 => {
                self.choice = byte - b'0';
            }
            _ => {}
        }
    }

    /// The offset of the closing quote, or the chunk's length.
    fn string_end(&mut self, chunk: &[u8], mut at: usize) -> usize {
        loop {
            at += usize::from(std::mem::take(&mut self.is_escaped));
            match memchr::memchr2(b'"', b'\\', &chunk[at..]) {
                Some(offset) if chunk[at + offset] == b'"' => return at + offset,
                Some(offset) => (at, self.is_escaped) = (at + offset + 1, true),
                None => at = chunk.len(),
            }
            if at == chunk.len() {
                return at;
            }
        }
    }

    fn is_label(&self) -> bool {
        self.key.ends_with(b"_id") || LABELS.split(' ').any(|label| label.as_bytes() == self.key)
    }
}

/// Whether a payload that begins with this byte is read as JSON.
pub fn begins_json(byte: u8) -> bool {
    b"{[\"".contains(&byte)
}
