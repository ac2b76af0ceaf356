//! Why a path was not saved or not restored, and bounded lists of such paths.

use std::io;
use std::path::PathBuf;

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

/// Why a path was not saved, judged or restored. The store holds a variant's position, so add new ones last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the messages say what each variant is")]
pub enum Why {
    #[error("it is excluded from snapshots")]
    Excluded,
    #[error("it is sidecar's own state")]
    Hidden,
    #[error("another filesystem is mounted there")]
    OtherMount,
    #[error("it is larger than the limit for one file")]
    TooLarge,
    #[error("the snapshot reached its size limit")]
    SnapshotFull,
    #[error("the snapshot reached its limit on the number of files")]
    TooManyFiles,
    #[error("the snapshot store reached its size limit")]
    StoreFull,
    #[error("the disk has too little room")]
    DiskFull,
    #[error("it changed after the sandbox started, before it could be saved")]
    Late,
    #[error("it changed while sidecar was working on it")]
    Changed,
    #[error("it changed after the sandbox stopped")]
    Later,
    #[error("it was moved here from a place that was not saved")]
    MovedUnsaved,
    #[error("the folder holds something that is kept")]
    HoldsKept,
    #[error("its saved copy is corrupt")]
    Corrupt,
    #[error("the mount's path now has a symbolic link in it, or leads to another type of file")]
    RootReplaced,
    #[error("the folder that held the mount is gone; make it again")]
    ParentGone,
    #[error("it is on another filesystem than before; mount the disk that held it")]
    OtherFilesystem,
    #[error("it has gained a hard link outside the mount")]
    LinkedOutside,
    #[error("{}", io::Error::from_raw_os_error(*.0))]
    Os(i32),
}

impl Why {
    /// Whether the path was meant to be left out, so that nobody need be told.
    pub fn is_on_purpose(self) -> bool {
        matches!(self, Self::Excluded | Self::Hidden)
    }
}

impl From<Errno> for Why {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::NOSPC | Errno::DQUOT => Self::DiskFull,
            Errno::XDEV => Self::OtherMount,
            Errno::NOTEMPTY => Self::HoldsKept,
            // Every name comes from a listing, so these mean that the listing no longer holds.
            Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::EXIST => Self::Changed,
            other => Self::Os(other.raw_os_error()),
        }
    }
}

impl From<io::Error> for Why {
    fn from(error: io::Error) -> Self {
        // The one error without a number is a file that ends early.
        Errno::from_io_error(&error).map_or(Self::Changed, Self::from)
    }
}

/// A host path, and what is the matter with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Named {
    /// The path on the host.
    #[serde(with = "crate::path_serde")]
    pub path: PathBuf,
    /// What is the matter.
    pub why: Why,
}

/// A count of paths, of which the first are named.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Paths {
    /// How many there are. A folder that was not entered counts as one.
    pub count: u64,
    /// The size of the files among them.
    pub bytes: u64,
    /// The first 20 in a snapshot's header, and the first 1,000 in an undo's outcome.
    pub first: Vec<Named>,
}

impl Paths {
    /// Counts a path, and names it unless `max` are named already.
    pub(crate) fn add(&mut self, max: usize, why: Why, size: u64, path: impl FnOnce() -> PathBuf) {
        self.count += 1;
        self.bytes = self.bytes.saturating_add(size);
        if self.first.len() < max {
            self.first.push(Named { path: path(), why });
        }
    }
}
