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
    /// A Bloom filter of the files outside those. It is never emptied, so none of them is ever taken for the host's.
    files: [Shared<u64>; WORDS],
}

impl Made {
    /// The word and the bit for each of a path's two probes.
    #[inline(always)]
    fn probes(&self, path: u64) -> [(&Shared<u64>, u32); 2] {
        let hash = mix(path ^ (path >> 32));
        let probe = |number: u32| (at(&self.files, number >> 6), number & 63);
        [probe((hash >> 50) as u32), probe((hash >> 36) as u32)]
    }

    /// Adds the file whose path has this hash.
    #[inline(always)]
    pub fn add_file(&self, path: u64) {
        for (word, bit) in self.probes(path) {
            word.set_bits(1 << bit);
        }
    }

    /// Whether that file was added, or others that have set its bits.
    #[inline(always)]
    pub fn has_file(&self, path: u64) -> bool {
        let [first, second] = self.probes(path);
        (first.0.get() >> first.1) & (second.0.get() >> second.1) & 1 != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{HASH_START, hash_step};

    #[test]
    fn no_file_is_forgotten_and_most_others_are_still_told_apart_after_five_thousand() {
        let made = Made::zeroed();
        let path =
            |folder: &str, n: u32| format!("/{folder}/{n}").bytes().fold(HASH_START, hash_step);
        (0..5000).for_each(|n| made.add_file(path("out", n)));
        assert!((0..5000).all(|n| made.has_file(path("out", n))));
        let mistaken = (0..1000).filter(|&n| made.has_file(path("backup", n))).count();
        assert!(mistaken < 250, "{mistaken}");
    }
}
