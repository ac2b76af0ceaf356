//! Whether the v2 freezer has finished with a cgroup.
//!
//! The kernel waits for every task in the cgroup, though it never freezes its own threads. Until Linux 6.12.x, KVM put
//! one beside each guest, so there `cgroup.events` stays at `frozen 0` while nothing of the workload runs.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use super::files::{self, or_empty};
use super::stats::{self, ProcessStat};

/// Whether the cgroup `name` in `folder`, whose `cgroup.events` reads `events`, is frozen. `None` if that cannot be read.
pub fn is_frozen(folder: BorrowedFd<'_>, name: &str, events: &str) -> Option<bool> {
    if stats::field(events, "frozen") == Some(1) {
        return Some(true);
    }
    let switch = or_empty(files::read_at(folder, Path::new(name).join("cgroup.freeze")))?;
    if switch.trim() != "1" {
        return Some(false);
    }
    let threads =
        files::open_folder(folder, name).and_then(|it| files::ids(it.as_fd(), "cgroup.threads"));
    match threads {
        Ok(threads) => Some(only_kernel_threads_are_left(&threads)),
        Err(error) => (!files::is_shortage(&error)).then_some(false),
    }
}

/// The request to freeze has woken each thread that could be woken, so one that sleeps again is in the freezer.
fn only_kernel_threads_are_left(threads: &[u32]) -> bool {
    let mut has_kernel_thread = false;
    let all_rest = threads.iter().all(|&thread| {
        ProcessStat::read(thread).is_some_and(|stat| {
            has_kernel_thread |= stat.is_kernel_thread;
            stat.is_kernel_thread || stat.rests
        })
    });
    all_rest && has_kernel_thread
}
