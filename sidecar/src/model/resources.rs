//! What a sandbox's cgroup says of its resources.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// One reading of a sandbox's cgroup. A figure that the host does not keep is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    /// CPU time since the cgroup was made.
    pub cpu: Option<Duration>,
    /// Bytes of memory held, without reclaimable page cache.
    pub memory: Option<u64>,
    /// Live processes and threads.
    pub tasks: Option<u64>,
    /// Bytes read from disk since the cgroup was made.
    pub disk_read: Option<u64>,
    /// Bytes written to disk since the cgroup was made.
    pub disk_written: Option<u64>,
    /// The room that is left.
    pub room: Room,
}

/// How far a sandbox can grow before the kernel or the host stops it. `None` is no limit, or not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Room {
    /// The cgroup's memory limit, in bytes.
    pub memory_limit: Option<u64>,
    /// The cgroup's pid limit.
    pub task_limit: Option<u64>,
    /// The host's memory in bytes.
    pub host_memory: Option<u64>,
    /// Bytes of the host's memory that can still be had.
    pub host_memory_available: Option<u64>,
    /// Free bytes on the fullest filesystem that the sandbox writes to.
    pub disk_free: Option<u64>,
}
