//! Opening in two steps: first a handle that only names an inode, and then, once its type is known, the file itself.
//!
//! Opening a FIFO or a device has effects of its own, and a name can be swapped for one at any time.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::fs::{self, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

const HANDLE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// A handle of `name` itself, even if that is a link. It fails if something is mounted there.
pub fn handle(folder: impl AsFd, name: &[u8]) -> Result<OwnedFd> {
    let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    fs::openat2(folder, name, HANDLE, Mode::empty(), resolve)
}

/// As [`handle`], for the path to a mount's root, which may cross mounts.
pub fn handle_across_mounts(folder: impl AsFd, name: &[u8]) -> Result<OwnedFd> {
    fs::openat2(folder, name, HANDLE, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// A path that leads to the handle's inode and no further, for calls that take no handle.
pub fn path_of(handle: impl AsFd) -> String {
    format!("/proc/self/fd/{}", handle.as_fd().as_raw_fd())
}

/// Opens the handle's regular file or folder for reading, and leaves its access time alone if that is permitted.
pub fn for_reading(handle: impl AsFd) -> Result<File> {
    match reopen(&handle, OFlags::RDONLY | OFlags::NOATIME) {
        Err(Errno::PERM) => reopen(&handle, OFlags::RDONLY),
        result => result,
    }
}

/// Opens the handle's regular file for writing.
pub fn for_writing(handle: impl AsFd) -> Result<File> {
    reopen(handle, OFlags::WRONLY)
}

/// Makes a private regular file, which must not exist.
pub fn create(folder: impl AsFd, name: &[u8]) -> Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR).map(File::from)
}

fn reopen(handle: impl AsFd, flags: OFlags) -> Result<File> {
    // Without NONBLOCK, the holder of a lease could stall this for 45 seconds.
    let flags = flags | OFlags::NONBLOCK | OFlags::CLOEXEC;
    fs::open(path_of(&handle), flags, Mode::empty()).map(File::from)
}
