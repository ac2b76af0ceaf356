//! An index of literals by their first three bytes, which passes over other text at a few cycles a byte.

/// How many bytes of a literal are indexed.
pub const GRAM: usize = 3;

#[derive(Clone)]
pub struct Grams<T> {
    /// A bit for each gram's hash.
    filter: Box<[u64; 1024]>,
    /// Sorted by gram.
    entries: Vec<(u32, T)>,
}

fn gram(bytes: &[u8]) -> u32 {
    u32::from_be_bytes([0, bytes[0], bytes[1], bytes[2]])
}

/// The gram's bit. The multiplier's low zeros drop whatever is above the gram's 24 bits.
fn bit(gram: u32) -> (usize, u64) {
    let hash = gram.wrapping_mul(0x9e37_7900) >> 16;
    (hash as usize / 64, 1 << (hash % 64))
}

impl<T: Copy> Grams<T> {
    /// Each literal has at least [`GRAM`] bytes.
    pub fn new<'a>(literals: impl Iterator<Item = (&'a [u8], T)>) -> Self {
        let mut entries: Vec<_> = literals.map(|(literal, value)| (gram(literal), value)).collect();
        entries.sort_by_key(|(gram, _)| *gram);
        let mut filter = Box::new([0; 1024]);
        for (word, bit) in entries.iter().map(|(gram, _)| bit(*gram)) {
            filter[word] |= bit;
        }
        Self { filter, entries }
    }

    /// Calls `visit` with each place in `text` and each literal that begins like it, in order.
    pub fn each(&self, text: &[u8], mut visit: impl FnMut(usize, T)) {
        let mut from = 0;
        while let Some(at) = self.next_candidate(text, from) {
            let wanted = gram(&text[at..]);
            let first = self.entries.partition_point(|(gram, _)| *gram < wanted);
            let alike = self.entries[first..].iter().take_while(|(gram, _)| *gram == wanted);
            alike.for_each(|(_, value)| visit(at, *value));
            from = at + 1;
        }
    }

    #[inline(never)]
    fn next_candidate(&self, text: &[u8], from: usize) -> Option<usize> {
        let [first, second, rest @ ..] = &text[from..] else { return None };
        let mut window = u32::from(*first) << 8 | u32::from(*second);
        let is_candidate = |byte: &u8| {
            window = window << 8 | u32::from(*byte);
            let (word, bit) = bit(window);
            self.filter[word] & bit != 0
        };
        rest.iter().position(is_candidate).map(|offset| from + offset)
    }
}
