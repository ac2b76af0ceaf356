//! Tables that keep their place in the file, and lists of them.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use super::context::{Fault, Result};
use super::value::Value;
use crate::config::bounds;
use crate::config::error::quoted;

/// The keys of one kind of table.
pub trait Section: DeserializeOwned {
    /// How such a table starts in a file.
    const HEADER: &str;
}

/// A table with the keys `T`.
#[derive(Deserialize)]
#[serde(transparent, bound = "T: Section")]
pub struct Table<T>(Spanned<MapOnly<T>>);

impl<T> Table<T> {
    pub fn offset(&self) -> usize {
        self.0.span().start
    }

    pub fn fault(&self, message: impl Into<String>) -> Fault {
        Fault::at(&self.0, message)
    }

    /// Checks the `name` of this table, which is a profile, a rule or a sink, as `kind` says.
    pub fn name(&self, kind: &str, name: Option<&Value>) -> Result<String> {
        let missing = || self.fault(format!("this {kind} has no name; add name = \"my-{kind}\""));
        let value = name.ok_or_else(missing)?;
        let (name, most) = (value.text()?, bounds::NAME_BYTES);
        let is_accent = |c| matches!(c, '\u{300}'..='\u{36f}');
        let is_plain = |c: char| c.is_alphanumeric() || is_accent(c) || "-_. :".contains(c);
        if !(1..=most).contains(&name.len()) || !name.chars().all(is_plain) || name.starts_with('.')
        {
            return Err(value.fault(format!(
                "{} cannot be a {kind}'s name; use up to {most} letters, digits, - and _",
                quoted(name)
            )));
        }
        Ok(name.to_owned())
    }

    /// The fault of having the same name as the table on `line`.
    pub fn duplicate(&self, kind: &str, name: &str, line: usize) -> Fault {
        self.fault(format!("the {kind} on line {line} is also called {name:?}; rename one of them"))
    }
}

impl<T> Deref for Table<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.get_ref().0
    }
}

/// A derived struct also reads from a list, so `match = []` would pass for `match = {}`, and take every container.
struct MapOnly<T>(T);

impl<'de, T: Section> Deserialize<'de> for MapOnly<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(MapVisitor(PhantomData))
    }
}

struct MapVisitor<T>(PhantomData<T>);

impl<'de, T: Section> Visitor<'de> for MapVisitor<T> {
    type Value = MapOnly<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it as a table: {}", T::HEADER)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<MapOnly<T>, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(MapOnly)
    }
}

/// A list of up to `MAX` tables. No more are read, since `{}` takes two bytes in a file and up to a thousand in memory.
pub struct Tables<T, const MAX: usize> {
    tables: Vec<Table<T>>,
    first_excess: Option<Spanned<IgnoredAny>>,
}

impl<T, const MAX: usize> Tables<T, MAX> {
    /// The tables, or the fault `too_many` if the file has more.
    pub fn all(&self, too_many: String) -> Result<&[Table<T>]> {
        match &self.first_excess {
            Some(excess) => Err(Fault::at(excess, too_many)),
            None => Ok(&self.tables),
        }
    }
}

impl<T, const MAX: usize> Default for Tables<T, MAX> {
    fn default() -> Self {
        Self { tables: Vec::new(), first_excess: None }
    }
}

impl<'de, T: Section, const MAX: usize> Deserialize<'de> for Tables<T, MAX> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_seq(Self::default())
    }
}

impl<'de, T: Section, const MAX: usize> Visitor<'de> for Tables<T, MAX> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = if T::HEADER == "[[engine]]" { "" } else { ", and give it a name key" };
        write!(f, "a list of tables; start each with {}, in double brackets{name}", T::HEADER)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while self.tables.len() < MAX
            && let Some(table) = list.next_element()?
        {
            self.tables.push(table);
        }
        self.first_excess = list.next_element()?;
        Ok(self)
    }
}
