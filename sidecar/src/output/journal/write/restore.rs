//! Restores the open log's files when they are deleted, moved or replaced.
//!
//! The key and the tree are in memory and the segment is open, so the same log continues: records keep their numbers,
//! and copies of its key and checkpoints stay valid. Closed segments cannot be restored, and a `gap` record names them.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::json;

use super::losses::gap;
use super::recover::set_aside;
use super::segment::Segment;
use super::{Shared, lock, note, rotation};
use crate::output::journal::checkpoint::Checkpoint;
use crate::output::journal::error::{At, Error};
use crate::output::journal::keys::{PrivateKey, PublicKey};
use crate::output::journal::layout::{self, Layout, segment_name};
use crate::store::{Debounce, make_folder};

#[derive(Default)]
pub struct Restorer {
    /// The boundary checkpoints that a verifier needs: each handover, and the newest.
    boundaries: BTreeMap<u64, Checkpoint>,
    missing: Debounce,
    /// What was first found missing, until all is restored.
    cause: Option<String>,
    /// The first record in the log's folder, once the closed segments have been found missing.
    first: Option<u64>,
}

fn has_private(layout: &Layout, key: &PrivateKey) -> Result<bool, Error> {
    Ok(PrivateKey::read(&layout.private_key())?.is_some_and(|found| found.public == key.public))
}

fn has_public(layout: &Layout, key: &PrivateKey) -> Result<bool, Error> {
    Ok(PublicKey::published(layout)?.as_ref() == Some(&key.public))
}

impl Restorer {
    pub fn new(boundaries: BTreeMap<u64, Checkpoint>) -> Self {
        let mut restorer = Self::default();
        boundaries.into_values().for_each(|boundary| restorer.remember(boundary));
        restorer
    }

    pub fn remember(&mut self, boundary: Checkpoint) {
        self.boundaries.retain(|_, older| older.handover.is_some());
        self.boundaries.insert(boundary.size(), boundary);
    }

    /// Checks that the log's files are in place, and restores them once they have been missing for `delay`.
    ///
    /// No file may be written by path while this fails. After a restore it returns the oldest record that may be there,
    /// and the caller signs a new head and calls [`Self::finish`].
    pub fn check(
        &mut self,
        shared: &Shared,
        key: &PrivateKey,
        has_head: bool,
        delay: Duration,
    ) -> Result<Option<u64>, Error> {
        let lost_lock = shared.lock.as_ref().and_then(|lock| lock.renew(delay).err());
        let found = find_missing(shared, key, has_head);
        let is_due = self.missing.has_held(found.is_some(), delay);
        if let Some(cause) = lost_lock {
            return Err(Error::Refused(cause));
        }
        let Some(found) = found else {
            // Whoever moved the missing file may have moved it back.
            self.cause.take_if(|_| self.first.is_none());
            return Ok(self.first);
        };
        let cause = self.cause.get_or_insert(found).clone();
        if !is_due {
            return Err(Error::Refused(cause));
        }
        self.restore(shared, key)
            .map_err(|error| Error::Refused(format!("{cause}, and cannot be restored: {error}")))?;
        Ok(Some(*self.first.get_or_insert(0)))
    }

    fn restore(&mut self, shared: &Shared, key: &PrivateKey) -> Result<(), Error> {
        let layout = &shared.layout;
        for folder in [&layout.log, &layout.keys] {
            make_folder(folder).at("make", folder)?;
        }
        shared.lock.iter().for_each(|lock| lock.restrict_again());
        if !has_private(layout, key)? {
            set_aside(&layout.private_key(), "replaced")?;
            key.save(&layout.private_key())?;
        }
        if !has_public(layout, key)? {
            set_aside(&layout.public_key(), "replaced")?;
            let handovers = self.boundaries.values().filter_map(|one| one.handover.as_ref());
            for (old, _) in handovers {
                rotation::retire(layout, old)?;
            }
            rotation::publish(layout, &key.public)?;
        }

        // This keeps the writer from adding to the old file while it is copied.
        let mut segment = lock(&shared.segment);
        if segment.is_in_place() {
            return Ok(());
        }
        if !self.leads_to_open_segment(shared) {
            clear(layout)?;
            self.first = Some(segment.first);
        }
        for (&size, boundary) in &self.boundaries {
            layout::replace(&layout.boundary(size), &boundary.text)?;
        }
        if !segment.extends_file_at_path() {
            set_aside(&layout.segment(segment.first), "damaged")?;
            report_damage(shared, &segment, "the open segment was replaced by other records");
        }
        segment.put_back()?;
        shared.inbox.replace_file(&segment.file);
        Ok(())
    }

    /// Whether the folder is this log's own or a recent copy, and not empty, outdated or another log's.
    fn leads_to_open_segment(&self, shared: &Shared) -> bool {
        let holds = |path: &Path, known: &Checkpoint| {
            layout::read_small(path).is_ok_and(|text| text.as_ref() == Some(&known.text))
        };
        let (layout, head) = (&shared.layout, shared.checkpoint.borrow().clone());
        let newest = self.boundaries.last_key_value();
        newest.is_some_and(|(&size, newest)| holds(&layout.boundary(size), newest))
            || head.is_some_and(|head| holds(&layout.head(), &head))
    }

    /// Logs the restore. `kept` was the oldest record before it.
    pub fn finish(&mut self, shared: &Shared, kept: u64) {
        let (cause, first) = (self.cause.take().unwrap_or_default(), self.first.take());
        let lost = first.and_then(|first| first.checked_sub(kept)).filter(|&lost| lost > 0);
        let fate = lost.map_or("No record is missing.".into(), |lost| {
            format!("Records {kept} to {} are no longer in the log.", kept + lost - 1)
        });
        let message = format!("{cause} while the log was open, and has been restored. {fate}");
        tracing::warn!("{message}");
        shared.queue.push(gap(None, "log", lost, message));
        shared.restored.send_replace(());
        self.missing = Debounce::default();
        let mut health = lock(&shared.health);
        health.counts.restores += 1;
        health.disturbed = Some((Instant::now(), format!("{cause}, and has just been restored")));
    }
}

/// `has_head` is set once this run has signed a head, which a log that was found damaged may lack until then.
fn find_missing(shared: &Shared, key: &PrivateKey, has_head: bool) -> Option<String> {
    let layout = &shared.layout;
    let segment = lock(&shared.segment);
    let (is_in_place, first) = (segment.is_in_place(), segment.first);
    drop(segment);
    let path = if !is_in_place {
        if layout.log.is_dir() { layout.segment(first) } else { layout.log.clone() }
    } else if !has_private(layout, key).unwrap_or_else(|error| lacks_descriptors(&error)) {
        layout.private_key()
    } else if !has_public(layout, key).unwrap_or_else(|error| lacks_descriptors(&error)) {
        layout.public_key()
    } else if has_head && !layout.head().exists() {
        layout.head()
    } else {
        return None;
    };
    Some(format!("{} was deleted, moved or replaced", path.display()))
}

/// Whether `error` says nothing of the file, since no descriptor was free to open it.
fn lacks_descriptors(error: &Error) -> bool {
    let Error::File { cause, .. } = error else { return false };
    matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// Moves the files of the log's folder into a folder within it, where they are kept and no longer count.
fn clear(layout: &Layout) -> Result<(), Error> {
    let aside = layout.log.join(format!("replaced-{}", Timestamp::now().as_microsecond()));
    let entries = fs::read_dir(&layout.log).at("list", &layout.log)?.flatten();
    let files: Vec<_> = entries.filter(|entry| !entry.path().is_dir()).collect();
    for file in files {
        make_folder(&aside).at("make", &aside)?;
        fs::rename(file.path(), aside.join(file.file_name())).at("set aside", &file.path())?;
    }
    Ok(())
}

/// Logs that records of the open segment were changed, so that `log verify` reports it.
pub fn report_damage(shared: &Shared, segment: &Segment, problem: &str) {
    let file = segment_name(segment.first);
    let message = format!("The log was damaged while it was open: {file}: {problem}.");
    tracing::error!("{message}");
    let details = json!({ "first_bad": null, "file": file, "problem": problem });
    shared.queue.push(note("damage", message, details));
    let cause = format!("{}: {problem}", shared.layout.segment(segment.first).display());
    let mut health = lock(&shared.health);
    health.counts.damage = Some(cause.clone());
    health.disturbed = Some((Instant::now(), cause));
}
