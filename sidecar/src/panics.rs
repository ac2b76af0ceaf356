//! Keeps a panic in one task from ending containment, or from going unnoticed.

use std::backtrace::Backtrace;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// The most panics that are reported individually.
const MAX_REPORTED: u64 = 16;
/// How long a task that panicked waits for its next start.
const REST: Duration = Duration::from_secs(1);

/// How many panics there have been, and those that the daemon has yet to log.
static PANICS: Mutex<(u64, Vec<String>)> = Mutex::new((0, Vec::new()));

/// Installs a hook that queues every later panic, on any thread, for [`take`].
pub fn collect() {
    panic::set_hook(Box::new(move |panic| {
        let mut panics = PANICS.lock().unwrap_or_else(PoisonError::into_inner);
        panics.0 += 1;
        if panics.0 <= MAX_REPORTED {
            let thread = std::thread::current();
            let place = panic.location().map_or(String::new(), |place| format!(" at {place}"));
            let what = panic.payload_as_str().unwrap_or("no reason was given");
            panics.1.push(format!("{} panicked{place}: {what}", thread.name().unwrap_or("a task")));
            drop(panics);
            // The usual hook would wait for standard error, which nobody may be reading.
            tracing::error!("{panic}\n{}", Backtrace::capture());
        }
    }));
}

/// The panics since the last call.
pub fn take() -> Vec<String> {
    std::mem::take(&mut PANICS.lock().unwrap_or_else(PoisonError::into_inner).1)
}

/// Runs `work`. `None` if it panicked.
pub fn survive<T>(work: impl FnOnce() -> T) -> Option<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).ok()
}

/// Spawns the task that `start` makes, and a new one whenever that panics.
pub fn supervise<F: Future<Output = ()> + Send + 'static>(start: impl Fn() -> F + Send + 'static) {
    tokio::spawn(async move {
        while tokio::spawn(start()).await.is_err_and(|error| error.is_panic()) {
            tokio::time::sleep(REST).await;
        }
    });
}

/// In a debug build, panics once if a test has made the file `name` in the folder `SIDECAR_PANICS`.
#[inline(always)]
pub fn if_a_test_asks(name: &str) {
    use std::path::PathBuf;
    use std::sync::LazyLock;
    static FOLDER: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| std::env::var_os("SIDECAR_PANICS").map(PathBuf::from));
    if cfg!(debug_assertions)
        && FOLDER.as_ref().is_some_and(|folder| std::fs::remove_file(folder.join(name)).is_ok())
    {
        panic!("a test asked for a panic in {name}");
    }
}
