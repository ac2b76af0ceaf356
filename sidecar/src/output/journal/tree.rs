//! An RFC 6962 Merkle tree of which only the right edge is kept.

use std::ops::Range;

use tlog_tiles::{EMPTY_HASH, Hash, node_hash};

/// Enough of a tree to append to it and to compute its root.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tree {
    /// How many records it holds.
    pub size: u64,
    /// The roots of its complete subtrees, largest first: one for each bit set in `size`.
    pub peaks: Vec<Hash>,
    /// The newest record's leaf hash, or zeros.
    pub last: Hash,
}

impl Tree {
    pub fn push(&mut self, leaf: Hash) {
        self.push_and_tell(leaf, |_, _, _| {});
    }

    /// Appends a leaf, and calls `tell` with the level, index and hash of each subtree that this completes.
    pub fn push_and_tell(&mut self, leaf: Hash, mut tell: impl FnMut(u8, u64, Hash)) {
        let mut hash = leaf;
        tell(0, self.size, hash);
        for level in 1..=self.size.trailing_ones() as u8 {
            hash = node_hash(self.peaks.pop().expect("a peak for each bit of the size"), hash);
            tell(level, self.size >> level, hash);
        }
        self.peaks.push(hash);
        self.size += 1;
        self.last = leaf;
    }

    pub fn root(&self) -> Hash {
        self.peaks
            .iter()
            .rev()
            .copied()
            .reduce(|right, left| node_hash(left, right))
            .unwrap_or(EMPTY_HASH)
    }

    /// The records under each peak.
    pub fn spans(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let size = self.size;
        (0..u64::BITS).rev().filter(move |level| size >> level & 1 == 1).map(move |level| {
            let end = size >> level << level;
            end - (1 << level)..end
        })
    }
}
