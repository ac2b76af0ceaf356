//! A TOML value that knows its key and its line, and reads as whatever is wanted of it.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::Spanned;
use toml::de::DeValue;

use super::{Problem, Result, SECTIONS, Section};
use crate::config::error::{quoted, suggestion};
use crate::config::units::Span;
use crate::model::text::abridged;

/// Spellings from other tools, and the sidecar values that they stand for.
const SYNONYMS: [(&str, &str); 4] =
    [("warn", "warning"), ("crit", "critical"), ("information", "info"), ("any", "anywhere")];

/// The text being read, and what has been gathered from it so far.
pub struct Source<'a> {
    pub text: &'a str,
    line_ends: Vec<usize>,
    pub warnings: RefCell<Vec<Problem>>,
    pub expanded_bytes: Cell<usize>,
    /// The names of all its profiles, which a pattern may refer to before they are read.
    pub profile_names: RefCell<Vec<String>>,
}

impl<'a> Source<'a> {
    pub fn new(text: &'a str) -> Self {
        let line_ends = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
        let (warnings, expanded_bytes, profile_names) = Default::default();
        Self { text, line_ends, warnings, expanded_bytes, profile_names }
    }

    pub fn line(&self, offset: usize) -> usize {
        (self.line_ends.partition_point(|&end| end < offset) + 1).min(self.line_ends.len())
    }

    pub fn root(&'a self, node: &'a Spanned<DeValue<'a>>) -> Value<'a> {
        Value { source: self, key: "", node }
    }
}

#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub source: &'a Source<'a>,
    pub key: &'a str,
    node: &'a Spanned<DeValue<'a>>,
}

/// A table whose keys are all known.
pub struct Table<'a>(Vec<Value<'a>>);

impl<'a> Table<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, key: &str) -> Option<Value<'a>> {
        self.0.iter().find(|value| value.key == key).copied()
    }

    /// What `read` makes of the value at `key`, if there is one.
    pub fn read<T>(
        &self,
        key: &str,
        read: impl FnOnce(Value<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).map(read).transpose()
    }

    /// The item of `all` that the value at `key` spells, if there is a value.
    pub fn choice<T: Copy + Display>(&self, key: &str, all: &[T]) -> Result<Option<T>> {
        self.read(key, |value| value.choice(all))
    }
}

impl<'a> Value<'a> {
    pub fn line(self) -> usize {
        self.source.line(self.node.span().start)
    }

    pub fn problem(self, message: impl Into<String>) -> Problem {
        Problem::new(self.line(), message)
    }

    pub fn warn(self, message: String) {
        self.source.warnings.borrow_mut().push(self.problem(message));
    }

    fn mismatch(self, wanted: &str) -> Problem {
        let found = match self.node.get_ref() {
            DeValue::Array(_) => "a list".into(),
            DeValue::Table(_) => "a table".into(),
            _ => abridged(self.source.text.get(self.node.span()).unwrap_or_default(), 80),
        };
        self.problem(format!("{} cannot be {found}; write {wanted}", self.key))
    }

    /// A table's values in the file's order, or `None` for anything else.
    pub fn entries(self) -> Option<Vec<Self>> {
        let table = self.node.get_ref().as_table()?;
        let mut entries: Vec<_> =
            table.iter().map(|(key, node)| Self { key: key.get_ref(), node, ..self }).collect();
        entries.sort_by_key(|entry| entry.node.span().start);
        Some(entries)
    }

    pub fn table(self, section: &Section) -> Result<Table<'a>> {
        let entries = self
            .entries()
            .ok_or_else(|| self.mismatch(&format!("it as a table: {}", section.header)))?;
        match entries.iter().find(|entry| !section.keys.contains(&entry.key)) {
            Some(stray) => Err(stray.problem(unknown_key(stray.key, section.keys))),
            None => Ok(Table(entries)),
        }
    }

    /// The tables of `[[header]]`.
    pub fn tables(self, header: &str) -> Result<Vec<Self>> {
        let items = self.items();
        let is_named = matches!(self.key, "profile" | "rule" | "sink");
        match self.node.get_ref() {
            DeValue::Array(_) if items.iter().all(|item| item.node.get_ref().is_table()) => {
                Ok(items)
            }
            _ => Err(self.problem(format!(
                "{} must be a list of tables; start each with [[{header}]], in double brackets{}",
                self.key,
                if is_named { ", and give it a name key" } else { "" }
            ))),
        }
    }

    pub fn is_list(self) -> bool {
        matches!(self.node.get_ref(), DeValue::Array(_))
    }

    /// A list's items. Anything else is a list of one.
    pub fn items(self) -> Vec<Self> {
        match self.node.get_ref() {
            DeValue::Array(items) => items.iter().map(|node| Self { node, ..self }).collect(),
            _ => vec![self],
        }
    }

    /// A string without the spaces around it, or a number or a truth value as text.
    pub fn text(self) -> Result<String> {
        match self.node.get_ref() {
            DeValue::String(text) => Ok(text.trim().to_owned()),
            DeValue::Integer(number) => Ok(i128::from_str_radix(number.as_str(), number.radix())
                .map_or_else(|_| number.to_string(), |number| number.to_string())),
            DeValue::Float(number) => Ok(number.as_str().to_owned()),
            DeValue::Boolean(truth) => Ok(truth.to_string()),
            _ => Err(self.mismatch("one value, in quotes")),
        }
    }

    /// A string as it was written.
    pub fn untrimmed_text(self) -> Result<String> {
        let text = self.node.get_ref().as_str().map(Into::into);
        text.ok_or_else(|| self.mismatch("one value, in quotes"))
    }

    /// A pattern. `true` is rejected: it probably means `"*"`, and would otherwise name a file or a host.
    pub fn pattern(self) -> Result<String> {
        if self.node.get_ref().is_bool() {
            Err(self.mismatch("patterns in quotes, such as [\"*\"] for everything"))
        } else {
            self.text()
        }
    }

    pub fn parse_with<T>(
        self,
        parse: impl FnOnce(&str) -> std::result::Result<T, String>,
    ) -> Result<T> {
        parse(&self.text()?).map_err(|message| self.problem(message))
    }

    pub fn parse<T: FromStr<Err = String>>(self) -> Result<T> {
        self.parse_with(str::parse)
    }

    pub fn flag(self) -> Result<bool> {
        match self.text().unwrap_or_default().to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(self.mismatch("true or false")),
        }
    }

    pub fn number(self, range: RangeInclusive<u64>) -> Result<u64> {
        let number = self.text().ok().and_then(|text| text.trim_end_matches(".0").parse().ok());
        number.filter(|number| range.contains(number)).ok_or_else(|| {
            self.mismatch(&format!("a whole number from {} to {}", range.start(), range.end()))
        })
    }

    /// The item of `all` that this value spells, ignoring case.
    fn choice<T: Copy + Display>(self, all: &[T]) -> Result<T> {
        let text = self.text()?;
        let word = plain_word(&text);
        all.iter().copied().find(|choice| choice.to_string() == word).ok_or_else(|| {
            let names: Vec<String> = all.iter().map(T::to_string).collect();
            let fix = suggestion(&text, &names.iter().map(String::as_str).collect::<Vec<_>>());
            self.problem(format!("{} cannot be {}; {fix}", self.key, quoted(&text)))
        })
    }

    /// The items of `all` that this list spells.
    pub fn choices<T: Copy + Display>(self, all: &[T]) -> Result<Vec<T>> {
        self.items().into_iter().map(|item| item.choice(all)).collect()
    }

    /// Reads a table through serde, and rewords serde's errors.
    pub fn deserialize<T: DeserializeOwned>(self) -> Result<T> {
        let entries =
            self.entries().ok_or_else(|| self.mismatch("it as a table, in single brackets"))?;
        T::deserialize(self.node.clone().into_deserializer()).map_err(|error| {
            let start = error.span().map_or(self.node.span().start, |span| span.start);
            let key = entries
                .iter()
                .rfind(|entry| entry.node.span().start <= start)
                .map_or(self.key, |entry| entry.key);
            Problem::new(self.source.line(start), reworded(key, error.message()))
        })
    }
}

/// Rejects zero: in other tools it often means "no limit", but here it would stop every sandbox at once.
pub fn above_zero<T: Default + PartialEq>(value: Value<'_>, amount: T) -> Result<T> {
    if amount == T::default() {
        return Err(value.problem(format!(
            "{} cannot be zero; to do without it, leave the key out",
            value.key
        )));
    }
    Ok(amount)
}

pub fn at_most<T>(most: usize, value: Value<'_>, items: Vec<T>) -> Result<Vec<T>> {
    if items.len() > most {
        return Err(value.problem(format!(
            "{} passes the limit of {most} values; use fewer and wider ones",
            value.key
        )));
    }
    Ok(items)
}

pub fn span(value: Value<'_>) -> Result<Duration> {
    above_zero(value, value.parse::<Span>()?.0)
}

fn plain_word(text: &str) -> String {
    let word = text.to_lowercase().replace(['-', ' '], "_");
    SYNONYMS.iter().find(|(other, _)| *other == word).map_or(word, |(_, ours)| (*ours).to_owned())
}

fn unknown_key(key: &str, known: &[&str]) -> String {
    let is_misspelled = known
        .iter()
        .any(|own| own.strip_suffix('s') == Some(key) || key.strip_suffix('s') == Some(own));
    let fix = match (key, SECTIONS.iter().find(|section| section.keys.contains(&key))) {
        ("rule" | "rules", _) => "start each rule with [[profile.rule]]".to_owned(),
        ("secret" | "file" | "env", _) if known.contains(&"secret_file") => suggestion(key, known),
        ("secret" | "secrets", _) => "start each secret with [[profile.secret]]".to_owned(),
        ("rate" | "rates", _) => "start each rate with [[profile.gateway.rate]]".to_owned(),
        ("prices", _) => "write [profile.gateway.prices], below its [[profile]]".to_owned(),
        ("hosts", _) if known.contains(&"inspect") => "did you mean \"inspect\"?".to_owned(),
        ("limits" | "baseline" | "executor" | "gateway", _) => {
            format!("write [profile.{key}], below its [[profile]]")
        }
        ("snapshot", _) if known.contains(&"snapshots") => {
            "put it in a [[profile]], or write [snapshots] for the store's bounds".to_owned()
        }
        ("warmup", _) => "it belongs under [profile.baseline]".to_owned(),
        // `name` in a `match` is a typo for `names`, not a misplaced key.
        (_, Some(home)) if !is_misspelled => {
            format!("it belongs under {}", home.header)
        }
        _ => suggestion(key, known),
    };
    format!("unknown key {}; {fix}", quoted(key))
}

/// Rewords a serde error. Serde puts the unknown word, and then the expected ones, in backticks.
fn reworded(key: &str, message: &str) -> String {
    let words: Vec<_> = message.split('`').skip(1).step_by(2).collect();
    match (&words[..], message.split_once(", expected ")) {
        ([word, known @ ..], _) if message.starts_with("unknown field") => unknown_key(word, known),
        ([word, known @ ..], _) if message.starts_with("unknown variant") => {
            format!("{key} cannot be {}; {}", quoted(word), suggestion(word, known))
        }
        (_, Some((found, wanted))) if message.starts_with("invalid ") => {
            let found = found.split_once(": ").map_or(found, |(_, found)| found).replace('`', "");
            let wanted = match wanted {
                "a boolean" => "true or false",
                "f32" | "f64" => "a number",
                "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number that is not negative",
                other => other,
            };
            format!("{key} cannot be {}; write {wanted}", abridged(&found, 80))
        }
        _ => abridged(message, 400).into_owned(),
    }
}
