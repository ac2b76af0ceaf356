//! Stalls and losses in the daemon's outputs, which do not keep a sandbox from being watched and contained.

use super::{Daemon, console};
use crate::output::Outputs;

impl Daemon {
    /// Problems worth reporting that do not affect readiness. A failing sink is reported in its own status.
    pub fn warnings(&self) -> Vec<String> {
        let (log, lines) = (self.journal.stats(), console::dropped_lines());
        let refused = self.sinks.status().into_iter().filter(|sink| sink.dropped > 0);
        let refused = refused.map(|sink| {
            format!("messages that the sink {} never got: {}", sink.name, sink.dropped)
        });
        [
            log.damage.map(|damage| format!("the log is damaged: {damage}")),
            (log.restores > 0).then(|| {
                "files of the log were deleted, moved or replaced; see `sidecar log show --kind gap`"
                    .into()
            }),
            (log.dropped > 0).then(|| {
                format!(
                    "records that the log did not keep: {}; see `sidecar log show --kind gap`",
                    log.dropped
                )
            }),
            log.archive_error.map(|error| format!("the archive is failing: {error}")),
            self.recording.as_ref().and_then(|recording| recording.problem()),
            self.recording.as_ref().and_then(|recording| recording.loss()),
            (lines > 0).then(|| format!("lines dropped as standard error was not read: {lines}")),
        ]
        .into_iter()
        .flatten()
        .chain(refused)
        .collect()
    }

    /// Publishes the outputs' health to the HTTP server.
    pub(super) fn publish_outputs(&self) {
        let sinks = self.sinks.status().into_iter().filter_map(|sink| sink.trouble());
        self.metrics.set_outputs(Outputs {
            warnings: self.warnings().into_iter().chain(sinks).collect(),
            is_state_healthy: self.background_writer.failure().is_none(),
            failed_saves: self.background_writer.failed_saves(),
            is_recording_healthy: self.recording.as_ref().map(|one| one.problem().is_none()),
            dropped_lines: console::dropped_lines(),
        });
    }
}
