//! Finds the data in a stream of server-sent events, without holding any of it.

const DATA_FIELD: &[u8] = b"data:";

pub enum Piece<'a> {
    Data(&'a [u8]),
    EndOfEvent,
}

#[derive(Clone, Copy, Debug, Default)]
enum Line {
    #[default]
    Empty,
    /// It starts with this many bytes of `data:`.
    Name(usize),
    Data,
    Ignored,
}

#[derive(Debug, Default)]
pub struct EventReader {
    line: Line,
    follows_return: bool,
}

impl EventReader {
    /// Reads on. A line ends with CR, LF or both, and an empty one ends the event.
    pub fn read(&mut self, mut bytes: &[u8], found: &mut impl FnMut(Piece<'_>)) {
        while let Some(&byte) = bytes.first() {
            let follows_return = std::mem::replace(&mut self.follows_return, byte == b'\r');
            let mut used = 1;
            match (self.line, byte) {
                (_, b'\n') if follows_return => {}
                (Line::Empty, b'\r' | b'\n') => found(Piece::EndOfEvent),
                (_, b'\r' | b'\n') => self.line = Line::Empty,
                (Line::Empty, _) => self.line = Self::name(0, byte),
                (Line::Name(matched), _) => self.line = Self::name(matched, byte),
                (Line::Data | Line::Ignored, _) => {
                    used = memchr::memchr2(b'\r', b'\n', bytes).unwrap_or(bytes.len());
                    if matches!(self.line, Line::Data) {
                        found(Piece::Data(&bytes[..used]));
                    }
                }
            }
            bytes = &bytes[used..];
        }
    }

    fn name(matched: usize, next: u8) -> Line {
        match DATA_FIELD[matched..] {
            [last] if last == next => Line::Data,
            [expected, ..] if expected == next => Line::Name(matched + 1),
            _ => Line::Ignored,
        }
    }
}
