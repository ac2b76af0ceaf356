//! Replaces a match with as many other bytes, and keeps what is around it well-formed.

use std::ops::Range;

use crate::escapes::{Unescaped, unit};
use crate::hits::{Encoding, Match};

const WORD: &[u8] = b"REDACTED";
const HEX_WORD: &[u8] = b"5245444143544544";
/// How far around a match JSON's punctuation is looked for.
const CONTEXT: usize = 96;

/// Overwrites a match in the text that it was found in, with `REDACTED` and as many `X` as it takes.
///
/// Line breaks and JSON's own punctuation stay, a bare JSON number becomes another, and hex stays hex.
pub fn overwrite(text: &mut [u8], found: &Match) {
    overwrite_from(text, found, 0);
}

/// Leaves alone each escape and character that begins before `from`.
pub fn overwrite_from(text: &mut [u8], found: &Match, from: usize) {
    let mut units = Vec::new();
    let mut at = found.range.start;
    while at < found.range.end.min(text.len()) {
        let unit = unit(text, at);
        units.push((at..unit.end, unit.first()));
        at = unit.end;
    }
    let is_gone = |(range, byte): &&(Range<usize>, u8)| {
        range.start < from || from > found.range.start && byte & 0xc0 == 0x80
    };
    let gone = units.iter().take_while(is_gone).count();
    match found.encoding {
        Encoding::Plain => plain(text, &units, gone),
        Encoding::Base64 => digits(text, &units[gone..], b"", filler(WORD, b"X")),
        Encoding::Hex => digits(text, &units[gone..], b":", filler(HEX_WORD, b"58")),
    }
}

fn filler(word: &'static [u8], padding: &'static [u8]) -> impl FnMut() -> u8 {
    let mut bytes = word.iter().chain(padding.iter().cycle());
    move || *bytes.next().expect("the padding repeats")
}

/// Replaces each digit with one digit, escaped as it was, so that what follows still decodes.
fn digits(
    text: &mut [u8],
    units: &[(Range<usize>, u8)],
    kept: &[u8],
    mut next: impl FnMut() -> u8,
) {
    for (range, byte) in units {
        if byte.is_ascii_whitespace() || kept.contains(byte) {
            continue;
        }
        match &mut text[range.clone()] {
            [digit] if digit.is_ascii_alphanumeric() || b"+/-_".contains(digit) => *digit = next(),
            [_, .., high, low] if high.is_ascii_hexdigit() && low != byte && byte.is_ascii() => {
                let digit = usize::from(next());
                (*high, *low) = (b"0123456789ABCDEF"[digit / 16], b"0123456789ABCDEF"[digit % 16]);
            }
            _ => {}
        }
    }
}

fn plain(text: &mut [u8], units: &[(Range<usize>, u8)], gone: usize) {
    let (Some((first, _)), Some((last, _))) = (units.first(), units.last()) else { return };
    let before = Unescaped::new(&text[first.start.saturating_sub(CONTEXT)..first.start]).text;
    let after = Unescaped::new(&text[last.end..text.len().min(last.end + CONTEXT)]).text;
    let offset = before.len();
    let mut around = before.into_owned();
    around.extend(units.iter().map(|(_, byte)| *byte).chain(after.iter().copied()));
    let is_syntax = json_syntax(&around, first.start > CONTEXT);
    let mut next = filler(WORD, b"X");
    for (place, (range, byte)) in units.iter().enumerate().skip(gone) {
        let bytes = &mut text[range.clone()];
        if !is_syntax[offset + place] {
            bytes.iter_mut().filter(|byte| !b"\r\n".contains(byte)).for_each(|byte| *byte = next());
        } else if let Some(last) = bytes.last_mut().filter(|_| byte.is_ascii_digit()) {
            // A digit's escapes end in the digit too.
            let follows = around[..offset + place].last();
            *last =
                if matches!(follows, Some(b'0'..=b'9' | b'.' | b'e' | b'E')) { b'0' } else { b'1' };
        }
    }
}

/// For each byte, whether it may stand outside JSON's strings, at any depth. A stream has no more than this to go by.
fn json_syntax(text: &[u8], is_cut: bool) -> Vec<bool> {
    let mut is_syntax = vec![false; text.len()];
    let mut start = 0;
    for part in text.split(|&byte| byte == b'"') {
        let end = start + part.len();
        let is_open = [start == 0 && is_cut, end == text.len()];
        if is_between_strings(part, is_open) || (start == 0 || is_open[1]) && part.is_empty() {
            is_syntax[start.saturating_sub(1)..text.len().min(end + 1)].fill(true);
        }
        // A line of a stream or a log has other text before its JSON, and after it.
        let trimmed = part.trim_ascii();
        if matches!(trimmed.last(), Some(b'{' | b'[' | b',' | b':')) && end < text.len() {
            is_syntax[end] = true;
        }
        if matches!(trimmed.first(), None | Some(b'}' | b']' | b',' | b':')) && start > 0 {
            is_syntax[start - 1] = true;
            let lines = part.split(|&byte| byte == b'\n').next().unwrap_or(part);
            if is_between_strings(lines, [false; 2]) {
                is_syntax[start..start + lines.len()].fill(true);
            }
        }
        if trimmed.is_empty() && end < text.len() {
            is_syntax[end] = true;
        }
        start = end + 1;
    }
    is_syntax
}

/// Whether `text` is punctuation with only numbers and literals in it. At an open end, one may be cut short.
fn is_between_strings(text: &[u8], is_open: [bool; 2]) -> bool {
    let is_punctuation = |byte: &u8| b"{}[],:".contains(byte);
    let words = || text.split(|byte| is_punctuation(byte) || byte.is_ascii_whitespace());
    let last = words().count() - 1;
    let is_value = |(place, word): (usize, &[u8])| {
        let is_literal = |literal: &&[u8]| {
            word == *literal
                || place == 0 && is_open[0] && literal.ends_with(word)
                || place == last && is_open[1] && literal.starts_with(word)
        };
        word.iter().all(|byte| b"0123456789.eE+-".contains(byte))
            || [&b"true"[..], b"false", b"null"].iter().any(is_literal)
    };
    let is_indent = text.iter().take(CONTEXT / 2).all(u8::is_ascii_whitespace) && is_open[0];
    (text.iter().any(is_punctuation) || is_indent) && words().enumerate().all(is_value)
}
