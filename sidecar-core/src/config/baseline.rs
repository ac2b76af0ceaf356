//! The `[profile.baseline]` table.

use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::units::Span;
use crate::model::named;

named! {
    /// Which of a profile's sandboxes share a baseline.
    pub enum BaselineScope {
        /// One baseline per image repository, whatever the tag.
        Image = "image",
        /// One baseline per image repository and tag.
        Tag = "tag",
        /// One baseline for the whole profile.
        Profile = "profile",
    }
}

named! {
    /// A way to compare signals with their baseline. The config and the flags call it a detector.
    pub enum Algorithm {
        /// Finds one-second values far above the usual ones.
        ZScore = "zscore",
        /// Finds averages, over seconds to hours, far above the usual ones.
        MovingAverage = "moving_average",
        /// Finds levels and shapes that do not occur in the sandbox's own history.
        Pattern = "pattern",
        /// Finds combinations of signals that random splits quickly isolate from the usual ones.
        IsolationForest = "isolation_forest",
        /// Finds combinations of signals that a small network, trained on the usual ones, cannot reproduce.
        Autoencoder = "autoencoder",
    }
}

/// How a profile's baselines are learned and evaluated.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BaselineSettings {
    /// The active time, summed over sandboxes, after which rates raise alerts.
    pub warmup: Span,
    /// Which sandboxes share a baseline.
    pub by: BaselineScope,
    /// The false warnings tolerated per sandbox per day. It sets every threshold that is not given.
    #[serde(deserialize_with = "positive")]
    pub false_alerts_per_day: f64,
    /// How many times the baseline's tail a value must be for a warning.
    #[serde(deserialize_with = "some_factor")]
    pub warning_ratio: Option<f64>,
    /// How many times the baseline's tail a value must be to be critical.
    #[serde(deserialize_with = "some_factor")]
    pub critical_ratio: Option<f64>,
    /// The Z-score that a value must have for a warning.
    #[serde(deserialize_with = "some_positive")]
    pub warning_z: Option<f64>,
    /// The Z-score that a value must have to be critical.
    #[serde(deserialize_with = "some_positive")]
    pub critical_z: Option<f64>,
    /// How long a departure from a steady baseline must last to be critical.
    pub persistence: Span,
    /// The factor by which a steady baseline's thresholds may rise once it is warm.
    #[serde(deserialize_with = "factor")]
    pub max_drift: f64,
    /// The detectors that raise alerts.
    pub detectors: Vec<Algorithm>,
    /// Whether things new to the baseline are reported.
    pub novelty: bool,
}

impl Default for BaselineSettings {
    fn default() -> Self {
        Self {
            warmup: Span(Duration::from_secs(600)),
            by: BaselineScope::Image,
            false_alerts_per_day: 10.0,
            warning_ratio: None,
            critical_ratio: None,
            warning_z: None,
            critical_z: None,
            persistence: Span(Duration::from_secs(4)),
            max_drift: 2.0,
            detectors: vec![Algorithm::ZScore, Algorithm::MovingAverage, Algorithm::Pattern],
            novelty: true,
        }
    }
}

fn positive<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    match f64::deserialize(from)? {
        value if value.is_finite() && value > 0.0 => Ok(value),
        value => Err(D::Error::custom(format!("{value} is out of range; give a number above 0"))),
    }
}

fn factor<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    match f64::deserialize(from)? {
        value if value.is_finite() && value >= 1.0 => Ok(value),
        value => Err(D::Error::custom(format!(
            "{value} is out of range; give a factor of 1 or more, such as 3 for three times"
        ))),
    }
}

fn some_positive<'de, D: Deserializer<'de>>(from: D) -> Result<Option<f64>, D::Error> {
    positive(from).map(Some)
}

fn some_factor<'de, D: Deserializer<'de>>(from: D) -> Result<Option<f64>, D::Error> {
    factor(from).map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_numbers_are_taken_and_senseless_ones_refused() {
        let read = toml::from_str::<BaselineSettings>;
        assert_eq!(read("critical_ratio = 20").unwrap().critical_ratio, Some(20.0));
        for bad in ["warning_ratio = 0.5", "false_alerts_per_day = 0", "critical_z = nan"] {
            assert!(read(bad).unwrap_err().message().contains("out of range"), "{bad}");
        }
    }
}
