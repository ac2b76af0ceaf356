//! Sums a sandbox's requests, and what its calls to each model used.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::text::{abridged, printable};
use super::{Fault, ModelUsage, RequestRecord};

/// The most models that one sandbox's tally names. The sandbox chooses their names.
pub const MAX_MODELS: usize = 16;
/// What the models past the bound are counted as.
pub const OTHER_MODELS: &str = "(other)";
const MAX_NAME_CHARS: usize = 100;

/// What some calls to models used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ModelTally {
    /// How many calls there were.
    pub calls: u64,
    /// Tokens sent.
    pub tokens_in: u64,
    /// Tokens received.
    pub tokens_out: u64,
    /// The cost of the calls that have a price, if any has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// The calls that have no price.
    pub unpriced_calls: u64,
    /// The calls whose usage is wholly or partly an estimate.
    pub estimated_calls: u64,
    /// The tokens of those calls, in and out.
    pub estimated_tokens: u64,
}

impl From<&ModelUsage> for ModelTally {
    fn from(usage: &ModelUsage) -> Self {
        let ModelUsage { tokens_in, tokens_out, estimated, .. } = *usage;
        let cost = usage.cost.filter(|cost| *cost >= 0.0);
        Self {
            calls: 1,
            tokens_in,
            tokens_out,
            cost,
            unpriced_calls: cost.is_none().into(),
            estimated_calls: estimated.into(),
            estimated_tokens: if estimated { tokens_in.saturating_add(tokens_out) } else { 0 },
        }
    }
}

impl ModelTally {
    /// Tokens, in and out.
    pub fn tokens(&self) -> u64 {
        self.tokens_in.saturating_add(self.tokens_out)
    }

    /// Adds `more`. A server can claim any usage, so the sums stop at the largest number.
    pub fn add(&mut self, more: &Self) {
        for (sum, amount) in [
            (&mut self.calls, more.calls),
            (&mut self.tokens_in, more.tokens_in),
            (&mut self.tokens_out, more.tokens_out),
            (&mut self.unpriced_calls, more.unpriced_calls),
            (&mut self.estimated_calls, more.estimated_calls),
            (&mut self.estimated_tokens, more.estimated_tokens),
        ] {
            *sum = sum.saturating_add(amount);
        }
        if let Some(cost) = more.cost {
            self.cost = Some((self.cost.unwrap_or(0.0) + cost).min(f64::MAX));
        }
    }
}

impl RequestRecord {
    /// Whether it held a secret, or other data that its profile scans for.
    pub fn held_secrets(&self) -> bool {
        !self.found.is_empty() || self.refused == Some(Fault::Secret)
    }

    /// Whether it was refused or held secrets, which makes it worth more than an ordinary request to a reader.
    pub fn is_flagged(&self) -> bool {
        self.refused.is_some() || self.held_secrets()
    }

    /// What it used, if it was a call to a model. One that was refused before it used anything was no call.
    pub fn model_call(&self) -> Option<&ModelUsage> {
        let has_tokens = |usage: &ModelUsage| usage.tokens_in > 0 || usage.tokens_out > 0;
        self.usage.as_ref().filter(|usage| self.refused.is_none() || has_tokens(usage))
    }
}

/// Some requests through the gateway, and what they spent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SpendTally {
    /// How many requests there were, to models or not.
    pub requests: u64,
    /// Those that the gateway refused.
    pub refused: u64,
    /// Those that held secrets.
    pub with_secrets: u64,
    /// The calls to all models.
    #[serde(flatten)]
    pub total: ModelTally,
    /// The calls to each.
    pub models: BTreeMap<String, ModelTally>,
}

impl SpendTally {
    /// Counts a request. For a call to a model, returns the name that it was counted under.
    pub fn count(&mut self, request: &RequestRecord) -> Option<String> {
        self.requests += 1;
        self.refused += u64::from(request.refused.is_some());
        self.with_secrets += u64::from(request.held_secrets());
        let usage = request.model_call()?;
        // Names that would be shown alike must be counted together, or one would hide the other in the metrics.
        let shown = printable(&usage.model);
        let name = abridged(&shown, MAX_NAME_CHARS);
        let has_place = self.named_models() < MAX_MODELS || self.models.contains_key(&*name);
        let name = if has_place { name.into_owned() } else { OTHER_MODELS.into() };
        self.total.add(&usage.into());
        self.models.entry(name.clone()).or_default().add(&usage.into());
        Some(name)
    }

    /// Adds `more`, with all of its models. [`Self::keep_largest`] bounds the result.
    pub fn merge(&mut self, more: &Self) {
        self.requests = self.requests.saturating_add(more.requests);
        self.refused = self.refused.saturating_add(more.refused);
        self.with_secrets = self.with_secrets.saturating_add(more.with_secrets);
        self.total.add(&more.total);
        for (name, tally) in &more.models {
            self.models.entry(name.clone()).or_default().add(tally);
        }
    }

    /// The models by cost and then by tokens, largest first, and last those that have no name of their own.
    pub fn ranked(&self) -> Vec<(&str, &ModelTally)> {
        let mut models: Vec<_> = self.models.iter().map(|(name, it)| (name.as_str(), it)).collect();
        models.sort_by_key(|&(name, tally)| {
            // The bits of floats that are not negative sort as their values do.
            let cost = tally.cost.unwrap_or(0.0).to_bits();
            (name == OTHER_MODELS, std::cmp::Reverse((cost, tally.tokens())))
        });
        models
    }

    /// Moves all but the `most` largest models to [`OTHER_MODELS`].
    pub fn keep_largest(&mut self, most: usize) {
        let rest: Vec<String> = self.ranked().iter().skip(most).map(|it| it.0.into()).collect();
        for name in rest {
            let tally = self.models.remove(&name).unwrap_or_default();
            self.models.entry(OTHER_MODELS.into()).or_default().add(&tally);
        }
    }

    fn named_models(&self) -> usize {
        self.models.len() - usize::from(self.models.contains_key(OTHER_MODELS))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn request(more: Value) -> RequestRecord {
        let mut fields = json!({
            "method": "POST", "domain": "api.test", "address": "192.0.2.1", "port": 443, "path": "/",
            "bytes_out": 0, "bytes_in": 0, "duration": 0.1,
        });
        fields.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn models_past_the_bound_are_counted_together_and_nothing_is_lost() {
        let mut tally = SpendTally::default();
        for number in 0..1000 {
            let model = format!("{}{number}", "m".repeat(500));
            tally.count(&request(json!({ "model": model, "tokens_in": number, "tokens_out": 1 })));
        }
        assert_eq!(tally.models.len(), MAX_MODELS + 1);
        assert!(tally.models.keys().all(|name| name.chars().count() <= MAX_NAME_CHARS));
        assert_eq!((tally.total.tokens(), tally.total.cost), (500_500, None));
        tally.keep_largest(2);
        let tokens: Vec<_> = tally.ranked().iter().map(|(_, model)| model.tokens()).collect();
        assert_eq!(tokens, [16, 15, 500_469]);
    }

    #[test]
    fn absurd_usage_neither_wraps_nor_spoils_the_json() {
        let mut tally = SpendTally::default();
        let huge = json!({
            "model": "m", "tokens_in": u64::MAX, "tokens_out": u64::MAX, "cost": f64::MAX, "estimated": true,
        });
        (0..2).for_each(|_| drop(tally.count(&request(huge.clone()))));
        assert_eq!((tally.total.estimated_tokens, tally.total.cost), (u64::MAX, Some(f64::MAX)));
        assert_eq!(serde_json::from_value::<SpendTally>(json!(tally)).unwrap(), tally);
    }

    #[test]
    fn a_refused_request_is_a_call_only_if_it_used_tokens() {
        let mut tally = SpendTally::default();
        for (fault, tokens) in [("tokens", 0), ("upstream", 7)] {
            let more =
                json!({ "refused": fault, "model": "m", "tokens_in": tokens, "tokens_out": 0 });
            tally.count(&request(more));
        }
        assert_eq!((tally.refused, tally.total.calls, tally.total.tokens()), (2, 1, 7));
    }
}
