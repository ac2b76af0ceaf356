//! One sink's thread: it reads the log, sends what it finds, and waits.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use jiff::Timestamp;
use sidecar_core::config::SinkKind;
use tokio::sync::watch;

use super::autosave::Autosave;
use super::backoff::{self, Backoff};
use super::batch::Batch;
use super::checkpoints::Checkpoints;
use super::client::{Client, Failure};
use super::control::{DesiredState, End, Progress};
use super::cursor::{self, Cursor};
use super::notice::Origin;
use super::otlp;
use super::reader::{MAX_NOTICES, ReadSummary, Reader};
use crate::http::Runtime;
use crate::output::journal::Journal;
use crate::store::Watchdog;

/// The longest that a worker sleeps, since some messages fall due by time alone.
const TICK: Duration = Duration::from_secs(1);

pub struct Worker {
    host: String,
    runtime: Runtime,
    watchdog: Arc<Watchdog>,
    from_daemon: watch::Receiver<DesiredState>,
    to_daemon: watch::Sender<Progress>,
    desired: DesiredState,
    progress: Progress,
    cursor: Cursor,
    autosave: Autosave,
    reader: Reader,
    checkpoints: Checkpoints,
    client: Client,
    backoff: Backoff,
}

impl Worker {
    /// A worker that begins at the `next` record in `to_daemon`, unless it has a cursor.
    pub fn new(
        state_dir: &Path,
        journal: &Journal,
        from_daemon: watch::Receiver<DesiredState>,
        to_daemon: watch::Sender<Progress>,
        watchdog: Arc<Watchdog>,
    ) -> io::Result<Self> {
        let (desired, progress) = (from_daemon.borrow().clone(), to_daemon.borrow().clone());
        Ok(Self {
            host: rustix::system::uname().nodename().to_string_lossy().into(),
            runtime: Runtime::new()?,
            watchdog,
            from_daemon,
            to_daemon,
            progress,
            cursor: Cursor::default(),
            autosave: Autosave::new(cursor::path(state_dir, &desired.settings.name)),
            reader: Reader::new(state_dir, journal),
            checkpoints: Checkpoints::new(journal),
            client: Client::default(),
            backoff: Backoff::default(),
            desired,
        })
    }

    pub fn run(mut self) {
        self.watchdog.start();
        self.cursor = Cursor::load(self.autosave.path(), self.progress.next);
        loop {
            self.watchdog.start();
            self.take_desired_state();
            if self.desired.end == Some(End::Removed) {
                let _ = fs::remove_file(self.autosave.path());
                return;
            }
            let ReadSummary { caught_up, error: read_error, .. } = self.read();
            self.queue_due(caught_up);
            self.autosave.save_if_due(&self.cursor);
            self.report(read_error.as_deref());
            let sent = self.backoff.remaining().is_zero() && self.send();
            self.report(read_error.as_deref());
            let can_read =
                self.cursor.waiting() < MAX_NOTICES && !caught_up && read_error.is_none();
            if sent || can_read {
                continue;
            }
            if self.desired.end.is_some() {
                return self.autosave.flush(&self.cursor);
            }
            self.wait();
        }
    }

    fn take_desired_state(&mut self) {
        let mut desired = self.from_daemon.borrow_and_update().clone();
        if self.from_daemon.has_changed().is_err() {
            desired.end.get_or_insert(End::Stop);
        }
        if !Arc::ptr_eq(&desired.settings, &self.desired.settings) {
            self.client = Client::default();
            self.backoff.reset();
        }
        // A sink that is down gets a last try too, unless it has asked for a longer wait than any backoff.
        if desired.end != self.desired.end && self.backoff.remaining() <= backoff::MAX_WAIT {
            self.backoff.reset();
            self.autosave.flush(&self.cursor);
        }
        self.desired = desired;
    }

    fn read(&mut self) -> ReadSummary {
        let summary = self.reader.read(&mut self.cursor, &self.desired.settings);
        self.progress.dropped += summary.missed;
        if summary.changed {
            self.autosave.mark_changed();
        }
        if let Some(seq) = summary.critical {
            self.checkpoints.note_critical(seq);
        }
        summary
    }

    /// Queues the messages that are due by time, rather than caused by a record.
    fn queue_due(&mut self, caught_up: bool) {
        let (now, settings) = (Timestamp::now(), &self.desired.settings);
        if caught_up {
            let window =
                if self.desired.end.is_some() { Duration::ZERO } else { settings.group_for };
            self.cursor.repeats.close_due(now, window, &mut self.cursor.outbox);
            self.checkpoints.queue_due(&mut self.cursor, &self.desired);
        }
        let Cursor { outbox, board, .. } = &mut self.cursor;
        if settings.kind != SinkKind::Alertmanager {
            *board = Default::default();
            return;
        }
        outbox.drain(..).for_each(|notice| board.add(&notice, settings.level));
        if caught_up && let Some(contained) = &self.desired.contained {
            board.follow(contained, settings.level, now);
        }
        board.sweep(now);
    }

    /// Makes one request, and returns whether any message was delivered or dropped.
    fn send(&mut self) -> bool {
        let settings = self.desired.settings.clone();
        let host = settings.labels.get("host").unwrap_or(&self.host);
        let (origin, checkpoint) =
            (Origin { settings: &settings, host }, self.checkpoints.newest());
        let batch = Batch::next(&self.cursor, &origin, checkpoint.as_deref(), Timestamp::now());
        let Some(batch) = batch else { return false };
        let count = batch.count();
        match self.runtime.block_on(self.client.post(&settings, &batch.id, &batch.body)) {
            Ok(answer) => {
                let rejected =
                    if settings.kind == SinkKind::Otlp { otlp::rejected(&answer) } else { 0 };
                self.backoff.reset();
                self.count_success(count, rejected.min(count));
            }
            Err(failure) => {
                let gives_up = self.backoff.fail(&failure);
                self.count_failure(failure);
                if !gives_up {
                    return false;
                }
                tracing::warn!("the sink {} refused {count} messages for good", settings.name);
                self.progress.dropped += count;
            }
        }
        if batch.finish(&mut self.cursor) {
            self.autosave.mark_changed();
        }
        true
    }

    fn count_success(&mut self, count: u64, rejected: u64) {
        let name = &self.desired.settings.name;
        self.progress.sent += count - rejected;
        self.progress.dropped += rejected;
        if self.progress.last_error.take().is_some() {
            tracing::info!("the sink {name} works again");
        }
        if rejected > 0 {
            tracing::warn!(
                "the sink {name} rejected {rejected} of {count} records; see its own log"
            );
        }
    }

    fn count_failure(&mut self, Failure { message, .. }: Failure) {
        if self.progress.last_error.is_none() {
            tracing::warn!("the sink {} is failing: {message}", self.desired.settings.name);
        }
        self.progress.failures += 1;
        self.progress.last_error = Some(message);
    }

    fn report(&mut self, read_error: Option<&str>) {
        self.progress.waiting = self.cursor.waiting() as u64;
        self.progress.next = self.cursor.next;
        let errors = [self.progress.last_error.as_deref(), read_error, self.autosave.error()];
        let errors: Vec<_> = errors.into_iter().flatten().collect();
        let last_error = (!errors.is_empty()).then(|| errors.join("; "));
        self.to_daemon.send_replace(Progress { last_error, ..self.progress });
    }

    /// Waits on the runtime that holds the sink's connection, which so notices when the server closes it.
    fn wait(&mut self) {
        let backoff = self.backoff.remaining();
        let is_down = !backoff.is_zero();
        let longest = if is_down { backoff.min(TICK) } else { TICK };
        self.runtime.block_on(async {
            tokio::select! {
                _ = self.from_daemon.changed() => {}
                Ok(()) = self.reader.changed(), if !is_down => {}
                Ok(()) = self.checkpoints.changed(), if !is_down => {}
                () = tokio::time::sleep(longest) => {}
            }
        });
    }
}
