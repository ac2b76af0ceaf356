//! What the daemon asks of a worker.

use std::ffi::OsString;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use sidecar_core::model::SnapshotRecord;
use sidecar_snapshot::{Mount, Owner};

/// One worker's job. It answers with an [`Outcome`].
#[derive(Serialize, Deserialize)]
pub struct Job {
    /// The state folder.
    pub state_dir: OsString,
    /// How large the store may be.
    pub bounds: Bounds,
    /// The ids of the contained sandboxes, whose snapshots are never pruned.
    pub contained: Vec<String>,
    /// What to do.
    pub task: Task,
}

/// The bounds on the whole store.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Bounds {
    /// Its size in bytes.
    pub max_size: u64,
    /// The age of a snapshot.
    pub max_age: Duration,
    /// The most bytes that the log may come to hold on the same disk.
    pub log_size: u64,
}

/// What a worker can do.
#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Take a snapshot.
    Save(Box<Saving>),
    /// Note that a sandbox ended or was paused, so that later changes are someone else's.
    MarkStop {
        /// Its id.
        sandbox: String,
        /// Its folders.
        mounts: Vec<Mount>,
        /// When.
        time: SystemTime,
    },
    /// Note that the sandbox with this id runs again, and when it last did not, if that is known.
    ClearStop(String, Option<SystemTime>),
    /// Bring the store within its bounds, and check that it has the snapshots with these ids.
    Prune(Vec<String>),
}

/// What came of a job, or why it failed.
pub type Outcome = Result<Done, String>;

/// A job's result.
#[derive(Default, Serialize, Deserialize)]
pub struct Done {
    /// The snapshot that was taken.
    pub saved: Option<Box<SnapshotRecord>>,
    /// The names of the sandboxes whose snapshots were pruned, once for each snapshot.
    pub pruned: Vec<String>,
    /// The ids of the snapshots that should be in the store, and are not.
    pub lost: Vec<String>,
}

/// A snapshot to take.
#[derive(Serialize, Deserialize)]
pub struct Saving {
    /// The sandbox.
    pub owner: Owner,
    /// Its folders.
    pub mounts: Vec<Mount>,
    /// Whether those that do not exist are passed over, as a profile's `work` may name a container's.
    pub may_be_absent: bool,
    /// A process that has them mounted, if they are a container's.
    pub pid: Option<u32>,
    /// When its first program is let go at the latest, if it is to be saved as before that.
    pub runs_from: Option<SystemTime>,
    /// Whether it had run before, in which case an earlier daemon may have taken this snapshot.
    pub has_run: bool,
    /// The profile's bound on the contents.
    pub max_size: u64,
    /// That on one file.
    pub max_file_size: Option<u64>,
    /// That on the number of files.
    pub max_files: u64,
    /// The profile's exclusions.
    pub exclude: Vec<String>,
    /// The record to complete.
    pub record: SnapshotRecord,
}
