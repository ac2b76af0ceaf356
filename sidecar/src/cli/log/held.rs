//! Holds back execs and opens until the next record shows which of them are worth a line.

use std::collections::VecDeque;

use sidecar_core::commands::line::as_typed;
use sidecar_core::model::{Body, CommandRecord};

use super::bursts::Fold;
use crate::output::journal::read::Record;

/// The most records that are held. Of the opens before an alert, only so many of the last are shown.
const MAX_HELD: usize = 5;

/// Execs or opens of one sandbox that came in a row.
#[derive(Default)]
pub struct Held {
    /// The opens that came before `records`.
    earlier: Option<Fold>,
    records: VecDeque<Record>,
}

impl Held {
    /// Whether `record` is of a kind that is held back.
    pub fn takes(record: &Record) -> bool {
        matches!(record.kind.as_str(), "exec" | "open")
    }

    /// Whether `record` can join those that are held.
    pub fn continues_with(&self, record: &Record) -> bool {
        let is_alike = |last: &Record| last.kind == record.kind && last.sandbox == record.sandbox;
        self.records.back().is_some_and(is_alike)
            && (record.kind == "open" || self.records.len() < MAX_HELD)
    }

    pub fn push(&mut self, record: Record) {
        self.records.push_back(record);
        if self.records.len() > MAX_HELD
            && let Some(oldest) = self.records.pop_front()
        {
            self.earlier.get_or_insert_with(|| Fold::new(&oldest)).add(&oldest);
        }
    }

    /// Drops the execs that say no more than the record of their `command` does.
    pub fn drop_told_by(&mut self, command: &CommandRecord) {
        self.records.retain(|record| match record.body() {
            Some(Body::Exec(exec)) => {
                exec.process.pid != command.process.pid
                    || as_typed(&exec.process.argv) != command.line
            }
            _ => true,
        });
    }

    pub fn take(&mut self) -> (Option<Fold>, VecDeque<Record>) {
        (self.earlier.take(), std::mem::take(&mut self.records))
    }
}
