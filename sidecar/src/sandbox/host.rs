//! What is left of the host's memory and disks.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::fs::StatVfsMountFlags;

use super::{files, mounts, stats};

const REMOTE_LIST_LASTS: Duration = Duration::from_secs(5);

/// The host at one tick. Read it once, and hand it to every [`super::Sampler`].
#[derive(Debug, Default)]
pub struct Host {
    pub(super) memory: Option<u64>,
    pub(super) memory_available: Option<u64>,
    free: RefCell<HashMap<PathBuf, Option<u64>>>,
    stacked: RefCell<HashMap<String, bool>>,
}

impl Host {
    /// Reads the host's memory now. Each disk is read when a sampler first asks for it.
    pub fn read() -> Self {
        let meminfo = files::read("/proc/meminfo").unwrap_or_default();
        let bytes = |key| Some(stats::field(&meminfo, key)? * 1024);
        Self {
            memory: bytes("MemTotal:"),
            memory_available: bytes("MemAvailable:"),
            ..Self::default()
        }
    }

    pub(super) fn disk_free(&self, folder: &Path) -> Option<u64> {
        *self.free.borrow_mut().entry(folder.into()).or_insert_with(|| {
            let disk = rustix::fs::statvfs(folder).ok()?;
            // Under its unit and in its container, the daemon has a read-only view of disks that sandboxes can fill.
            let is_image = disk.f_bfree == 0 && disk.f_flag.contains(StatVfsMountFlags::RDONLY);
            let can_fill = disk.f_blocks > 0 && !is_image;
            can_fill.then(|| disk.f_bavail.saturating_mul(disk.f_frsize))
        })
    }

    /// Whether the block device `MAJOR:MINOR` passes its work on to others.
    pub(super) fn is_stacked(&self, device: &str) -> bool {
        *self.stacked.borrow_mut().entry(device.into()).or_insert_with(|| {
            let below = std::fs::read_dir(format!("/sys/dev/block/{device}/slaves"));
            below.is_ok_and(|mut disks| disks.next().is_some())
        })
    }
}

/// Whether `folder` lies on a filesystem that a server answers for.
pub(super) fn is_remote(folder: &Path) -> bool {
    // A host with many containers has thousands of mounts, and they are all asked about at start-up.
    static LIST: Mutex<Option<(Instant, Vec<PathBuf>)>> = Mutex::new(None);
    let mut list = LIST.lock().unwrap_or_else(PoisonError::into_inner);
    list.take_if(|(read, _)| read.elapsed() > REMOTE_LIST_LASTS);
    let (_, points) = list.get_or_insert_with(|| {
        let mountinfo = files::read("/proc/self/mountinfo").unwrap_or_default();
        let remote = mounts::parse(&mountinfo).filter(mounts::Mount::is_remote);
        (Instant::now(), remote.map(|mount| mount.point).collect())
    });
    points.iter().any(|point| folder.starts_with(point))
}
