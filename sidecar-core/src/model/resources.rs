//! What a sandbox's cgroup says of its resources.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The most filesystems of one sandbox whose free space is followed.
pub const MAX_DISKS: usize = 8;

/// One reading of a sandbox's cgroup. A figure that the host does not keep is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    /// CPU time since the cgroup was made.
    pub cpu: Option<Duration>,
    /// The time in which some task was ready to run and had no core. It is read only while the sandbox uses CPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_wait: Option<Duration>,
    /// Bytes of memory held, without reclaimable page cache.
    pub memory: Option<u64>,
    /// Live processes and threads.
    pub tasks: Option<u64>,
    /// Bytes read from disk since the cgroup was made.
    pub disk_read: Option<u64>,
    /// Bytes written to disk since the cgroup was made.
    pub disk_written: Option<u64>,
    /// Set if figures are missing while the cgroup has no process, or is gone. That says nothing of the host.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_vacant: bool,
    /// The limits and free capacity that bound the sandbox's growth.
    pub room: Room,
}

/// How far a sandbox can grow before the kernel or the host stops it. `None` is no limit, or not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Room {
    /// The cgroup's memory limit, in bytes.
    pub memory_limit: Option<u64>,
    /// The cgroup's pid limit.
    pub task_limit: Option<u64>,
    /// The cores that the tightest CPU quota on the cgroup, or above it, allows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_quota: Option<f64>,
    /// The host's memory in bytes.
    pub host_memory: Option<u64>,
    /// Bytes of the host's memory that can still be had.
    pub host_memory_available: Option<u64>,
    /// Free bytes on the first filesystem that the sandbox can write to.
    pub disk_free: Option<u64>,
    /// Free bytes on its other filesystems. Each keeps its index from one reading to the next.
    #[serde(default, skip_serializing_if = "are_none")]
    pub other_disks_free: [Option<u64>; MAX_DISKS - 1],
    /// Whether it can write to a filesystem whose free space is not read, such as a network's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_unread_space: bool,
    /// Whether it can write to a folder of the host whose writes the kernel may not count, such as one on FUSE.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_uncounted_writes: bool,
}

impl Room {
    /// Free bytes on each of its filesystems.
    pub fn disks_free(&self) -> impl Iterator<Item = Option<u64>> + use<> {
        std::iter::once(self.disk_free).chain(self.other_disks_free)
    }
}

fn are_none(figures: &[Option<u64>]) -> bool {
    figures.iter().all(Option::is_none)
}
