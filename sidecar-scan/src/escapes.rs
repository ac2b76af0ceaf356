//! Undoes percent and backslash escapes, however deeply they are nested, in one pass.
//!
//! A run of backslashes belongs to the character after it, so `\n`, `\\n` and `%5Cn` are all a line break. Such a
//! unit is whole at every depth of nesting, and replacing whole units keeps every depth valid.

use std::borrow::Cow;

use crate::hits::Hits;

/// The most escaped bytes between two entries of [`Unescaped::marks`], but for one long unit.
const MARK_EVERY: usize = 128;

/// One place: in the escaped text, and in the unescaped one.
type Offsets = (usize, usize);

/// A byte, or an escape.
#[derive(Clone, Copy)]
pub struct Unit {
    pub end: usize,
    bytes: [u8; 4],
    /// Zero if the text ends within the escape.
    length: u8,
}

impl Unit {
    fn byte(byte: u8, end: usize) -> Self {
        Self { end, bytes: [byte, 0, 0, 0], length: 1 }
    }

    /// What it stands for.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }

    pub fn first(&self) -> u8 {
        self.bytes[0]
    }
}

/// The text ends within an escape.
struct Cut;

fn hex(text: &[u8], at: usize, digits: usize) -> Result<Option<u32>, Cut> {
    let mut number = 0;
    for at in at..at + digits {
        let Some(digit) = char::from(*text.get(at).ok_or(Cut)?).to_digit(16) else {
            return Ok(None);
        };
        number = number << 4 | digit;
    }
    Ok(Some(number))
}

/// The byte at `at`, which may be written `%41` or `%2541`, and its end.
fn percent(text: &[u8], at: usize) -> Result<(u8, usize), Cut> {
    let (mut byte, mut end) = (*text.get(at).ok_or(Cut)?, at + 1);
    while byte == b'%'
        && let Some(number) = hex(text, end, 2)?
    {
        (byte, end) = (number as u8, end + 2);
    }
    Ok((byte, end))
}

/// The first byte from `at` on that is no backslash, its end, and whether any backslash came first.
fn after_backslashes(text: &[u8], at: usize) -> Result<(u8, usize, bool), Cut> {
    let ((mut byte, mut end), mut is_escaped) = (percent(text, at)?, false);
    while byte == b'\\' {
        ((byte, end), is_escaped) = (percent(text, end)?, true);
    }
    Ok((byte, end, is_escaped))
}

/// The character whose first four hex digits are at `at`.
fn unicode(text: &[u8], at: usize) -> Result<Option<Unit>, Cut> {
    let Some(mut code) = hex(text, at, 4)? else { return Ok(None) };
    let mut end = at + 4;
    if (0xd800..0xdc00).contains(&code)
        && let (b'u', digits, true) = after_backslashes(text, end)?
        && let Some(low @ 0xdc00..0xe000) = hex(text, digits, 4)?
    {
        (code, end) = (0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00), digits + 4);
    }
    let mut bytes = [0; 4];
    let character = char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
    let length = character.encode_utf8(&mut bytes).len() as u8;
    Ok(Some(Unit { end, bytes, length }))
}

fn escape(text: &[u8], at: usize) -> Result<Unit, Cut> {
    let (byte, end, is_escaped) = after_backslashes(text, at)?;
    let plain = Unit::byte(byte, end);
    Ok(match byte {
        _ if !is_escaped => plain,
        b'n' => Unit::byte(b'\n', end),
        b'r' => Unit::byte(b'\r', end),
        b't' => Unit::byte(b'\t', end),
        b'b' => Unit::byte(8, end),
        b'f' => Unit::byte(12, end),
        b'u' => unicode(text, end)?.unwrap_or(plain),
        b'x' => hex(text, end, 2)?.map_or(plain, |byte| Unit::byte(byte as u8, end + 2)),
        _ => plain,
    })
}

/// The unit that begins at `at`.
#[inline]
pub fn unit(text: &[u8], at: usize) -> Unit {
    match text[at] {
        b'\\' | b'%' => {
            escape(text, at).unwrap_or(Unit { end: text.len(), bytes: [0; 4], length: 0 })
        }
        byte => Unit::byte(byte, at + 1),
    }
}

/// A text without its escapes, and the way between the offsets of the two.
pub struct Unescaped<'a> {
    escaped: &'a [u8],
    pub text: Cow<'a, [u8]>,
    /// The starts of some units.
    marks: Vec<Offsets>,
}

impl<'a> Unescaped<'a> {
    pub fn new(escaped: &'a [u8]) -> Self {
        let next_escape = |from: usize| memchr::memchr2(b'\\', b'%', &escaped[from..]);
        if next_escape(0).is_none() {
            return Self { escaped, text: Cow::Borrowed(escaped), marks: Vec::new() };
        }
        let (mut text, mut marks) = (Vec::with_capacity(escaped.len()), Vec::new());
        let (mut done, mut next_mark) = (0, MARK_EVERY);
        loop {
            let start = next_escape(done).map_or(escaped.len(), |offset| done + offset);
            next_mark = next_mark.max(done);
            while next_mark <= start {
                marks.push((next_mark, text.len() + next_mark - done));
                next_mark += MARK_EVERY;
            }
            text.extend_from_slice(&escaped[done..start]);
            if start == escaped.len() {
                return Self { escaped, text: Cow::Owned(text), marks };
            }
            let unit = unit(escaped, start);
            if unit.length == 0 {
                return Self { escaped, text: Cow::Owned(text), marks };
            }
            unit.bytes().iter().for_each(|&byte| text.push(byte));
            done = unit.end;
        }
    }

    pub fn has_escapes(&self) -> bool {
        matches!(self.text, Cow::Owned(_))
    }

    /// The starts of the unit around an offset and of the one after. `side` picks the offset's text from such a pair.
    fn around(&self, offset: usize, side: fn(Offsets) -> usize) -> [Offsets; 2] {
        let mark = self.marks.partition_point(|&mark| side(mark) <= offset);
        let mut here = mark.checked_sub(1).map_or((0, 0), |mark| self.marks[mark]);
        while side(here) < offset && here.0 < self.escaped.len() {
            let unit = unit(self.escaped, here.0);
            let next = (unit.end, here.1 + unit.bytes().len());
            if side(next) > offset {
                return [here, next];
            }
            here = next;
        }
        [here; 2]
    }

    /// Translates hits in the escaped text to the unescaped one.
    pub fn inward(&self, hits: &mut Hits) {
        let around = |offset| self.around(offset, |pair| pair.0);
        hits.translate(|start| around(start)[0].1, |end| around(end)[1].1);
    }

    /// Translates hits in the unescaped text to the escaped one.
    pub fn outward(&self, hits: &mut Hits) {
        if self.has_escapes() {
            let around = |offset| self.around(offset, |pair| pair.1);
            hits.translate(|start| around(start)[0].0, |end| around(end)[1].0);
        }
    }
}
