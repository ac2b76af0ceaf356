//! Manages the recording. If it fails or stalls, the daemon's other work goes on.

use std::fs::File;
use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use sidecar_core::detect::learned::Stored;

use super::Daemon;
use crate::kernel;
use crate::recording::{Header, Recorder, Target, reason_to_end};
use crate::store::{Debounce, RESTORE_DELAY, SYNC_TIMEOUT, Watchdog, make_folder};

const CHECK_EVERY: Duration = Duration::from_millis(500);

/// The state of a recording.
pub struct Progress {
    /// Why the recording must end, as found by [`check_target`].
    reason_to_end: Arc<OnceLock<String>>,
    /// Dropping this ends the thread that runs [`check_target`].
    _stop: Sender<()>,
    watchdog: Arc<Watchdog>,
    failure: Option<String>,
    dropped: u64,
}

impl Progress {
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

impl Daemon {
    /// Begins the recording, which must be before any sandbox comes under watch.
    pub(super) fn record_to(&mut self, target: Target) -> io::Result<()> {
        let baselines = self.pipeline.baselines().iter();
        let baselines = baselines.map(|(key, baseline)| Stored::of(key, baseline)).collect();
        let header =
            Header::new(jiff::Timestamp::now(), kernel::now(), !self.rulebook.selection.is_empty());
        let (watchdog, reason) = (Arc::<Watchdog>::default(), Arc::new(OnceLock::new()));
        let file = TimedFile(target.file.try_clone()?, Arc::clone(&watchdog));
        let ((_stop, stopped), reason_to_end) = (mpsc::channel(), Arc::clone(&reason));
        let thread = std::thread::Builder::new().name("recording".into());
        thread.spawn(move || check_target(target, &reason, &stopped))?;
        self.recording =
            Some(Progress { reason_to_end, _stop, watchdog, failure: None, dropped: 0 });
        self.recorder = Some(Recorder::start(file, header, baselines)?);
        Ok(())
    }

    /// Logs what the recording has lost, and ends one that cannot be written.
    pub(super) fn check_recording(&mut self) {
        let Some(recorder) = &mut self.recorder else { return };
        let dropped = recorder.take_dropped();
        self.recording.iter_mut().for_each(|progress| progress.dropped += dropped);
        let must_end = self.recording.as_ref().is_some_and(|one| one.reason_to_end.get().is_some());
        if must_end || recorder.failure().is_some() {
            self.end_recording();
            let watched: Vec<_> = self.watched.keys().copied().collect();
            watched.into_iter().for_each(|cgroup| self.push_config(cgroup));
        } else if dropped > 0 {
            let message = format!("{dropped} observations came too fast to be recorded");
            // The log itself has lost nothing, so this is no gap.
            self.record_own(
                "recording",
                message,
                serde_json::json!({ "outcome": "failed", "dropped": dropped }),
            );
        }
    }

    /// Ends the recording, without waiting for a stalled writer.
    pub(super) fn end_recording(&mut self) {
        let (Some(recorder), Some(progress)) = (self.recorder.take(), &mut self.recording) else {
            return;
        };
        // After a failure the recorder's thread may still be closing the file, and the event loop must not wait for it.
        let known = progress.reason_to_end.get().map(String::as_str).or(recorder.failure());
        let failure = known.map(str::to_owned).or_else(|| {
            let finishing = std::thread::Builder::new().spawn(|| recorder.finish()).ok()?;
            while !finishing.is_finished() {
                if let Some(stall) = progress.stall() {
                    return Some(stall);
                }
                std::thread::sleep(Duration::from_millis(1));
            }
            finishing.join().ok()?.err()
        });
        if let Some(why) = failure {
            progress.failure =
                Some(format!("the recording has ended, as it cannot be written: {why}"));
            let message = format!("the recording ends here, as it cannot be written: {why}");
            self.record_gap("recording", None, message);
        }
    }
}
