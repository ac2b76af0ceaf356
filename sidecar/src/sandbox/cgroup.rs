//! One v2 cgroup and all below it: who is in it, and how it is frozen, thawed and killed.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use sidecar_core::model::{CgroupId, RunState, Runtime};

use super::files::or_empty;
use super::halt::Halt;
use super::mounts::Membership;
use super::trees::Trees;
use super::{Error, files, freezer, stats, twin};

/// An open cgroup. It works through its folder's descriptor, so it never acts on a later cgroup of
/// the same name. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Cgroup(Arc<Open>);

#[derive(Debug)]
struct Open {
    trees: Arc<Trees>,
    id: CgroupId,
    path: PathBuf,
    folder: OwnedFd,
    halt: Mutex<Halt>,
}

impl Cgroup {
    pub(super) fn new(trees: Arc<Trees>, path: PathBuf, folder: OwnedFd) -> Result<Self, Error> {
        let stat = rustix::fs::fstat(&folder).map_err(Error::io("open the cgroup", &path))?;
        let id = CgroupId(stat.st_ino);
        Ok(Self(Arc::new(Open { trees, id, path, folder, halt: Mutex::default() })))
    }

    /// The kernel's id for it.
    pub fn id(&self) -> CgroupId {
        self.0.id
    }

    /// Its path from the root of the v2 tree, such as `/docker/ID`.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// How far below the root it lies. The root's level is 0.
    pub fn level(&self) -> u32 {
        self.path().components().count() as u32 - 1
    }

    pub(super) fn trees(&self) -> &Trees {
        &self.0.trees
    }

    /// The folder of the v1 cgroup that holds the same processes in `controller`'s tree, on a hybrid host.
    pub(super) fn twin(&self, controller: &str) -> Option<PathBuf> {
        twin::find(self.trees().v1(controller)?, controller, self.path(), self.as_fd())
    }

    /// Whether the cgroup still exists.
    pub fn exists(&self) -> bool {
        !files::read_at(self, "cgroup.events").is_err_and(|error| files::is_gone(&error))
    }

    /// The processes in it and below it, sorted. None once it is gone.
    pub fn pids(&self) -> Vec<u32> {
        files::ids(self.as_fd(), "cgroup.procs").unwrap_or_default()
    }

    /// Whether the process `pid` lives at its path or below.
    pub fn holds(&self, pid: u32) -> bool {
        Membership::of(pid).is_ok_and(|of| of.is_within(self.path()))
    }

    /// Whether any process lives in it or below it.
    pub fn populated(&self) -> bool {
        self.state_in_v2() != Some(RunState::Stopped)
    }

    /// Whether its processes run. It is paused only once every one of them is frozen, by either freezer, or while
    /// its runtime [has halted](Self::set_halted) its workload. `None` if that cannot be read.
    pub fn known_state(&self) -> Option<RunState> {
        match self.known_state_in_kernel()? {
            RunState::Running if self.is_halted()? => Some(RunState::Paused),
            state => Some(state),
        }
    }

    /// Like [`Self::known_state`], but an unreadable state counts as running, never as contained or ended.
    pub fn state(&self) -> RunState {
        self.known_state().unwrap_or(RunState::Running)
    }

    /// Like [`Self::state`], but ignores a pause that only the runtime reports.
    pub fn state_in_kernel(&self) -> RunState {
        self.known_state_in_kernel().unwrap_or(RunState::Running)
    }

    fn known_state_in_kernel(&self) -> Option<RunState> {
        match self.state_in_v2()? {
            RunState::Running if self.is_frozen_in_v1()? || self.is_frozen_by_crun()? => {
                Some(RunState::Paused)
            }
            state => Some(state),
        }
    }

    fn is_frozen_in_v1(&self) -> Option<bool> {
        match self.v1_freezer() {
            Some(switch) => Some(or_empty(files::read(switch))?.trim() == "FROZEN"),
            // Finding the matching v1 cgroup needs free descriptors.
            None => {
                (self.trees().v1("freezer").is_none() || self.has_spare::<3>()).then_some(false)
            }
        }
    }

    /// Records which runtime reports having paused the workload, if any. This is believed only
    /// while little CPU is used.
    pub fn set_halted(&self, by: Option<Runtime>) {
        let mut halt = self.halt();
        match (by, *halt) {
            // If the CPU time cannot be read, no use is counted until the next measuring window.
            (Some(runtime), Halt::None) => {
                *halt = Halt::new(runtime, Instant::now(), self.cpu().unwrap_or(Duration::MAX))
            }
            (Some(_), _) => {}
            (None, _) => *halt = Halt::None,
        }
    }

    /// Notes that the workload was active in the last `span`, which may disprove the runtime's reported pause.
    pub fn note_work(&self, span: Duration) {
        self.halt().note_work(Instant::now(), span);
    }

    /// Stops believing the runtime's reported pause, until the runtime reports a resume.
    pub fn doubt_halt(&self) {
        *self.halt() = Halt::StillActive;
    }

    /// Whether the runtime has reported a pause through [`Self::set_halted`], believed or not.
    pub fn is_said_to_be_halted(&self) -> bool {
        *self.halt() != Halt::None
    }

    fn is_halted(&self) -> Option<bool> {
        Some(self.is_said_to_be_halted() && self.halt().holds(Instant::now(), self.cpu()?))
    }

    fn halt(&self) -> MutexGuard<'_, Halt> {
        self.0.halt.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn cpu(&self) -> Option<Duration> {
        let stat = or_empty(files::read_at(self, "cpu.stat"))?;
        Some(Duration::from_micros(stats::field(&stat, "usage_usec").unwrap_or(0)))
    }

    /// Under systemd, crun runs a container in a child cgroup, and freezes that.
    fn is_frozen_by_crun(&self) -> Option<bool> {
        let read = |file| or_empty(files::read_at(self, file));
        Some(
            self.path().extension().is_some_and(|kind| kind == "scope")
                && freezer::is_frozen(
                    self.as_fd(),
                    "container",
                    &read("container/cgroup.events")?,
                )?
                && files::children(self) == ["container"]
                && read("cgroup.procs")?.is_empty(),
        )
    }

    fn state_in_v2(&self) -> Option<RunState> {
        Some(match files::read_at(self, "cgroup.events") {
            Ok(events) if stats::field(&events, "populated") == Some(0) => RunState::Stopped,
            Ok(events) if freezer::is_frozen(self.as_fd(), ".", &events)? => RunState::Paused,
            Err(error) if files::is_gone(&error) => RunState::Stopped,
            Err(_) => return None,
            Ok(_) => RunState::Running,
        })
    }

    fn v1_freezer(&self) -> Option<PathBuf> {
        // v1 folders are found by path, and once this cgroup is gone a new one may have that path.
        Some(self.twin("freezer").filter(|_| self.exists())?.join("freezer.state"))
    }

    /// Asks the kernel to freeze the cgroup. [`Self::state`] shows when the freeze is complete.
    pub fn freeze(&self) -> Result<(), Error> {
        refuse_own(self.path())?;
        self.set("cgroup.freeze", "1", "freeze")
    }

    /// Undoes its own freezers, v2 and v1. It stays frozen if a cgroup above it is.
    pub fn thaw(&self) -> Result<(), Error> {
        self.set("cgroup.freeze", "0", "thaw")?;
        if self.is_frozen_by_crun() == Some(true) {
            self.set("container/cgroup.freeze", "0", "thaw")?;
        }
        self.thaw_v1()
    }

    fn thaw_v1(&self) -> Result<(), Error> {
        let Some(switch) = self.v1_freezer() else { return Ok(()) };
        match files::write(&switch, "THAWED") {
            Err(error) if !files::is_gone(&error) => Err(Error::io("thaw", switch)(error)),
            _ => Ok(()),
        }
    }

    /// Sends SIGKILL to every process, frozen or not. [`Self::populated`] shows when they have ended.
    pub fn kill(&self) -> Result<(), Error> {
        refuse_own(self.path())?;
        self.set("cgroup.kill", "1", "kill")?;
        // The v1 freezer holds back even SIGKILL. With that pending, a thawed process runs no more of its own code.
        self.thaw_v1()
    }

    /// Signals `pid` if it lives in this cgroup or below it, and says whether it did.
    pub fn signal(&self, pid: u32, signal: Signal) -> Result<bool, Error> {
        let Some(target) = i32::try_from(pid).ok().and_then(Pid::from_raw) else {
            return Ok(false);
        };
        // The pidfd comes first: should the pid be reused after the check, the signal goes nowhere.
        let sent = pidfd_open(target, PidfdFlags::empty()).and_then(|process| {
            if self.holds(pid) && self.exists() {
                pidfd_send_signal(process, signal)
            } else {
                Err(Errno::SRCH)
            }
        });
        match sent {
            Ok(()) => Ok(true),
            // The last two are the kernel's answers for the id of a thread.
            Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => Ok(false),
            Err(error) => Err(Error::io("signal a process in", self.path())(error)),
        }
    }

    /// Whether the two descriptors that [`Self::signal`] needs are available.
    pub fn can_signal(&self) -> bool {
        self.has_spare::<2>()
    }

    fn has_spare<const DESCRIPTORS: usize>(&self) -> bool {
        let spare = [(); DESCRIPTORS].map(|()| self.0.folder.try_clone());
        spare.iter().all(Result::is_ok)
    }

    fn set(&self, file: &str, value: &str, doing: &'static str) -> Result<(), Error> {
        files::write_at(self, file, value).map_err(|error| match files::is_gone(&error) {
            true => Error::Missing(self.path().into()),
            false => Error::io(doing, self.path())(error),
        })
    }
}

/// Fails if this process is in the cgroup at `path`. It asks the kernel each time, since a process can be moved.
pub(super) fn refuse_own(path: &Path) -> Result<(), Error> {
    let own = Membership::of("self").map_err(Error::io("read", "/proc/self/cgroup"))?;
    if own.is_within(path) { Err(Error::Own(path.into())) } else { Ok(()) }
}

impl AsFd for Cgroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.folder.as_fd()
    }
}
