//! Manages the recording. If it fails or stalls, the daemon's other work goes on.

use std::fs::File;
use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use sidecar_core::detect::learned::Stored;
use sidecar_core::model::{CgroupId, Moment, Observation};

use crate::recording::{Header, Recorder, Target, reason_to_end};
use crate::store::{Debounce, RESTORE_DELAY, SYNC_TIMEOUT, Watchdog, make_folder};

const CHECK_EVERY: Duration = Duration::from_millis(500);

/// A recording, which is kept after it ends so that its failure can still be reported.
pub struct RecordingWriter {
    recorder: Option<Recorder>,
    /// Why the recording must end, as found by [`check_target`].
    reason_to_end: Arc<OnceLock<String>>,
    /// Dropping this ends the thread that runs [`check_target`].
    _stop: Sender<()>,
    watchdog: Arc<Watchdog>,
    failure: Option<String>,
    dropped: u64,
}

impl RecordingWriter {
    pub fn start(target: Target, header: Header, baselines: Vec<Stored>) -> io::Result<Self> {
        let (watchdog, reason) = (Arc::<Watchdog>::default(), Arc::new(OnceLock::new()));
        let file = TimedFile(target.file.try_clone()?, Arc::clone(&watchdog));
        let ((_stop, stopped), reason_to_end) = (mpsc::channel(), Arc::clone(&reason));
        let thread = std::thread::Builder::new().name("recording".into());
        thread.spawn(move || check_target(target, &reason, &stopped))?;
        let recorder = Some(Recorder::start(file, header, baselines)?);
        Ok(Self { recorder, reason_to_end, _stop, watchdog, failure: None, dropped: 0 })
    }

    pub fn record(&self, time: Moment, cgroup: CgroupId, observation: &Observation) {
        if let Some(recorder) = &self.recorder {
            recorder.record(time, cgroup, observation);
        }
    }

    /// How many observations were dropped since the last call.
    pub fn take_dropped(&mut self) -> u64 {
        let dropped = self.recorder.as_mut().map_or(0, Recorder::take_dropped);
        self.dropped += dropped;
        dropped
    }

    /// Whether it is under way, and cannot be written.
    pub fn must_end(&self) -> bool {
        let has_failed =
            |one: &Recorder| self.reason_to_end.get().is_some() || one.failure().is_some();
        self.recorder.as_ref().is_some_and(has_failed)
    }

    /// Ends the recording, without waiting for a stalled writer. Returns why it is not whole, if it is not.
    pub fn end(&mut self) -> Option<String> {
        let recorder = self.recorder.take()?;
        // After a failure the recorder's thread may still be closing the file, and the event loop must not wait for it.
        let known = self.reason_to_end.get().map(String::as_str).or(recorder.failure());
        let why = known.map(str::to_owned).or_else(|| {
            let finishing = std::thread::Builder::new().spawn(|| recorder.finish()).ok()?;
            while !finishing.is_finished() {
                if let Some(stall) = self.stall() {
                    return Some(stall);
                }
                std::thread::sleep(Duration::from_millis(1));
            }
            finishing.join().ok()?.err()
        })?;
        self.failure = Some(format!("the recording has ended, as it cannot be written: {why}"));
        Some(why)
    }

    fn stall(&self) -> Option<String> {
        self.watchdog.stall("writing the recording", SYNC_TIMEOUT)
    }

    /// Why the recording is not being written, if it has failed or stalled.
    pub fn problem(&self) -> Option<String> {
        self.failure.clone().or_else(|| self.stall())
    }

    /// A warning about the observations that the recording dropped, if any.
    pub fn loss(&self) -> Option<String> {
        (self.dropped > 0)
            .then(|| format!("observations that the recording lacks: {}", self.dropped))
    }
}

/// A file whose writes a watchdog times.
struct TimedFile(File, Arc<Watchdog>);

impl Write for TimedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.time(|| self.0.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// Polls the file for a reason to end the recording. Recreates its folder if that is deleted, for the next start.
fn check_target(target: Target, reason: &OnceLock<String>, stopped: &Receiver<()>) {
    let Target { file, path, folder } = target;
    let (mut file, mut missing) = (Some(file), Debounce::default());
    loop {
        if let Some(why) = file.as_ref().and_then(|file| reason_to_end(file, &path)) {
            reason.get_or_init(|| why);
            // A deleted file keeps its space while it is open.
            file = None;
        }
        if let Some(folder) = &folder
            && missing.has_held(!folder.exists(), RESTORE_DELAY)
        {
            let _ = make_folder(folder);
        }
        if stopped.recv_timeout(CHECK_EVERY) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}
