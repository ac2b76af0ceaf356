//! What is left of the host's memory and disks.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::fs::{StatVfs, StatVfsMountFlags};

use super::{files, mounts, stats};

const MOUNT_LIST_LASTS: Duration = Duration::from_secs(5);

/// One mount, whichever process sees it: the inode of its namespace, its device and its mount point.
pub(super) type MountKey = (u64, u64, PathBuf);

/// The host at one tick. Read it once, and hand it to every [`super::Sampler`].
#[derive(Debug, Default)]
pub struct Host {
    pub(super) memory: Option<u64>,
    pub(super) memory_available: Option<u64>,
    free: RefCell<HashMap<PathBuf, Option<u64>>>,
    mounts_free: RefCell<HashMap<MountKey, u64>>,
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
        let read = || free_bytes(&rustix::fs::statvfs(folder).ok()?);
        *self.free.borrow_mut().entry(folder.into()).or_insert_with(read)
    }

    /// The free bytes of a mount, which is `read` unless a sandbox in the same namespace has done so.
    pub(super) fn mount_free(
        &self,
        mount: &MountKey,
        read: impl FnOnce() -> Option<u64>,
    ) -> Option<u64> {
        let mut known = self.mounts_free.borrow_mut();
        known
            .get(mount)
            .copied()
            .or_else(|| read().inspect(|&free| _ = known.insert(mount.clone(), free)))
    }

    /// Whether the block device `MAJOR:MINOR` is stacked on other devices.
    pub(super) fn is_stacked(&self, device: &str) -> bool {
        *self.stacked.borrow_mut().entry(device.into()).or_insert_with(|| {
            let below = std::fs::read_dir(format!("/sys/dev/block/{device}/slaves"));
            below.is_ok_and(|mut disks| disks.next().is_some())
        })
    }
}

/// The free bytes of a filesystem that can be filled.
pub(super) fn free_bytes(disk: &StatVfs) -> Option<u64> {
    // Under its unit and in its container, the daemon has a read-only view of disks that sandboxes can fill.
    let is_image = disk.f_bfree == 0 && disk.f_flag.contains(StatVfsMountFlags::RDONLY);
    let can_fill = disk.f_blocks > 0 && !is_image;
    can_fill.then(|| disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// By mount point: each filesystem's type, and whether it is remote.
type MountList = HashMap<PathBuf, (String, bool)>;

fn with_mounts<T>(look: impl FnOnce(&MountList) -> T) -> T {
    // A host with many containers has thousands of mounts, and they are all asked about at start-up.
    static LIST: Mutex<Option<(Instant, MountList)>> = Mutex::new(None);
    let mut list = LIST.lock().unwrap_or_else(PoisonError::into_inner);
    list.take_if(|(read, _)| read.elapsed() > MOUNT_LIST_LASTS);
    let (_, mounts) = list.get_or_insert_with(|| {
        let mountinfo = files::read("/proc/self/mountinfo").unwrap_or_default();
        let entry = |mount: mounts::Mount| {
            let about = (mount.kind.to_owned(), mount.is_remote());
            (mount.point, about)
        };
        (Instant::now(), mounts::parse(&mountinfo).map(entry).collect())
    });
    look(mounts)
}

/// Whether the path to `folder` crosses a filesystem that depends on a server.
pub(super) fn is_remote(folder: &Path) -> bool {
    with_mounts(|mounts| {
        folder.ancestors().filter_map(|above| mounts.get(above)).any(|&(_, is_remote)| is_remote)
    })
}

/// The type of the filesystem that `folder` lies on, going by its path alone.
pub(super) fn kind_of(folder: &Path) -> Option<String> {
    with_mounts(|mounts| Some(folder.ancestors().find_map(|above| mounts.get(above))?.0.clone()))
}
