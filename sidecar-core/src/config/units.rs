//! Sizes, rates and spans as people write them.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use super::error::quoted;

/// A span of time, written like `90s`, `1.5h` or `1h30m`. A bare number is seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

/// A number of bytes, written like `512m` or `1.5 GiB`. As in Docker, `k`, `KB` and `KiB` are all 1,024.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

/// Bytes a second, written like `10MB/s` or `100Mbit/s`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rate(pub u64);

const SECOND: u64 = 1_000_000_000;
const DAY: u64 = 86_400 * SECOND;
/// The longest span allowed, short enough that adding it to any clock cannot overflow.
const MAX_SPAN: u64 = 36_500 * DAY;

const TIME_UNITS: [(&str, u64); 10] = [
    ("ns", 1),
    ("us µs", 1_000),
    ("ms msec millis millisecond milliseconds", 1_000_000),
    ("s sec secs second seconds", SECOND),
    ("m min mins minute minutes", 60 * SECOND),
    ("h hr hrs hour hours", 3_600 * SECOND),
    ("d day days", DAY),
    ("w wk week weeks", 7 * DAY),
    ("mo month months", 30 * DAY),
    ("y yr year years", 365 * DAY),
];

/// Why text is not a quantity.
#[derive(Clone, Copy)]
enum Fault {
    Form,
    Comma,
    TooLarge,
    Ambiguous(&'static str),
}

impl Fault {
    fn explain<Q: Quantity>(self, text: &str) -> String {
        let (text, kind, examples) = (quoted(text), Q::KIND, Q::EXAMPLES);
        match self {
            Self::Form => format!("{text} is not {kind}; write it like {examples}"),
            Self::Comma => format!(
                "the comma in {text} can be read two ways; write 1.5 for a fraction, and 1500 for thousands"
            ),
            Self::TooLarge => format!("{text} is too large for {kind}; write it like {examples}"),
            Self::Ambiguous(fix) => format!("{text} can be read two ways; {fix}"),
        }
    }
}

/// Splits the decimal number that starts `text` from what follows it.
fn split_number(text: &str) -> Result<(&str, &str), Fault> {
    let end = text.find(|c: char| !c.is_ascii_digit() && !"._".contains(c)).unwrap_or(text.len());
    let (number, rest) = text.split_at(end);
    if !number.contains(|c: char| c.is_ascii_digit()) || number.matches('.').count() > 1 {
        return Err(Fault::Form);
    }
    if rest.starts_with(',') { Err(Fault::Comma) } else { Ok((number, rest.trim_start())) }
}

/// `number` times `unit`, without a float's rounding.
fn scale(number: &str, unit: u64) -> Result<u64, Fault> {
    let number = number.replace('_', "");
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    let fraction = &fraction[..fraction.len().min(15)];
    let digits: u128 = format!("{whole}{fraction}").parse().map_err(|_| Fault::TooLarge)?;
    let scaled = digits.checked_mul(unit.into()).ok_or(Fault::TooLarge)?;
    u64::try_from(scaled / 10u128.pow(fraction.len() as u32)).map_err(|_| Fault::TooLarge)
}

/// Splits a lower-case unit into the power of its prefix and the rest.
fn split_prefix(unit: &str) -> (u32, &str) {
    match unit.chars().next().and_then(|first| "kmgtp".find(first)) {
        Some(place) => (place as u32 + 1, &unit[1..]),
        None => (0, unit),
    }
}

trait Quantity: Sized {
    const KIND: &str;
    const EXAMPLES: &str;

    fn read(text: &str) -> Result<Self, Fault>;
}

impl Quantity for Span {
    const KIND: &str = "a span of time";
    const EXAMPLES: &str = r#""90s", "10m" or "1h30m""#;

    fn read(text: &str) -> Result<Self, Fault> {
        let (mut rest, mut total) = (text, 0u64);
        loop {
            let (number, after) = split_number(rest)?;
            let (unit, after) =
                after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
            let is_alone = rest.len() == text.len() && after.is_empty();
            let unit = match unit {
                "" if is_alone => "s".to_owned(),
                "M" if is_alone => {
                    return Err(Fault::Ambiguous("write m for minutes, or mo for months"));
                }
                _ => unit.to_lowercase(),
            };
            let known =
                TIME_UNITS.iter().find(|(names, _)| names.split(' ').any(|name| name == unit));
            total = total.saturating_add(scale(number, known.ok_or(Fault::Form)?.1)?);
            rest = after.trim_start_matches(',').trim_start();
            if total > MAX_SPAN {
                return Err(Fault::TooLarge);
            }
            if rest.is_empty() {
                return Ok(Self(Duration::from_nanos(total)));
            }
        }
    }
}

impl Quantity for Size {
    const KIND: &str = "a size";
    const EXAMPLES: &str = r#""512MiB" or "2GiB""#;

    fn read(text: &str) -> Result<Self, Fault> {
        let (number, unit) = split_number(text)?;
        match split_prefix(&unit.to_lowercase()) {
            (power, "" | "b") | (power @ 1.., "i" | "ib") | (power @ 0, "byte" | "bytes") => {
                scale(number, 1024u64.pow(power)).map(Self)
            }
            _ => Err(Fault::Form),
        }
    }
}

impl Quantity for Rate {
    const KIND: &str = "a rate";
    const EXAMPLES: &str = r#""10MB/s" or "100Mbit/s""#;

    fn read(text: &str) -> Result<Self, Fault> {
        let amount = match text.split_once('/') {
            None => text,
            Some((amount, per)) => match per.trim().to_lowercase().as_str() {
                "s" | "sec" | "second" => amount.trim_end(),
                _ => return Err(Fault::Form),
            },
        };
        let (number, unit) = split_number(amount)?;
        if let Some(size) = amount.strip_suffix("Bps") {
            return Size::read(size.trim_end()).map(|size| Self(size.0));
        }
        match split_prefix(&unit.to_lowercase()) {
            (power, "bit" | "bits" | "bps") => Ok(Self(scale(number, 1000u64.pow(power))? / 8)),
            _ if matches!(unit, "Kb" | "Mb" | "Gb") => {
                Err(Fault::Ambiguous("write MB/s for bytes, or Mbit/s for bits"))
            }
            _ => Size::read(amount).map(|size| Self(size.0)),
        }
    }
}

struct Visitor<Q>(PhantomData<Q>);

impl<Q: Quantity + FromStr<Err = String>> de::Visitor<'_> for Visitor<Q> {
    type Value = Q;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} like {}", Q::KIND, Q::EXAMPLES)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Q, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Q, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Q, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Q, E> {
        self.visit_str(&number.to_string())
    }
}

macro_rules! read_from_text {
    ($($quantity:ty),+) => {$(
        impl FromStr for $quantity {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                Self::read(text.trim()).map_err(|fault| fault.explain::<Self>(text))
            }
        }

        impl<'de> Deserialize<'de> for $quantity {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                from.deserialize_any(Visitor(PhantomData))
            }
        }
    )+};
}
read_from_text!(Span, Size, Rate);
