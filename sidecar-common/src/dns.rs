//! Reads DNS messages one byte at a time, so that it does not matter how TCP cut them up.

use bytemuck::Zeroable;

use crate::bounded::at;
use crate::net::Address;
use crate::{HASH_START, Shared, hash_step};

const TYPE_A: u32 = 1;
const TYPE_AAAA: u32 = 28;
const POINTER: u8 = 0xc0;

/// The field that the next byte belongs to.
mod field {
    pub const LENGTH: u8 = 0;
    pub const ID_AND_FLAGS: u8 = 1;
    pub const COUNTS: u8 = 2;
    pub const OTHER_COUNTS: u8 = 3;
    pub const LABEL_LENGTH: u8 = 4;
    pub const LABEL: u8 = 5;
    pub const BEFORE_RECORD: u8 = 6;
    pub const OWNER_LENGTH: u8 = 7;
    pub const OWNER_LABEL: u8 = 8;
    pub const OWNER_POINTER: u8 = 9;
    pub const TYPE: u8 = 10;
    pub const CLASS_TO_LENGTH: u8 = 11;
    pub const ADDRESS: u8 = 12;
    pub const REST: u8 = 13;
}

/// What a byte completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Found {
    /// Nothing.
    Nothing,
    /// The question. Where the message has not exactly one plain name, the name is empty.
    Question,
    /// An address in the answer section.
    Address,
}

/// The state of one direction of one exchange. All zero, it expects the length that starts a message on TCP.
#[derive(Zeroable)]
#[repr(C)]
pub struct Reader {
    /// The hash of the question's name.
    pub name_hash: Shared<u64>,
    address: [Shared<u8>; 16],
    /// The field's bytes so far, as a number.
    value: Shared<u32>,
    /// The bytes of the field that have been read.
    have: Shared<u32>,
    /// The bytes that the field has in all.
    size: Shared<u32>,
    /// The bytes left in the message.
    left: Shared<u32>,
    answers: Shared<u32>,
    record_type: Shared<u32>,
    /// The length of the question's name.
    pub name_length: Shared<u32>,
    /// The message's id.
    pub id: Shared<u16>,
    /// 1 if the message is an answer.
    pub is_answer: Shared<u8>,
    field: Shared<u8>,
    /// The question's name in lower case, with dots between its labels.
    pub name: [Shared<u8>; 256],
}

/// A query that has gone to the sandbox's resolver.
#[repr(C)]
pub struct Query {
    /// The hash of its name.
    pub name_hash: Shared<u64>,
    /// When it was sent.
    pub time: Shared<u64>,
    /// The resolver that it was sent to.
    pub resolver: Shared<Address>,
    /// The answers that are still due: a lookup's two queries can share an id.
    pub due: Shared<u64>,
}

/// One direction of a socket's DNS traffic.
#[repr(C)]
pub struct Stream {
    /// The parser's state.
    pub reader: Reader,
    /// The query that is being read.
    pub draft: Query,
    /// The sequence number of the next byte to read.
    pub next: Shared<u32>,
    /// 1 while the message being read answers a recorded query.
    pub believed: Shared<u32>,
}

impl Reader {
    /// Starts on a message of `length` bytes.
    #[inline(always)]
    pub fn begin(&self, length: u32) {
        self.left.set(length);
        self.name_length.set(0);
        self.name_hash.set(HASH_START);
        self.expect(if length == 0 { field::LENGTH } else { field::ID_AND_FLAGS }, 4);
    }

    /// The address that was just found.
    #[inline(always)]
    pub fn address(&self) -> Address {
        let word = |first: usize| {
            (0..8).fold(0, |word, n| word | (u64::from(self.address[first + n].get()) << (8 * n)))
        };
        if self.record_type.get() == TYPE_A {
            Address::v4(word(0) as u32)
        } else {
            Address(word(0), word(8))
        }
    }

    /// Reads the next byte.
    #[inline(always)]
    pub fn feed(&self, byte: u8) -> Found {
        let (field, have) = (self.field.get(), self.have.get());
        self.value.update(|value| (value << 8) | u32::from(byte));
        self.have.set(have.wrapping_add(1));
        if field == field::LENGTH {
            if have != 0 {
                self.begin(self.value.get() & 0xffff);
            }
            return Found::Nothing;
        }
        if field == field::LABEL {
            // A dot inside a label must not be mistaken for a separator.
            self.push(if byte == b'.' { b'?' } else { byte.to_ascii_lowercase() });
        } else if field == field::ADDRESS {
            at(&self.address, have).set(byte);
        }
        let found = if have.wrapping_add(1) == self.size.get() {
            self.end_field(field, byte)
        } else {
            Found::Nothing
        };
        self.left.update(|left| left.wrapping_sub(1));
        if self.left.get() == 0 {
            self.expect(field::LENGTH, 2);
        }
        found
    }

    #[inline(always)]
    fn end_field(&self, field: u8, byte: u8) -> Found {
        let value = self.value.get();
        match field {
            field::ID_AND_FLAGS => {
                self.id.set((value >> 16) as u16);
                self.is_answer.set((value >> 15) as u8 & 1);
                self.expect(field::COUNTS, 4);
            }
            field::COUNTS if value >> 16 != 1 => return self.give_up(),
            field::COUNTS => {
                self.answers.set(value & 0xffff);
                self.expect(field::OTHER_COUNTS, 4);
            }
            field::OTHER_COUNTS | field::LABEL => self.expect(field::LABEL_LENGTH, 1),
            field::LABEL_LENGTH if byte == 0 => {
                self.expect(field::BEFORE_RECORD, 4);
                return Found::Question;
            }
            field::LABEL_LENGTH
                if byte > 63 || self.name_length.get().wrapping_add(byte.into()) > 253 =>
            {
                return self.give_up();
            }
            field::LABEL_LENGTH => {
                if self.name_length.get() != 0 {
                    self.push(b'.');
                }
                self.expect(field::LABEL, byte.into());
            }
            field::BEFORE_RECORD => self.next_record(),
            field::OWNER_LENGTH if byte >= POINTER => self.expect(field::OWNER_POINTER, 1),
            field::OWNER_LENGTH if byte != 0 => self.expect(field::OWNER_LABEL, byte.into()),
            field::OWNER_LABEL => self.expect(field::OWNER_LENGTH, 1),
            field::OWNER_LENGTH | field::OWNER_POINTER => self.expect(field::TYPE, 2),
            field::TYPE => {
                self.record_type.set(value & 0xffff);
                self.expect(field::CLASS_TO_LENGTH, 8);
            }
            field::CLASS_TO_LENGTH => match (self.record_type.get(), value & 0xffff) {
                (TYPE_A, length @ 4) | (TYPE_AAAA, length @ 16) => {
                    self.expect(field::ADDRESS, length)
                }
                (_, 0) => self.next_record(),
                (_, length) => self.expect(field::BEFORE_RECORD, length),
            },
            field::ADDRESS => {
                self.next_record();
                return Found::Address;
            }
            _ => {}
        }
        Found::Nothing
    }

    #[inline(always)]
    fn next_record(&self) {
        match self.answers.get().checked_sub(1) {
            Some(left) => {
                self.answers.set(left);
                self.expect(field::OWNER_LENGTH, 1);
            }
            None => self.expect(field::REST, 0),
        }
    }

    #[inline(always)]
    fn give_up(&self) -> Found {
        self.name_length.set(0);
        self.expect(field::REST, 0);
        Found::Question
    }

    #[inline(always)]
    fn expect(&self, field: u8, size: u32) {
        self.field.set(field);
        self.size.set(size);
        self.have.set(0);
    }

    #[inline(always)]
    fn push(&self, byte: u8) {
        let length = self.name_length.get();
        at(&self.name, length).set(byte);
        self.name_length.set(length.wrapping_add(1));
        self.name_hash.update(|hash| hash_step(hash, byte));
    }
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use super::*;

    const ANSWER: &[u8] =
        b"\x12\x34\x81\x80\0\x01\0\x03\0\0\0\x01\x03API\x07example\x04test\0\0\x01\0\x01\
        \xc0\x0c\0\x05\0\x01\0\0\0\x3c\0\x06\x03cdn\xc0\x10\
        \x03cdn\xc0\x10\0\x01\0\x01\0\0\0\x3c\0\x04\xc0\0\x02\x07\
        \x01x\0\0\x1c\0\x01\0\0\0\x3c\0\x10\x20\x01\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0\x01\
        \xc0\x0c\0\x01\0\x01\0\0\0\x3c\0\x04\xc0\0\x02\x63";

    fn read(reader: &Reader, bytes: &[u8]) -> Vec<String> {
        let found = |&byte| match reader.feed(byte) {
            Found::Nothing => None,
            Found::Question => Some(
                reader.name[..reader.name_length.get() as usize]
                    .iter()
                    .map(|c| char::from(c.get()))
                    .collect(),
            ),
            Found::Address => Some(IpAddr::from(reader.address()).to_string()),
        };
        bytes.iter().filter_map(found).collect()
    }

    fn datagram(bytes: &[u8]) -> Vec<String> {
        let reader = Reader::zeroed();
        reader.begin(bytes.len() as u32);
        read(&reader, bytes)
    }

    #[test]
    fn addresses_behind_a_cname_are_found_and_additional_ones_are_not() {
        assert_eq!(datagram(ANSWER), ["api.example.test", "192.0.2.7", "2001:db8::1"]);
    }

    #[test]
    fn messages_on_a_stream_are_read_one_after_another_also_past_a_cut_one() {
        let framed = |message: &[u8]| [&(message.len() as u16).to_be_bytes(), message].concat();
        for cut in 0..ANSWER.len() {
            let found = read(&Reader::zeroed(), &[framed(&ANSWER[..cut]), framed(ANSWER)].concat());
            assert!(found.ends_with(&datagram(ANSWER)), "cut at {cut}: {found:?}");
        }
    }

    #[test]
    fn a_question_that_is_not_one_plain_name_has_none() {
        assert_eq!(datagram(b"\0\x01\x01\0\0\x02\0\0\0\0\0\0\x01a\0\0\x01\0\x01"), [""]);
        assert_eq!(datagram(b"\0\x01\x01\0\0\x01\0\0\0\0\0\0\x01a\xc0\x0c\0\x01\0\x01"), [""]);
        assert_eq!(datagram(b"\0\x01\x01\0\0\x01\0\0\0\0\0\0\x03a.b\0\0\x01\0\x01"), ["a?b"]);
    }
}
