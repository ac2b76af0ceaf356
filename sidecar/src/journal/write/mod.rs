//! Writing the log.
//!
//! Callers put entries in a `queue`. The `writer` thread chains them and hands them to the kernel. The `sealer`
//! thread does all that waits for the disk: syncs, checkpoints, key rotation and retention.

mod archiver;
mod budget;
mod losses;
mod queue;
mod recover;
mod retention;
mod rotation;
mod sealer;
mod segment;
mod stats;
mod writer;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use jiff::Timestamp;
pub use rotation::{open_as_found, rotate_key};
pub use stats::Stats;
use tokio::sync::watch;

use self::archiver::{Archiver, Bell};
use self::queue::Queue;
use self::sealer::{Desk, Sealer};
use self::stats::Health;
use self::writer::Writer;
use super::checkpoint::Checkpoint;
use super::error::{At, Error};
use super::layout::Layout;
use crate::config::LogSettings;
use crate::model::{Body, DaemonRecord, Entry};

/// What the handle and the threads share.
struct Shared {
    layout: Layout,
    settings: LogSettings,
    queue: Queue,
    desk: Desk,
    bell: Bell,
    health: Mutex<Health>,
    has_failed: AtomicBool,
    /// How many of the entries that the queue accepted the writer has dealt with.
    handled: watch::Sender<u64>,
    checkpoint: watch::Sender<Option<Arc<Checkpoint>>>,
}

impl Shared {
    /// After a panic nothing more is written, since the chain could be wrong, and nobody may wait for it.
    fn give_up(&self) {
        self.has_failed.store(true, Relaxed);
        self.queue.close();
        self.queue.mark_handled(u64::MAX);
        self.desk.close();
        self.handled.send_replace(u64::MAX);
    }
}

/// A handle on the open log. Clones are cheap, and the last one to go closes the log.
#[derive(Clone)]
pub struct Journal(Arc<Running>);

struct Running {
    shared: Arc<Shared>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Journal {
    /// Opens the log in `state_dir`, or begins one. The caller holds the folder's lock.
    ///
    /// A damaged log opens too: it is left as found, the damage is recorded, and [`Stats::damage`] tells of it.
    pub fn open(state_dir: &Path, settings: &LogSettings) -> Result<Self, Error> {
        settings.check().map_err(Error::Input)?;
        let layout = Layout::new(state_dir);
        let found = recover::recover(&layout, settings)?;
        let shared = Arc::new(Shared {
            layout,
            settings: settings.clone(),
            queue: Queue::default(),
            desk: Desk::default(),
            bell: Bell::default(),
            health: Mutex::new(Health::new(found.tree.size, found.damage)),
            has_failed: AtomicBool::new(false),
            handled: watch::Sender::new(0),
            checkpoint: watch::Sender::new(found.head.map(Arc::new)),
        });
        found.notes.into_iter().for_each(|note| shared.queue.push(note));
        let writer =
            Writer::new(shared.clone(), found.tree, found.segment, found.key.public.origin())?;
        let archiver = Archiver::new(&shared, found.key.public.origin());
        let sealer = Sealer::new(shared.clone(), found.key, found.first, found.unsigned);

        let journal = Self(Arc::new(Running { shared, threads: Mutex::default() }));
        journal.spawn("log-writer", move || writer.run())?;
        // What recovery found must be in the log before a new checkpoint replaces the evidence of it.
        journal.flush();
        journal.spawn("log-sealer", move || sealer.run())?;
        if let Some(archiver) = archiver {
            archiver.start()?;
        }
        Ok(journal)
    }

    fn spawn(&self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        let shared = self.0.shared.clone();
        let guarded = move || {
            if crate::panics::survive(work).is_none() {
                shared.give_up();
            }
        };
        let thread = thread::Builder::new().name(name.into()).spawn(guarded);
        lock(&self.0.threads).push(thread.at("start a thread for", &self.0.shared.layout.log)?);
        Ok(())
    }

    /// Adds `entry` to the log, without waiting. What cannot be kept is counted, and logged as a `gap`.
    pub fn append(&self, entry: Entry) {
        self.0.shared.queue.push(entry);
    }

    /// Resolves once all that was appended before this call is with the kernel, so that it outlives the process,
    /// or has failed to get there. It does not wait for a sync.
    pub fn written(&self) -> impl Future<Output = ()> + Send + use<> {
        let ticket = self.0.shared.queue.hurry();
        let mut handled = self.0.shared.handled.subscribe();
        async move { _ = handled.wait_for(|&handled| handled >= ticket).await }
    }

    /// Blocks until [`Self::written`] would resolve.
    pub fn flush(&self) {
        self.0.shared.queue.wait_until_handled();
    }

    /// The newest signed checkpoint. The receiver is told of each new one.
    pub fn checkpoints(&self) -> watch::Receiver<Option<Arc<Checkpoint>>> {
        self.0.shared.checkpoint.subscribe()
    }

    /// A receiver that is told whenever there may be new records for a [`super::read::Tail`] to read.
    pub fn writes(&self) -> watch::Receiver<u64> {
        self.0.shared.handled.subscribe()
    }

    /// Counts and health, for metrics and readiness.
    pub fn stats(&self) -> Stats {
        let shared = &self.0.shared;
        let checkpoint = shared.checkpoint.borrow().clone();
        let mut stats = lock(&shared.health).stats(checkpoint.as_deref());
        stats.dropped += shared.queue.dropped();
        if shared.has_failed.load(Relaxed) {
            stats.error =
                Some("nothing is logged, as one of the log's threads has panicked".into());
        }
        stats
    }

    /// Writes what is queued, seals it and stops the threads. Later entries are dropped.
    pub fn close(&self) -> Result<(), Error> {
        self.0.stop();
        self.stats()
            .error
            .map_or(Ok(()), |error| Err(Error::Refused(format!("the log is incomplete: {error}"))))
    }
}

impl Running {
    fn stop(&self) {
        let mut threads = lock(&self.threads);
        if threads.is_empty() {
            return;
        }
        // Retention and rotation write records of their own, so they end before the queue does.
        self.shared.queue.wait_until_handled();
        if threads.len() > 1 {
            self.shared.desk.end_upkeep();
        }
        self.shared.queue.close();
        for thread in threads.drain(..) {
            let _ = thread.join();
        }
        self.shared.bell.stop();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A panic elsewhere must not stop containment, and no lock here guards more than counts and lists.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A `daemon` record about the log itself. `details` is a JSON object.
fn note(event: &str, message: String, details: serde_json::Value) -> Entry {
    let details = details.as_object().cloned().unwrap_or_default();
    let body = Body::Daemon(DaemonRecord { event: event.into(), message, details });
    Entry { time: Timestamp::now(), sandbox: None, body }
}
