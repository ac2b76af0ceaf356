//! Tells the sandbox's changes from those that someone else made after it stopped.

use std::ops::Range;

use super::{ChangeKind, Entry, State};
use crate::disk::journal::{History, Key, Mark};
use crate::disk::stops::Stop;
use crate::fs::stat::Stat;
use crate::time::{Nanos, nanos, surely_before};
use crate::tree::{Node, NodeId, ROOT, Tree};

/// What the stop listing says of a path.
#[derive(Clone, Copy)]
enum AtStop<'a> {
    Unknown,
    Absent,
    Listed(&'a Tree, NodeId),
}

impl<'a> AtStop<'a> {
    fn child(self, name: &[u8]) -> Self {
        let Self::Listed(tree, id) = self else { return self };
        match tree.child(id, name) {
            Some(child) => Self::Listed(tree, child),
            None if tree[id].skipped().or(tree[id].unsure()).is_some() => Self::Unknown,
            None => Self::Absent,
        }
    }

    fn node(self) -> Option<&'a Node> {
        if let Self::Listed(tree, id) = self { Some(&tree[id]) } else { None }
    }
}

pub fn mark(now: &Tree, entries: &mut [Entry], order: &[NodeId], stop: &Stop, history: &History) {
    let top = match stop.trees.iter().find(|tree| tree.host() == now.host()) {
        Some(tree) if tree[ROOT].stat.exists() => AtStop::Listed(tree, ROOT),
        Some(_) => AtStop::Absent,
        None => AtStop::Unknown,
    };
    // For each folder down to the path at hand: what the listing says, and whether it seems to have been moved since.
    let mut trail: Vec<(AtStop, bool)> = Vec::new();
    for &id in order {
        let (node, entry) = (&now[id], &mut entries[id as usize]);
        let stat = &node.stat;
        trail.truncate(node.depth as usize);
        let (at_stop, mut is_moved) = trail
            .last()
            .map_or((top, false), |&(above, is_moved)| (above.child(&node.name), is_moved));
        let is_undos = |key: fn(&Stat) -> Key| {
            !history.is_empty() && history.explains(key(stat), stat, stat.is_folder() || id == ROOT)
        };
        let is_half_made = id == ROOT && history.mark(entry.key) == Some(Mark::Busy);
        if !stat.exists() {
            // Without a listing nothing dates a deletion. It counts as the sandbox's, since restoring destroys nothing.
            entry.is_later = match history.mark(entry.key) {
                Some(mark) => mark == Mark::Made,
                None => at_stop.node().is_some(),
            };
        } else if !entry.is_temporary && !is_half_made && !is_undos(Key::inode) {
            let is_as_listed = match at_stop {
                AtStop::Unknown => true,
                AtStop::Absent => false,
                AtStop::Listed(tree, id) => tree[id].stat.is_same_version(stat),
            };
            entry.is_touched = is_moved || stat.ctime > stop.time || !is_as_listed;
            entry.is_later = entry.is_touched;
            if stat.is_folder() && entry.is_touched && !is_moved {
                // The listing is made after the stop, so only what had not changed by then is evidence.
                let listed = at_stop.node().filter(|listed| listed.stat.ctime <= stop.time);
                let is_only_times = matches!(entry.state, State::Differs(ChangeKind::Changed(what)) if what.is_only_times());
                let has_old_access = listed.is_some_and(|listed| has_same_access(listed, node));
                entry.is_later = is_only_times || !(has_old_access || is_undos(Key::access));
                // A rename stamps a folder's ctime alone, and none of what it holds.
                is_moved = listed.is_none()
                    && entry.state == State::Differs(ChangeKind::Created)
                    && stat.ctime != nanos(stat.mtime.0, stat.mtime.1);
            }
        }
        trail.push((at_stop, is_moved));
    }
}

/// Adds what was last changed while the sandbox stood still between two runs. Nothing dates a deletion then.
pub fn mark_earlier(now: &Tree, entries: &mut [Entry], order: &[NodeId], stops: &[Range<Nanos>]) {
    for &id in order {
        let (stat, entry) = (&now[id].stat, &mut entries[id as usize]);
        // A folder's ctime also moves with its entries, so it says nothing of who changed its mode.
        let is_dated = !stat.is_folder() || entry.state == State::Differs(ChangeKind::Created);
        let holds =
            |stop: &Range<Nanos>| stop.start < stat.ctime && surely_before(stat.ctime, stop.end);
        entry.is_later |=
            stat.exists() && is_dated && !entry.is_temporary && stops.iter().any(holds);
    }
}

fn has_same_access(listed: &Node, now: &Node) -> bool {
    listed.stat.identity() == now.stat.identity()
        && listed.stat.has_same_access(&now.stat)
        && listed.xattrs == now.xattrs
}
