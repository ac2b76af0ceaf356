//! A snapshot's manifest: its header as JSON, the parts of packs that it needs, and its trees.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::claims::Claim;
use super::layout::{self, Area, Layout, id_name, id_of, uninterrupted};
use super::sections;
use crate::error::{Context, Error, Result};
use crate::listing::Scope;
use crate::model::Snapshot;
use crate::tree::{Node, PackId, Tree};

/// The parts of each pack that are needed.
pub type Usage = BTreeMap<PackId, Vec<Range<u64>>>;

/// Sorts ranges, and joins those that touch.
pub fn merge(ranges: &mut Vec<Range<u64>>) {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
}

/// All that a snapshot lists.
#[derive(Serialize, Deserialize)]
pub struct Contents {
    pub scope: Scope,
    pub trees: Vec<Tree>,
}

impl Contents {
    pub fn usage(&self) -> Usage {
        let mut usage = Usage::new();
        for object in self.trees.iter().flat_map(|tree| &tree.nodes).filter_map(Node::object) {
            if !object.range().is_empty() {
                usage.entry(object.pack).or_default().push(object.range());
            }
        }
        usage.values_mut().for_each(merge);
        usage
    }

    pub fn has_root(&self, path: &Path) -> bool {
        self.trees.iter().any(|tree| tree.host() == path)
    }
}

/// The snapshots in a store.
#[derive(Debug, Default)]
pub struct Snapshots {
    /// Their headers, oldest first.
    pub snapshots: Vec<Snapshot>,
    /// The ids of those whose header cannot be read, and why.
    pub unreadable: Vec<(String, Error)>,
}

pub fn list(layout: &Layout) -> Result<Snapshots> {
    let mut list = Snapshots::default();
    for id in layout.names(Area::Snapshots)? {
        match Manifest::open(layout, &id).and_then(|manifest| manifest.header()) {
            Ok(header) => list.snapshots.push(header),
            Err(Error::Missing { .. }) => {}
            Err(error) => list.unreadable.push((id, error)),
        }
    }
    list.snapshots.sort_by_key(|snapshot| snapshot.time);
    Ok(list)
}

/// Makes a snapshot part of the store. Its packs must be on the disk already.
pub fn publish(
    layout: &Layout,
    claim: &Claim,
    header: &Snapshot,
    contents: &Contents,
    keep_free: u64,
) -> Result<()> {
    let path = layout.file(Area::Snapshots, &header.id);
    let parts = [
        serde_json::to_vec(header).context("encode", &path)?,
        sections::encode(&contents.usage(), &path)?,
        sections::encode(contents, &path)?,
    ];
    sections::write(layout, (&claim.draft, &path), &parts, keep_free)
}

/// An open manifest.
pub struct Manifest {
    file: File,
    path: PathBuf,
}

impl Manifest {
    pub fn open(layout: &Layout, id: &str) -> Result<Self> {
        let missing = || Error::Missing { id: id.into() };
        if id_of(id).map(id_name).as_deref() != Some(id) {
            return Err(missing());
        }
        let path = layout.file(Area::Snapshots, id);
        match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(missing()),
            result => Ok(Self { file: result.context("open", &path)?, path }),
        }
    }

    /// Opens a manifest, and keeps its snapshot from being pruned until it is dropped.
    pub fn pin(layout: &Layout, id: &str) -> Result<Self> {
        let manifest = Self::open(layout, id)?;
        uninterrupted(|| manifest.file.lock_shared()).context("lock", &manifest.path)?;
        let links = manifest.file.metadata().context("read", &manifest.path)?.nlink();
        if links == 0 { Err(Error::Missing { id: id.into() }) } else { Ok(manifest) }
    }

    /// Deletes the manifest unless it is pinned, and says whether it did.
    pub fn delete(self) -> Result<bool> {
        match self.file.try_lock() {
            Ok(()) => layout::remove(&self.path).map(|()| true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error).context("lock", &self.path),
        }
    }

    pub fn header(&self) -> Result<Snapshot> {
        let json = sections::read(&self.file, &self.path, 0)?;
        let header = serde_json::from_slice::<Snapshot>(&json).ok();
        header.filter(|header| self.path.ends_with(&header.id)).ok_or_else(|| self.damaged())
    }

    pub fn usage(&self) -> Result<Usage> {
        sections::decode(&self.file, &self.path, 1)
    }

    pub fn contents(&self) -> Result<Contents> {
        let contents: Contents = sections::decode(&self.file, &self.path, 2)?;
        if contents.trees.iter().all(Tree::is_well_formed) {
            Ok(contents)
        } else {
            Err(self.damaged())
        }
    }

    fn damaged(&self) -> Error {
        Error::Damaged { path: self.path.clone() }
    }
}
