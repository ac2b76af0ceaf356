//! Picks records out of the log.

use std::path::Path;

use jiff::Timestamp;
use sidecar_core::model::{Level, SandboxRef};

use super::{Record, Tail};
use crate::output::journal::error::Error;
use crate::output::journal::layout::Layout;
use crate::output::journal::line::{Link, inert};

/// A way to name sandboxes.
#[derive(Clone, Debug, PartialEq)]
pub enum Which {
    /// Sandboxes with this name.
    Name(String),
    /// Sandboxes whose id has this prefix.
    IdPrefix(String),
    /// The sandbox with this id.
    Id(String),
    /// Either a name or an id prefix, of a sandbox that the log may not hold yet.
    Either(String),
}

impl Which {
    /// Reads `text` as a name if the log holds a sandbox of that name, and else as an id prefix.
    pub fn resolve(state_dir: &Path, text: &str) -> Result<Option<Self>, Error> {
        for which in [Self::Name(text.into()), Self::IdPrefix(text.into())] {
            let filter = Filter { sandbox: Some(which.clone()), ..Filter::default() };
            if !text.is_empty() && Query::new(state_dir, filter)?.next_record()?.is_some() {
                return Ok(Some(which));
            }
        }
        Ok(None)
    }

    fn matches(&self, sandbox: &SandboxRef) -> bool {
        match self {
            Self::Name(name) => sandbox.name == *name,
            Self::IdPrefix(prefix) => sandbox.id.starts_with(prefix),
            Self::Id(id) => sandbox.id == *id,
            Self::Either(text) => sandbox.name == *text || sandbox.id.starts_with(text),
        }
    }

    /// Text that every matching line holds.
    fn needle(&self) -> String {
        let (Self::Name(text) | Self::IdPrefix(text) | Self::Id(text) | Self::Either(text)) = self;
        let quoted = serde_json::Value::from(text.as_str()).to_string();
        let quoted = String::from_utf8_lossy(&inert(quoted.as_bytes())).into_owned();
        let open = &quoted[..quoted.len() - 1];
        match self {
            Self::Name(_) => format!(r#""name":{quoted}"#),
            Self::Id(_) => format!(r#""id":{quoted}"#),
            Self::IdPrefix(_) => format!(r#""id":{open}"#),
            Self::Either(_) => open.into(),
        }
    }
}

/// Which records are wanted. Every part that is given must hold.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Records about these sandboxes.
    pub sandbox: Option<Which>,
    /// Records of any of these kinds.
    pub kinds: Vec<String>,
    /// Alerts at this level or above.
    pub level: Option<Level>,
    /// Records from this time on.
    pub since: Option<Timestamp>,
    /// Records up to this time.
    pub until: Option<Timestamp>,
}

impl Filter {
    /// Whether `record` is wanted.
    pub fn matches(&self, record: &Record) -> bool {
        let about =
            |which: &Which| record.sandbox.as_ref().is_some_and(|sandbox| which.matches(sandbox));
        self.sandbox.as_ref().is_none_or(about)
            && (self.kinds.is_empty() || self.kinds.contains(&record.kind))
            && self.level.is_none_or(|least| record.level() >= Some(least))
            && self.since.is_none_or(|since| record.time >= since)
            && self.until.is_none_or(|until| record.time <= until)
    }
}

/// The records that pass a filter, oldest first. It can be polled again after reaching the end.
pub struct Query {
    tail: Tail,
    filter: Filter,
    /// The filter's times as they are stored, which sort as text.
    since: Option<String>,
    until: Option<String>,
    line: Vec<u8>,
    unreadable: u64,
}

impl Query {
    /// Begins at the oldest record.
    pub fn new(state_dir: &Path, filter: Filter) -> Result<Self, Error> {
        Layout::new(state_dir).list_existing()?;
        let mut tail = Tail::new(state_dir, 0);
        if let Some(which) = &filter.sandbox {
            tail = tail.containing(&which.needle());
        }
        let [since, until] = [filter.since, filter.until].map(|time| Some(format!("{:.6}", time?)));
        Ok(Self { tail, filter, since, until, line: Vec::new(), unreadable: 0 })
    }

    /// The next record that passes, or `None` if none has been written yet.
    pub fn next_record(&mut self) -> Result<Option<Record>, Error> {
        while let Some(line) = self.tail.next_line()? {
            // Parsing costs twenty times as much as this look at the line's start.
            if let Some((time, kind)) = Link::of(line).and_then(|link| link.time_and_kind()) {
                let kinds = &self.filter.kinds;
                if !kinds.is_empty() && !kinds.iter().any(|wanted| wanted.as_bytes() == kind)
                    || self.filter.level.is_some() && kind != b"alert"
                    || self.since.as_ref().is_some_and(|since| time < since.as_bytes())
                    || self.until.as_ref().is_some_and(|until| time > until.as_bytes())
                {
                    continue;
                }
            }
            match Record::parse(line) {
                Some(record) if self.filter.matches(&record) => {
                    line.clone_into(&mut self.line);
                    return Ok(Some(record));
                }
                Some(_) => {}
                None => self.unreadable += 1,
            }
        }
        Ok(None)
    }

    /// The stored line of the record that was last returned.
    pub fn line(&self) -> &[u8] {
        &self.line
    }

    /// How many lines were passed over because they are not records.
    pub fn unreadable(&self) -> u64 {
        self.unreadable
    }
}
