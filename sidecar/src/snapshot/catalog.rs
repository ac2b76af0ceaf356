//! Finds a sandbox's snapshots.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use rustix::time::{ClockId, clock_gettime};
use sidecar_core::model::CgroupId;
use sidecar_snapshot::{Reason, Snapshot, Store};

use super::store_path;
use crate::sandbox::{Cgroup, Hierarchy};

/// A store, and the snapshots that it had when it was opened.
pub struct Catalog {
    /// The store.
    pub store: Store,
    /// Its snapshots, oldest first.
    pub all: Vec<Snapshot>,
    /// What is wrong with each of those that cannot be read.
    pub damage: Vec<String>,
}

impl Catalog {
    /// Reads the store of `state_dir`, if it has one.
    pub fn open(state_dir: &Path) -> anyhow::Result<Option<Self>> {
        let path = store_path(state_dir);
        match path.read_dir() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                bail!("permission denied: only root may read snapshots; run this with sudo")
            }
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let store = Store::open(&path)?;
        let list = store.list()?;
        let damage = list.unreadable.iter().map(|(id, why)| format!("snapshot {id}: {why}"));
        Ok(Some(Self { store, all: list.snapshots, damage: damage.collect() }))
    }

    /// The snapshots of the sandbox `id`, oldest first.
    pub fn of(&self, id: &str) -> impl DoubleEndedIterator<Item = &Snapshot> {
        self.all.iter().filter(move |snapshot| snapshot.owner.id == id)
    }

    /// The one that its files are compared with: the last, but for those that undos took.
    pub fn latest(&self, id: &str) -> Option<&Snapshot> {
        self.of(id).rfind(|snapshot| snapshot.reason != Reason::Undo)
    }

    /// The id of the last sandbox to have had the name `text`, or else of the one whose id starts so.
    pub fn identify(&self, text: &str) -> Result<Option<&str>, String> {
        let taken = self.all.iter().filter(|snapshot| snapshot.reason != Reason::Undo);
        let mut owners = taken.map(|snapshot| &snapshot.owner);
        if let Some(owner) = owners.rfind(|owner| owner.name == text.trim_start_matches('/')) {
            return Ok(Some(&owner.id));
        }
        let ids = self.all.iter().map(|snapshot| snapshot.owner.id.as_str());
        let mut ids: BTreeSet<_> =
            ids.filter(|id| !text.is_empty() && id.starts_with(text)).collect();
        match ids.len() {
            0 | 1 => Ok(ids.pop_first()),
            count => Err(format!(
                "the ids of {count} sandboxes begin with {text:?}; give more of the id"
            )),
        }
    }
}

/// The cgroup of the run that `snapshot` was taken of, while that is there.
pub fn cgroup_of(snapshot: &Snapshot, hierarchy: &Hierarchy) -> Option<Cgroup> {
    let cgroup = hierarchy.open(snapshot.owner.cgroup.as_ref()?).ok()?;
    // Cgroups' ids begin again at a boot.
    let boot = SystemTime::now() - Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
    (cgroup.id() == CgroupId(snapshot.owner.cgroup_id) && snapshot.time >= boot).then_some(cgroup)
}
