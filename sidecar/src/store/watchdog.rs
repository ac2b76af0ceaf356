//! Timers for threads that wait on the disk.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A write that is synced counts as stalled after this long.
pub const SYNC_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a file must be missing before it is restored. Restoring it sooner would break an `rm -r` or `mv` in
/// progress.
pub const RESTORE_DELAY: Duration = Duration::from_secs(2);

/// Lets one thread see that another is stuck. A write to a dead disk does not fail: it never returns.
#[derive(Debug, Default)]
pub struct Watchdog(Mutex<Option<Instant>>);

impl Watchdog {
    fn since(&self) -> MutexGuard<'_, Option<Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts the timer, or starts it again after progress.
    pub fn start(&self) {
        *self.since() = Some(Instant::now());
    }

    /// Stops the timer, while the thread has nothing to do.
    pub fn stop(&self) {
        *self.since() = None;
    }

    /// Runs `work` under the timer.
    pub fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        self.start();
        let result = work();
        self.stop();
        result
    }

    /// Says that `what` has stalled, if the timer has run for `timeout`.
    pub fn stall(&self, what: &str, timeout: Duration) -> Option<String> {
        let waited = self.since().map(|since| since.elapsed()).filter(|&time| time >= timeout)?;
        Some(format!("{what} has stalled for {} s", waited.as_secs()))
    }
}

/// Tells whether a condition has held at every look for some time.
#[derive(Debug, Default)]
pub struct Debounce(Option<Instant>);

impl Debounce {
    /// Records whether the condition `holds` now, and returns whether it has held for `delay`.
    pub fn has_held(&mut self, holds: bool, delay: Duration) -> bool {
        self.0 = holds.then(|| self.0.unwrap_or_else(Instant::now));
        self.0.is_some_and(|since| since.elapsed() >= delay)
    }
}
