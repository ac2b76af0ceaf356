//! Compares a mount with its saved tree.

mod files;
mod later;
mod links;
mod pairing;

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;

use serde::Serialize;

use crate::disk::journal::{History, Key};
use crate::disk::stops::Stop;
use crate::fs::root::Root;
use crate::time::Nanos;
use crate::tree::{Node, NodeId, Tree};
use crate::why::Why;

/// An undo makes each file under this name and 16 hex digits, and then renames it.
pub const TEMPORARY: &str = ".sidecar-undo-";

/// What differs in something that exists both in the snapshot and now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct What {
    /// A file's contents, or a device's number.
    pub content: bool,
    /// The permission bits.
    pub mode: bool,
    /// The user or the group.
    pub owner: bool,
    /// The modification time.
    pub times: bool,
    /// The type of file. If this is set, nothing else is.
    pub file_type: bool,
    /// A symbolic link's target.
    pub target: bool,
    /// Which other names are hard links to it.
    pub links: bool,
    /// Extended attributes, which include ACLs.
    pub xattrs: bool,
}

impl What {
    pub(crate) fn is_only_times(self) -> bool {
        self == Self { times: true, ..Self::default() }
    }
}

/// How a path differs from the snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// It was not there.
    Created,
    /// It was there, and is different.
    Changed(What),
    /// It is gone.
    Deleted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum State {
    #[default]
    Same,
    Differs(ChangeKind),
    /// It cannot be compared, and must not be touched.
    Unjudged(Why),
    /// It is neither reported nor touched.
    Ignored,
}

/// What is known of one path.
#[derive(Clone, Copy, Debug, Default)]
pub struct Entry {
    /// Its node in the saved tree, if it existed then.
    pub old: Option<NodeId>,
    pub state: State,
    pub key: Key,
    /// Whether it is among the paths that were asked for.
    pub is_selected: bool,
    /// Whether someone else has changed its inode in any way, which for a folder includes its entries.
    pub is_touched: bool,
    /// Whether its difference is someone else's.
    pub is_later: bool,
    /// Whether an undo that was killed left it behind.
    pub is_temporary: bool,
    /// Whether any of its children differs.
    pub holds_changes: bool,
}

/// One mount, as it was and as it is.
pub struct Comparison {
    pub root: Root,
    pub old: Tree,
    /// The listing, with a node added for each saved path that is gone.
    pub now: Tree,
    /// One for each node of `now`.
    pub entries: Vec<Entry>,
    /// The nodes that were compared, by name, and each folder before what it holds.
    pub order: Vec<NodeId>,
    /// For each saved inode with several names, a node that still has all that it had.
    pub intact: HashMap<(u64, u64), NodeId>,
}

impl Comparison {
    /// `paths` are relative to the root. The empty path selects everything.
    pub fn new(
        root: Root,
        (old, mut now): (Tree, Tree),
        paths: &[PathBuf],
        (stop, earlier): (Option<&Stop>, &[Range<Nanos>]),
        history: &History,
    ) -> Self {
        let (mut entries, order) = pairing::pair(&old, &mut now, paths);
        files::compare(&root, (&old, &now), &mut entries, &order);
        let intact = links::compare((&old, &now), &mut entries, &order);
        if let Some(stop) = stop {
            later::mark(&now, &mut entries, &order, stop, history);
        }
        later::mark_earlier(&now, &mut entries, &order, earlier);
        for &id in &order[1..] {
            let differs = matches!(entries[id as usize].state, State::Differs(_));
            entries[now[id].parent as usize].holds_changes |= differs;
        }
        Self { root, old, now, entries, order, intact }
    }

    pub fn entry(&self, id: NodeId) -> &Entry {
        &self.entries[id as usize]
    }

    /// The saved node of the same path as `id`.
    pub fn saved(&self, id: NodeId) -> Option<&Node> {
        self.entry(id).old.map(|old| &self.old[old])
    }

    /// Whether `id` is a folder that differs only in the time that a change to its entries gave it.
    pub fn is_implied(&self, id: NodeId) -> bool {
        let Entry { state, holds_changes, .. } = *self.entry(id);
        holds_changes
            && matches!(state, State::Differs(ChangeKind::Changed(what)) if what.is_only_times())
    }
}
