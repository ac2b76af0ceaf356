//! What a command costs, as the kernel counts it.

#![allow(unsafe_code, reason = "std has no wait4, CPU affinity or fadvise")]

use std::fs::File;
use std::mem;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};

#[derive(Clone, Copy)]
pub struct Usage {
    pub wall: f64,
    /// User and system time, over all threads.
    pub cpu: f64,
    pub peak_mib: f64,
}

/// Runs `command` on one core, with its output in the file `output`.
pub fn measure(command: &mut Command, output: &Path) -> Result<Usage> {
    // SAFETY: an all-zero set is an empty one, and the calls get its true size. The child inherits it.
    let pinned = unsafe {
        let mut cores: libc::cpu_set_t = mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut cores);
        libc::sched_setaffinity(0, size_of_val(&cores), &cores) == 0
    };
    ensure!(pinned, "cannot keep to one core");
    let start = Instant::now();
    let pid = command.stdout(File::create(output)?).spawn()?.id() as libc::pid_t;
    let mut status = 0;
    // SAFETY: `rusage` is plain numbers, both pointers are to live values, and nobody else waits for this child.
    let (waited, usage) = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        (libc::wait4(pid, &mut status, 0, &mut usage), usage)
    };
    ensure!(waited == pid && status == 0, "{command:?} failed");
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Ok(Usage {
        wall: start.elapsed().as_secs_f64(),
        cpu: seconds(usage.ru_utime) + seconds(usage.ru_stime),
        peak_mib: usage.ru_maxrss as f64 / 1024.0,
    })
}

/// Drops the files in `folder`, and no others, from the page cache.
pub fn evict(folder: &Path) -> Result<()> {
    for entry in folder.read_dir()? {
        let file = File::open(entry?.path())?;
        // SAFETY: the descriptor is open, and the call takes no pointer.
        let error =
            unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
        ensure!(error == 0, "cannot drop the log from the page cache");
    }
    Ok(())
}
