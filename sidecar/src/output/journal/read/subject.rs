//! Finds the one sandbox that a report or a bundle is about.

use std::collections::HashSet;
use std::path::Path;

use jiff::Timestamp;
use sidecar_core::model::{Level, SandboxRef};

use super::{Filter, Query, Which};
use crate::output::journal::error::Error;

/// The most sandboxes of one name that are counted.
const MAX_COUNTED: usize = 10_000;

/// One sandbox, over a period.
#[derive(Clone, Debug)]
pub struct Subject {
    /// The sandbox.
    pub sandbox: SandboxRef,
    /// How many others in the log have had its name.
    pub namesakes: usize,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
}

impl Subject {
    /// Finds the sandbox with the name or id prefix `text`. Where a name was used again, it means the last
    /// sandbox to have raised a critical alert, or else the last.
    pub fn find(
        state_dir: &Path,
        text: &str,
        since: Option<Timestamp>,
        until: Option<Timestamp>,
    ) -> Result<Self, Error> {
        let unknown = |when| {
            Error::Input(format!(
                "the log holds no sandbox with the name or id prefix {text:?}{when}; `sidecar log show --kind sandbox` lists them"
            ))
        };
        let which = Which::resolve(state_dir, text)?.ok_or_else(|| unknown(""))?;
        let mut query = Query::new(
            state_dir,
            Filter { sandbox: Some(which.clone()), since, until, ..Filter::default() },
        )?;
        let (mut seen, mut best) = (HashSet::new(), None::<(bool, SandboxRef)>);
        while let Some(record) = query.next_record()? {
            let critical = record.level() == Some(Level::Critical);
            let Some(sandbox) = record.sandbox else { continue };
            if sandbox.id == text {
                return Ok(Self { sandbox, namesakes: 0, since, until });
            }
            if seen.len() < MAX_COUNTED {
                seen.insert(sandbox.id.clone());
            }
            if critical || best.as_ref().is_none_or(|(tripped, _)| !tripped) {
                best = Some((critical, sandbox));
            }
        }
        let (_, sandbox) = best.ok_or_else(|| unknown(" in that period"))?;
        if matches!(which, Which::IdPrefix(_)) && seen.len() > 1 {
            return Err(Error::Input(format!(
                "the ids of {} sandboxes begin with {text:?}; give more of the id",
                seen.len()
            )));
        }
        Ok(Self { sandbox, namesakes: seen.len() - 1, since, until })
    }

    /// The filter for its records.
    pub fn filter(&self) -> Filter {
        let sandbox = Some(Which::Id(self.sandbox.id.clone()));
        Filter { sandbox, since: self.since, until: self.until, ..Filter::default() }
    }

    /// Where the log now begins, if retention has pruned it and the sandbox's start is not in what is left.
    /// A period that begins later than that has lost nothing.
    pub fn pruned_before(
        &self,
        state_dir: &Path,
        pruned_records: u64,
    ) -> Result<Option<Timestamp>, Error> {
        if pruned_records == 0 {
            return Ok(None);
        }
        let first = |filter| Query::new(state_dir, filter)?.next_record();
        let own = first(Filter { since: None, until: None, ..self.filter() })?;
        if own.is_some_and(|own| own.kind == "sandbox" && own.text("event") == Some("started")) {
            return Ok(None);
        }
        let begins = first(Filter::default())?.map(|oldest| oldest.time);
        Ok(begins.filter(|&begins| self.since.is_none_or(|since| since < begins)))
    }

    /// Visits the host-wide gaps from while the sandbox ran, from `first` to `last`.
    pub(in crate::output::journal) fn each_host_gap(
        state_dir: &Path,
        (first, last): (Timestamp, Timestamp),
        mut each: impl FnMut(super::Record),
    ) -> Result<(), Error> {
        // A gap is logged after the loss that it reports.
        let until = last.checked_add(std::time::Duration::from_secs(60)).ok();
        let mut query = Query::new(
            state_dir,
            Filter { kinds: vec!["gap".into()], since: Some(first), until, ..Filter::default() },
        )?;
        while let Some(record) = query.next_record()? {
            if record.sandbox.is_none() {
                each(record);
            }
        }
        Ok(())
    }
}
