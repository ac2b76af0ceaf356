//! Counts of entries that were not kept, until they are logged as gaps.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use sidecar_core::model::text::number;
use sidecar_core::model::{Body, Entry, GapRecord, SandboxRef};

/// Past this many counts, further losses are charged to no sandbox.
const MAX_COUNTS: usize = 4096;

/// Why an entry was not kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Queue,
    Budget,
    Disk,
    Length,
}

#[derive(Default)]
pub struct Losses(BTreeMap<(Option<String>, Reason), Loss>);

struct Loss {
    sandbox: Option<Arc<SandboxRef>>,
    since: Timestamp,
    count: u64,
}

impl Losses {
    pub fn add(&mut self, entry: &Entry, reason: Reason) {
        self.count(reason, Loss { sandbox: entry.sandbox.clone(), since: entry.time, count: 1 });
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|((_, reason), loss)| self.count(reason, loss));
    }

    fn count(&mut self, reason: Reason, mut loss: Loss) {
        let mut key = (loss.sandbox.as_ref().map(|sandbox| sandbox.id.clone()), reason);
        if self.0.len() >= MAX_COUNTS && !self.0.contains_key(&key) {
            (key.0, loss.sandbox) = (None, None);
        }
        self.0.entry(key).and_modify(|known| known.count += loss.count).or_insert(loss);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Turns the counts of one sandbox, or of all, into `gap` records.
    pub fn take_gaps(&mut self, only: Option<&SandboxRef>) -> Vec<Entry> {
        let wanted = |id: &Option<String>| only.is_none_or(|only| id.as_ref() == Some(&only.id));
        let taken = self.0.extract_if(.., |(id, _), _| wanted(id));
        taken.map(|((_, reason), loss)| loss.gap(reason)).collect()
    }
}

impl Loss {
    fn gap(self, reason: Reason) -> Entry {
        let why = match reason {
            Reason::Queue => "they came faster than the log could be written",
            Reason::Budget => "the sandbox has used up its share of the log (log.sandbox_budget)",
            Reason::Disk => "the disk was full or failing",
            Reason::Length => "they were longer than 1 MiB",
        };
        let message = format!(
            "Records not kept since {:.0}: {}, because {why}.",
            self.since,
            number(self.count as f64)
        );
        gap(self.sandbox, "records", Some(self.count), message)
    }
}

pub fn gap(
    sandbox: Option<Arc<SandboxRef>>,
    lost: &str,
    count: Option<u64>,
    message: String,
) -> Entry {
    Entry {
        time: Timestamp::now(),
        sandbox,
        body: Body::Gap(GapRecord { lost: lost.into(), count, message }),
    }
}
