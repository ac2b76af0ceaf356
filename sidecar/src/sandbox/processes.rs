//! Reads `/proc` for single processes in a sandbox.

use std::fs::{DirEntry, File, read_dir};
use std::io::Read;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, open, openat2};
use rustix::net::{Shutdown, shutdown, sockopt};
use rustix::param::clock_ticks_per_second;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::mounts::{self, Membership};
use super::stats::ProcessStat;
use super::{Cgroup, files, notice};

/// The most processes, descriptors or folders that one search looks at.
const MAX_EXAMINED: usize = 256;
const MAX_SCRIPT_BYTES: i64 = 256 << 10;
const MAX_ANCESTORS: usize = 16;
const MAX_ENVIRONMENT_BYTES: u64 = 1 << 20;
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

    /// The process `pid` or else another in this cgroup, and its mounts that could keep a reader waiting.
    fn view_of(&self, pid: u32) -> Option<(u32, Vec<PathBuf>)> {
        let view = |pid: u32| {
            let mountinfo = files::read(format!("/proc/{pid}/mountinfo")).ok()?;
            let remote = mounts::parse(&mountinfo).filter(mounts::Mount::is_remote);
            Some((pid, remote.map(|mount| mount.point).collect()))
        };
        self.holds(pid).then(|| view(pid)).flatten().or_else(|| view(*self.pids().first()?))
    }

    /// The content of the small regular file at `path`, as seen by the process `pid` or another in this cgroup.
    pub fn read_script(&self, pid: u32, path: &Path) -> Option<Vec<u8>> {
        let (pid, remote) = self.view_of(pid)?;
        let climbs = path.components().any(|part| part == std::path::Component::ParentDir);
        if climbs || remote.iter().any(|point| path.starts_with(point)) {
            return None;
        }
        let found = open_in_root(pid, path, OFlags::NOFOLLOW).ok()?;
        let about = rustix::fs::fstat(&found).ok()?;
        // The kernel's own files, some of which block or lose what is read, have no blocks.
        let is_plain = FileType::from_raw_mode(about.st_mode).is_file() && about.st_blocks > 0;
        if !is_plain || about.st_size > MAX_SCRIPT_BYTES {
            return None;
        }
        // Without `NONBLOCK`, a lease that the sandbox holds on the file would keep the open waiting.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file =
            open(format!("/proc/self/fd/{}", found.as_raw_fd()), flags, Mode::empty()).ok()?;
        let mut content = Vec::new();
        File::from(file).take(MAX_SCRIPT_BYTES as u64).read_to_end(&mut content).ok()?;
        Some(content)
    }

    /// The environments with which its process `pid`, and that one's ancestors in it, were started.
    pub fn environments(&self, pid: u32) -> impl Iterator<Item = Vec<u8>> {
        let line =
            std::iter::successors(Some(pid), |&child| Some(ProcessStat::read(child)?.parent));
        // The file stays with the process that it was opened for, so the check after it holds whatever a pid becomes.
        let open =
            |pid| File::open(format!("/proc/{pid}/environ")).ok().filter(|_| self.holds(pid));
        line.take(MAX_ANCESTORS).map_while(open).map(|file| {
            let mut environment = Vec::new();
            let _ = file.take(MAX_ENVIRONMENT_BYTES).read_to_end(&mut environment);
            environment
        })
    }

    /// The first of `folders` with an entry called `name`, as seen by the process `pid` or another in this cgroup.
    pub fn first_holding<'a>(
        &self,
        pid: u32,
        folders: &[&'a Path],
        name: &str,
    ) -> Option<&'a Path> {
        let (pid, remote) = self.view_of(pid)?;
        let holds = |folder: &&Path| {
            let entry = folder.join(name);
            !remote.iter().any(|point| entry.starts_with(point))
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
