//! Finds the stretches of base64 and hex that decode to text, at any alignment and across line breaks.
//!
//! A window of 48 bits slides over the digits. Only where it holds six bytes of text is anything decoded, so an
//! image costs little more than plain text.

use crate::hits::{Encoding, Hits};

/// The most separators between two digits.
const MAX_GAP: usize = 24;
/// The line lengths of `base64`, `openssl`, MIME and `xxd -p`.
const LINE_LENGTHS: std::ops::RangeInclusive<usize> = 60..=76;
const NO_DIGIT: u64 = u64::MAX;

pub static CODECS: [Codec; 2] = [
    Codec::new(
        Encoding::Base64,
        6,
        [
            b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",
            b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_",
        ],
        b"\r\n ",
    ),
    Codec::new(Encoding::Hex, 4, [b"0123456789abcdef", b"0123456789ABCDEF"], b"\r\n :"),
];

/// The bytes that a decoded secret can hold.
pub struct TextBytes {
    is_text: [bool; 256],
    /// The bits that are clear in any six of them.
    clear: u64,
}

impl TextBytes {
    /// Printable ASCII and white space, and `more`.
    pub fn new(more: impl Iterator<Item = u8>) -> Self {
        let mut is_text = std::array::from_fn(|byte| matches!(byte, 9 | 10 | 13 | 32..127));
        more.for_each(|byte| is_text[usize::from(byte)] = true);
        let clear = if is_text[128..].contains(&true) { 0 } else { 0x8080_8080_8080 };
        Self { is_text, clear }
    }

    fn has(&self, byte: u8) -> bool {
        self.is_text[usize::from(byte)]
    }

    fn fill(&self, window: u64) -> bool {
        window & self.clear == 0
            && window.to_le_bytes()[..6].iter().fold(true, |all, &byte| all & self.has(byte))
    }
}

pub struct Codec {
    encoding: Encoding,
    /// The bits in a digit.
    width: usize,
    /// Each byte's value: zero for a separator, and all ones for what ends a run.
    values: [u64; 256],
    /// How far each byte moves the window. A separator does not.
    shifts: [u8; 256],
}

/// Decoded text, and where it came from.
#[derive(Default)]
struct Stretch {
    text: Vec<u8>,
    /// The offset of the first digit, and how many of its bits belong to the byte before.
    start: usize,
    skipped_bits: usize,
    /// The offset of the first digit that was not read.
    end: usize,
    /// Whether more input could make it longer.
    is_open: bool,
}

impl Codec {
    const fn new(encoding: Encoding, width: usize, digits: [&[u8]; 2], separators: &[u8]) -> Self {
        let (mut values, mut shifts) = ([NO_DIGIT; 256], [width as u8; 256]);
        let mut at = 0;
        while at < digits[0].len() {
            values[digits[0][at] as usize] = at as u64;
            values[digits[1][at] as usize] = at as u64;
            if at < separators.len() {
                (values[separators[at] as usize], shifts[separators[at] as usize]) = (0, 0);
            }
            at += 1;
        }
        Self { encoding, width, values, shifts }
    }

    fn is_separator(&self, byte: u8) -> bool {
        self.shifts[usize::from(byte)] == 0
    }

    fn is_digit(&self, byte: u8) -> bool {
        self.values[usize::from(byte)] != NO_DIGIT && !self.is_separator(byte)
    }

    /// The offsets of one run's digits, in the order of `places`. A blank line ends a run.
    fn digits(
        &self,
        text: &[u8],
        mut places: impl Iterator<Item = usize>,
    ) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || {
            let mut breaks = 0;
            let mut ends_gap = |at: &usize| {
                breaks += usize::from(text[*at] == b'\n');
                breaks > 1 || !self.is_separator(text[*at])
            };
            let next = places.by_ref().take(MAX_GAP + 1).find(|at| ends_gap(at));
            next.filter(|&at| self.is_digit(text[at]))
        })
    }

    /// Calls `search` on each decoded stretch, with whether it is open, and adds what that finds to `hits`.
    pub fn search(
        &self,
        text: &[u8],
        bytes: &TextBytes,
        hits: &mut Hits,
        search: impl Fn(&[u8], bool) -> Hits,
    ) {
        let group = if self.width == 6 { 4 } else { 2 };
        let last_digits = || self.digits(text, (0..text.len()).rev()).take(group);
        let tail = last_digits().last().unwrap_or(text.len());
        let mut stretch = Stretch::default();
        // By alignment, where the last stretch ended. Digits are counted only while one of them lies ahead.
        let (mut ends, mut counted, mut alignment) = ([0; 4], 0, 0);
        let mut visit = |boundary: usize, is_tail: bool| {
            if ends.iter().any(|&end| end >= boundary.min(tail)) {
                let digits = |part: &[u8]| part.iter().filter(|&&byte| self.is_digit(byte)).count();
                alignment += digits(&text[counted.min(boundary)..boundary]);
                alignment += 3 * digits(&text[boundary..counted.max(boundary)]);
            }
            (counted, alignment) = (boundary, alignment % group);
            if ends[alignment] >= boundary {
                return;
            }
            self.decode(text, boundary, bytes, &mut stretch);
            ends[alignment] = stretch.end;
            if stretch.is_open || !is_tail {
                let found = search(&stretch.text, stretch.is_open);
                if !found.is_empty() {
                    hits.append(self.locate(text, &stretch, found));
                }
            }
        };
        let (mut window, mut from) = (NO_DIGIT, 0);
        while let Some(offset) = self.next_text(&text[from..], &mut window, bytes) {
            from += offset + 1;
            visit(from, false);
        }
        // A secret's first bytes may be too few to fill the window.
        last_digits().for_each(|digit| visit(digit + 1, true));
    }

    #[inline(never)]
    fn next_text(&self, text: &[u8], window: &mut u64, bytes: &TextBytes) -> Option<usize> {
        let mut bits = *window;
        let found = text.iter().position(|&byte| {
            let shift = self.shifts[usize::from(byte)];
            bits = bits << shift | self.values[usize::from(byte)];
            bytes.fill(bits) && shift > 0
        });
        *window = bits;
        found
    }

    /// Decodes the text on both sides of `boundary`, which is where a digit and a byte both end.
    fn decode(&self, text: &[u8], boundary: usize, bytes: &TextBytes, stretch: &mut Stretch) {
        let value = |at: usize| self.values[usize::from(text[at])];
        stretch.text.clear();
        (stretch.start, stretch.skipped_bits, stretch.end) = (boundary, 0, boundary);
        let (mut bits, mut count) = (0, 0);
        for at in self.digits(text, (0..boundary).rev()) {
            (bits, count) = (bits | value(at) << count, count + self.width);
            if count >= 8 {
                if !bytes.has(bits as u8) {
                    break;
                }
                stretch.text.push(bits as u8);
                (bits, count) = (bits >> 8, count - 8);
                (stretch.start, stretch.skipped_bits) = (at, count);
            }
        }
        stretch.text.reverse();
        (bits, count) = (0, 0);
        for at in self.digits(text, boundary..text.len()) {
            (bits, count) = (bits << self.width | value(at), count + self.width);
            if count >= 8 {
                count -= 8;
                if !bytes.has((bits >> count) as u8) {
                    stretch.is_open = false;
                    return;
                }
                stretch.text.push((bits >> count) as u8);
            }
            stretch.end = at + 1;
        }
        let rest = &text[stretch.end..];
        stretch.is_open = rest.len() <= MAX_GAP
            && rest.iter().all(|&byte| self.is_separator(byte))
            && rest.iter().filter(|&&byte| byte == b'\n').count() < 2;
    }

    /// Translates hits in a stretch to the digits that hold nothing but their bits.
    fn locate(&self, text: &[u8], stretch: &Stretch, mut hits: Hits) -> Hits {
        let digits: Vec<usize> = self.digits(text, stretch.start..stretch.end).collect();
        let bit = |offset: usize| stretch.skipped_bits + offset * 8;
        let start = |offset| digits.get(bit(offset).div_ceil(self.width)).copied();
        let end = |offset| (bit(offset) / self.width).checked_sub(1).map(|last| digits[last] + 1);
        hits.translate(|offset| start(offset).unwrap_or(stretch.end), |at| end(at).unwrap_or(0));
        for found in &mut hits.matches {
            found.encoding = self.encoding;
            found.range.end = self.without_next_word(text, found.range.end);
        }
        hits
    }

    /// Moves `end` back over a few digits after a gap. They are the next word's, unless the gap wraps a line.
    fn without_next_word(&self, text: &[u8], end: usize) -> usize {
        let back = |end: usize, most: usize, test: fn(&Self, u8) -> bool| {
            end - text[..end].iter().rev().take(most).take_while(|&&byte| test(self, byte)).count()
        };
        let word = back(end, 4, Self::is_digit);
        let gap = back(word, MAX_GAP, Self::is_separator);
        let line = gap - back(gap, LINE_LENGTHS.end() + 1, Self::is_digit);
        // The shell turns the line breaks of `$(base64)` into spaces.
        let wraps = line == 76 || LINE_LENGTHS.contains(&line) && text[gap..word].contains(&b'\n');
        if gap < word && line > 8 && !wraps { gap } else { end }
    }
}
