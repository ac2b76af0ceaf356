//! A value of any shape, for keys that take one item or a list. Each item keeps its place in the file.

use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::context::{Fault, KEY, Result};
use crate::config::error::quoted;

#[derive(Deserialize)]
#[serde(transparent)]
pub struct Value(Spanned<Content>);

enum Content {
    Text(String),
    Bool(bool),
    List(Vec<Value>),
    Table(Vec<(String, Value)>),
}

impl Value {
    pub fn offset(&self) -> usize {
        self.0.span().start
    }

    pub fn fault(&self, message: impl Into<String>) -> Fault {
        Fault::at(&self.0, message)
    }

    pub fn mismatch(&self, wanted: &str) -> Fault {
        let found = match self.0.get_ref() {
            Content::Text(number) if number.len() < 80 && number.parse::<f64>().is_ok() => number,
            Content::Text(text) => &quoted(text),
            Content::Bool(truth) => &truth.to_string(),
            Content::List(_) => "a list",
            Content::Table(_) => "a table",
        };
        self.fault(format!("{KEY} cannot be {found}; write {wanted}"))
    }

    pub fn is_list(&self) -> bool {
        matches!(self.0.get_ref(), Content::List(_))
    }

    /// A list's items. Anything else is a list of one.
    pub fn items(&self) -> &[Self] {
        match self.0.get_ref() {
            Content::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// A table's keys and values in the file's order, or `None` for anything else.
    pub fn entries(&self) -> Option<&[(String, Self)]> {
        if let Content::Table(entries) = self.0.get_ref() { Some(entries) } else { None }
    }

    /// A string without the spaces around it, or a number or a truth value as text.
    pub fn text(&self) -> Result<&str> {
        match self.0.get_ref() {
            Content::Text(text) => Ok(text.trim()),
            Content::Bool(truth) => Ok(if *truth { "true" } else { "false" }),
            _ => Err(self.mismatch("one value, in quotes")),
        }
    }

    /// A pattern. `true` is rejected: it probably means `"*"`, and would otherwise name a file or a host.
    pub fn pattern(&self) -> Result<&str> {
        match self.0.get_ref() {
            Content::Bool(_) => {
                Err(self.mismatch("patterns in quotes, such as [\"*\"] for everything"))
            }
            _ => self.text(),
        }
    }

    pub fn parse<T>(&self, parse: fn(&str) -> Result<T, String>) -> Result<T> {
        parse(self.text()?).map_err(|message| self.fault(message))
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(ContentVisitor)
    }
}

/// `#[serde(untagged)]` would do this, but it loses the items' places.
struct ContentVisitor;

impl<'de> Visitor<'de> for ContentVisitor {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("one value, in quotes")
    }

    fn visit_str<E>(self, text: &str) -> Result<Content, E> {
        Ok(Content::Text(text.to_owned()))
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Content, E> {
        Ok(Content::Bool(truth))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Content, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            items.push(item);
        }
        Ok(Content::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<Content, A::Error> {
        let mut entries: Vec<(String, Value)> = Vec::new();
        while let Some(entry) = table.next_entry()? {
            entries.push(entry);
        }
        entries.sort_by_key(|(_, value)| value.offset());
        Ok(Content::Table(entries))
    }
}
