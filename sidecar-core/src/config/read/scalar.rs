//! Types for keys that take one value. Each accepts the spellings that people try.

use std::time::Duration;

use serde::de::{Error, IntoDeserializer};
use serde::{Deserialize, Deserializer};

use super::context::{Fault, KEY};
use super::value::Value;
use crate::config::units::Span;

/// Spellings from other tools, and the sidecar values that they stand for.
const SYNONYMS: [(&str, &str); 4] =
    [("warn", "warning"), ("crit", "critical"), ("information", "info"), ("any", "anywhere")];

/// `true` or `false`, or a word that means one of them.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Flag(pub bool);

impl Flag {
    pub fn parse(text: &str) -> Option<bool> {
        match text.to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Some(true),
            "false" | "no" | "off" | "0" => Some(false),
            _ => None,
        }
    }
}

impl TryFrom<Value> for Flag {
    type Error = Fault;

    fn try_from(value: Value) -> Result<Self, Fault> {
        let flag = value.text().ok().and_then(Self::parse);
        flag.map(Self).ok_or_else(|| value.mismatch("true or false"))
    }
}

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub struct Number<const MIN: u64, const MAX: u64>(pub u64);

impl<const MIN: u64, const MAX: u64> TryFrom<Value> for Number<MIN, MAX> {
    type Error = Fault;

    fn try_from(value: Value) -> Result<Self, Fault> {
        match value.text().map(|text| text.trim_end_matches(".0").parse()) {
            Ok(Ok(number)) if (MIN..=MAX).contains(&number) => Ok(Self(number)),
            _ => Err(value.mismatch(&format!("a whole number from {MIN} to {MAX}"))),
        }
    }
}

/// A variant of the enum `T`, in any case, and with dashes or spaces for its underscores.
#[derive(Clone, Copy)]
pub struct Word<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Word<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(from)?;
        let word = value.text().map_err(D::Error::custom)?.to_lowercase().replace(['-', ' '], "_");
        let synonym = SYNONYMS.iter().find(|(other, _)| *other == word);
        let word = synonym.map_or(word.as_str(), |(_, ours)| ours);
        T::deserialize(word.into_deserializer()).map(Self)
    }
}

/// Rejects zero: in other tools it often means "no limit", but here it would stop every sandbox at once.
#[derive(Clone, Copy)]
pub struct AboveZero<T>(pub T);

impl AboveZero<Span> {
    pub fn duration(self) -> Duration {
        self.0.0
    }
}

impl<'de, T: Deserialize<'de> + Default + PartialEq> Deserialize<'de> for AboveZero<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let amount = T::deserialize(from)?;
        if amount == T::default() {
            let message = format!("{KEY} cannot be zero; to do without it, leave the key out");
            return Err(D::Error::custom(message));
        }
        Ok(Self(amount))
    }
}
