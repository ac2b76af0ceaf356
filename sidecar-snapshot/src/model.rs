//! What a snapshot is asked to cover, and the header that describes it.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::time::{self, Nanos};
use crate::why::Paths;

/// The sandbox that a snapshot belongs to, and its run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    /// The sandbox's id.
    pub id: String,
    /// Its name.
    pub name: String,
    /// Its cgroup, if it has one.
    #[serde(serialize_with = "crate::path_serde::serialize_option")]
    #[serde(deserialize_with = "crate::path_serde::deserialize_option")]
    pub cgroup: Option<PathBuf>,
    /// That cgroup's id, which differs from run to run.
    pub cgroup_id: u64,
}

/// A folder or a single file that a sandbox can write to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    /// Its absolute path on the host. In a [`Snapshot`], it has no symbolic link in it.
    #[serde(with = "crate::path_serde")]
    pub host: PathBuf,
    /// Where the sandbox sees it.
    #[serde(with = "crate::path_serde")]
    pub inside: PathBuf,
}

/// Where the host's root is seen from here: `/`, or `/proc/1/root` in a container. Host paths resolve in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host(pub PathBuf);

impl Default for Host {
    fn default() -> Self {
        Self("/".into())
    }
}

/// Why a snapshot was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// The sandbox was about to start.
    Start,
    /// It was found running.
    Found,
    /// Someone asked for it.
    Request,
    /// An undo saved what it was about to replace, and no more.
    Undo,
}

/// The bounds of a snapshot. Sizes are in bytes, and the holes of a sparse file do not count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The contents of one snapshot, whether shared with others or not.
    pub max_size: u64,
    /// The contents of one file.
    pub max_file_size: Option<u64>,
    /// The entries of one snapshot, of any type.
    pub max_files: u64,
    /// No contents are added to a store of this size.
    pub max_store: u64,
    /// Nothing is written that would leave less than this free on the store's disk.
    pub keep_free: u64,
    /// Lines of a `.gitignore` at the top of each mount. What they match is neither saved nor touched.
    pub exclude: Vec<String>,
    /// Host folders that are never saved, listed or touched, by whatever path they are reached. So is the store.
    pub hide: Vec<PathBuf>,
}

/// When the sandbox was let go, if that was before its snapshot ended. Clones share the time.
#[derive(Clone, Debug, Default)]
pub struct Released(Arc<OnceLock<Nanos>>);

impl Released {
    /// Call this before letting the sandbox go at `time`. Only the first call counts.
    pub fn set(&self, time: SystemTime) {
        self.0.get_or_init(|| time::from_system(time));
    }

    /// Whether the sandbox has been let go.
    pub fn is_set(&self) -> bool {
        self.0.get().is_some_and(|&released| released <= time::now())
    }

    /// Whether a change stamped `ctime` may be the sandbox's.
    pub(crate) fn may_have_made(&self, ctime: Nanos) -> bool {
        self.0.get().is_some_and(|&released| !time::surely_before(ctime, released))
    }
}

/// A request for a snapshot.
#[derive(Clone, Copy, Debug)]
pub struct Take<'a> {
    /// Whose it is.
    pub owner: &'a Owner,
    /// Why it is taken.
    pub reason: Reason,
    /// Where host paths resolve.
    pub host: &'a Host,
    /// What to save.
    pub mounts: &'a [Mount],
    /// Its bounds.
    pub limits: &'a Limits,
    /// Set by the caller if the sandbox cannot wait any longer.
    pub released: &'a Released,
}

/// What a snapshot should have saved and did not. Exclusions are not among it.
pub type Unsaved = Paths;

/// A snapshot's header.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// Twelve hex digits.
    pub id: String,
    /// Whose it is.
    pub owner: Owner,
    /// Why it was taken.
    pub reason: Reason,
    /// When it began.
    pub time: SystemTime,
    /// What it covers.
    pub mounts: Vec<Mount>,
    /// How many entries it saved, other than folders.
    pub files: u64,
    /// The size of their contents.
    pub bytes: u64,
    /// How much of that was new to the store.
    pub bytes_added: u64,
    /// How much of what was new was saved by reflink.
    pub bytes_cloned: u64,
    /// How long it took to list and copy.
    pub duration: Duration,
    /// Whether the sandbox was let go before the copy ended.
    pub late: bool,
    /// What it lacks.
    pub unsaved: Unsaved,
    /// How many paths were left out on purpose.
    pub excluded: u64,
}
