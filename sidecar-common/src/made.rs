//! Remembers what a sandbox has made among the host's files, by the hashes of the paths.

use bytemuck::Zeroable;

use crate::bounded::at;
use crate::own_files::OwnFiles;
use crate::{Shared, mix};

const WORDS: usize = 256;

/// A sandbox's own folders and files.
#[derive(Zeroable)]
#[repr(C)]
pub struct Made {
    /// The outermost folders that it made. Each stands for all that lies in it, however much that is.
    pub folders: OwnFiles,
    /// A bit for each file outside those. None is ever cleared, so a file of its own is never taken for the host's.
    files: [Shared<u64>; WORDS],
}

impl Made {
    #[inline(always)]
    fn bit_of(&self, path: u64) -> (&Shared<u64>, u32) {
        let number = (mix(path ^ (path >> 32)) >> 40) as u32;
        (at(&self.files, number >> 6), number & 63)
    }

    /// Adds the file whose path has this hash.
    #[inline(always)]
    pub fn add_file(&self, path: u64) {
        let (word, bit) = self.bit_of(path);
        word.set_bits(1 << bit);
    }

    /// Whether that file was added, or another that shares its bit.
    #[inline(always)]
    pub fn has_file(&self, path: u64) -> bool {
        let (word, bit) = self.bit_of(path);
        word.get() >> bit & 1 != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::slot::PathHash;

    #[test]
    fn no_file_is_forgotten_and_most_others_are_still_told_apart_after_ten_thousand() {
        let made = Made::zeroed();
        let path = |folder: &str, n: u32| PathHash::of(format!("/{folder}/{n}").as_bytes()).0;
        (0..10_000).for_each(|n| made.add_file(path("out", n)));
        assert!((0..10_000).all(|n| made.has_file(path("out", n))));
        let mistaken = (0..1000).filter(|&n| made.has_file(path("backup", n))).count();
        assert!(mistaken < 500, "{mistaken}");
    }
}
