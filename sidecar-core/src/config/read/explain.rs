//! Gives a fault its line and its key, and rewords serde's messages so that they name a fix.

use serde::de::DeserializeOwned;
use serde::de::value::{Error, MapDeserializer};
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::context::{Context, Fault, KEY};
use super::table::Section;
use super::{daemon, engine, limits, matching, profile, rule, sink, top};
use crate::config::error::{Problem, quoted, suggestion};
use crate::model::text::abridged;

pub(super) fn problem(fault: Fault, context: &Context<'_>) -> Problem {
    let document = DeTable::parse(context.text()).map(Spanned::into_inner).unwrap_or_default();
    // A misspelt `[[profile]]` comes first, since it puts the tables below it out of place too.
    let top_keys = keys_of::<top::Keys>();
    let top_keys: Vec<_> = top_keys.iter().map(String::as_str).collect();
    let fault = match (first_unknown_key(&document, &top_keys), Entry::at(&document, fault.offset))
    {
        (Some(unknown), _) => unknown,
        (None, Some(entry)) if fault.message.starts_with("unknown field") => {
            first_unknown_key(entry.table, &expected_words(&fault.message)).unwrap_or(fault)
        }
        (None, Some(entry)) => {
            Fault::new(fault.offset, reworded(entry, &fault.message, context.text()))
        }
        (None, None) => fault,
    };
    Problem::new(context.line(fault.offset), fault.message)
}

/// Serde meets a table's keys in alphabetical order, but the first in the file is the one to report.
fn first_unknown_key(table: &DeTable<'_>, known: &[&str]) -> Option<Fault> {
    let unknown = table.keys().filter(|key| !known.contains(&key.get_ref().as_ref()));
    let key = unknown.min_by_key(|key| key.span().start)?;
    Some(Fault::at(key, unknown_key(key.get_ref(), known)))
}

/// Each table's header and keys, so that the error for a misplaced key can say where it belongs.
pub fn sections() -> [(&'static str, Vec<String>); 8] {
    fn section<T: Section>() -> (&'static str, Vec<String>) {
        (T::HEADER, keys_of::<T>())
    }
    [
        ("[[profile]], above its other tables", keys_of::<profile::Keys>()),
        section::<rule::Keys>(),
        section::<limits::Keys>(),
        section::<matching::Keys>(),
        section::<daemon::Keys>(),
        section::<sink::Keys>(),
        section::<engine::Keys>(),
        ("the top of the file", keys_of::<top::Keys>()),
    ]
}

/// The fields of `T`, which serde lists when it meets an unknown one.
pub fn keys_of<T: DeserializeOwned>() -> Vec<String> {
    let table = MapDeserializer::<_, Error>::new([("?", ())].into_iter());
    let message = T::deserialize(table).err().map(|error| error.to_string()).unwrap_or_default();
    expected_words(&message).into_iter().map(String::from).collect()
}

/// The words in backticks that end serde's message about an unknown field or variant.
fn expected_words(message: &str) -> Vec<&str> {
    let (_, list) = message.rsplit_once(", expected ").unwrap_or_default();
    list.split('`').skip(1).step_by(2).collect()
}

fn unknown_key(key: &str, known: &[&str]) -> String {
    if known.contains(&format!("{key}_env").as_str()) {
        return format!(
            "{key} would put a secret in the config; name a file with {key}_file, or a variable with {key}_env"
        );
    }
    let home = sections().into_iter().find(|(_, keys)| keys.iter().any(|other| other == key));
    let fix = match (key, home) {
        ("rule" | "rules", _) => "start each rule with [[profile.rule]]".to_owned(),
        ("limits" | "baseline" | "executor", _) => {
            format!("write [profile.{key}], below its [[profile]]")
        }
        ("warmup", _) => "it belongs under [profile.baseline]".to_owned(),
        // `name` in a `match` is a typo for `names`, not a misplaced key.
        (_, Some((header, _))) if !known.contains(&format!("{key}s").as_str()) => {
            format!("it belongs under {header}")
        }
        _ => suggestion(key, known),
    };
    format!("unknown key {}; {fix}", quoted(key))
}

fn reworded(entry: Entry<'_>, message: &str, text: &str) -> String {
    let key = abridged(entry.key.get_ref(), 80);
    let written = text.get(entry.value.span()).unwrap_or_default();
    if let Some(rest) = message.strip_prefix(KEY) {
        return format!("{key}{rest}");
    }
    if message.starts_with("unknown variant") {
        let word = entry.value.get_ref().as_str().map_or(written, str::trim);
        let fix = suggestion(word, &expected_words(message));
        return format!("{key} cannot be {}; {fix}", quoted(word));
    }
    let wanted = match message
        .rsplit_once(", expected ")
        .filter(|_| message.starts_with("invalid "))
    {
        None => return abridged(message, 400).into_owned(),
        Some((_, list)) if list.starts_with("a list of") => return format!("{key} must be {list}"),
        Some((_, "a boolean")) => "true or false",
        Some((_, "a sequence")) => "a list",
        Some((_, "f64")) => "a number",
        Some((_, wanted)) => wanted,
    };
    let found = match entry.value.get_ref() {
        DeValue::Array(_) => "a list".into(),
        DeValue::Table(_) => "a table".into(),
        DeValue::Boolean(truth) => format!("boolean {truth}").into(),
        _ => abridged(written, 80),
    };
    format!("{key} cannot be {found}; write {wanted}")
}

/// A key in its table, with its value or one item of it.
#[derive(Clone, Copy)]
struct Entry<'a> {
    table: &'a DeTable<'a>,
    key: &'a Spanned<DeString<'a>>,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Entry<'a> {
    /// The entry whose key or value starts at `offset`.
    fn at(root: &'a DeTable<'a>, offset: usize) -> Option<Self> {
        let entries = |table: &'a DeTable<'a>| {
            table.iter().map(move |(key, value)| Self { table, key, value })
        };
        let mut pending: Vec<_> = entries(root).collect();
        while let Some(entry) = pending.pop() {
            if entry.key.span().start == offset || entry.value.span().start == offset {
                return Some(entry);
            }
            match entry.value.get_ref() {
                DeValue::Table(table) => pending.extend(entries(table)),
                DeValue::Array(items) => {
                    pending.extend(items.iter().map(|value| Self { value, ..entry }))
                }
                _ => {}
            }
        }
        None
    }
}
