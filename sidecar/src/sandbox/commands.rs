//! Lists a sandbox's processes from `/proc`, and ends a tree of them.

use std::collections::BTreeSet;
use std::fs::{File, read_link};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use rustix::param::clock_ticks_per_second;
use rustix::process::Signal;
use rustix::time::{ClockId, clock_gettime};
use sidecar_common::event::MAX_ARGUMENT_BYTES;
use sidecar_core::model::{ListedProcess, Moment, Process, mask, text};

use super::Cgroup;
use super::stats::ProcessStat;

/// The most processes that are listed.
const MAX_LISTED: usize = 8192;
/// How often a tree is searched for children that were forked while it was being stopped.
const MAX_SEARCHES: usize = 8;

/// The processes in `cgroup`, oldest first.
pub fn list_processes(cgroup: &Cgroup, now: Moment) -> Vec<ListedProcess> {
    let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
    let describe = |pid: u32| {
        let stat = ProcessStat::read(pid)?;
        let started =
            Duration::from_secs_f64(stat.started as f64 / clock_ticks_per_second() as f64);
        let mut arguments = Vec::new();
        let file = File::open(format!("/proc/{pid}/cmdline")).ok()?;
        file.take(MAX_ARGUMENT_BYTES as u64).read_to_end(&mut arguments).ok()?;
        let process = Process {
            pid,
            ppid: Some(stat.parent),
            exe: text::from_bytes(
                read_link(format!("/proc/{pid}/exe")).ok()?.as_os_str().as_bytes(),
            ),
            argv: mask::argv(&arguments),
            argv_shortened: arguments.len() == MAX_ARGUMENT_BYTES,
        };
        let age = uptime.saturating_sub(started).as_nanos() as u64;
        Some(ListedProcess {
            process,
            started: Moment(now.0.saturating_sub(age)),
            is_fork: stat.forked,
        })
    };
    let mut all: Vec<_> = cgroup.pids().into_iter().take(MAX_LISTED).filter_map(describe).collect();
    all.sort_by_key(|listed| (listed.started, listed.process.pid));
    all
}

/// Kills those of `pids` that are in `cgroup`, and their descendants. They are first given the `notice`.
///
/// A frozen process dies as it is thawed, before it runs on.
pub fn end_tree(cgroup: &Cgroup, pids: &[u32], notice: Option<&str>) -> Result<(), super::Error> {
    let (mut tree, mut stopped) = (pids.to_vec(), BTreeSet::new());
    for _ in 0..MAX_SEARCHES {
        let known: BTreeSet<u32> = tree.iter().copied().collect();
        let is_child =
            |pid: &u32| ProcessStat::read(*pid).is_some_and(|it| known.contains(&it.parent));
        // The tree's roots are not stopped: a shell with job control would take that for the command's end.
        let children: Vec<u32> = cgroup
            .pids()
            .into_iter()
            .filter(|pid| !stopped.contains(pid) && is_child(pid))
            .collect();
        if children.is_empty() {
            break;
        }
        for pid in children {
            cgroup.signal(pid, Signal::STOP)?;
            stopped.insert(pid);
            tree.extend((!known.contains(&pid)).then_some(pid));
        }
    }
    if let Some(notice) = notice {
        cgroup.notify(&tree, notice);
    }
    // Parents go first, so that no script sees its step end and starts the next.
    tree.into_iter().try_for_each(|pid| cgroup.signal(pid, Signal::KILL).map(drop))
}
