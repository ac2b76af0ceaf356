//! Drops old snapshots, and gives back the room that only they needed.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, OpenOptions};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

use crate::disk::claims;
use crate::disk::layout::{self, Area, Layout, id_of, owner_key, pack_of};
use crate::disk::manifest::{self, Manifest, Usage};
use crate::error::{Context, Error, Result};
use crate::model::Snapshot;

/// What a prune did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pruned {
    /// The snapshots that it dropped.
    pub dropped: Vec<Snapshot>,
    /// The ids of the damaged snapshots that it dropped.
    pub damaged: Vec<String>,
    /// By how much the store shrank.
    pub freed: u64,
    /// The store's size now, which is over its bound if what must be kept is.
    pub size: u64,
}

/// What a prune aims for.
pub struct Bounds {
    pub max_store: u64,
    pub max_age: Duration,
    pub keep_free: u64,
    pub now: SystemTime,
}

pub fn prune(layout: &Layout, bounds: &Bounds, keep: &dyn Fn(&Snapshot) -> bool) -> Result<Pruned> {
    let _lock = layout.lock_pruning()?;
    let (before, mut pruned) = (layout.size()?, Pruned::default());
    let is_expired = |time| bounds.now.duration_since(time).is_ok_and(|age| age > bounds.max_age);
    let list = manifest::list(layout)?;
    // Oldest first. Those with a damaged header come before the others, and are as old as their files.
    let mut candidates = Vec::new();
    for (id, error) in list.unreadable {
        if matches!(error, Error::Damaged { .. }) {
            let path = layout.file(Area::Snapshots, &id);
            let time =
                fs::metadata(&path).and_then(|file| file.modified()).context("read", &path)?;
            candidates.push((id, time, None));
        }
    }
    let droppable = list.snapshots.into_iter().filter(|snapshot| !keep(snapshot));
    candidates
        .extend(droppable.map(|snapshot| (snapshot.id.clone(), snapshot.time, Some(snapshot))));
    let (expired, others): (Vec<_>, Vec<_>) =
        candidates.into_iter().partition(|(_, time, _)| is_expired(*time));

    let mut discard = |(id, _, header): (String, SystemTime, Option<Snapshot>)| {
        if Manifest::open(layout, &id)?.delete()? {
            match header {
                Some(header) => pruned.dropped.push(header),
                None => pruned.damaged.push(id),
            }
        }
        Ok::<_, Error>(())
    };
    expired.into_iter().try_for_each(&mut discard)?;
    let (mut others, mut collector) = (others.into_iter(), Collector::default());
    let size = loop {
        collector.collect(layout)?;
        remove_stops(layout, &is_expired)?;
        let size = layout.size()?;
        let fits = size <= bounds.max_store && layout.free()? >= bounds.keep_free;
        match others.next() {
            Some(oldest) if !fits => discard(oldest)?,
            _ => break size,
        }
    };
    Ok(Pruned { freed: before.saturating_sub(size), size, ..pruned })
}

/// Deletes packs that no snapshot needs, and punches holes in the others.
#[derive(Default)]
struct Collector {
    /// What each snapshot needs, or `None` if its manifest is damaged.
    usages: BTreeMap<String, Option<Usage>>,
}

impl Collector {
    /// The order of the three listings makes this safe beside running snapshots. A pack whose writer has ended is
    /// either in a manifest listed after that, or dead. And a new snapshot shares only objects of one that it pinned.
    fn collect(&mut self, layout: &Layout) -> Result<()> {
        let packs = layout.names(Area::Packs)?;
        let mut spared = claims::sweep(layout)?;
        // A manifest must not come back after a crash, when its packs have gone.
        layout::sync(&layout.area(Area::Snapshots))?;
        let mut needed = Usage::new();
        for id in layout.names(Area::Snapshots)? {
            if !self.usages.contains_key(&id) {
                self.usages.insert(id.clone(), usage(layout, &id)?);
            }
            match &self.usages[&id] {
                Some(usage) => usage.iter().for_each(|(pack, ranges)| {
                    needed.entry(*pack).or_default().extend_from_slice(ranges);
                }),
                None => spared.extend(id_of(&id)),
            }
        }
        for name in packs {
            let Some(pack) = pack_of(&name).filter(|pack| !spared.contains(&pack.snapshot)) else {
                continue;
            };
            let path = layout.file(Area::Packs, &name);
            if let Some(ranges) = needed.get_mut(&pack) {
                manifest::merge(ranges);
                punch(&path, ranges)?;
            } else {
                layout::remove(&path)?;
                layout::remove(&layout.file(Area::Corrupt, &name))?;
            }
        }
        Ok(())
    }
}

/// What a snapshot needs, from its trees if the summary is damaged. If those are too, nothing can be restored from it.
fn usage(layout: &Layout, id: &str) -> Result<Option<Usage>> {
    let read = |manifest: Manifest| match manifest.usage() {
        Err(Error::Damaged { .. }) => Ok(manifest.contents()?.usage()),
        result => result,
    };
    match Manifest::open(layout, id).and_then(read) {
        Err(Error::Damaged { .. } | Error::Missing { .. }) => Ok(None),
        result => result.map(Some),
    }
}

/// Frees the whole blocks of a pack that lie outside `needed`. No offset changes, and no room is needed for it.
fn punch(path: &Path, needed: &[Range<u64>]) -> Result<()> {
    let file = match OpenOptions::new().write(true).open(path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(()),
        result => result.context("open", path)?,
    };
    let metadata = file.metadata().context("read", path)?;
    let block = metadata.blksize().max(1);
    let end = metadata.len().next_multiple_of(block);
    let mut start: u64 = 0;
    for range in needed.iter().chain([&(end..end)]) {
        let gap = start.next_multiple_of(block)..range.start - range.start % block;
        start = range.end;
        let has_data = || {
            rustix::fs::seek(&file, rustix::fs::SeekFrom::Data(gap.start))
                .is_ok_and(|data| data < gap.end)
        };
        if !gap.is_empty() && has_data() {
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            match fallocate(&file, flags, gap.start, gap.end - gap.start) {
                // The room then comes back with the last snapshot that needs the pack.
                Err(Errno::NOTSUP | Errno::NOSPC) => break,
                result => result.context("free space in", path)?,
            }
        }
    }
    Ok(())
}

/// Deletes the stop listings and journals of sandboxes that have no snapshot. One may be under way, so the time of the
/// stop, which takes no room, stays until it expires.
fn remove_stops(layout: &Layout, is_expired: &dyn Fn(SystemTime) -> bool) -> Result<()> {
    let snapshots = manifest::list(layout)?;
    let owners: HashSet<String> =
        snapshots.snapshots.iter().map(|snapshot| owner_key(&snapshot.owner.id)).collect();
    let is_certain =
        snapshots.unreadable.iter().all(|(_, error)| matches!(error, Error::Damaged { .. }));
    for name in layout.names(Area::Stops)?.into_iter().filter(|_| is_certain) {
        let (key, path) =
            (name.split('.').next().unwrap_or_default(), layout.file(Area::Stops, &name));
        let is_old =
            || fs::symlink_metadata(&path).and_then(|file| file.modified()).is_ok_and(is_expired);
        if !owners.contains(key) && (!path.is_symlink() || is_old()) {
            layout::remove(&path)?;
        }
    }
    Ok(())
}
