//! Keeps a recording beside the daemon's other work, which goes on whatever becomes of it.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use super::Daemon;
use crate::detect::learned::Stored;
use crate::kernel;
use crate::recording::{Header, Recorder};
use crate::store::{SYNC_TIMEOUT, Watchdog};

/// How a recording stands.
#[derive(Default)]
pub struct Progress {
    watchdog: Arc<Watchdog>,
    failure: Option<String>,
    dropped: u64,
}

impl Progress {
    fn stall(&self) -> Option<String> {
        self.watchdog.stall("writing the recording", SYNC_TIMEOUT)
    }

    /// Why it is not being written, if that is so.
    pub fn problem(&self) -> Option<String> {
        self.failure.clone().or_else(|| self.stall())
    }

    /// What it has left out.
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

impl Daemon {
    /// Begins the recording, which must be before any sandbox comes under watch.
    pub(super) fn record_to(&mut self, file: File) -> io::Result<()> {
        let baselines = self.pipeline.baselines().iter();
        let baselines = baselines.map(|(key, baseline)| Stored::of(key, baseline)).collect();
        let header =
            Header::new(jiff::Timestamp::now(), kernel::now(), !self.rulebook.selection.is_empty());
        let file = TimedFile(file, self.recording.insert(Progress::default()).watchdog.clone());
        self.recorder = Some(Recorder::start(file, header, baselines)?);
        Ok(())
    }

    /// Logs what the recording has lost, and ends one that cannot be written.
    pub(super) fn check_recording(&mut self) {
        let Some(recorder) = &mut self.recorder else { return };
        let dropped = recorder.take_dropped();
        self.recording.iter_mut().for_each(|progress| progress.dropped += dropped);
        if recorder.failure().is_some() {
            self.end_recording();
            let watched: Vec<_> = self.watched.keys().copied().collect();
            watched.into_iter().for_each(|cgroup| self.give_orders(cgroup));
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

    /// Ends the recording. It does not wait out a stall.
    pub(super) fn end_recording(&mut self) {
        let (Some(recorder), Some(progress)) = (self.recorder.take(), &mut self.recording) else {
            return;
        };
        // After a failure its thread may still be closing the file, which is not for this one to wait for.
        let failure = recorder.failure().map(str::to_owned).or_else(|| {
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
