//! Reads the `[profile.limits]` table.

use super::value::{Value, above_zero, span};
use super::{Result, Section};
use crate::config::units::{Rate, Size};
use crate::config::{GatewaySettings, Limit, Limits, Measure, Unit};

pub const LIMITS: Section = Section { header: "[profile.limits]", keys: Limit::KEYS };

/// The most tasks that Linux allows.
const PID_MAX: u64 = 1 << 22;
const MAX_COST: f64 = 1e10;

pub fn limits(value: Value<'_>, gateway: Option<&GatewaySettings>) -> Result<Limits> {
    let (table, mut limits) = (value.table(&LIMITS)?, Limits::default());
    for &limit in Limit::ALL {
        if let Some(value) = table.get(limit.key()) {
            limits.set(limit, amount(limit, value)?);
            lack(limit, gateway).map_or(Ok(()), |lack| Err(value.problem(lack)))?;
        }
    }
    Ok(limits)
}

/// What the profile lacks to measure `limit`, and what to do.
fn lack(limit: Limit, gateway: Option<&GatewaySettings>) -> Option<String> {
    if limit.row().measure != Measure::Spend {
        return None;
    }
    match gateway.filter(|gateway| !gateway.inspect.is_empty()) {
        None => Some(format!(
            "only the gateway can count {}; add [profile.gateway], with the models' hosts under inspect",
            limit.key()
        )),
        Some(gateway) if limit == Limit::Cost && gateway.prices.is_empty() => Some(
            "cost needs prices; add [profile.gateway.prices], with a line such as \"gpt-4o*\" = { input = 2.5, output = 10 }".into(),
        ),
        Some(_) => None,
    }
}

fn billionths(text: &str) -> std::result::Result<u64, String> {
    let amount = text.parse::<f64>().ok().filter(|amount| (0.0..=MAX_COST).contains(amount));
    amount.map(|amount| (amount * 1e9).round() as u64).ok_or_else(|| {
        format!("cost cannot be {text:?}; write a number such as 2.5, in the currency of the prices and with no symbol")
    })
}

/// A total of bytes, things or money may be zero, which forbids them. No other limit can be.
fn amount(limit: Limit, value: Value<'_>) -> Result<u64> {
    match (limit.row().unit, limit.row().measure) {
        (Unit::Count, Measure::Tasks) => value.number(1..=PID_MAX),
        (Unit::Count, _) => value.number(0..=u64::MAX),
        (Unit::Bytes, Measure::Total(_)) => Ok(value.parse::<Size>()?.0),
        (Unit::Bytes, _) => above_zero(value, value.parse::<Size>()?.0),
        (Unit::ByteRate, _) => above_zero(value, value.parse::<Rate>()?.0),
        (Unit::Money, _) => value.parse_with(billionths),
        (Unit::Time, _) => Ok(span(value)?.as_nanos() as u64),
    }
}
