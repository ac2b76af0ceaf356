//! The thread that keeps the archive up to date, and tries again after a failure.

use std::mem;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::{Shared, lock, stats};
use crate::output::journal::archive::Archive;
use crate::output::journal::error::{At, Error};

/// How long closing the log waits for the last checkpoint to be copied.
const GRACE: Duration = Duration::from_secs(3);
const FIRST_RETRY: Duration = Duration::from_secs(1);

/// Wakes the archiver.
#[derive(Default)]
pub struct Wakeup {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    running: bool,
    rung: bool,
    stopping: bool,
}

impl Wakeup {
    pub fn ring(&self) {
        lock(&self.state).rung = true;
        self.changed.notify_all();
    }

    /// Asks for a last round. A store that hangs must not hold up the daemon's exit, so the wait is short.
    pub fn stop(&self) {
        let mut state = lock(&self.state);
        state.stopping = true;
        self.changed.notify_all();
        drop(self.changed.wait_timeout_while(state, GRACE, |state| state.running));
    }
}

pub struct Archiver {
    shared: Arc<Shared>,
    archive: Archive,
    every: Duration,
}

impl Archiver {
    pub fn new(shared: &Arc<Shared>, origin: &str) -> Option<Self> {
        let settings = shared.settings.archive.as_ref()?;
        let archive = Archive::new(&shared.layout, settings, origin);
        lock(&shared.health).counts.archived_size = Some(archive.size());
        Some(Self { shared: shared.clone(), archive, every: settings.every.0 })
    }

    pub fn start(self) -> Result<(), Error> {
        let shared = self.shared.clone();
        let thread = std::thread::Builder::new().name("log-archiver".into());
        let mut state = lock(&shared.wakeup.state);
        thread.spawn(move || self.run()).at("start a thread for", &shared.layout.log)?;
        state.running = true;
        Ok(())
    }

    fn run(mut self) {
        let (wakeup, health) = (&self.shared.wakeup, &self.shared.health);
        let (mut stopping, mut retry) = (false, FIRST_RETRY);
        loop {
            let head = self.shared.checkpoint.borrow().clone();
            let watchdog = &self.shared.archiving;
            let progress = |size| {
                lock(health).counts.archived_size = Some(size);
                watchdog.start();
            };
            let error = watchdog.time(|| {
                // Files that have replaced the log must not get into its archive, where nothing is overwritten.
                if !lock(&self.shared.segment).is_in_place() {
                    return Some("the log's files are not in place".into());
                }
                self.archive
                    .catch_up(head.as_deref(), progress)
                    .err()
                    .map(|error| error.to_string())
            });
            let before = mem::replace(&mut lock(health).counts.archive_error, error.clone());
            stats::announce("archiving the log", before, error.as_ref());
            if stopping {
                break;
            }
            let failed = error.is_some();
            let wait = if failed { retry.min(self.every) } else { self.every };
            retry = if failed { wait * 2 } else { FIRST_RETRY };
            let calm = |state: &mut State| !state.stopping && (failed || !state.rung);
            let woken = wakeup.changed.wait_timeout_while(lock(&wakeup.state), wait, calm);
            let (mut state, _) = woken.unwrap_or_else(PoisonError::into_inner);
            (state.rung, stopping) = (false, state.stopping);
        }
        lock(&wakeup.state).running = false;
        wakeup.changed.notify_all();
    }
}
