//! The few pieces of Protocol Buffers' wire format that OTLP's logs need.

const VARINT: u8 = 0;
const FIXED_64: u8 = 1;
const BYTES: u8 = 2;

/// A message that is being written. Field numbers are below 16, so a tag is one byte.
#[derive(Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    fn tag(mut self, field: u8, wire_type: u8) -> Self {
        self.0.push(field << 3 | wire_type);
        self
    }

    fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn number(self, field: u8, value: u64) -> Self {
        self.tag(field, VARINT).varint(value)
    }

    pub fn fixed(self, field: u8, value: u64) -> Self {
        self.tag(field, FIXED_64).raw(&value.to_le_bytes())
    }

    pub fn text(self, field: u8, text: &str) -> Self {
        self.message(field, Self(text.into()))
    }

    pub fn message(self, field: u8, inner: Self) -> Self {
        self.tag(field, BYTES).varint(inner.0.len() as u64).raw(&inner.0)
    }

    pub fn repeated(self, field: u8, items: impl IntoIterator<Item = Self>) -> Self {
        items.into_iter().fold(self, |outer, inner| outer.message(field, inner))
    }
}

/// The value of a varint field, or the length of a longer one, and the bytes after that.
fn read_varint(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let last = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)?;
    let (digits, rest) = bytes.split_at(last + 1);
    Some((digits.iter().rfold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)), rest))
}

/// The first `field` of a message that has only numbers, strings and messages: its number, or its bytes.
pub fn read(mut bytes: &[u8], field: u8) -> Option<(u64, &[u8])> {
    loop {
        let (tag, rest) = read_varint(bytes)?;
        let (value, rest) = read_varint(rest)?;
        let (content, rest) = match tag as u8 & 7 {
            VARINT => (&[][..], rest),
            BYTES => rest.split_at_checked(value.try_into().ok()?)?,
            _ => return None,
        };
        if tag >> 3 == u64::from(field) {
            return Some((value, content));
        }
        bytes = rest;
    }
}
