//! Keeps a recording beside the daemon's other work, which goes on whatever becomes of it.

use std::fs::File;

use super::Daemon;
use crate::detect::learned::Stored;
use crate::kernel;
use crate::recording::{Header, Recorder};

impl Daemon {
    /// Begins the recording, which must be before any sandbox comes under watch.
    pub(super) fn record_to(&mut self, file: File) -> std::io::Result<()> {
        let baselines = self.pipeline.baselines().iter();
        let baselines = baselines.map(|(key, baseline)| Stored::of(key, baseline)).collect();
        let header =
            Header::new(jiff::Timestamp::now(), kernel::now(), !self.rulebook.selection.is_empty());
        self.recorder = Some(Recorder::start(file, header, baselines)?);
        Ok(())
    }

    /// Logs what the recording has lost, and ends one that cannot be written.
    pub(super) fn check_recording(&mut self) {
        let Some(recorder) = &mut self.recorder else { return };
        let dropped = recorder.take_dropped();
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

    pub(super) fn end_recording(&mut self) {
        if let Some(Err(why)) = self.recorder.take().map(Recorder::finish) {
            let message = format!("the recording ends here, as it cannot be written: {why}");
            self.record_gap("recording", None, message);
        }
    }
}
