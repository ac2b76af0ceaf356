//! Finds the host's files, which a sidecar in a container has only through the host's first process.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags, fstat, open, openat2};
use sidecar_snapshot::{Host, Mount};

const ROOTS: [&str; 2] = ["/", "/proc/1/root"];

/// The device and inode that `path` leads to below `root`.
fn inode(root: &str, path: &Path) -> Option<(u64, u64)> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let root: OwnedFd = open(root, flags, Mode::empty()).ok()?;
    let found =
        fstat(openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT).ok()?).ok()?;
    Some((found.st_dev, found.st_ino))
}

pub(super) fn exists(host: &Host, path: &Path) -> bool {
    inode(&host.0.to_string_lossy(), path).is_some()
}

/// The root below which `mounts` lie: that in which most of each one's path exists, or else our own.
pub fn host_of(mounts: &[Mount]) -> Host {
    let missing = |root: &&str| -> usize {
        let is_missing = |path: &&Path| inode(root, path).is_none();
        mounts.iter().map(|mount| mount.host.ancestors().take_while(is_missing).count()).sum()
    };
    ROOTS.into_iter().min_by_key(missing).map(|root| Host(root.into())).unwrap_or_default()
}

/// The root below which `mounts` are the very ones that the process `pid` has, if that can be told.
pub(super) fn host_seen_by(pid: u32, mounts: &[Mount]) -> Option<Host> {
    let inside = format!("/proc/{pid}/root");
    let is_same = |root: &str, mount: &Mount| {
        inode(&inside, &mount.inside).is_some_and(|seen| inode(root, &mount.host) == Some(seen))
    };
    let has_one = |root: &&str| mounts.iter().any(|mount| is_same(root, mount));
    ROOTS.into_iter().find(has_one).map(|root| Host(root.into()))
}
