//! Remembers which files a sandbox made itself.

use bytemuck::Zeroable;

use crate::bounded::{at, repeat};
use crate::{Shared, mix};

/// The capacity of one generation. At least this many of the latest keys are always remembered.
pub const KEYS_PER_GENERATION: u32 = 512;
const WORDS: usize = 128;
/// Each key sets this many bits.
const PROBES: u32 = 4;

/// A Bloom filter in two generations. When both are full, the false positive rate is one in 200.
#[derive(Zeroable)]
#[repr(C)]
pub struct OwnFiles {
    generations: [[Shared<u64>; WORDS]; 2],
    added: Shared<u32>,
}

/// The word and the bit for one of a key's probes.
#[inline(always)]
fn probe(words: &[Shared<u64>; WORDS], key: u64, number: u32) -> (&Shared<u64>, u32) {
    let bits = (mix(key ^ (key >> 32)) >> (12 + 13 * number)) as u32;
    (at(words, bits >> 6), bits & 63)
}

#[inline(always)]
fn holds(words: &[Shared<u64>; WORDS], key: u64) -> u64 {
    (0..PROBES).fold(1, |all, number| {
        let (word, bit) = probe(words, key, number);
        all & (word.get() >> bit)
    })
}

impl OwnFiles {
    /// 1 if `key` was added lately, and otherwise 0. Branches here would multiply the verifier's work.
    #[inline(never)]
    pub fn has(&self, key: u64) -> u64 {
        holds(&self.generations[0], key) | holds(&self.generations[1], key)
    }

    /// Adds `key`.
    #[inline(always)]
    pub fn add(&self, key: u64) {
        if self.claim_room(key) {
            self.set(key);
        }
    }

    /// The generation that is being filled.
    #[inline(always)]
    fn current(&self) -> &[Shared<u64>; WORDS] {
        at(&self.generations, self.added.get() / KEYS_PER_GENERATION)
    }

    /// Counts `key` if it is new, which may empty the older generation for it.
    #[inline(never)]
    fn claim_room(&self, key: u64) -> bool {
        let is_new = holds(self.current(), key) == 0;
        if is_new && self.added.add(1).wrapping_add(1).is_multiple_of(KEYS_PER_GENERATION) {
            repeat(WORDS as u32, move |word| {
                at(self.current(), word).set(0);
                true
            });
        }
        is_new
    }

    #[inline(never)]
    fn set(&self, key: u64) {
        let words = self.current();
        for number in 0..PROBES {
            let (word, bit) = probe(words, key, number);
            word.set_bits(1 << bit);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{HASH_START, hash_step};

    #[test]
    fn the_latest_files_are_always_known_and_others_seldom() {
        let files = OwnFiles::zeroed();
        let key = |n: u32| n.to_le_bytes().into_iter().fold(HASH_START, hash_step);
        for newest in 0..5000 {
            files.add(key(newest));
            assert_eq!(files.has(key(newest.saturating_sub(KEYS_PER_GENERATION - 1))), 1);
        }
        let mistaken: u64 = (10_000..20_000).map(|other| files.has(key(other))).sum();
        assert!(mistaken < 100, "{mistaken}");
    }
}
