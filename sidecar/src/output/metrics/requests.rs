//! Counts the gateway's requests and what they spent, and makes their series.

use std::collections::BTreeMap;

use sidecar_core::model::{Fault, ModelTally, RequestRecord, SpendTally};

use super::catalog::*;
use super::names::bounded;

sidecar_core::model::named! {
    /// How a request ended.
    pub enum RequestOutcome {
        /// The server answered, with a status below 400.
        Succeeded = "succeeded",
        /// The server answered with another status.
        Failed = "failed",
        /// The gateway gave the answer itself.
        Refused = "refused",
        /// Either side left before the answer's end.
        Aborted = "aborted",
    }
}

impl RequestOutcome {
    fn of(request: &RequestRecord) -> Self {
        match request.status.filter(|_| !request.aborted) {
            _ if request.refused.is_some() => Self::Refused,
            Some(..400) => Self::Succeeded,
            Some(_) => Self::Failed,
            None => Self::Aborted,
        }
    }
}

/// The metrics of requests, for a profile or for a sandbox.
pub struct RequestMetrics {
    requests: Metric,
    refusals: Metric,
    secrets: Metric,
    calls: Metric,
    estimated_calls: Metric,
    tokens: Metric,
    cost: Metric,
}

pub const OF_PROFILE: RequestMetrics = RequestMetrics {
    requests: GATEWAY_REQUESTS,
    refusals: GATEWAY_REFUSALS,
    secrets: GATEWAY_SECRETS,
    calls: MODEL_CALLS,
    estimated_calls: MODEL_ESTIMATED,
    tokens: MODEL_TOKENS,
    cost: MODEL_COST,
};

pub const OF_SANDBOX: RequestMetrics = RequestMetrics {
    requests: SANDBOX_REQUESTS,
    refusals: SANDBOX_REFUSALS,
    secrets: SANDBOX_SECRETS,
    calls: SANDBOX_CALLS,
    estimated_calls: SANDBOX_ESTIMATED,
    tokens: SANDBOX_TOKENS,
    cost: SANDBOX_COST,
};

/// The requests of a profile or a sandbox.
#[derive(Clone, Default)]
pub struct RequestCounts {
    outcomes: [u64; RequestOutcome::ALL.len()],
    refusals: [u64; Fault::ALL.len()],
    secrets: BTreeMap<String, u64>,
    spend: SpendTally,
}

impl RequestCounts {
    /// Counts a sandbox's `request` here, and for its `profile`.
    ///
    /// The profile takes the model by the name that the sandbox's tally gave it, so one sandbox cannot use up its names.
    pub fn count(&mut self, profile: &mut Self, request: &RequestRecord) {
        if let (Some(name), Some(usage)) = (self.spend.count(request), request.model_call()) {
            bounded(&mut profile.spend.models, &name, ModelTally::default).add(&usage.into());
        }
        for counts in [self, profile] {
            counts.outcomes[RequestOutcome::of(request) as usize] += 1;
            if let Some(fault) = request.refused {
                counts.refusals[fault as usize] += 1;
            }
            for (kind, count) in &request.found {
                *bounded(&mut counts.secrets, kind, u64::default) += count;
            }
        }
    }

    /// Gives `put` each series: its metric, its own labels and its value.
    pub fn each_series(
        &self,
        metrics: &RequestMetrics,
        mut put: impl FnMut(&Metric, &[&str], f64),
    ) {
        for (outcome, count) in RequestOutcome::ALL.iter().zip(self.outcomes) {
            put(&metrics.requests, &[outcome.name()], count as f64);
        }
        for (fault, count) in Fault::ALL.iter().zip(self.refusals) {
            put(&metrics.refusals, &[fault.name()], count as f64);
        }
        for (kind, &count) in &self.secrets {
            put(&metrics.secrets, &[kind], count as f64);
        }
        for (model, tally) in &self.spend.models {
            put(&metrics.calls, &[model], tally.calls as f64);
            put(&metrics.estimated_calls, &[model], tally.estimated_calls as f64);
            put(&metrics.tokens, &[model, "in"], tally.tokens_in as f64);
            put(&metrics.tokens, &[model, "out"], tally.tokens_out as f64);
            if let Some(cost) = tally.cost {
                put(&metrics.cost, &[model], cost);
            }
        }
    }
}
