//! Taint tracking: which of a sandbox's files, pipes and processes hold a credential that a tool has read.

use bytemuck::Zeroable;

use crate::Shared;
use crate::bounded::{Buffer, at, repeat};

/// How long a credential is tracked after it last moved, in nanoseconds.
pub const FOLLOW_TIME: u64 = 60_000_000_000;
const MAX_MARKS: usize = 64;
/// The bytes of a credential's path that are kept.
pub const MAX_PATH: usize = 256;

/// The flags of a taint mark, stored in the low bits of its key.
pub mod mark {
    /// The mark is in use.
    pub const SET: u64 = 1;
    /// The credential lay outside the work folders, or the sender was given its file.
    pub const CRITICAL: u64 = 2;
    /// This is the credential's own file, and no copy.
    pub const SOURCE: u64 = 4;
    /// The credential is a netrc file.
    pub const NETRC: u64 = 8;
    /// The credential has passed through a tool that picks values out of a file.
    pub const EXCERPT: u64 = 16;
    /// The daemon has been told that this process sent the credential.
    pub const REPORTED: u64 = 32;
    /// The mask of all flags.
    pub const ALL: u64 = 0xff;
}

/// The key of a process. A file's key is its identity.
#[inline(always)]
pub fn process_key(pid: u32) -> u64 {
    u64::from(pid) << 8
}

/// A sandbox's taint marks. When they are full, the oldest is replaced.
#[derive(Zeroable)]
#[repr(C)]
pub struct Taint {
    /// When the marks expire, or 0 while there are none.
    pub until: Shared<u64>,
    /// The first and the last eight bytes of the start of a credential that a shell has read.
    pub sample: [Shared<u64>; 2],
    /// The distance in bytes between the sample's two parts.
    pub sample_span: Shared<u64>,
    /// The sample's [`mark`] bits, or 0.
    pub sample_mark: Shared<u64>,
    marks: [Shared<u64>; MAX_MARKS],
    next: Shared<u32>,
    /// The length of [`Self::path`].
    pub path_length: Shared<u32>,
    /// The credential that was read last.
    pub path: Buffer<1, MAX_PATH>,
}

impl Taint {
    /// The [`mark`] bits of `key`, or 0. `found` is working memory.
    #[inline(never)]
    pub fn of(&self, key: u64, found: &Shared<u64>) -> u64 {
        found.set(key & !mark::ALL);
        repeat(MAX_MARKS as u32, move |number| {
            let entry = at(&self.marks, number).get();
            if (entry ^ found.get()) & !mark::ALL == 0 {
                found.update(|so_far| so_far | entry);
            }
            true
        });
        found.get() & mark::ALL
    }

    /// Gives `key` the [`mark`] `bits`, besides those that it has.
    #[inline(always)]
    pub fn add(&self, key: u64, bits: u64) {
        at(&self.marks, self.next.add(1)).set(key & !mark::ALL | bits | mark::SET);
    }

    /// Takes the marks off `key`. `wanted` is working memory.
    #[inline(never)]
    pub fn remove(&self, key: u64, wanted: &Shared<u64>) {
        wanted.set(key);
        repeat(MAX_MARKS as u32, move |number| {
            let entry = at(&self.marks, number);
            if (entry.get() ^ wanted.get()) & !mark::ALL == 0 {
                entry.set(0);
            }
            true
        });
    }

    /// Forgets everything.
    #[inline(never)]
    pub fn clear(&self) {
        self.until.set(0);
        self.sample_mark.set(0);
        repeat(MAX_MARKS as u32, move |number| {
            at(&self.marks, number).set(0);
            true
        });
    }
}
