//! Sends alerts, responses and checkpoints to other systems.
//!
//! Each sink has a `worker` thread that reads the journal from a stored `cursor`, so the daemon hands a sink
//! nothing and never waits for one. The `reader` turns records into `notice`s, a `batch` puts them in the form of
//! `alertmanager`, `webhook`, `slack` or `otlp`, and the `client` posts it.

mod alertmanager;
mod autosave;
mod backoff;
mod batch;
mod checkpoints;
mod client;
mod control;
mod cursor;
mod notice;
mod otlp;
mod reader;
mod repeats;
mod secrets;
mod slack;
#[cfg(test)]
mod tests;
mod webhook;
mod worker;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use sidecar_core::config::SinkSettings;
use sidecar_core::pipeline::Contained;
use tokio::sync::watch;

use self::control::{DesiredState, End, Progress};
use self::worker::Worker;
use crate::api::SinkStatus;
use crate::output::journal::Journal;
use crate::store::Watchdog;

/// One round of a worker is a request of at most 15 s, a read and a save. Past this, the worker is stuck.
const TURN_TIMEOUT: Duration = Duration::from_secs(20);

struct Sink {
    name: String,
    desired: watch::Sender<DesiredState>,
    progress: watch::Receiver<Progress>,
    watchdog: Arc<Watchdog>,
    thread: Option<JoinHandle<()>>,
}

impl Sink {
    fn has_ended(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }
}

/// The daemon's sinks. Their threads end when this is dropped.
pub struct Sinks {
    state_dir: PathBuf,
    journal: Journal,
    contained: Option<Arc<[Contained]>>,
    running: Vec<Sink>,
    /// The sinks that a reload has removed, and that may still be in a request.
    leaving: Vec<Sink>,
}

impl Sinks {
    /// Starts the sinks of a journal that has just been opened. A new sink begins with this run's records.
    pub fn start(state_dir: &Path, journal: &Journal, settings: &[SinkSettings]) -> Self {
        let mut sinks = Self {
            state_dir: state_dir.into(),
            journal: journal.clone(),
            contained: None,
            running: Vec::new(),
            leaving: Vec::new(),
        };
        let stats = journal.stats();
        sinks.running =
            settings.iter().map(|one| sinks.spawn(one, stats.size - stats.records)).collect();
        sinks
    }

    /// Applies a new config. A sink that keeps its name keeps its position in the log.
    pub fn reload(&mut self, settings: &[SinkSettings]) {
        self.leaving.retain(|sink| !sink.has_ended());
        let mut old = std::mem::take(&mut self.running);
        for one in settings {
            let kept =
                old.extract_if(.., |sink| sink.name == one.name).find(|sink| !sink.has_ended());
            let sink = kept.unwrap_or_else(|| self.spawn(one, self.journal.stats().size));
            sink.desired.send_modify(|desired| desired.settings = Arc::new(one.clone()));
            self.running.push(sink);
        }
        for sink in old {
            sink.desired.send_modify(|desired| desired.end = Some(End::Removed));
            self.leaving.push(sink);
        }
    }

    fn spawn(&mut self, settings: &SinkSettings, first: u64) -> Sink {
        let name = settings.name.clone();
        let (desired, from_daemon) = watch::channel(DesiredState {
            settings: Arc::new(settings.clone()),
            contained: self.contained.clone(),
            end: None,
        });
        let (to_daemon, progress) = watch::channel(Progress { next: first, ..Progress::default() });
        let earlier = self.leaving.extract_if(.., |sink| sink.name == name).next();
        let watchdog = Arc::<Watchdog>::default();
        let worker =
            Worker::new(&self.state_dir, &self.journal, from_daemon, to_daemon, watchdog.clone());
        let thread = worker.and_then(|worker| {
            thread::Builder::new().name("sink".into()).spawn(move || {
                // Two threads must not share a cursor.
                let _ = earlier.and_then(|sink| sink.thread).map(JoinHandle::join);
                worker.run();
            })
        });
        let thread =
            thread.inspect_err(|error| tracing::error!("cannot start the sink {name}: {error}"));
        Sink { name, desired, progress, watchdog, thread: thread.ok() }
    }

    /// Tells the sinks which breakers are open. The log alone cannot, as it has no record of a removal.
    pub fn set_contained(&mut self, contained: impl Iterator<Item = Contained>) {
        if self.running.is_empty() {
            self.contained = None;
            return;
        }
        let contained: Vec<_> = contained.collect();
        if self.contained.as_deref() != Some(&contained) {
            self.contained = Some(contained.into());
            for sink in &self.running {
                sink.desired.send_modify(|desired| desired.contained.clone_from(&self.contained));
            }
        }
    }

    /// How each sink is doing.
    pub fn status(&self) -> Vec<SinkStatus> {
        let size = self.journal.stats().size;
        let status = |sink: &Sink| {
            let Progress { sent, failures, dropped, waiting, next, last_error } =
                sink.progress.borrow().clone();
            let dead =
                sink.has_ended().then(|| "its thread is not running; try `sidecar reload`".into());
            SinkStatus {
                name: sink.name.clone(),
                kind: sink.desired.borrow().settings.kind,
                sent,
                failures,
                dropped,
                backlog: waiting + size.saturating_sub(next),
                last_error: dead.or_else(|| sink.watchdog.stall("it", TURN_TIMEOUT)).or(last_error),
            }
        };
        self.running.iter().map(status).collect()
    }

    /// Gives each sink until `deadline` to send what is left. The rest goes out after the next start.
    pub fn finish(self, deadline: Instant) {
        for sink in &self.running {
            sink.desired.send_modify(|desired| desired.end = Some(End::Stop));
        }
        while Instant::now() < deadline
            && !self.running.iter().chain(&self.leaving).all(Sink::has_ended)
        {
            thread::sleep(Duration::from_millis(2));
        }
    }
}
