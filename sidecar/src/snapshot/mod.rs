//! Copies of sandboxes' host folders. The store is the crate `sidecar-snapshot`; this is the daemon's way to it.
//!
//! A folder can be huge, or on a server that hangs. So the daemon hands each [`Job`] to a process of its own.

mod account;
mod catalog;
mod host;
mod job;
mod queue;
mod room;
pub mod worker;

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub use account::record_of;
pub use catalog::{Catalog, cgroup_of};
pub use host::host_of;
pub use job::{Bounds, Done, Job, Outcome, Saving, Task};
pub use queue::Queue;
pub use room::room_for_log;
use sidecar_core::model::text;

use crate::store::{SNAPSHOTS, outer_folder};

/// The state folder that has the snapshots. Runs that work in its `runs` share them.
pub fn home(state_dir: &Path) -> &Path {
    outer_folder(state_dir).unwrap_or(state_dir)
}

/// Where the snapshots of `state_dir` are stored.
pub fn store_path(state_dir: &Path) -> PathBuf {
    home(state_dir).join(SNAPSHOTS)
}

/// Each state folder that shares those snapshots: the outer one, and those of runs.
pub fn state_dirs(state_dir: &Path) -> Vec<PathBuf> {
    let runs = std::fs::read_dir(home(state_dir).join("runs")).into_iter().flatten().flatten();
    [home(state_dir).into()].into_iter().chain(runs.map(|entry| entry.path())).collect()
}

/// A path as the log writes it. It is not yet safe to print.
pub fn path_text(path: &Path) -> String {
    text::from_bytes(path.as_os_str().as_bytes())
}
