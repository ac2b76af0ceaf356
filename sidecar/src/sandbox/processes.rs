//! Reads `/proc` for single processes in a sandbox.

use std::fs::{DirEntry, read_dir};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat2};
use rustix::net::{Shutdown, shutdown, sockopt};
use rustix::param::clock_ticks_per_second;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::mounts::{self, Membership};
use super::stats::ProcessStat;
use super::{Cgroup, files, notice};

/// The most processes, descriptors or folders that one search looks at.
const MAX_EXAMINED: usize = 256;
/// The parent of all kernel threads.
const KTHREADD: u32 = 2;

/// The path of the v2 cgroup that the process `pid` is in.
pub fn cgroup_of(pid: u32) -> Option<PathBuf> {
    Some(Membership::of(pid).ok()?.v2()?.into())
}

/// Opens `path` as the process `pid` sees it. The sandbox can put a symlink on the way, which must not lead to the host.
pub(super) fn open_in_root(pid: u32, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let usual = OFlags::PATH | OFlags::CLOEXEC;
    let root = open(format!("/proc/{pid}/root"), usual, Mode::empty())?;
    let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
    openat2(root, path, usual | flags, Mode::empty(), resolve)
}

impl Cgroup {
    /// Whether the cgroup holds the process `pid`, and otherwise only its descendants and KVM's kernel threads.
    pub fn holds_only(&self, pid: u32) -> bool {
        let parent = |pid| Some(ProcessStat::read(pid)?.parent);
        let is_its = |&member: &u32| {
            let mut line = std::iter::successors(Some(member), |&child| parent(child));
            let found = line.by_ref().take(MAX_EXAMINED).any(|one| one == pid || one == KTHREADD);
            // A process that has just ended has no parent.
            found || parent(member).is_none()
        };
        let members = self.pids();
        members.contains(&pid) && members.iter().all(is_its)
    }

    /// How long its oldest process has run.
    pub fn age(&self) -> Duration {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
        let now = Duration::new(now.tv_sec as u64, now.tv_nsec as u32);
        let members = self.pids().into_iter().take(MAX_EXAMINED).filter_map(ProcessStat::read);
        let Some(ticks) = members.map(|member| member.started).min() else { return Duration::ZERO };
        now.saturating_sub(Duration::from_secs_f64(ticks as f64 / clock_ticks_per_second() as f64))
    }

    /// The first of `folders` with an entry called `name`, as seen by the process `pid` or another in this cgroup.
    pub fn first_holding<'a>(
        &self,
        pid: u32,
        folders: &[&'a Path],
        name: &str,
    ) -> Option<&'a Path> {
        let pid = if self.holds(pid) { pid } else { *self.pids().first()? };
        let mountinfo = files::read(format!("/proc/{pid}/mountinfo")).ok()?;
        let remote: Vec<_> = mounts::parse(&mountinfo).filter(mounts::Mount::is_remote).collect();
        let holds = |folder: &&Path| {
            let entry = folder.join(name);
            !remote.iter().any(|mount| entry.starts_with(&mount.point))
                && open_in_root(pid, &entry, OFlags::NOFOLLOW).is_ok()
        };
        folders.iter().copied().take(MAX_EXAMINED).find(holds)
    }

    /// Writes `line` and a newline to the standard error of the first of `pids` that is in this cgroup and has a pipe,
    /// a socket or a terminal there. Says whether all of it was written, and never waits for room.
    pub fn notify(&self, pids: &[u32], line: &str) -> bool {
        notice::write(self, pids, line)
    }

    /// Shuts down the socket with this cookie, if the process `pid` has it and is in this cgroup.
    pub fn shut_socket(&self, pid: u32, cookie: u64) -> Option<()> {
        let process = pidfd_open(Pid::from_raw(pid.try_into().ok()?)?, PidfdFlags::empty()).ok()?;
        if !self.holds(pid) {
            return None;
        }
        let copy_socket = |entry: DirEntry| {
            // Closing a copy of any other descriptor could wait for a filesystem that the sandbox controls.
            entry.path().read_link().ok()?.to_str()?.strip_prefix("socket:")?;
            let number = entry.file_name().to_str()?.parse().ok()?;
            pidfd_getfd(&process, number, PidfdGetfdFlags::empty()).ok()
        };
        let entries = read_dir(format!("/proc/{pid}/fd")).ok()?.flatten().take(MAX_EXAMINED);
        let mut sockets = entries.filter_map(copy_socket);
        let socket = sockets.find(|socket| sockopt::socket_cookie(socket) == Ok(cookie))?;
        shutdown(socket, Shutdown::Both).ok()
    }
}
