//! Prunes the oldest segments, after a checkpoint has recorded the pruning.

use std::fs;
use std::time::Instant;

use jiff::Timestamp;
use serde_json::json;
use sidecar_core::model::text::{bytes, span};

use super::losses::gap;
use super::{Shared, lock, note};
use crate::output::journal::checkpoint::Checkpoint;
use crate::output::journal::error::{At, Error};
use crate::output::journal::layout;

#[derive(Default)]
pub struct Retention {
    /// Until a segment is closed, nothing can need pruning before this time.
    quiet_until: Option<Timestamp>,
    /// The wall clock and the monotonic clock at the first plan.
    began: Option<(Timestamp, Instant)>,
}

/// Segments that are to go.
pub struct Pruning {
    /// The oldest record that stays.
    pub first: u64,
    from: u64,
    by_size: bool,
}

impl Retention {
    /// Finds what is too much or too old, among the segments that end at or before `sealed`.
    pub fn plan(
        &mut self,
        shared: &Shared,
        kept: u64,
        sealed: u64,
        rolled: bool,
    ) -> Result<Option<Pruning>, Error> {
        // A wall clock that steps forward must not age the evidence.
        let (began, since) = *self.began.get_or_insert_with(|| (Timestamp::now(), Instant::now()));
        let now = Timestamp::now().min(began.checked_add(since.elapsed()).unwrap_or(began));
        if !rolled && self.quiet_until.is_some_and(|until| now < until) {
            return Ok(None);
        }
        let (layout, settings) = (&shared.layout, &shared.settings);
        let segments = layout.list()?.segments;
        let length = |first| layout.segment(first).metadata().map_or(0, |file| file.len());
        let closed = segments.windows(2).filter(|pair| pair[1] <= sealed);
        // The open segment counts as full, so that the log never passes its limit.
        let mut total =
            closed.clone().map(|pair| length(pair[0])).sum::<u64>() + settings.segment_bytes();
        let archived = lock(&shared.health).counts.archived_size.unwrap_or(u64::MAX);
        let from = segments.first().copied().unwrap_or(kept);
        let mut pruning = Pruning { first: from, from, by_size: false };
        self.quiet_until = Some(Timestamp::MAX);
        for pair in closed {
            let too_much = total > settings.max_size.0;
            if !too_much && pair[1] > kept {
                let closed_at =
                    Checkpoint::stored(&layout.boundary(pair[1]))?.map_or(now, |end| end.time);
                let expiry = closed_at.checked_add(settings.max_age.0).unwrap_or(Timestamp::MAX);
                // Pruning by age waits for the archive. Pruning by size cannot.
                if now < expiry || pair[1] > archived {
                    self.quiet_until = Some(expiry);
                    break;
                }
            }
            total = total.saturating_sub(length(pair[0]));
            pruning.first = pair[1];
            pruning.by_size |= too_much;
        }
        if pruning.first == from {
            return Ok(None);
        }
        self.quiet_until = None;
        pruning.first = pruning.first.max(kept);
        Ok(Some(pruning))
    }
}

impl Pruning {
    /// Removes the files, oldest first, so that a crash leaves no hole.
    pub fn carry_out(self, shared: &Shared) -> Result<(), Error> {
        let (layout, Self { first, from, by_size }) = (&shared.layout, self);
        let why = if by_size {
            format!("to keep the log under {}", bytes(shared.settings.max_size.0 as f64))
        } else {
            format!("as they are older than {}", span(shared.settings.max_age.0))
        };
        let listing = layout.list()?;
        for &segment in listing.segments.iter().filter(|&&segment| segment < first) {
            layout::remove(&layout.segment(segment))?;
        }
        let message = format!("Pruned records {from} to {}, {why}.", first - 1);
        shared.queue.push(note("retention", message, json!({ "first": first })));
        let archived = lock(&shared.health).counts.archived_size.map(|archived| archived.max(from));
        if let Some(archived) = archived.filter(|&archived| archived < first) {
            let message = format!(
                "Records {archived} to {} were pruned before they could be archived.",
                first - 1
            );
            shared.queue.push(gap(None, "archive", Some(first - archived), message));
        }
        for &size in listing.checkpoints.iter().filter(|&&size| size < first) {
            // Handovers stay, since they link a key that was copied long ago to today's.
            if Checkpoint::stored(&layout.boundary(size))?.is_none_or(|old| old.handover.is_none())
            {
                layout::remove(&layout.boundary(size))?;
            }
        }
        for entry in fs::read_dir(&layout.log).at("list", &layout.log)?.flatten() {
            let name = entry.file_name();
            let torn =
                name.to_str().and_then(|name| name.strip_suffix(".torn")?.parse::<u64>().ok());
            if torn.is_some_and(|seq| seq < first) {
                layout::remove(&entry.path())?;
            }
        }
        Ok(())
    }
}
