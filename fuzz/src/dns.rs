//! DNS messages, against a second reader that sees a message whole.

use std::net::IpAddr;

use bytemuck::Zeroable;
use sidecar_common::dns::{Found, Reader};
use sidecar_common::{HASH_START, hash_step};

const QUERY: &[u8] = b"\0\x01\x01\0\0\x01\0\0\0\0\0\0\x03a.b\x04Test\0\0\x01\0\x01";
const ANSWER: &[u8] =
    b"\x12\x34\x81\x80\0\x01\0\x03\0\0\0\x01\x03API\x07example\x04test\0\0\x01\0\x01\
    \xc0\x0c\0\x05\0\x01\0\0\0\x3c\0\x06\x03cdn\xc0\x10\
    \x03cdn\xc0\x10\0\x01\0\x01\0\0\0\x3c\0\x04\xc0\0\x02\x07\
    \x01x\0\0\x1c\0\x01\0\0\0\x3c\0\x10\x20\x01\x0d\xb8\0\0\0\0\0\0\0\0\0\0\0\x01\
    \xc0\x0c\0\x01\0\x01\0\0\0\x3c\0\x04\xc0\0\x02\x63";

#[derive(Debug, PartialEq)]
enum Item {
    Question { id: u16, is_answer: bool, name: Vec<u8> },
    Address(IpAddr),
}

pub fn seeds() -> Vec<Vec<u8>> {
    let label = |length: u8| [vec![length], vec![b'a'; length.into()]].concat();
    let longest = [&QUERY[..12], &[63, 63, 63, 61].map(label).concat(), b"\0\0\x01\0\x01"].concat();
    vec![QUERY.into(), ANSWER.into(), longest]
}

fn feed(reader: &Reader, bytes: &[u8]) -> Vec<Item> {
    let item = |&byte| match reader.feed(byte) {
        Found::Nothing => None,
        Found::Address => Some(Item::Address(reader.address().into())),
        Found::Question => {
            let name = &reader.name[..reader.name_length.get() as usize];
            let name: Vec<u8> = name.iter().map(|byte| byte.get()).collect();
            let hash = name.iter().copied().fold(HASH_START, hash_step);
            assert!(name.is_empty() || hash == reader.name_hash.get());
            let (id, is_answer) = (reader.id.get(), reader.is_answer.get() == 1);
            Some(Item::Question { id, is_answer, name })
        }
    };
    bytes.iter().filter_map(item).collect()
}

fn number(rest: &mut &[u8]) -> Option<u16> {
    Some(u16::from_be_bytes(rest.split_off(..2)?.try_into().ok()?))
}

/// Adds to `items` what `rest` holds, as far as it goes.
fn read_whole(mut rest: &[u8], items: &mut Vec<Item>) -> Option<()> {
    let rest = &mut rest;
    let [id, flags, questions, answers] =
        [number(rest)?, number(rest)?, number(rest)?, number(rest)?];
    let mut ask = |name| items.push(Item::Question { id, is_answer: flags >> 15 == 1, name });
    if questions != 1 {
        ask(Vec::new());
        return None;
    }
    rest.split_off(..4)?;
    let mut name = Vec::new();
    while let length @ 1.. = usize::from(*rest.split_off_first()?) {
        if length > 63 || name.len() + length > 253 {
            ask(Vec::new());
            return None;
        }
        name.extend((!name.is_empty()).then_some(b'.'));
        let label = rest.split_off(..length)?.to_ascii_lowercase();
        name.extend(label.into_iter().map(|byte| if byte == b'.' { b'?' } else { byte }));
    }
    ask(name);
    rest.split_off(..4)?;
    for _ in 0..answers {
        while let length @ 1.. = usize::from(*rest.split_off_first()?) {
            if length >= 0xc0 {
                rest.split_off_first()?;
                break;
            }
            rest.split_off(..length)?;
        }
        let (kind, _, length) = (number(rest)?, rest.split_off(..6)?, number(rest)?);
        let data = rest.split_off(..usize::from(length))?;
        let address = match kind {
            1 => <[u8; 4]>::try_from(data).map(IpAddr::from).ok(),
            28 => <[u8; 16]>::try_from(data).map(IpAddr::from).ok(),
            _ => None,
        };
        items.extend(address.map(|address| Item::Address(address.to_canonical())));
    }
    Some(())
}

pub fn check(input: &[u8]) -> bool {
    let Ok(length) = u16::try_from(input.len()) else { return false };
    let mut expected = Vec::new();
    let is_whole = read_whole(input, &mut expected).is_some();

    // The probes use one reader for every datagram, so start from wherever the input leaves one as a stream.
    let reader = Reader::zeroed();
    feed(&reader, input);
    reader.begin(length.into());
    assert_eq!(feed(&reader, input), expected, "as a datagram");

    let next = (ANSWER.len() as u16).to_be_bytes();
    let stream = [&length.to_be_bytes(), input, &next, ANSWER].concat();
    read_whole(ANSWER, &mut expected);
    assert_eq!(feed(&Reader::zeroed(), &stream), expected, "on a stream, with another after it");
    is_whole
}
