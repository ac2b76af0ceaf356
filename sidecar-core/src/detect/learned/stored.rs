//! A baseline as it is kept on disk and exported: one line of JSON.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::destinations::Destinations;
use super::novelty::NoveltySets;
use super::rates::{ColumnStats, Rates};
use super::routines::Routines;
use super::work::WorkShare;
use super::{Baseline, BaselineKey, signals};
use crate::config::BaselineSettings;
use crate::config::units::Span;
use crate::model::Signal;

const VERSION: u32 = 1;

/// Why a stored baseline cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum StoredError {
    /// It is not a baseline, or is damaged.
    #[error("not a baseline, or a damaged one ({0})")]
    Malformed(#[from] serde_json::Error),
    /// Its format is not this program's.
    #[error("a baseline in format {0}, and this sidecar reads format {VERSION}; upgrade sidecar")]
    Version(u32),
    /// It holds numbers that learning cannot give.
    #[error("a damaged baseline (the numbers for {0} are out of range)")]
    OutOfRange(&'static str),
}

/// A baseline with its key, ready to be written. A new field needs `#[serde(default)]`, and no new version.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    v: u32,
    key: BaselineKey,
    active_ms: u64,
    /// The warm-up in force when it was saved, for readers that have no config.
    #[serde(default)]
    warmup_ms: Option<u64>,
    signals: BTreeMap<Signal, ColumnStats>,
    known: NoveltySets,
    #[serde(default)]
    work: Option<WorkShare>,
    #[serde(default)]
    destinations: Destinations,
    #[serde(default)]
    routines: Routines,
}

impl Stored {
    /// A copy of what `baseline` has learned.
    pub fn of(key: &BaselineKey, baseline: &Baseline) -> Self {
        let millis = |span: Duration| u64::try_from(span.as_millis()).unwrap_or(u64::MAX);
        let columns = Signal::ALL.iter().copied().zip(baseline.rates.columns().iter().cloned());
        Self {
            v: VERSION,
            key: key.clone(),
            active_ms: millis(baseline.active),
            warmup_ms: Some(millis(baseline.last_settings().warmup.0)),
            signals: columns.filter(|(_, column)| *column != ColumnStats::default()).collect(),
            known: baseline.seen.clone(),
            work: Some(baseline.work),
            destinations: baseline.destinations.clone(),
            routines: baseline.routines.clone(),
        }
    }

    /// Reads what [`Self::to_json`] wrote.
    pub fn from_json(json: &[u8]) -> Result<Self, StoredError> {
        #[derive(Deserialize)]
        struct Versioned {
            v: u32,
        }
        match serde_json::from_slice(json)? {
            Versioned { v: VERSION } => Ok(serde_json::from_slice(json)?),
            Versioned { v } => Err(StoredError::Version(v)),
        }
    }

    /// One line of JSON, without its line end.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("every map in a baseline has text for keys")
    }

    /// The baseline's name.
    pub fn key(&self) -> &BaselineKey {
        &self.key
    }

    /// Checks it, and makes a baseline of it again.
    pub fn restore(mut self) -> Result<(BaselineKey, Baseline), StoredError> {
        if self.v != VERSION {
            return Err(StoredError::Version(self.v));
        }
        if let Some((&signal, _)) = self.signals.iter().find(|(_, column)| !column.is_valid()) {
            return Err(StoredError::OutOfRange(signal.name()));
        }
        if !self.destinations.is_valid() {
            return Err(StoredError::OutOfRange("its destinations"));
        }
        if self.work.is_some_and(|work| !work.is_valid()) {
            return Err(StoredError::OutOfRange("its work"));
        }
        let columns =
            Signal::ALL.iter().map(|signal| self.signals.remove(signal).unwrap_or_default());
        let rates = Rates::with_columns(signals::units(), columns.collect());
        // Merging counts the patterns against their bounds.
        let mut seen = NoveltySets::default();
        seen.merge(&self.known);
        let mut baseline = Baseline::from_parts(Duration::from_millis(self.active_ms), rates, seen);
        baseline.work = self.work.unwrap_or_else(|| {
            let common = |signal: Signal| baseline.rates.common()[signal as usize];
            WorkShare::estimate(baseline.active.as_secs_f64(), common)
        });
        baseline.destinations = self.destinations;
        baseline.routines.merge(&self.routines);
        if let Some(warmup) = self.warmup_ms {
            baseline.apply_settings(&BaselineSettings {
                warmup: Span(Duration::from_millis(warmup)),
                ..Default::default()
            });
        }
        Ok((self.key, baseline))
    }
}
