//! The `[profile.baseline]` table.

use std::time::Duration;

use serde::Deserialize;

use super::units::Span;

/// How a profile's baselines are learned and judged.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BaselineSettings {
    /// The active time, summed over sandboxes, after which rates raise alerts.
    pub warmup: Span,
}

impl Default for BaselineSettings {
    fn default() -> Self {
        Self { warmup: Span(Duration::from_secs(600)) }
    }
}
