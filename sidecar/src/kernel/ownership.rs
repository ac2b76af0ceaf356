//! Ensures that only one daemon enforces on a sandbox.
//!
//! A daemon locks the byte at the cgroup's id in a file that only root can open. A lock on the cgroup's own folder
//! would not do: the sandbox could take it.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use sidecar_core::model::CgroupId;

use super::pins::{RUN, make_private};

/// This process's locks on sandboxes, released when it exits. The default value locks nothing and always succeeds.
#[derive(Default)]
pub struct OwnershipLock(Option<File>);

impl OwnershipLock {
    /// Opens the host's lock file.
    pub fn open() -> std::io::Result<Self> {
        make_private(Path::new(RUN))?;
        let mut options = File::options();
        let file = options.create(true).append(true).mode(0o600).open(format!("{RUN}/custody"))?;
        Ok(Self(Some(file)))
    }

    /// Takes `cgroup`, unless another daemon has it.
    pub fn take(&self, cgroup: CgroupId) -> bool {
        self.ask(libc::F_OFD_SETLK, cgroup, libc::F_WRLCK) != Err(Some(libc::EAGAIN))
    }

    /// Gives `cgroup` up.
    pub fn release(&self, cgroup: CgroupId) {
        let _ = self.ask(libc::F_OFD_SETLK, cgroup, libc::F_UNLCK);
    }

    /// Whether another daemon has `cgroup`.
    pub fn is_anothers(&self, cgroup: CgroupId) -> bool {
        self.ask(libc::F_OFD_GETLK, cgroup, libc::F_WRLCK) == Ok(libc::F_WRLCK)
    }

    /// Runs an `fcntl` lock command on the cgroup's byte. Returns the resulting lock type, or the errno.
    fn ask(&self, command: i32, cgroup: CgroupId, kind: i32) -> Result<i32, Option<i32>> {
        let file = self.0.as_ref().ok_or(None)?;
        let mut lock = libc::flock {
            l_type: kind as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: (cgroup.0 & (u64::MAX >> 2)) as i64,
            l_len: 1,
            l_pid: 0,
        };
        // SAFETY: the descriptor is open, and both commands take a pointer to one whole, writable `flock`.
        match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } {
            -1 => Err(std::io::Error::last_os_error().raw_os_error()),
            _ => Ok(lock.l_type.into()),
        }
    }
}
