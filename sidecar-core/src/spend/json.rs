//! Walks JSON of any size as it arrives, in fixed memory. It does not validate: the two ends of the call do that.
//!
//! serde_json cannot be handed a document in pieces, so it only decodes the start of each string.

use std::borrow::Cow;

use super::key::Key;

/// How much of a string or a number is kept. Every known key fits, even with each letter escaped.
const MAX_HEAD: usize = 256;
/// How many levels of keys are kept.
const MAX_DEPTH: usize = 8;
const MAX_NAME_CHARS: usize = 100;
const BYTES_PER_TOKEN: u64 = 4;

/// A value, and where it lies.
pub struct Field<'a> {
    /// The keys that lead to it, or the first few of them.
    pub path: &'a [Key],
    /// The last key before it, at any depth.
    pub key: Key,
    pub value: Value<'a>,
}

pub enum Value<'a> {
    /// The start of an object or an array.
    Container,
    String(Text<'a>),
    /// A number, `true`, `false` or `null`.
    Literal(&'a [u8]),
}

/// A string, with its escapes as they were sent.
pub struct Text<'a> {
    pub head: &'a [u8],
    pub length: u64,
}

impl Value<'_> {
    /// The value as a count, which some servers write as `12.0` or `"12"`.
    pub fn count(&self) -> Option<u64> {
        let (Self::Literal(digits) | Self::String(Text { head: digits, .. })) = self else {
            return None;
        };
        let number: f64 = str::from_utf8(digits).ok()?.parse().ok()?;
        (number >= 0.0).then_some(number as u64)
    }
}

impl Text<'_> {
    /// About how many tokens it makes.
    pub fn tokens(&self) -> u64 {
        self.length.div_ceil(BYTES_PER_TOKEN)
    }

    /// The string as a model's name.
    pub fn name(&self) -> Option<String> {
        model_name(&String::from_utf8_lossy(&unescaped(self.head)))
    }
}

/// Untrusted text as a model's name: short, and of visible ASCII and spaces.
pub fn model_name(text: &str) -> Option<String> {
    let text = text.strip_prefix("models/").unwrap_or(text).trim();
    let visible = |c: char| if c.is_ascii_graphic() || c == ' ' { c } else { '?' };
    (!text.is_empty()).then(|| text.chars().take(MAX_NAME_CHARS).map(visible).collect())
}

fn unescaped(raw: &[u8]) -> Cow<'_, [u8]> {
    if !raw.contains(&b'\\') {
        return Cow::Borrowed(raw);
    }
    serde_json::from_slice::<String>(&[b"\"", raw, b"\""].concat())
        .map_or(Cow::Borrowed(raw), |text| Cow::Owned(text.into_bytes()))
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum State {
    #[default]
    Between,
    InLiteral,
    InString,
    AfterBackslash,
    /// The next mark tells whether the string was a key.
    AfterString,
}

/// Reads any number of documents, one after another.
#[derive(Debug, Default)]
pub struct JsonReader {
    state: State,
    path: [Key; MAX_DEPTH],
    depth: usize,
    key: Key,
    head: Vec<u8>,
    length: u64,
}

impl JsonReader {
    /// Reads on, and hands over each value that ends in `bytes`.
    pub fn read(&mut self, mut bytes: &[u8], found: &mut impl FnMut(Field<'_>)) {
        while let Some((&byte, rest)) = bytes.split_first() {
            match (self.state, byte) {
                (State::InString, b'"') => self.state = State::AfterString,
                (State::InString, b'\\') => self.keep(b"\\", State::AfterBackslash),
                (State::InString, _) => {
                    let end = memchr::memchr2(b'"', b'\\', bytes).unwrap_or(bytes.len());
                    self.keep(&bytes[..end], State::InString);
                    bytes = &bytes[end..];
                    continue;
                }
                (State::AfterBackslash, _) => self.keep(&[byte], State::InString),
                (_, b' ' | b'\t' | b'\r' | b'\n') => {}
                (_, b'"') => {
                    self.forget_value();
                    self.state = State::InString;
                }
                (_, b':') => self.end_key(),
                (_, b',') => self.end_value(found),
                (_, b'{' | b'[') => self.open(found),
                (_, b'}' | b']') => {
                    self.end_value(found);
                    self.depth = self.depth.saturating_sub(1);
                }
                _ => {
                    let is_literal = |byte: &&u8| !b" \t\r\n\":,{[}]".contains(byte);
                    let end = bytes.iter().take_while(is_literal).count();
                    self.keep(&bytes[..end], State::InLiteral);
                    bytes = &bytes[end..];
                    continue;
                }
            }
            bytes = rest;
        }
    }

    /// Drops what is left of a document, so that a broken one does not spoil the next.
    pub fn reset(&mut self) {
        self.forget_value();
        (self.depth, self.key) = (0, Key::Other);
    }

    /// Hands over a string that the input's end cut short.
    pub fn finish(&mut self, found: &mut impl FnMut(Field<'_>)) {
        if matches!(self.state, State::InString | State::AfterBackslash) && self.key == Key::Text {
            self.state = State::AfterString;
            self.end_value(found);
        }
    }

    fn keep(&mut self, bytes: &[u8], state: State) {
        let room = MAX_HEAD - self.head.len();
        self.head.extend_from_slice(&bytes[..bytes.len().min(room)]);
        self.length += bytes.len() as u64;
        self.state = state;
    }

    fn forget_value(&mut self) {
        self.head.clear();
        (self.length, self.state) = (0, State::Between);
    }

    fn field<'a>(&'a self, value: Value<'a>) -> Field<'a> {
        Field { path: &self.path[..self.depth.min(MAX_DEPTH)], key: self.key, value }
    }

    fn open(&mut self, found: &mut impl FnMut(Field<'_>)) {
        self.forget_value();
        found(self.field(Value::Container));
        if let Some(key) = self.path.get_mut(self.depth) {
            *key = Key::Item;
        }
        self.depth += 1;
    }

    fn end_key(&mut self) {
        self.key = Key::of(&unescaped(&self.head));
        if let Some(key) = self.depth.checked_sub(1).and_then(|level| self.path.get_mut(level)) {
            *key = self.key;
        }
        self.forget_value();
    }

    fn end_value(&mut self, found: &mut impl FnMut(Field<'_>)) {
        let (head, length) = (&self.head[..], self.length);
        match self.state {
            State::AfterString => found(self.field(Value::String(Text { head, length }))),
            State::InLiteral => found(self.field(Value::Literal(head))),
            _ => {}
        }
        self.forget_value();
    }
}
