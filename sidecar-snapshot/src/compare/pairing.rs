//! Pairs the paths of a listing with those of a saved tree, and sets aside those that must not be touched.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{ChangeKind, Entry, State, TEMPORARY, What};
use crate::disk::journal::Key;
use crate::time::{Nanos, surely_before};
use crate::tree::{Node, NodeId, ROOT, Tree};
use crate::why::Why;

/// A path that has yet to be looked at.
struct Pending<'a> {
    id: NodeId,
    old: Option<NodeId>,
    /// What is left of the selected paths that pass through it.
    wanted: Vec<&'a Path>,
}

/// Returns an entry for each node of `now`, and the order to visit them in. Paths that exist on both sides with the
/// same type are left as `Same`.
pub fn pair(old: &Tree, now: &mut Tree, paths: &[PathBuf]) -> (Vec<Entry>, Vec<NodeId>) {
    let inodes = Inodes::of(old);
    let (mut entries, mut order) = (vec![Entry::default(); now.nodes.len()], Vec::new());
    let wanted = paths.iter().map(AsRef::as_ref).collect();
    let mut pending = vec![Pending { id: ROOT, old: Some(ROOT), wanted }];
    while let Some(Pending { id, old: saved, wanted }) = pending.pop() {
        let above = (id != ROOT).then(|| entries[now[id].parent as usize]);
        let is_temporary = saved.is_none() && is_temporary(&now[id]);
        let state = match is_temporary {
            true => State::Differs(ChangeKind::Created),
            false => state((old, now), id, saved, above.and_then(|above| above.old), &inodes),
        };
        let is_open = matches!(state, State::Same | State::Differs(_));
        entries[id as usize] = Entry {
            old: saved.filter(|&saved| old[saved].stat.exists()),
            state,
            key: match above {
                Some(above) => above.key.join(&now[id].name),
                None => Key::default().join(now.host().as_os_str().as_bytes()),
            },
            is_selected: is_temporary
                || above.is_some_and(|above| above.is_selected)
                || wanted.iter().any(|rest| !is_open || rest.as_os_str().is_empty()),
            is_temporary,
            ..Entry::default()
        };
        order.push(id);
        if is_open {
            for (child, saved) in children(old, now, id, saved).into_iter().rev() {
                let name = std::ffi::OsStr::from_bytes(&now[child].name);
                let wanted = wanted.iter().filter_map(|rest| rest.strip_prefix(name).ok());
                pending.push(Pending { id: child, old: saved, wanted: wanted.collect() });
            }
            entries.resize(now.nodes.len(), Entry::default());
        }
    }
    (entries, order)
}

/// The children on either side, by name. Those that are gone get a node in `now`.
fn children(
    old: &Tree,
    now: &mut Tree,
    id: NodeId,
    saved: Option<NodeId>,
) -> Vec<(NodeId, Option<NodeId>)> {
    let mut listed = now[id].children.clone().peekable();
    let mut pairs = Vec::new();
    for saved in saved.map_or(0..0, |saved| old[saved].children.clone()) {
        let name = &old[saved].name;
        while let Some(child) = listed.next_if(|&child| now[child].name < *name) {
            pairs.push((child, None));
        }
        let found = listed.next_if(|&child| now[child].name == *name);
        let child =
            found.unwrap_or_else(|| now.push(id, Node { name: name.clone(), ..Node::default() }));
        pairs.push((child, Some(saved)));
    }
    pairs.extend(listed.map(|child| (child, None)));
    pairs
}

fn state(
    (old, now): (&Tree, &Tree),
    id: NodeId,
    saved: Option<NodeId>,
    saved_parent: Option<NodeId>,
    inodes: &Inodes,
) -> State {
    let node = &now[id];
    let saved_folder =
        saved_parent.map(|parent| &old[parent]).filter(|parent| parent.stat.is_folder());
    let skipped = [saved.and_then(|saved| old[saved].skipped()), node.skipped()];
    if skipped.contains(&Some(Why::Hidden))
        || (saved.is_none() && old.partial && saved_folder.is_some())
    {
        return State::Ignored;
    }
    if let Some(why) = skipped[0].or(skipped[1]) {
        let is_unchanged =
            node.stat.is_file() && saved.is_some_and(|saved| old.is_unchanged(saved, &node.stat));
        return if is_unchanged { State::Ignored } else { State::Unjudged(why) };
    }
    let doubt = match (saved, node.stat.exists()) {
        (None, _) => saved_folder.and_then(Node::unsure),
        (_, false) => now[node.parent].unsure(),
        _ => None,
    };
    let is_moved = id != ROOT && !old.partial && inodes.is_unsaved(node);
    if let Some(why) = doubt.or(is_moved.then_some(Why::MovedUnsaved)) {
        return State::Unjudged(why);
    }
    match (saved.map(|saved| &old[saved].stat).filter(|stat| stat.exists()), node.stat.exists()) {
        (None, false) => State::Ignored,
        (None, true) => State::Differs(ChangeKind::Created),
        (Some(_), false) => State::Differs(ChangeKind::Deleted),
        (Some(stat), true) if stat.raw_type() == node.stat.raw_type() => State::Same,
        _ => State::Differs(ChangeKind::Changed(What { file_type: true, ..What::default() })),
    }
}

fn is_temporary(node: &Node) -> bool {
    let digits = node.name.strip_prefix(TEMPORARY.as_bytes());
    matches!(node.skipped(), None | Some(Why::Excluded))
        && digits
            .is_some_and(|digits| digits.len() == 16 && digits.iter().all(u8::is_ascii_hexdigit))
}

/// Recognises what the snapshot has no copy of, under whatever name it has now.
struct Inodes {
    saved: HashSet<(u64, Nanos)>,
    skipped: HashSet<(u64, Nanos)>,
    time: Nanos,
}

impl Inodes {
    fn of(tree: &Tree) -> Self {
        let those = |is_skipped: bool| {
            let nodes = tree.nodes.iter().filter(|node| node.skipped().is_some() == is_skipped);
            nodes.map(|node| node.stat.identity()).collect()
        };
        Self { saved: those(false), skipped: those(true), time: tree.time }
    }

    fn is_unsaved(&self, Node { stat, .. }: &Node) -> bool {
        // An inode older than the snapshot and not in it came from a folder that was not listed.
        let is_older = stat.born != 0 && surely_before(stat.born, self.time) && !stat.is_linked();
        stat.exists()
            && !self.saved.contains(&stat.identity())
            && (is_older || self.skipped.contains(&stat.identity()))
    }
}
