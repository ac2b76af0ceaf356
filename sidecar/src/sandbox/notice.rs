//! Writes the notice: one line on the standard error of a command that is about to be ended.
//!
//! The sandbox shares that open file, so its flags are never changed. No write waits for room. A sandbox can still
//! keep the kernel's lock on a pipe or a socket, so the work is done on a thread that the caller can leave behind.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, StatxFlags, fcntl_getfl, open, statx};
use rustix::net::{AddressFamily, SendFlags, send, sockopt};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use sidecar_core::model::CgroupId;

use super::Cgroup;
use crate::kernel;

/// How long the caller waits for a write. One takes microseconds, unless the sandbox holds a lock.
const WRITE_TIMEOUT: Duration = Duration::from_millis(100);
/// The most writes under way on the host. Past that, no notice is written.
const MAX_WRITERS: usize = 16;
/// The most processes that are tried.
const MAX_PROCESSES: usize = 256;

/// The sandboxes with a write under way. Each may have one, so that it can hold up the caller only once.
static WRITING: Mutex<BTreeSet<CgroupId>> = Mutex::new(BTreeSet::new());

/// A sandbox's place in [`WRITING`].
struct Turn(CgroupId);

impl Turn {
    fn take(sandbox: CgroupId) -> Option<Self> {
        let mut writing = Self::all();
        (writing.len() < MAX_WRITERS && writing.insert(sandbox)).then(|| Self(sandbox))
    }

    fn all() -> MutexGuard<'static, BTreeSet<CgroupId>> {
        WRITING.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        Self::all().remove(&self.0);
    }
}

/// See [`Cgroup::notify`].
pub(super) fn write(cgroup: &Cgroup, pids: &[u32], line: &str) -> bool {
    let line = line.trim_end_matches('\n');
    let line = format!("{}\n", &line[..line.floor_char_boundary(libc::PIPE_BUF - 1)]);
    let Some(turn) = Turn::take(cgroup.id()) else { return false };
    let (cgroup, pids) = (cgroup.clone(), pids[..pids.len().min(MAX_PROCESSES)].to_vec());
    let (done, outcome) = mpsc::channel();
    let work = move || {
        let stream = pids.iter().find_map(|&pid| standard_error(&cgroup, pid));
        let written = stream.and_then(|(kind, file)| kind.write(file, line.as_bytes()).ok());
        drop(turn);
        let _ = done.send(written == Some(line.len()));
    };
    std::thread::Builder::new().name("notice".into()).spawn(work).is_ok()
        && outcome.recv_timeout(WRITE_TIMEOUT) == Ok(true)
}

/// A copy of the process's standard error, if it is in `cgroup` and that can take a notice.
fn standard_error(cgroup: &Cgroup, pid: u32) -> Option<(Stream, OwnedFd)> {
    // The pidfd comes first: should the pid be reused after the check, nothing is copied.
    let process = pidfd_open(Pid::from_raw(pid.try_into().ok()?)?, PidfdFlags::empty()).ok()?;
    if !cgroup.holds(pid) || !cgroup.exists() {
        return None;
    }
    // Closing a copy of a regular file could wait for a filesystem that the sandbox controls.
    Stream::at(CWD, &format!("/proc/{pid}/fd/2"))?;
    let file = pidfd_getfd(&process, libc::STDERR_FILENO, PidfdGetfdFlags::empty()).ok()?;
    let kind = Stream::at(&file, "")?;
    let is_writable = fcntl_getfl(&file).ok()?.intersects(OFlags::WRONLY | OFlags::RDWR);
    (is_writable && kind.suits(&file)).then_some((kind, file))
}

/// What a standard error can be.
#[derive(Clone, Copy)]
enum Stream {
    Pipe,
    Socket,
    /// The program's side of a pseudo-terminal.
    Pty,
    /// Another device, which may be a terminal.
    Device,
}

impl Stream {
    /// The kind of the file at `path`, from the kernel's cache: a FIFO's filesystem is asked nothing.
    fn at(folder: impl AsFd, path: &str) -> Option<Self> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let status = statx(folder, path, flags, StatxFlags::TYPE).ok()?;
        match FileType::from_raw_mode(status.stx_mode.into()) {
            FileType::Fifo => Some(Self::Pipe),
            FileType::Socket => Some(Self::Socket),
            FileType::CharacterDevice => match (status.stx_rdev_major, status.stx_rdev_minor) {
                (136..=143, _) => Some(Self::Pty),
                // What is written to a pseudo-terminal's master is typed at the program on its other side.
                (5, 2) | (2 | 128..=135, _) => None,
                _ => Some(Self::Device),
            },
            _ => None,
        }
    }

    fn suits(self, file: &OwnedFd) -> bool {
        // Sockets of other families, such as netlink, take what is written as a request to the kernel.
        let families = [AddressFamily::UNIX, AddressFamily::INET, AddressFamily::INET6];
        match self {
            Self::Pipe => true,
            Self::Socket => sockopt::socket_domain(file).is_ok_and(|it| families.contains(&it)),
            Self::Pty | Self::Device => file.is_terminal(),
        }
    }

    fn write(self, file: OwnedFd, line: &[u8]) -> io::Result<usize> {
        match self {
            // Opening the pipe anew would need its owner's rights, and for a FIFO its filesystem.
            Self::Pipe => {
                let (reader, mut writer) = io::pipe()?;
                writer.write_all(line)?;
                kernel::splice_now(reader.as_fd(), file.as_fd(), line.len())
            }
            Self::Socket => Ok(send(file, line, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?),
            Self::Pty => {
                let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
                match open(format!("/proc/self/fd/{}", file.as_raw_fd()), flags, Mode::empty()) {
                    Ok(own) => Ok(rustix::io::write(own, line)?),
                    // Without `CAP_DAC_OVERRIDE`, another user's terminal cannot be opened.
                    Err(_) => Self::Device.write(file, line),
                }
            }
            // `/dev/tty` and its like would lead to another terminal if they were opened here.
            Self::Device => {
                let mut polled = [PollFd::new(&file, PollFlags::OUT)];
                poll(&mut polled, Some(&Timespec::default()))?;
                if polled[0].revents() != PollFlags::OUT {
                    return Err(io::ErrorKind::WouldBlock.into());
                }
                Ok(rustix::io::write(&file, line)?)
            }
        }
    }
}
