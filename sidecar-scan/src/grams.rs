//! An index of literals by their first three bytes, which passes over other text at a cycle or two a byte.

/// How many bytes of a literal are indexed.
pub const GRAM: usize = 3;
/// How many places are looked up between two branches.
const BLOCK: usize = 32;

/// Where a literal may begin.
#[derive(Clone, Copy)]
pub enum Starts {
    Anywhere,
    /// Only in what would be undone as an escape.
    InEscapes,
}

/// `SLOTS` is a power of two, and the filter's size in bytes.
pub struct Grams<T, const SLOTS: usize> {
    /// One at each gram's hash, and otherwise zero.
    filter: Box<[u8; SLOTS]>,
    /// Sorted by gram.
    entries: Vec<(u32, T)>,
}

fn gram(bytes: &[u8]) -> u32 {
    u32::from_le_bytes([bytes[0], bytes[1], bytes[2], 0])
}

impl<T: Copy, const SLOTS: usize> Grams<T, SLOTS> {
    /// Each literal has at least [`GRAM`] bytes.
    pub fn new<'a>(literals: impl Iterator<Item = (&'a [u8], T)>) -> Self {
        let mut entries: Vec<_> = literals.map(|(literal, value)| (gram(literal), value)).collect();
        entries.sort_by_key(|(gram, _)| *gram);
        let mut filter = Box::new([0; SLOTS]);
        entries.iter().for_each(|(gram, _)| filter[Self::slot(*gram)] = 1);
        Self { filter, entries }
    }

    /// The multiplier's low zeros drop a fourth byte.
    fn slot(gram: u32) -> usize {
        (gram.wrapping_mul(0x9e37_7900) >> (32 - SLOTS.ilog2())) as usize
    }

    /// Calls `visit` with each place in `text` and each literal that begins like it.
    pub fn each(&self, text: &[u8], starts: Starts, mut visit: impl FnMut(usize, T)) {
        let mut look_up = |at: usize| {
            let Some(wanted) = text.get(at..at + GRAM).map(gram) else { return };
            if self.filter[Self::slot(wanted)] != 0 {
                let first = self.entries.partition_point(|(gram, _)| *gram < wanted);
                let alike = self.entries[first..].iter().take_while(|(gram, _)| *gram == wanted);
                alike.for_each(|(_, value)| visit(at, *value));
            }
        };
        if let Starts::InEscapes = starts {
            for escape in memchr::memchr2_iter(b'\\', b'%', text) {
                look_up(escape + 1);
                if text[escape] == b'%' {
                    look_up(escape + 2);
                }
            }
            return;
        }
        let mut from = 0;
        while let Some(block) = text[from..].first_chunk() {
            let mut candidates = self.candidates(block);
            while candidates != 0 {
                look_up(from + candidates.trailing_zeros() as usize);
                candidates &= candidates - 1;
            }
            from += BLOCK;
        }
        (from..text.len()).for_each(look_up);
    }

    /// A bit for each place that passes the filter.
    fn candidates(&self, block: &[u8; BLOCK + GRAM]) -> u32 {
        let word =
            |at: usize| u32::from_le_bytes(block[at..at + 4].try_into().expect("four bytes"));
        let passes = |at: usize| u32::from(self.filter[Self::slot(word(at))]);
        (0..BLOCK).rev().fold(0, |bits, at| bits * 2 + passes(at))
    }
}
