//! Writing the log.
//!
//! Callers put entries in a `queue`. The `writer` thread chains them and hands them to the kernel. The `sealer`
//! thread does all that waits for the disk: syncs, checkpoints, key rotation, retention and restores.

mod archiver;
mod budget;
mod losses;
mod queue;
mod recover;
mod restore;
mod retention;
mod rotation;
mod sealer;
mod segment;
mod shorten;
mod stats;
mod writer;

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use jiff::Timestamp;
pub use rotation::{open_as_found, rotate_key};
use sidecar_core::config::LogSettings;
use sidecar_core::model::{Body, DaemonRecord, Entry};
pub use stats::Stats;
use tokio::sync::watch;

use self::archiver::{Archiver, Wakeup};
use self::queue::Queue;
use self::restore::Restorer;
use self::sealer::{Sealer, SealerInbox};
use self::segment::Segment;
use self::stats::Health;
use self::writer::Writer;
use super::checkpoint::Checkpoint;
use super::error::{At, Error};
use super::layout::Layout;
use crate::store::{Lock, SYNC_TIMEOUT, Watchdog};

/// The writer never syncs, so it counts as stalled sooner than the sealer.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
/// The archiver counts as stalled once one segment has taken this long.
const ARCHIVE_TIMEOUT: Duration = Duration::from_secs(60);

/// What the handle and the threads share.
struct Shared {
    layout: Layout,
    settings: LogSettings,
    /// The state folder's lock, which must be held to write any file there by path.
    lock: Option<Lock>,
    /// Locked during disk I/O, so only the log's own threads may use it.
    segment: Mutex<Segment>,
    writing: Watchdog,
    sealing: Watchdog,
    archiving: Watchdog,
    queue: Queue,
    inbox: SealerInbox,
    wakeup: Wakeup,
    health: Mutex<Health>,
    has_failed: AtomicBool,
    /// How many of the entries that the queue accepted the writer has dealt with.
    handled: watch::Sender<u64>,
    checkpoint: watch::Sender<Option<Arc<Checkpoint>>>,
    restored: watch::Sender<()>,
}

impl Shared {
    fn stall(&self) -> Option<String> {
        let stall = self.writing.stall("writing the log", WRITE_TIMEOUT);
        let stall = stall.or_else(|| self.sealing.stall("sealing the log", SYNC_TIMEOUT))?;
        Some(format!("{stall}, waiting for {}", self.layout.log.display()))
    }

    /// Refuses further entries, and releases all who wait for the writer.
    fn end_writing(&self) {
        self.queue.close();
        self.queue.mark_handled(u64::MAX);
        self.inbox.close();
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
    /// A damaged log opens too: it is left as found, the damage is recorded, and [`Stats::damage`] reports it.
    pub fn open(state_dir: &Path, settings: &LogSettings) -> Result<Self, Error> {
        Self::open_with(state_dir, settings, None)
    }

    /// Like [`Self::open`], for a daemon. If the folder is replaced, the log is restored only once
    /// `lock` is held there.
    pub fn open_locked(lock: &Lock, settings: &LogSettings) -> Result<Self, Error> {
        Self::open_with(lock.state_dir(), settings, Some(lock.clone()))
    }

    fn open_with(
        state_dir: &Path,
        settings: &LogSettings,
        lock: Option<Lock>,
    ) -> Result<Self, Error> {
        settings.check().map_err(Error::Input)?;
        let layout = Layout::new(state_dir);
        let found = recover::recover(&layout)?;
        let shared = Arc::new(Shared {
            lock,
            segment: Mutex::new(Segment::open(&layout, found.segment)?),
            writing: Watchdog::default(),
            sealing: Watchdog::default(),
            archiving: Watchdog::default(),
            layout,
            settings: settings.clone(),
            queue: Queue::default(),
            inbox: SealerInbox::default(),
            wakeup: Wakeup::default(),
            health: Mutex::new(Health::new(found.tree.size, found.damage)),
            has_failed: AtomicBool::new(false),
            handled: watch::Sender::new(0),
            restored: watch::Sender::new(()),
            checkpoint: watch::Sender::new(found.head.map(Arc::new)),
        });
        found.notes.into_iter().for_each(|note| shared.queue.push(note));
        let writer = Writer::new(shared.clone(), found.tree, found.key.public.origin())?;
        let archiver = Archiver::new(&shared, found.key.public.origin());
        let restorer = Restorer::new(found.boundaries);
        let sealer = Sealer::new(shared.clone(), found.key, found.first, found.unsigned, restorer);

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
                // Nothing more is written, since the chain could be wrong.
                shared.has_failed.store(true, Relaxed);
                shared.end_writing();
            }
        };
        let thread = thread::Builder::new().name(name.into()).spawn(guarded);
        lock(&self.0.threads).push(thread.at("start a thread for", &self.0.shared.layout.log)?);
        Ok(())
    }

    /// Adds `entry` to the log, without waiting. What cannot be kept is counted, and logged as a `gap`.
    pub fn append(&self, mut entry: Entry) {
        shorten::to_queue(&mut entry);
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

    /// A receiver that is told when the log has been restored, after which older segments may be gone.
    pub fn restores(&self) -> watch::Receiver<()> {
        self.0.shared.restored.subscribe()
    }

    /// Counts and health, for metrics and readiness.
    pub fn stats(&self) -> Stats {
        let shared = &self.0.shared;
        let checkpoint = shared.checkpoint.borrow().clone();
        let mut stats = lock(&shared.health).stats(checkpoint.as_deref());
        stats.dropped += shared.queue.dropped();
        stats.error = shared.stall().or(stats.error);
        stats.archive_error =
            shared.archiving.stall("archiving the log", ARCHIVE_TIMEOUT).or(stats.archive_error);
        if shared.has_failed.load(Relaxed) {
            stats.error =
                Some("nothing is logged, as one of the log's threads has panicked".into());
        }
        stats
    }

    /// If the open segment was deleted and could not be restored, copies it into `folder`, and gives that file.
    pub fn rescue(&self, folder: &Path) -> Option<Result<PathBuf, Error>> {
        let shared = &self.0.shared;
        let segment = shared.stall().is_none().then(|| lock(&shared.segment))?;
        let path = folder.join(format!("rescued-{}.jsonl", Timestamp::now().as_microsecond()));
        segment.is_deleted().then(|| {
            let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
            file.and_then(|mut file| segment.copy_to(&mut file)).at("write", &path).map(|()| path)
        })
    }

    /// Writes what is queued, seals it and stops the threads. Later entries are dropped. It does not wait out a stall.
    pub fn close(&self) -> Result<(), Error> {
        self.0.stop();
        lock(&self.0.shared.health).disturbed = None;
        self.stats()
            .error
            .map_or(Ok(()), |error| Err(Error::Refused(format!("the log is incomplete: {error}"))))
    }
}

impl Running {
    fn stop(&self) {
        let mut threads = lock(&self.threads);
        let Some(writer) = threads.first() else { return };
        let Shared { queue, inbox, wakeup, .. } = &*self.shared;
        let wait_until = |is_done: &dyn Fn() -> bool| {
            while !is_done() && self.shared.stall().is_none() {
                thread::sleep(Duration::from_millis(1));
            }
        };
        // Retention, rotation and restores write records of their own, so they end before the queue does.
        let ticket = queue.hurry();
        wait_until(&|| *self.shared.handled.borrow() >= ticket);
        if threads.len() > 1 {
            inbox.end_upkeep();
            wait_until(&|| inbox.has_upkeep_ended());
        }
        queue.close();
        // Even while the sealer is stuck, the writer gets the last records out.
        while !writer.is_finished() && self.shared.writing.stall("", WRITE_TIMEOUT).is_none() {
            thread::sleep(Duration::from_millis(1));
        }
        wait_until(&|| threads.iter().all(JoinHandle::is_finished));
        threads.clear();
        wakeup.stop();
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
