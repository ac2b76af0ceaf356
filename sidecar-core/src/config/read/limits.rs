//! Reads the `[profile.limits]` table, whose keys are the rows of the table of limits.

use std::fmt;

use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::scalar::{AboveZero, Number};
use super::table::Section;
use crate::config::units::{Rate, Size, Span};
use crate::config::{Limit, Limits, Measure, Unit};

/// The most tasks that Linux allows.
const PID_MAX: u64 = 1 << 22;

pub struct Keys(pub Limits);

impl Section for Keys {
    const HEADER: &str = "[profile.limits]";
}

impl<'de> Deserialize<'de> for Keys {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Self(Limits::default()))
    }
}

impl<'de> Visitor<'de> for Keys {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table of limits")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(Key(limit)) = map.next_key()? {
            self.0.set(limit, amount(limit, &mut map)?);
        }
        Ok(self)
    }
}

struct Key(Limit);

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let key = String::deserialize(from)?;
        let limit = Limit::ALL.iter().find(|limit| limit.key() == key);
        limit.copied().map(Self).ok_or_else(|| D::Error::unknown_field(&key, Limit::KEYS))
    }
}

/// Reads the value of `limit`. A total of bytes or things may be zero, which forbids them. No other limit can be.
fn amount<'de, A: MapAccess<'de>>(limit: Limit, map: &mut A) -> Result<u64, A::Error> {
    Ok(match (limit.row().unit, limit.row().measure) {
        (Unit::Count, Measure::Tasks) => map.next_value::<Number<1, PID_MAX>>()?.0,
        (Unit::Count, _) => map.next_value::<Number<0, { u64::MAX }>>()?.0,
        (Unit::Bytes, Measure::Total(_)) => map.next_value::<Size>()?.0,
        (Unit::Bytes, _) => map.next_value::<AboveZero<Size>>()?.0.0,
        (Unit::ByteRate, _) => map.next_value::<AboveZero<Rate>>()?.0.0,
        (Unit::Time, _) => map.next_value::<AboveZero<Span>>()?.duration().as_nanos() as u64,
    })
}
