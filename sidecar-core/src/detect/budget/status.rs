//! The result of checking one limit or guard.

use crate::config::Limit;
use crate::model::{Finding, Level};

/// Whether a sandbox is within one limit or guard, near it, or past it.
pub enum LimitStatus {
    /// Well within the limit, or the limit does not apply.
    Clear,
    /// Within the limit, but too close to clear an earlier finding, which would then be repeated.
    Near,
    /// Over the limit.
    Past(Breach),
    /// The host or the runtime does not report this measurement.
    Unmeasured,
}

pub struct Breach {
    pub level: Level,
    pub seen: String,
    pub expected: String,
}

impl LimitStatus {
    pub fn past(level: Level, seen: String, expected: String) -> Self {
        Self::Past(Breach { level, seen, expected })
    }

    /// The status of a `value` that has not exceeded `threshold`.
    pub fn inside(value: f64, threshold: f64) -> Self {
        if value > threshold * 0.9 { Self::Near } else { Self::Clear }
    }
}

impl Breach {
    /// The breach of `limit`, which is set to `max`, by `amount`.
    pub fn of_limit(limit: Limit, amount: f64, max: f64) -> Self {
        Self::worded(limit, &limit.row().unit.describe(amount), max)
    }

    /// The same, with the amount already in words.
    pub fn worded(limit: Limit, amount: &str, max: f64) -> Self {
        let row = limit.row();
        Self {
            level: Level::Critical,
            seen: row.seen.replace("{}", amount),
            expected: format!("at most {}, its profile's limit", row.unit.describe(max)),
        }
    }

    /// The warning that `limit` is set on something that is not measured.
    pub fn unmeasured(limit: Limit) -> Self {
        let needs = limit.row().needs;
        Self {
            level: Level::Warning,
            seen: format!("has a limit on {} that cannot be held", limit.key()),
            expected: format!("a measure of {needs}, which its host or its runtime does not give"),
        }
    }

    pub fn finding(self, cause: &str) -> Finding {
        let Self { level, seen, expected } = self;
        Finding::new(level, cause, seen, format!("expected {expected}")).immediate()
    }
}
