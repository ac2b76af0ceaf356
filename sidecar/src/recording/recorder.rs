//! Writes a recording from a thread of its own, so that containment never waits for it.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use sidecar_core::detect::learned::Stored;
use sidecar_core::model::{CgroupId, Event, FileOp, Moment, Observation, Subject};

use super::{Header, Line, Writer};

/// The most observations that can wait.
const MAX_WAITING: usize = 65_536;
/// File events come in floods, and must leave room for samples and other observations.
const MAX_WAITING_FOR_FILES: usize = MAX_WAITING / 4 * 3;
/// A crash loses about this much of the recording.
const FLUSH_EVERY: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Shared {
    waiting: AtomicUsize,
    dropped: AtomicU64,
    failure: OnceLock<String>,
}

/// A recording under way.
pub struct Recorder {
    queue: Sender<Line>,
    shared: Arc<Shared>,
    thread: JoinHandle<()>,
    /// The drops that [`Self::take_dropped`] has already returned.
    told: u64,
}

impl Recorder {
    /// Starts to record into `output`.
    pub fn start(
        output: impl Write + Send + 'static,
        header: Header,
        baselines: Vec<Stored>,
    ) -> io::Result<Self> {
        let (queue, lines) = mpsc::channel();
        let shared = Arc::new(Shared::default());
        let theirs = Arc::clone(&shared);
        let work = move || {
            if let Err(error) = write(output, &header, baselines, &lines, &theirs) {
                theirs.failure.get_or_init(|| error.to_string());
            }
        };
        let thread = std::thread::Builder::new().name("recorder".into()).spawn(work)?;
        Ok(Self { queue, shared, thread, told: 0 })
    }

    /// Adds an observation, or counts it as dropped.
    pub fn record(&self, time: Moment, cgroup: CgroupId, observation: &Observation) {
        let most =
            match observation {
                Observation::Did {
                    event: Event { subject: Subject::File { op, .. }, .. }, ..
                } if *op != FileOp::Run => MAX_WAITING_FOR_FILES,
                _ => MAX_WAITING,
            };
        if self.shared.waiting.load(Relaxed) >= most {
            self.shared.dropped.fetch_add(1, Relaxed);
            return;
        }
        self.shared.waiting.fetch_add(1, Relaxed);
        // Sending fails only after the thread has failed, which `failure` reports.
        let _ = self.queue.send(Line::Seen(time, cgroup, observation.clone()));
    }

    /// How many observations were dropped since the last call.
    pub fn take_dropped(&mut self) -> u64 {
        let dropped = self.shared.dropped.load(Relaxed);
        dropped - std::mem::replace(&mut self.told, dropped)
    }

    /// Why nothing more can be written, if that is so.
    pub fn failure(&self) -> Option<&str> {
        self.shared.failure.get().map(String::as_str)
    }

    /// Writes what waits and ends the recording, or says why it could not.
    pub fn finish(self) -> Result<(), String> {
        drop(self.queue);
        self.thread.join().map_err(|_| "its thread panicked")?;
        self.shared.failure.get().cloned().map_or(Ok(()), Err)
    }
}

fn write(
    output: impl Write,
    header: &Header,
    baselines: Vec<Stored>,
    lines: &Receiver<Line>,
    shared: &Shared,
) -> io::Result<()> {
    let mut writer = Writer::new(output, header)?;
    baselines.into_iter().try_for_each(|stored| writer.write(&Line::Baseline(stored.into())))?;
    writer.flush()?;
    let (mut flushed, mut is_dirty, mut noted) = (Instant::now(), false, 0);
    loop {
        let next = lines.recv_timeout(FLUSH_EVERY);
        if let Ok(line) = &next {
            shared.waiting.fetch_sub(1, Relaxed);
            writer.write(line)?;
            is_dirty = true;
        }
        let is_over = next == Err(RecvTimeoutError::Disconnected);
        if is_over || (is_dirty && flushed.elapsed() >= FLUSH_EVERY) {
            let dropped = shared.dropped.load(Relaxed);
            if dropped > noted {
                writer.write(&Line::Dropped(dropped - noted))?;
            }
            writer.flush()?;
            (flushed, is_dirty, noted) = (Instant::now(), false, dropped);
        }
        if is_over {
            return writer.finish().map(drop);
        }
    }
}
