//! Saves files from a thread of its own, and tries each again until it is saved or a newer version replaces it.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::store::{Lock, RESTORE_DELAY, SYNC_TIMEOUT, Watchdog};

const RETRY: Duration = Duration::from_secs(1);

type Save = Box<dyn Fn() -> Result<(), String> + Send>;

/// A queue of saves. At most one waits for each key, so the number of keys bounds the queue.
pub struct Saver<K> {
    shared: Arc<Shared<K>>,
    thread: JoinHandle<()>,
}

struct Shared<K> {
    /// What it saves, such as "the breakers".
    what: &'static str,
    state: Mutex<State<K>>,
    changed: Condvar,
    watchdog: Watchdog,
}

struct State<K> {
    /// Each save, and when it is to be tried.
    waiting: BTreeMap<K, (Instant, Save)>,
    /// Why the last try for each key failed, until one succeeds.
    errors: BTreeMap<K, String>,
    failures: u64,
    is_stopping: bool,
}

impl<K: Ord + Clone + Send + 'static> Saver<K> {
    pub fn start(what: &'static str, lock: Lock) -> io::Result<Self> {
        let (waiting, errors) = Default::default();
        let shared = Arc::new(Shared {
            what,
            state: Mutex::new(State { waiting, errors, failures: 0, is_stopping: false }),
            changed: Condvar::new(),
            watchdog: Watchdog::default(),
        });
        let theirs = Arc::clone(&shared);
        let thread = std::thread::Builder::new().name("saver".into());
        Ok(Self { shared, thread: thread.spawn(move || theirs.run(&lock))? })
    }

    /// Queues `save`, replacing any save that is queued for `key`.
    pub fn submit(&self, key: K, save: impl Fn() -> Result<(), String> + Send + 'static) {
        self.shared.state().waiting.insert(key, (Instant::now(), Box::new(save)));
        self.shared.changed.notify_one();
    }

    fn stall(&self) -> Option<String> {
        self.shared.watchdog.stall(&format!("saving {}", self.shared.what), SYNC_TIMEOUT)
    }

    /// Why something is not saved, if that is so.
    pub fn problem(&self) -> Option<String> {
        self.stall().or_else(|| {
            let state = self.shared.state();
            let first = state.errors.values().next()?;
            Some(match state.errors.len() - 1 {
                0 => first.clone(),
                more => format!("{first}; {more} more of {} are not saved", self.shared.what),
            })
        })
    }

    /// How many tries have failed.
    pub fn failures(&self) -> u64 {
        self.shared.state().failures
    }

    /// Tries each queued save once more, and reports what is left unsaved. Returns early if the thread has stalled.
    pub fn finish(&self) -> Option<String> {
        self.shared.state().is_stopping = true;
        self.shared.changed.notify_one();
        while !self.thread.is_finished() && self.stall().is_none() {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.problem()
    }
}

impl<K> Drop for Saver<K> {
    fn drop(&mut self) {
        self.shared.state().is_stopping = true;
        self.shared.changed.notify_one();
    }
}

impl<K> Shared<K> {
    fn state(&self) -> MutexGuard<'_, State<K>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<K: Ord + Clone> Shared<K> {
    fn run(&self, lock: &Lock) {
        while let Some((key, save, is_last_try)) = self.next() {
            let delay = if is_last_try { Duration::ZERO } else { RESTORE_DELAY };
            let result = self.watchdog.time(|| {
                lock.renew(delay)?;
                crate::panics::survive(&save)
                    .unwrap_or_else(|| Err(format!("saving {} panicked", self.what)))
            });
            let mut state = self.state();
            let was_healthy = state.errors.is_empty();
            if let Err(error) = &result {
                state.failures += 1;
                state.errors.insert(key.clone(), error.clone());
                if !is_last_try {
                    state.waiting.entry(key).or_insert((Instant::now() + RETRY, save));
                }
            } else {
                state.errors.remove(&key);
            }
            let is_healthy = state.errors.is_empty();
            drop(state);
            match result {
                Err(error) if was_healthy => tracing::error!("{error}"),
                Ok(()) if is_healthy && !was_healthy => {
                    tracing::info!("saving {} works again", self.what);
                }
                _ => {}
            }
        }
    }

    /// Waits for the save that is due first, and says whether this is its last try. `None` once stopping with none
    /// left.
    fn next(&self) -> Option<(K, Save, bool)> {
        let mut state = self.state();
        loop {
            let first = state.waiting.iter().min_by_key(|(_, (due, _))| *due);
            let first = first.map(|(key, (due, _))| (key.clone(), *due));
            let wait = match first {
                Some((key, due)) if state.is_stopping || due <= Instant::now() => {
                    let (_, save) = state.waiting.remove(&key)?;
                    return Some((key, save, state.is_stopping));
                }
                Some((_, due)) => due.saturating_duration_since(Instant::now()),
                None if state.is_stopping => return None,
                None => Duration::MAX,
            };
            state =
                self.changed.wait_timeout(state, wait).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}
