//! What has changed in a snapshot's mounts.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use crate::compare::{ChangeKind, Comparison, State};
use crate::cursor::Cursor;
use crate::disk::journal::History;
use crate::disk::layout::Layout;
use crate::disk::manifest::{Contents, Manifest};
use crate::disk::pack_reader::PackReader;
use crate::disk::stops;
use crate::error::{Error, Result};
use crate::fs::contents::{Extents, Reader};
use crate::fs::root::HostRoot;
use crate::fs::stat::{FileType, Stat};
use crate::listing::{Lister, Scope};
use crate::model::{Host, Reason, Snapshot};
use crate::tree::{Body, NodeId, ROOT, Tree};
use crate::why::{Named, Why};

/// A path that differs from the snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// Its path on the host.
    pub host: PathBuf,
    /// Its path in the sandbox.
    pub inside: PathBuf,
    /// How it differs.
    pub kind: ChangeKind,
    /// Its type now, or in the snapshot if it is gone.
    pub file_type: FileType,
    /// Its type in the snapshot.
    pub old_type: Option<FileType>,
    /// Its size in the snapshot, if it was a regular file.
    pub old_size: Option<u64>,
    /// Its size now, if it is a regular file.
    pub new_size: Option<u64>,
    /// Its permission bits in the snapshot.
    pub old_mode: Option<u32>,
    /// Its permission bits now.
    pub new_mode: Option<u32>,
    /// Whether someone else changed it, after the sandbox stopped.
    pub later: bool,
    place: (usize, NodeId),
}

/// How much is known of the sandbox's stop, and so how well later changes can be told from its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopMark {
    /// Every change counts as the sandbox's.
    None,
    /// Every deletion counts as the sandbox's.
    TimeOnly,
    /// Both its time and a listing are known.
    Listed,
}

/// A comparison of a snapshot with the host. While it lives, the snapshot is not pruned.
pub struct Diff {
    /// The snapshot.
    pub snapshot: Snapshot,
    /// What is known of its sandbox's stop.
    pub stop: StopMark,
    /// Mounts that were saved, and cannot be compared or restored.
    pub refused: Vec<Named>,
    pub(crate) layout: Layout,
    pub(crate) host: Host,
    pub(crate) scope: Scope,
    pub(crate) history: History,
    pub(crate) mounts: Vec<Comparison>,
    /// Mounts that were not saved.
    unsaved: Vec<Named>,
    _pin: Manifest,
}

impl Diff {
    pub(crate) fn new(layout: &Layout, id: &str, host: &Host, paths: &[PathBuf]) -> Result<Self> {
        let pin = Manifest::pin(layout, id)?;
        let (snapshot, Contents { scope, trees }) = (pin.header()?, pin.contents()?);
        for path in paths {
            let is_plain =
                path.is_absolute() && !path.components().any(|part| part == Component::ParentDir);
            if !is_plain || !snapshot.mounts.iter().any(|mount| within(&mount.host, path).is_some())
            {
                return Err(Error::Outside { path: path.clone() });
            }
        }
        let stop = stops::read(layout, &snapshot.owner.id)?;
        let history = match &stop {
            Some(stop) => History::read(layout, &snapshot.owner.id, stop.time)?,
            None => History::default(),
        };
        // What an undo did during a stop is the very thing to take back.
        let earlier = match snapshot.reason {
            Reason::Undo => Vec::new(),
            _ => stops::read_earlier(layout, &snapshot.owner.id),
        };
        let mut lister = Lister::new(HostRoot::open(host)?, &scope, layout.inode)?;
        let (mut mounts, mut refused, mut unsaved) = (Vec::new(), Vec::new(), Vec::new());
        for old in trees {
            let mut selected: Vec<_> =
                paths.iter().filter_map(|path| within(old.host(), path)).collect();
            selected.extend(paths.is_empty().then(PathBuf::new));
            if selected.is_empty() {
                continue;
            }
            match lister.root_of(&old) {
                Ok(root) => {
                    let now = lister.list(&root);
                    mounts.push(Comparison::new(
                        root,
                        (old, now),
                        &selected,
                        (stop.as_ref(), &earlier),
                        &history,
                    ));
                }
                Err(Why::Hidden) => {}
                Err(why) if old.nodes[0].skipped().is_some() => {
                    unsaved.push(Named { path: old.host().into(), why })
                }
                Err(why) => refused.push(Named { path: old.host().into(), why }),
            }
        }
        let stop = match stop {
            None => StopMark::None,
            Some(stop) if stop.trees.is_empty() => StopMark::TimeOnly,
            Some(_) => StopMark::Listed,
        };
        let (layout, host) = (layout.clone(), host.clone());
        Ok(Self {
            snapshot,
            stop,
            refused,
            layout,
            host,
            scope,
            history,
            mounts,
            unsaved,
            _pin: pin,
        })
    }

    /// The changes, by path. A folder is left out if only its time differs and something in it is listed. Paths are
    /// built as they are asked for, since those of a deep tree would not fit in memory together.
    pub fn changes(&self) -> impl Iterator<Item = Change> {
        self.selected()
            .filter(|&(mount, id)| !self.mounts[mount].is_implied(id))
            .filter_map(|(mount, id)| self.change(mount, id))
    }

    /// The paths that cannot be judged, mostly because they were not saved. Exclusions are among them. Files that
    /// were not saved and have not changed are not.
    pub fn unjudged(&self) -> impl Iterator<Item = Named> {
        let inside = self.selected().filter_map(|(mount, id)| {
            let mount = &self.mounts[mount];
            let State::Unjudged(why) = mount.entry(id).state else { return None };
            let path = mount.now.path(id);
            // What is mounted there was saved as a mount of its own.
            let is_mount = why == Why::OtherMount
                && self.snapshot.mounts.iter().any(|other| other.host == path);
            (!is_mount).then_some(Named { path, why })
        });
        self.unsaved.iter().cloned().chain(inside)
    }

    /// Whether the host's `path` is in the snapshot or is there now, as far as that is known.
    pub fn knows(&self, path: &Path) -> bool {
        let is_in = |tree: &Tree| {
            let Some(rest) = within(tree.host(), path) else { return false };
            let step = |id: NodeId, name: &OsStr| match tree[id].skipped().or(tree[id].unsure()) {
                Some(_) => Some(id),
                None => tree.child(id, name.as_bytes()),
            };
            rest.iter().try_fold(ROOT, step).is_some()
        };
        let mut unlisted = self.refused.iter().chain(&self.unsaved);
        self.mounts.iter().any(|mount| is_in(&mount.old) || is_in(&mount.now))
            || unlisted.any(|mount| within(&mount.path, path).is_some())
    }

    /// The verified contents or link target that one of these changes had in the snapshot, if it had any. More than
    /// `max` bytes are `TooLarge`.
    pub fn old_contents(&self, change: &Change, max: u64) -> Result<Option<Vec<u8>>, Why> {
        let (mount, id) = change.place;
        match self.mounts[mount].saved(id).map(|node| &node.body) {
            Some(Body::Target(target)) => Ok(Some(target.to_vec())),
            Some(Body::Object(object)) => {
                let mut bytes = zeros(object.extents.size(), max)?;
                PackReader::new(&self.layout).read(object, &mut fill(&mut bytes))?;
                Ok(Some(bytes))
            }
            _ => Ok(None),
        }
    }

    /// As [`Diff::old_contents`], for what is there now.
    pub fn new_contents(&self, change: &Change, max: u64) -> Result<Option<Vec<u8>>, Why> {
        let (mount, id) = change.place;
        let Comparison { root, now, .. } = &self.mounts[mount];
        if let Body::Target(target) = &now[id].body {
            return Ok(Some(target.to_vec()));
        } else if !now[id].stat.is_file() {
            return Ok(None);
        }
        let (file, stat) = Cursor::new(root).file(now, id)?;
        let mut bytes = zeros(stat.size, max)?;
        Reader::new().read(&file, &Extents::Dense(stat.size), None, &mut fill(&mut bytes))?;
        Ok(Some(bytes))
    }

    pub(crate) fn change(&self, index: usize, id: NodeId) -> Option<Change> {
        let mount = &self.mounts[index];
        let State::Differs(kind) = mount.entry(id).state else { return None };
        let old = mount.saved(id).map(|node| &node.stat);
        let new = Some(&mount.now[id].stat).filter(|stat| stat.exists());
        let size = |stat: Option<&Stat>| stat.filter(|stat| stat.is_file()).map(|stat| stat.size);
        let (host, inside) = self.paths(&mount.now, id);
        Some(Change {
            host,
            inside,
            kind,
            file_type: new.or(old)?.file_type(),
            old_type: old.map(Stat::file_type),
            old_size: size(old),
            new_size: size(new),
            old_mode: old.map(Stat::permissions),
            new_mode: new.map(Stat::permissions),
            later: mount.entry(id).is_later,
            place: (index, id),
        })
    }

    fn selected(&self) -> impl Iterator<Item = (usize, NodeId)> {
        self.mounts.iter().enumerate().flat_map(|(index, mount)| {
            mount
                .order
                .iter()
                .filter(|&&id| mount.entry(id).is_selected)
                .map(move |&id| (index, id))
        })
    }

    /// A node's path on the host, and through the innermost mount that holds it.
    fn paths(&self, tree: &Tree, id: NodeId) -> (PathBuf, PathBuf) {
        let host = tree.path(id);
        let holders = self
            .snapshot
            .mounts
            .iter()
            .filter_map(|mount| Some((mount, host.strip_prefix(&mount.host).ok()?)));
        let inside = match holders.min_by_key(|(_, rest)| rest.as_os_str().len()) {
            Some((mount, rest)) if rest.as_os_str().is_empty() => mount.inside.clone(),
            Some((mount, rest)) => mount.inside.join(rest),
            None => host.clone(),
        };
        (host, inside)
    }
}

/// The part of the mount at `root` that `path` selects, from that root.
fn within(root: &Path, path: &Path) -> Option<PathBuf> {
    let inner = path.strip_prefix(root).ok().map(Path::to_owned);
    inner.or_else(|| root.starts_with(path).then(PathBuf::new))
}

fn zeros(size: u64, max: u64) -> Result<Vec<u8>, Why> {
    if size > max { Err(Why::TooLarge) } else { Ok(vec![0; size as usize]) }
}

fn fill(bytes: &mut [u8]) -> impl FnMut(u64, &[u8]) -> Result<(), Why> {
    |offset, piece| {
        let place = bytes.get_mut(offset as usize..offset as usize + piece.len());
        place.ok_or(Why::Corrupt)?.copy_from_slice(piece);
        Ok(())
    }
}
