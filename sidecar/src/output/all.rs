//! A daemon's outputs, side by side. None of them makes it wait.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use sidecar_core::config::{Config, SinkSettings};
use sidecar_core::detect::learned::Stored;
use sidecar_core::model::{
    Body, CgroupId, DaemonRecord, Entry, GapRecord, Moment, Observation, SandboxRef,
};
use sidecar_core::pipeline::{Baselines, Pipeline};

use super::console;
use super::journal::{self, Journal};
use super::metrics::{self, Metrics};
use super::recording::RecordingWriter;
use super::sinks::Sinks;
use super::state::StateWriter;
use crate::api::{SinkStatus, Status};
use crate::kernel::{self, RunTime};
use crate::recording::{Header, Target};
use crate::store::Lock;

/// The least time that the sinks get to send at a stop.
const MIN_TIME_TO_SEND: Duration = Duration::from_millis(200);
/// Where records go that cannot be written to the state folder. It is writable under systemd and in the container too.
const RESCUE_FOLDER: &str = "/run/sidecar";

/// Called with each record on its way to the journal.
pub type Observer = Box<dyn FnMut(&Entry)>;

/// The journal, and all that follows it or is written beside it.
pub struct Outputs {
    journal: Journal,
    metrics: Metrics,
    sinks: Sinks,
    observer: Observer,
    recording: Option<RecordingWriter>,
    state: StateWriter,
}

impl Outputs {
    /// Starts the sinks, which read `journal`.
    pub fn start(
        lock: &Lock,
        journal: Journal,
        sinks: &[SinkSettings],
        metrics: Metrics,
        observer: Observer,
        state: StateWriter,
    ) -> Self {
        let sinks = Sinks::start(lock.state_dir(), &journal, sinks);
        Self { journal, metrics, sinks, observer, recording: None, state }
    }

    /// What saves the breakers, baselines and names.
    pub fn state(&mut self) -> &mut StateWriter {
        &mut self.state
    }

    /// Logs a record of something that happened at `time`.
    pub fn log(&mut self, time: Moment, sandbox: Option<Arc<SandboxRef>>, body: Body) {
        let now = jiff::Timestamp::now();
        let time = now.checked_sub(kernel::now().since(time)).unwrap_or(now);
        let entry = Entry { time, sandbox, body };
        self.metrics.count(&entry);
        (self.observer)(&entry);
        self.journal.append(entry);
    }

    /// Logs a gap that is about no one sandbox. `lost` names what is missing.
    pub fn log_gap(&mut self, lost: &str, count: Option<u64>, message: String) {
        self.log(kernel::now(), None, Body::Gap(GapRecord { lost: lost.into(), count, message }));
    }

    /// Logs something that the daemon did. `details` is a JSON object.
    pub fn log_daemon(&mut self, event: &str, message: String, details: Value) {
        let details =
            if let Value::Object(details) = details { details } else { Default::default() };
        let record = DaemonRecord { event: event.into(), message, details };
        self.log(kernel::now(), None, Body::Daemon(record));
    }

    /// Logs a drawback of the daemon's set-up.
    pub fn log_drawback(&mut self, message: String) {
        self.log_daemon("setup", message, json!({ "outcome": "failed" }));
    }

    /// Ends once the journal has written all that it has been given so far.
    pub fn written(&self) -> impl Future<Output = ()> + use<> {
        self.journal.written()
    }

    /// Begins a recording, which must be before any sandbox comes under watch.
    pub fn start_recording(
        &mut self,
        target: Target,
        baselines: &Baselines,
        has_selectors: bool,
    ) -> io::Result<()> {
        let baselines = baselines.iter().map(|(key, one)| Stored::of(key, one)).collect();
        let header = Header::new(jiff::Timestamp::now(), kernel::now(), has_selectors);
        self.recording = Some(RecordingWriter::start(target, header, baselines)?);
        Ok(())
    }

    /// Adds an observation to the recording, if there is one.
    pub fn record(&self, time: Moment, cgroup: CgroupId, observation: &Observation) {
        if let Some(recording) = &self.recording {
            recording.record(time, cgroup, observation);
        }
    }

    /// Logs what the recording has lost. Ends one that cannot be written, and says whether it did.
    pub fn check_recording(&mut self) -> bool {
        let Some(recording) = &mut self.recording else { return false };
        let (dropped, must_end) = (recording.take_dropped(), recording.must_end());
        if must_end {
            self.end_recording();
        } else if dropped > 0 {
            let message = format!("{dropped} observations came too fast to be recorded");
            // The log itself has lost nothing, so this is no gap.
            self.log_daemon(
                "recording",
                message,
                json!({ "outcome": "failed", "dropped": dropped }),
            );
        }
        must_end
    }

    fn end_recording(&mut self) {
        if let Some(why) = self.recording.as_mut().and_then(RecordingWriter::end) {
            let message = format!("the recording ends here, as it cannot be written: {why}");
            self.log_gap("recording", None, message);
        }
    }

    /// Logs that the state folder was found open to other users.
    pub fn report_exposure(&mut self) {
        if let Some(message) = self.state.take_exposure() {
            self.log_drawback(message);
        }
    }

    /// Starts and stops sinks to match `settings`.
    pub fn reload(&mut self, settings: &[SinkSettings]) {
        self.sinks.reload(settings);
    }

    /// Tells the sinks which breakers are open. A plain cgroup, which has no image, is gone once it does not run.
    pub fn update_sinks(&mut self, pipeline: &Pipeline) {
        let dormant = pipeline.dormant();
        let stopped = dormant.iter().filter(|contained| !contained.sandbox.image.is_empty());
        self.sinks.set_contained(stopped.cloned().chain(pipeline.contained().skip(dormant.len())));
    }

    /// How each sink fares.
    pub fn sink_status(&self) -> Vec<SinkStatus> {
        self.sinks.status()
    }

    /// The failures that keep the daemon from being ready.
    pub fn problems(&self) -> impl Iterator<Item = String> {
        [self.journal.stats().error, self.state.failure()].into_iter().flatten()
    }

    /// Stalls and losses that do not affect readiness. A failing sink is reported in its own status.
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
            self.recording.as_ref().and_then(RecordingWriter::problem),
            self.recording.as_ref().and_then(RecordingWriter::loss),
            (lines > 0).then(|| format!("lines dropped as standard error was not read: {lines}")),
        ]
        .into_iter()
        .flatten()
        .chain(refused)
        .collect()
    }

    /// Publishes the outputs' health to the HTTP server.
    pub fn publish_health(&self) {
        let sinks = self.sinks.status().into_iter().filter_map(|sink| sink.trouble());
        self.metrics.set_outputs(metrics::OutputHealth {
            warnings: self.warnings().into_iter().chain(sinks).collect(),
            is_state_healthy: self.state.failure().is_none(),
            failed_saves: self.state.failed_saves(),
            is_recording_healthy: self.recording.as_ref().map(|one| one.problem().is_none()),
            dropped_lines: console::dropped_lines(),
        });
    }

    /// Answers a metrics scrape, if one waits. Every effect of the pipeline must have been applied.
    pub fn answer_scrape(
        &self,
        pipeline: &Pipeline,
        config: &Config,
        daemon: impl FnOnce() -> (Status, Vec<RunTime>),
    ) {
        self.metrics.answer(pipeline, config, kernel::now(), || {
            let (status, probes) = daemon();
            (status, self.journal.stats(), probes)
        });
    }

    /// Ends the recording, waits for the last saves, and logs those that could not be made.
    pub fn finish_saving(&mut self, pipeline: &mut Pipeline) {
        self.end_recording();
        self.state.save_baselines(pipeline.baselines());
        let unsaved = self.state.finish(pipeline);
        self.report_exposure();
        for problem in unsaved {
            self.log_gap("state", None, format!("state is left unsaved: {problem}"));
        }
    }

    /// Seals the log, and lets the sinks send until `deadline`.
    pub fn close(self, deadline: Instant) -> anyhow::Result<()> {
        let closed = self.journal.close().map_err(|error| self.rescue(error));
        self.sinks.finish(deadline.max(Instant::now() + MIN_TIME_TO_SEND));
        closed
    }

    fn rescue(&self, error: journal::Error) -> anyhow::Error {
        match self.journal.rescue(RESCUE_FOLDER.as_ref()) {
            Some(Ok(file)) => {
                anyhow::anyhow!("{error}; its newest records are kept in {}", file.display())
            }
            Some(Err(why)) => anyhow::anyhow!("{error}; its newest records are lost: {why}"),
            None => error.into(),
        }
    }
}
