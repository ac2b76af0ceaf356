//! The thread that checks the state folder each second, so that the event loop never has to.
//!
//! It restores a missing lock or control socket, detects missing saved files, resets permissions that have been
//! widened, and reads the inbox of baseline changes.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::api::control::SocketFile;
use crate::store::baselines::{self, Change};
use crate::store::{Debounce, FileId, Lock, RESTORE_DELAY, SYNC_TIMEOUT, Watchdog, breakers};

const INTERVAL: Duration = Duration::from_secs(1);
/// The most changes that have been read from the inbox and are not yet saved. The rest wait there.
const MAX_CHANGES: usize = 128;

/// The daemon's handle on the thread, which ends when this is dropped.
pub struct FolderCheck {
    shared: Arc<Shared>,
    /// Changes to baselines, each with its file in the inbox, which is to be removed once the change is saved.
    pub changes: Receiver<(PathBuf, Change)>,
    stop: Option<Sender<()>>,
    thread: JoinHandle<()>,
}

#[derive(Default)]
struct Shared {
    watchdog: Watchdog,
    problem: Mutex<Option<String>>,
    /// What was last found open to other users, until that is logged.
    exposure: Mutex<Option<String>>,
    /// Set while any breaker is open, so that their file must exist.
    has_breakers: AtomicBool,
    /// Set when saved files are gone.
    must_save_all: AtomicBool,
}

struct Worker {
    shared: Arc<Shared>,
    lock: Lock,
    renewals: u64,
    socket: SocketFile,
    baselines: Option<FileId>,
    missing: Debounce,
    /// The path and mode that were still too permissive after the last attempt to restrict them.
    unclosable: Option<(PathBuf, u32)>,
    changes: Sender<(PathBuf, Change)>,
    /// The files of the inbox that the daemon has been given.
    delivered: BTreeSet<PathBuf>,
}

impl FolderCheck {
    pub fn start(lock: Lock, socket: SocketFile) -> io::Result<Self> {
        let (shared, (sender, changes)) = (Arc::<Shared>::default(), mpsc::channel());
        let (stop, stopped) = mpsc::channel();
        let worker = Worker {
            shared: Arc::clone(&shared),
            baselines: FileId::at(&baselines::folder(lock.state_dir())),
            lock,
            renewals: 0,
            socket,
            missing: Debounce::default(),
            unclosable: None,
            changes: sender,
            delivered: BTreeSet::new(),
        };
        let thread = std::thread::Builder::new().name("state".into());
        let thread = thread.spawn(move || worker.run(&stopped))?;
        Ok(Self { shared, changes, stop: Some(stop), thread })
    }

    fn stall(&self) -> Option<String> {
        self.shared.watchdog.stall("reading the state folder", SYNC_TIMEOUT)
    }

    /// What is wrong with the state folder.
    pub fn problem(&self) -> Option<String> {
        self.stall().or_else(|| self.shared.problem.lock().ok()?.clone())
    }

    /// What has been found open to other users since the last call, and what was done.
    pub fn take_exposure(&self) -> Option<String> {
        self.shared.exposure.lock().ok()?.take()
    }

    pub fn expect_breakers(&self, any_is_open: bool) {
        self.shared.has_breakers.store(any_is_open, Relaxed);
    }

    /// Whether saved files have been found missing since the last call.
    pub fn take_must_save_all(&self) -> bool {
        self.shared.must_save_all.swap(false, Relaxed)
    }

    /// Makes the thread run a last check and remove the control socket. Returns early if the thread has stalled.
    pub fn finish(&mut self) {
        self.stop = None;
        while !self.thread.is_finished() && self.stall().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl Drop for FolderCheck {
    fn drop(&mut self) {
        self.finish();
    }
}

impl Worker {
    fn run(mut self, stopped: &Receiver<()>) {
        let shared = Arc::clone(&self.shared);
        loop {
            let problem = shared.watchdog.time(|| {
                let look = || {
                    self.check(RESTORE_DELAY)?;
                    self.close_exposed();
                    self.read_inbox()
                };
                crate::panics::survive(look).and_then(Result::err)
            });
            *shared.problem.lock().unwrap_or_else(PoisonError::into_inner) = problem;
            if stopped.recv_timeout(INTERVAL) != Err(RecvTimeoutError::Timeout) {
                break;
            }
        }
        shared.watchdog.time(|| {
            let _ = self.check(Duration::ZERO);
            drop(self);
        });
    }

    /// Restores what has been missing for `delay`.
    fn check(&mut self, delay: Duration) -> Result<(), String> {
        let renewals = self.lock.renew(delay)?;
        let state_dir = self.lock.state_dir();
        let (folder, breakers) = (baselines::folder(state_dir), breakers::path(state_dir));
        let missing = if !self.socket.is_in_place() {
            Some(self.socket.path())
        } else if FileId::at(&folder) != self.baselines {
            Some(folder.clone())
        } else {
            None
        };
        // The breakers' first save may be in progress, so a missing file is not yet a problem.
        let lacks_breakers = self.shared.has_breakers.load(Relaxed) && !breakers.exists();
        let is_due = self.missing.has_held(missing.is_some() || lacks_breakers, delay);
        if !is_due && renewals == self.renewals {
            return missing.map_or(Ok(()), |path| {
                Err(format!("{} was deleted, moved or replaced", path.display()))
            });
        }
        if missing.is_some() {
            self.lock.restrict_again();
        }
        let found = FileId::at(&folder);
        if lacks_breakers || found != self.baselines || renewals != self.renewals {
            self.shared.must_save_all.store(true, Relaxed);
        }
        (self.baselines, self.renewals) = (found, renewals);
        if !self.socket.is_in_place() {
            self.socket.bind().map_err(|error| {
                format!("cannot make the control socket {}: {error}", self.socket.path().display())
            })?;
        }
        self.missing = Debounce::default();
        Ok(())
    }

    fn find_exposed(&self) -> Option<(PathBuf, u32)> {
        self.lock.find_exposed().or_else(|| {
            let socket = self.socket.path();
            let mode = socket.symlink_metadata().ok()?.permissions().mode() & 0o777;
            (mode & 0o077 != 0).then_some((socket, mode))
        })
    }

    /// Resets permissions that have been widened. A path that cannot be fixed is reported once.
    fn close_exposed(&mut self) {
        let found = self.find_exposed();
        let is_known = self.unclosable.take().is_some_and(|last| Some(last) == found);
        let Some((path, mode)) = found else { return };
        let failure = self.lock.close_again();
        if self.socket.is_in_place() {
            let _ = fs::set_permissions(self.socket.path(), Permissions::from_mode(0o600));
        }
        self.unclosable = self.find_exposed();
        if is_known && self.unclosable.is_some() {
            return;
        }
        let done = failure.unwrap_or_else(|| match self.unclosable {
            None => "the state folder is closed again".into(),
            Some(_) => "the state folder did not stay closed".into(),
        });
        let advice = match path.ends_with("log.key") {
            true => "; if others could reach the key, run `sidecar log rotate-key`",
            false => "",
        };
        let message = format!(
            "{} was open to other users, with mode {mode:04o}; {done}{advice}",
            path.display()
        );
        *self.shared.exposure.lock().unwrap_or_else(PoisonError::into_inner) = Some(message);
    }

    fn read_inbox(&mut self) -> Result<(), String> {
        let waiting =
            baselines::list_inbox(self.lock.state_dir()).map_err(|error| error.to_string())?;
        self.delivered.retain(|path| waiting.binary_search(path).is_ok());
        for path in waiting {
            if self.delivered.len() == MAX_CHANGES || self.delivered.contains(&path) {
                continue;
            }
            self.delivered.insert(path.clone());
            match baselines::read_change(&path) {
                Ok(change) => drop(self.changes.send((path, change))),
                Err(error) if error.lacks_descriptors() => {
                    self.delivered.remove(&path);
                }
                Err(error) => tracing::error!("{error}"),
            }
        }
        Ok(())
    }
}
