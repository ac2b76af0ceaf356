//! Saves what an undo is about to replace, as a snapshot of just those paths.

use std::collections::{HashMap, HashSet};
use std::time::{Instant, SystemTime};

use super::{Action, Decision, Phase, Progress};
use crate::compare::{Comparison, State};
use crate::copy::{Copier, Source};
use crate::cursor::Cursor;
use crate::diff::Diff;
use crate::disk::claims::Claim;
use crate::disk::manifest::Contents;
use crate::disk::pack_writer::PackWriter;
use crate::error::Result;
use crate::fs::attributes::read_xattrs;
use crate::model::{Limits, Reason, Released, Snapshot, Take};
use crate::take::publish;
use crate::tree::{Body, Node, NodeId, ROOT, Tree};
use crate::why::Why;

/// The mount and node of a step whose file could not be saved, and why.
type NotSaved = (usize, NodeId, Why);

pub fn save(
    diff: &Diff,
    decisions: &[Vec<Decision>],
    claim: &Claim,
    limits: &Limits,
    progress: &mut dyn FnMut(Progress),
) -> Result<(Snapshot, Vec<NotSaved>)> {
    let (began, released) = ((SystemTime::now(), Instant::now()), Released::default());
    let has_steps =
        |&index: &usize| decisions[index].iter().any(|decision| decision.action().is_some());
    let mounts: Vec<usize> = (0..decisions.len()).filter(has_steps).collect();
    let parts = mounts.iter().map(|&index| extract(&diff.mounts[index], &decisions[index]));
    let (mut trees, origins): (Vec<Tree>, Vec<Vec<NodeId>>) = parts.unzip();
    let manifest_size = trees.iter().map(Tree::stored_size).sum();
    let packs = PackWriter::new(&diff.layout, limits, claim.id, manifest_size)?;
    let mut copier = Copier::new(&diff.layout, packs, limits, &released);
    // These copies will be the only ones, so they lean on no earlier object, which might have gone bad unnoticed.
    let sources = mounts.iter().map(|&index| &diff.mounts[index]).zip(&mut trees);
    let sources = sources.map(|(mount, tree)| Source { root: &mount.root, tree, previous: None });
    let mut report = |done, total| progress(Progress { phase: Phase::Saving, done, total });
    copier.copy(&mut sources.collect::<Vec<_>>(), &mut report)?;

    let mut unsaved = Vec::new();
    for (&mount, (tree, origins)) in mounts.iter().zip(trees.iter().zip(&origins)) {
        for (node, &id) in tree.nodes.iter().zip(origins) {
            if let (Some(why), Decision::Do(_)) = (node.skipped(), decisions[mount][id as usize]) {
                unsaved.push((mount, id, why));
            }
        }
    }
    let Snapshot { owner, mounts, .. } = &diff.snapshot;
    let request =
        Take { owner, reason: Reason::Undo, host: &diff.host, mounts, limits, released: &released };
    let contents = Contents { scope: diff.scope.clone(), trees };
    Ok((publish(&diff.layout, claim, &request, began, &copier, &contents)?, unsaved))
}

/// The part of the listing that the steps touch, and for each of its nodes the one that it came from.
fn extract(mount: &Comparison, decisions: &[Decision]) -> (Tree, Vec<NodeId>) {
    let now = &mount.now;
    let children = touched(mount, decisions);
    let mut cursor = Cursor::new(&mount.root);
    let mut copy = |id: NodeId| {
        let mut node = Node { children: 0..0, ..now[id].clone() };
        // Its contents are the snapshot's and stay where they are, so they need no second copy.
        if node.stat.is_file()
            && decisions[id as usize] == Decision::Do(Action::SetMetadata)
            && let Some(saved) = mount.saved(id)
        {
            match cursor.handle(now, id).and_then(|(handle, _)| Ok(read_xattrs(handle)?)) {
                Ok(xattrs) => (node.xattrs, node.body) = (xattrs, saved.body.clone()),
                Err(why) => node.body = Body::Skipped(why),
            }
        }
        node
    };
    let mut tree = Tree::new(now.host(), now.filesystem, now.time, copy(ROOT));
    tree.partial = true;
    let (mut origins, mut pending) = (vec![ROOT], vec![ROOT]);
    while let Some(folder) = pending.pop() {
        if let Some(ids) = children.get(&origins[folder as usize]) {
            tree.set_children(folder, ids.iter().rev().map(|&id| copy(id)));
            origins.extend(ids.iter().rev());
            pending.extend(tree[folder].children.clone().rev());
        }
    }
    (tree, origins)
}

/// For each folder, the children that are touched or hold something that is, in reverse order. The other names of a
/// touched inode count too, so that undoing the undo can link to them.
fn touched(mount: &Comparison, decisions: &[Decision]) -> HashMap<NodeId, Vec<NodeId>> {
    let now = &mount.now;
    let has_step = |id: NodeId| decisions[id as usize].action().is_some();
    let linked = now.ids().filter(|&id| has_step(id) && now[id].stat.is_linked());
    let linked: HashSet<_> = linked.map(|id| now[id].stat.inode()).collect();
    let mut children: HashMap<NodeId, Vec<NodeId>> = HashMap::new();
    for &id in mount.order[1..].iter().rev() {
        let (node, entry) = (&now[id], mount.entry(id));
        let is_twin = linked.contains(&node.stat.inode())
            && matches!(entry.state, State::Same | State::Differs(_));
        let is_touched = has_step(id) || is_twin || children.contains_key(&id);
        if entry.is_temporary && !children.contains_key(&id) {
            children.entry(node.parent).or_default();
        } else if is_touched && now[node.parent].stat.is_folder() {
            children.entry(node.parent).or_default().push(id);
        }
    }
    children
}
