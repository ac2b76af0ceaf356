//! The daemon's Prometheus metrics.
//!
//! The daemon's thread counts records and, when a scrape waits, copies out a snapshot. Another thread makes the text.

mod catalog;
mod commands;
mod histogram;
mod ledger;
mod listing;
mod names;
mod page;
mod process;
mod render;
mod requests;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use sidecar_core::config::Config;
use sidecar_core::detect::learned::{Band, BaselineKey};
use sidecar_core::model::{Entry, Moment, Signal};
use sidecar_core::pipeline::Pipeline;
use tokio::sync::oneshot;

use crate::api::Status;
use crate::kernel::RunTime;
use crate::output::journal::Stats;

/// How many baselines have their bands exported, besides those of the listed sandboxes.
const SPARE_BANDS: usize = 32;

/// The counts that outlive sandboxes. Clones share them.
#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<Shared>>);

#[derive(Default)]
struct Shared {
    ledger: ledger::Ledger,
    scrape: Option<oneshot::Sender<Snapshot>>,
    outputs: OutputHealth,
}

/// The health of the daemon's outputs, other than the log and the sinks.
#[derive(Clone, Default)]
pub struct OutputHealth {
    /// Stalls and losses that do not affect readiness.
    pub warnings: Vec<String>,
    /// Whether the breakers and baselines are being saved.
    pub is_state_healthy: bool,
    /// How many tries to save them have failed.
    pub failed_saves: u64,
    /// With a recording, whether it is being written.
    pub is_recording_healthy: Option<bool>,
    /// How many lines were not written to standard error.
    pub dropped_lines: u64,
}

/// The figures of one scrape.
pub struct Snapshot {
    status: Status,
    log: Stats,
    outputs: OutputHealth,
    probes: Vec<RunTime>,
    counts: ledger::Counts,
    listing: listing::Listing,
    bands: Vec<(BaselineKey, Vec<(Signal, Band)>)>,
    places: usize,
    took: Duration,
}

impl Metrics {
    /// Counters at zero.
    pub fn new() -> Self {
        Self::default()
    }

    fn lock(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Counts a record on its way to the journal.
    pub fn count(&self, entry: &Entry) {
        self.lock().ledger.count(entry);
    }

    /// Updates the outputs' health. The daemon calls this before it answers any control call.
    pub fn set_outputs(&self, outputs: OutputHealth) {
        self.lock().outputs = outputs;
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        self.lock().outputs.warnings.clone()
    }

    /// Asks for a snapshot, in place of any scrape that still waits.
    pub(super) fn ask(&self) -> oneshot::Receiver<Snapshot> {
        let (sender, receiver) = oneshot::channel();
        self.lock().scrape = Some(sender);
        receiver
    }

    /// Sends a snapshot to the waiting scrape, if any. The status from `daemon` need not list sandboxes.
    ///
    /// Every record of the pipeline must have been counted, so that each sandbox has either ended or is still in it.
    pub fn answer(
        &self,
        pipeline: &Pipeline,
        config: &Config,
        now: Moment,
        daemon: impl FnOnce() -> (Status, Stats, Vec<RunTime>),
    ) {
        let mut shared = self.lock();
        let Some(scrape) = shared.scrape.take().filter(|scrape| !scrape.is_closed()) else {
            return;
        };
        let outputs = shared.outputs.clone();
        let (start, ledger) = (Instant::now(), &mut shared.ledger);
        for profile in &config.profiles {
            let counts = ledger.counts.profile(&profile.name);
            if profile.gateway.is_some() {
                counts.requests.get_or_insert_default();
            }
        }
        let listing = ledger.list(pipeline, config.daemon.metrics_sandboxes, now, Timestamp::now());
        let in_use = listing.baselines();
        let bands = pipeline.each_baseline().enumerate().filter(|(place, (key, _))| {
            *place < SPARE_BANDS || in_use.contains(&(key.profile.as_str(), key.image.as_str()))
        });
        let bands = bands.map(|(_, (key, baseline))| {
            let band = |&signal: &Signal| Some((signal, baseline.band(signal)?));
            (key.clone(), Signal::ALL.iter().filter_map(band).collect())
        });
        let (bands, counts, (status, log, probes)) =
            (bands.collect(), ledger.counts.clone(), daemon());
        let (places, took) = (config.daemon.max_sandboxes, start.elapsed());
        let _ = scrape.send(Snapshot {
            status,
            log,
            outputs,
            probes,
            counts,
            listing,
            bands,
            places,
            took,
        });
    }
}
