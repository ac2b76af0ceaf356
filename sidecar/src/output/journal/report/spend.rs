//! The report's account of what the sandbox's requests spent.

use sidecar_core::model::{Body, MAX_MODELS, RequestRecord, SpendTally};

use crate::output::journal::read::Record;
use crate::output::requests::{figures, totals};

/// The spend of a sandbox's runs. An end record has all of its run, also the requests that the log dropped.
#[derive(Default)]
pub struct SpendByRun {
    ended: SpendTally,
    /// The requests since the last end record.
    running: SpendTally,
}

/// The section on spend.
pub struct SpendSection {
    pub totals: String,
    /// Each model's name and figures.
    pub models: Vec<(String, [String; 5])>,
    /// Where the figures come from.
    pub source: &'static str,
}

impl SpendByRun {
    pub fn add_request(&mut self, request: &RequestRecord) {
        self.running.count(request);
    }

    /// Takes a `sandbox` record.
    pub fn add_life(&mut self, record: &Record) {
        if let Some(Body::Sandbox(life)) = record.body()
            && let Some(spend) = life.spend
        {
            self.ended.merge(&spend);
            self.ended.keep_largest(MAX_MODELS);
            self.running = SpendTally::default();
        }
    }

    /// The section, if the sandbox has used the gateway.
    pub fn section(&self) -> Option<SpendSection> {
        let mut all = self.ended.clone();
        all.merge(&self.running);
        let source = match self.running.requests {
            0 => "From the record of the sandbox's end, which counts its whole run.",
            _ => {
                "The run's end is not in this report, so this is the sum of its request records. Any that the log did not keep are missing."
            }
        };
        let models = all.ranked().into_iter().map(|(name, it)| (name.into(), figures(it)));
        (all.requests > 0).then(|| SpendSection {
            totals: totals(&all),
            models: models.collect(),
            source,
        })
    }
}
