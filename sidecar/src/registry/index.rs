//! Finds watched sandboxes by id and by path, in time that does not grow with their number.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::path::{Path, PathBuf};

use sidecar_core::model::CgroupId;

/// The watched sandboxes, indexed by id and by cgroup path.
#[derive(Default)]
pub struct SandboxIndex {
    by_id: HashMap<String, CgroupId>,
    by_path: BTreeMap<PathBuf, CgroupId>,
}

impl SandboxIndex {
    pub fn add(&mut self, cgroup: CgroupId, id: &str, path: &Path) {
        self.by_id.insert(id.into(), cgroup);
        self.by_path.insert(path.into(), cgroup);
    }

    /// Removes a sandbox, but keeps the entry of any newer one with the same id or path.
    pub fn remove(&mut self, cgroup: CgroupId, id: &str, path: &Path) {
        if self.by_id.get(id) == Some(&cgroup) {
            self.by_id.remove(id);
        }
        if self.by_path.get(path) == Some(&cgroup) {
            self.by_path.remove(path);
        }
    }

    pub fn with_id(&self, id: &str) -> Option<CgroupId> {
        self.by_id.get(id).copied()
    }

    /// The sandboxes whose cgroup is `path` or an ancestor of it.
    pub fn around(&self, path: &Path) -> impl Iterator<Item = CgroupId> {
        path.ancestors().filter_map(|above| self.by_path.get(above).copied())
    }

    /// The sandboxes below the cgroup at `path`.
    pub fn below(&self, path: &Path) -> impl Iterator<Item = CgroupId> {
        let after = self.by_path.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
        after.take_while(move |(other, _)| other.starts_with(path)).map(|(_, &cgroup)| cgroup)
    }
}
