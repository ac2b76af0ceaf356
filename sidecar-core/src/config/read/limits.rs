//! Reads the `[profile.limits]` table.

use super::value::{Value, above_zero, span};
use super::{Result, Section};
use crate::config::units::{Rate, Size};
use crate::config::{Limit, Limits, Measure, Unit};

pub const LIMITS: Section = Section { header: "[profile.limits]", keys: Limit::KEYS };

/// The most tasks that Linux allows.
const PID_MAX: u64 = 1 << 22;

pub fn limits(value: Value<'_>) -> Result<Limits> {
    let (table, mut limits) = (value.table(&LIMITS)?, Limits::default());
    for &limit in Limit::ALL {
        if let Some(amount) = table.read(limit.key(), |value| amount(limit, value))? {
            limits.set(limit, amount);
        }
    }
    Ok(limits)
}

/// A total of bytes or things may be zero, which forbids them. No other limit can be.
fn amount(limit: Limit, value: Value<'_>) -> Result<u64> {
    match (limit.row().unit, limit.row().measure) {
        (Unit::Count, Measure::Tasks) => value.number(1..=PID_MAX),
        (Unit::Count, _) => value.number(0..=u64::MAX),
        (Unit::Bytes, Measure::Total(_)) => Ok(value.parse::<Size>()?.0),
        (Unit::Bytes, _) => above_zero(value, value.parse::<Size>()?.0),
        (Unit::ByteRate, _) => above_zero(value, value.parse::<Rate>()?.0),
        (Unit::Time, _) => Ok(span(value)?.as_nanos() as u64),
    }
}
