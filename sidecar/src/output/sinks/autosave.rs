//! Keeps a cursor's file up to date, without writing it for every record.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::cursor::Cursor;
use crate::store::{Debounce, RESTORE_DELAY};

/// How often the cursor is saved while what it holds changes.
const BUSY_INTERVAL: Duration = Duration::from_secs(1);
/// How often it is saved if it has only passed records that are not sent.
const IDLE_INTERVAL: Duration = Duration::from_secs(60);

pub struct Autosave {
    path: PathBuf,
    /// When the cursor was last saved, and its position then.
    saved: Option<(Instant, u64)>,
    /// Set if more than the position has changed since then.
    changed: bool,
    /// How long the file has been missing.
    missing: Debounce,
    error: Option<String>,
}

impl Autosave {
    pub fn new(path: PathBuf) -> Self {
        Self { path, saved: None, changed: true, missing: Debounce::default(), error: None }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Why the last save failed.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    /// Notes that more than the cursor's position has changed.
    pub fn mark_changed(&mut self) {
        self.changed = true;
    }

    /// Saves `cursor` if the file is out of date, and the last save was long enough ago.
    pub fn save_if_due(&mut self, cursor: &Cursor) {
        self.changed |= self.missing.has_held(!self.path.exists(), RESTORE_DELAY);
        let interval = if self.changed { BUSY_INTERVAL } else { IDLE_INTERVAL };
        if self.saved.is_none_or(|(time, _)| time.elapsed() >= interval) {
            self.save_if_outdated(cursor);
        }
    }

    /// Saves `cursor` now, unless the file is up to date.
    pub fn flush(&mut self, cursor: &Cursor) {
        self.changed |= !self.path.exists();
        self.save_if_outdated(cursor);
    }

    fn save_if_outdated(&mut self, cursor: &Cursor) {
        if !self.changed && self.saved.is_some_and(|(_, next)| next == cursor.next) {
            return;
        }
        self.saved = Some((Instant::now(), cursor.next));
        let error = cursor.save(&self.path).err();
        let error = error.map(|error| format!("cannot save {}: {error}", self.path.display()));
        if let (None, Some(error)) = (&self.error, &error) {
            tracing::warn!("{error}");
        }
        self.changed = error.is_some();
        self.error = error;
    }
}
