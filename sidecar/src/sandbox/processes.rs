//! Reads `/proc` for single processes in a sandbox.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat2};
use rustix::net::{Shutdown, shutdown, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::mounts::{self, Membership};
use super::{Cgroup, files};

/// The most processes, descriptors or folders that one search looks at.
const MAX_EXAMINED: usize = 256;
/// The parent of all kernel threads.
const KTHREADD: u32 = 2;

/// The path of the v2 cgroup that the process `pid` is in.
pub fn cgroup_of(pid: u32) -> Option<PathBuf> {
    Some(Membership::of(pid).ok()?.v2()?.into())
}

fn started(pid: u32) -> Option<Duration> {
    let stat = files::read(format!("/proc/{pid}/stat")).ok()?;
    let ticks: u64 = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()?;
    Some(Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64))
}

fn parent(pid: u32) -> Option<u32> {
    let stat = files::read(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
}

impl Cgroup {
    /// Whether the cgroup holds the process `pid`, and otherwise only its descendants and KVM's kernel threads.
    pub fn holds_only(&self, pid: u32) -> bool {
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
        let oldest = self.pids().into_iter().take(MAX_EXAMINED).filter_map(started).min();
        oldest.map_or(Duration::ZERO, |oldest| now.saturating_sub(oldest))
    }

    /// The first of `folders` with an entry called `name`, as seen by the process `pid` or another in this cgroup.
    pub fn first_holding<'a>(
        &self,
        pid: u32,
        folders: &[&'a Path],
        name: &str,
    ) -> Option<&'a Path> {
        let is_member = cgroup_of(pid).is_some_and(|path| path.starts_with(self.path()));
        let pid = if is_member { pid } else { *self.pids().first()? };
        let mountinfo = files::read(format!("/proc/{pid}/mountinfo")).ok()?;
        let remote: Vec<_> = mounts::parse(&mountinfo).filter(mounts::Mount::is_remote).collect();
        let root = open(format!("/proc/{pid}/root"), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
            .ok()?;
        let holds = |folder: &&Path| {
            let (entry, flags) =
                (folder.join(name), OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC);
            !remote.iter().any(|mount| entry.starts_with(&mount.point))
                && openat2(
                    &root,
                    entry,
                    flags,
                    Mode::empty(),
                    ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS,
                )
                .is_ok()
        };
        folders.iter().copied().take(MAX_EXAMINED).find(holds)
    }

    /// Shuts down the socket with this cookie, if the process `pid` has it and is in this cgroup.
    pub fn shut_socket(&self, pid: u32, cookie: u64) -> Option<()> {
        let process = pidfd_open(Pid::from_raw(pid.try_into().ok()?)?, PidfdFlags::empty()).ok()?;
        cgroup_of(pid).filter(|path| path.starts_with(self.path()))?;
        let entries =
            std::fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten().take(MAX_EXAMINED);
        // Closing a copy of any other descriptor could wait for a filesystem that the sandbox controls.
        let sockets = entries.filter(|entry| {
            entry
                .path()
                .read_link()
                .is_ok_and(|target| target.to_string_lossy().starts_with("socket:"))
        });
        let mut copies = sockets.filter_map(|entry| {
            pidfd_getfd(
                &process,
                entry.file_name().to_str()?.parse().ok()?,
                PidfdGetfdFlags::empty(),
            )
            .ok()
        });
        shutdown(
            copies.find(|socket| sockopt::socket_cookie(socket) == Ok(cookie))?,
            Shutdown::Both,
        )
        .ok()
    }
}
