//! The store of snapshots, which is the way in to everything else.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::diff::Diff;
use crate::disk::layout::Layout;
use crate::disk::manifest::{self, Snapshots};
use crate::disk::{claims, stops};
use crate::error::Result;
use crate::model::{Host, Snapshot, Take};
use crate::plan::{Options, Plan};
use crate::prune::{self, Bounds, Pruned};
use crate::{take, time};

/// A folder of snapshots. Any number of threads and processes may use one at once.
#[derive(Clone, Debug)]
pub struct Store(Layout);

impl Store {
    /// Opens the store at `path`, and makes it if there is none. Only its owner can read it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Layout::open(path.as_ref()).map(Self)
    }

    /// Takes a snapshot, after waiting for any undo in the same folders. What cannot be saved is named in the
    /// result. An error means that there is no snapshot.
    pub fn take(&self, request: &Take) -> Result<Snapshot> {
        take::take(&self.0, request)
    }

    /// Reads the header of every snapshot.
    pub fn list(&self) -> Result<Snapshots> {
        manifest::list(&self.0)
    }

    /// Records that a sandbox ended or was paused at `time`, and then lists the mounts of its latest snapshot. This
    /// replaces any earlier mark. If the listing fails, the time stays.
    pub fn mark_stop(&self, owner_id: &str, time: SystemTime, host: &Host) -> Result<()> {
        take::mark_stop(&self.0, owner_id, time, host)
    }

    /// The time of a sandbox's stop mark.
    pub fn stopped_at(&self, owner_id: &str) -> Result<Option<SystemTime>> {
        let time = stops::read_time(&self.0, owner_id)?;
        Ok(time.map(|nanos| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos.unsigned_abs())))
    }

    /// Ends a sandbox's stop, since it runs again. If it is known to have stood still `until` some time, what was last
    /// changed before that stays someone else's.
    pub fn clear_stop(&self, owner_id: &str, until: Option<SystemTime>) -> Result<()> {
        stops::clear(&self.0, owner_id, until.map(time::from_system))
    }

    /// Compares the host with a snapshot, at and beneath these host paths, or everywhere if there are none.
    pub fn diff(&self, snapshot: &Snapshot, host: &Host, paths: &[PathBuf]) -> Result<Diff> {
        Diff::new(&self.0, &snapshot.id, host, paths)
    }

    /// Plans the undoing of what [`Store::diff`] finds.
    pub fn plan(
        &self,
        snapshot: &Snapshot,
        host: &Host,
        paths: &[PathBuf],
        options: Options,
    ) -> Result<Plan> {
        Ok(Plan::new(self.diff(snapshot, host, paths)?, options))
    }

    /// Whether an undo for this sandbox is being applied. This never waits.
    pub fn is_undoing(&self, owner_id: &str) -> Result<bool> {
        claims::is_undoing(&self.0, owner_id)
    }

    /// Drops the snapshots older than `max_age`, and then the oldest until the store is within `max_store` and its
    /// disk has `keep_free`. It never drops one that `keep` names, or one that is in use.
    pub fn prune(
        &self,
        max_store: u64,
        max_age: Duration,
        keep_free: u64,
        now: SystemTime,
        keep: impl Fn(&Snapshot) -> bool,
    ) -> Result<Pruned> {
        prune::prune(&self.0, &Bounds { max_store, max_age, keep_free, now }, &keep)
    }

    /// The room that the store takes on its disk. Reflinks count in full.
    pub fn size(&self) -> Result<u64> {
        self.0.size()
    }
}
