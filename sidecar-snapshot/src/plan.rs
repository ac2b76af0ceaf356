//! Decides what an undo will do with each change.

use crate::compare::{ChangeKind, Comparison, State, What};
use crate::diff::{Change, Diff};
use crate::error::Result;
use crate::model::Limits;
use crate::tree::{NodeId, ROOT};
use crate::undo::{self, Action, Decision, Outcome, Progress};
use crate::why::{Named, Why};

/// How far an undo goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Also undo what someone else changed after the sandbox stopped.
    pub include_later: bool,
    /// Also replace and remove what cannot be saved first. What can be saved still is.
    pub without_saving: bool,
}

/// One thing that an undo will do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// What it will do.
    pub action: Action,
    /// The change that this undoes.
    pub change: Change,
}

/// What an undo will do. Making it changes nothing.
pub struct Plan {
    diff: Diff,
    options: Options,
    /// For each mount, one for each node.
    decisions: Vec<Vec<Decision>>,
}

impl Plan {
    pub(crate) fn new(diff: Diff, options: Options) -> Self {
        let decisions = diff.mounts.iter().map(|mount| decide(mount, options)).collect();
        Self { diff, options, decisions }
    }

    /// The comparison that it is made from.
    pub fn diff(&self) -> &Diff {
        &self.diff
    }

    /// Whether there is nothing to do.
    pub fn is_empty(&self) -> bool {
        self.actions().next().is_none()
    }

    /// The steps, by path. Setting the time of a folder whose entries changed is not listed.
    pub fn steps(&self) -> impl Iterator<Item = Step> {
        self.actions().filter(|&(mount, id, _)| !self.diff.mounts[mount].is_implied(id)).filter_map(
            |(mount, id, action)| Some(Step { action, change: self.diff.change(mount, id)? }),
        )
    }

    /// What is left alone, and why. Mounts that are refused as a whole are in the [`Diff`].
    pub fn left(&self) -> impl Iterator<Item = Named> {
        let changes = self.decided().filter_map(|(mount, id, decision)| {
            let Decision::Leave(why) = decision else { return None };
            Some(Named { path: self.diff.mounts[mount].now.path(id), why })
        });
        changes.chain(self.diff.unjudged())
    }

    /// How much data will be written back.
    pub fn bytes(&self) -> u64 {
        let written = self.actions().filter(|(.., action)| action.writes());
        let objects =
            written.filter_map(|(mount, id, _)| self.diff.mounts[mount].saved(id)?.object());
        objects.map(|object| object.extents.bytes()).sum()
    }

    /// The size of the files that will be replaced or removed, which are saved first.
    pub fn bytes_to_save(&self) -> u64 {
        let destroyed = self.actions().filter(|(.., action)| action.destroys());
        let sizes =
            destroyed.map(|(mount, id, _)| self.diff.mounts[mount].now[id].stat.file_size());
        sizes.fold(0, u64::saturating_add)
    }

    /// Saves what the steps will replace, and makes them. An error means that nothing was touched. `limits` bound what
    /// is saved; the exclusions are those of the snapshot.
    pub fn apply(self, limits: &Limits, mut progress: impl FnMut(Progress)) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        for Named { path, why } in self.left() {
            outcome.left.add(undo::MAX_NAMED, why, 0, || path);
        }
        for Named { path, why } in &self.diff.refused {
            outcome.failed.add(undo::MAX_NAMED, *why, 0, || path.clone());
        }
        if !self.is_empty() {
            let Self { diff, options, decisions } = self;
            undo::apply(
                diff,
                decisions,
                limits,
                options.without_saving,
                &mut outcome,
                &mut progress,
            )?;
        }
        Ok(outcome)
    }

    fn decided(&self) -> impl Iterator<Item = (usize, NodeId, Decision)> {
        self.diff.mounts.iter().zip(&self.decisions).enumerate().flat_map(
            |(index, (mount, decisions))| {
                mount.order.iter().map(move |&id| (index, id, decisions[id as usize]))
            },
        )
    }

    fn actions(&self) -> impl Iterator<Item = (usize, NodeId, Action)> {
        self.decided().filter_map(|(mount, id, decision)| Some((mount, id, decision.action()?)))
    }
}

fn decide(mount: &Comparison, options: Options) -> Vec<Decision> {
    let now = &mount.now;
    let mut decisions = vec![Decision::Nothing; now.nodes.len()];
    // Whether a folder holds something that stays, and whether something is to be made in one that is gone.
    let (mut holds, mut is_needed) = (vec![false; now.nodes.len()], vec![false; now.nodes.len()]);
    for &id in mount.order.iter().rev() {
        let (entry, node, index) = (mount.entry(id), &now[id], id as usize);
        if let State::Differs(kind) = entry.state
            && (entry.is_selected || is_needed[index])
        {
            let action = action(mount, id, kind);
            decisions[index] = if entry.is_later && !options.include_later {
                if mount.is_implied(id) { Decision::Nothing } else { Decision::Leave(Why::Later) }
            } else if id == ROOT && action == Action::Remove {
                // Only undoing an undo that made the root again asks for this, and what holds the root is not ours.
                Decision::Nothing
            } else if action.destroys() && (holds[index] || node.unsure().is_some()) {
                Decision::Leave(Why::HoldsKept)
            } else {
                Decision::Do(action)
            };
        }
        let parent = node.parent as usize;
        let is_there = node.stat.exists() || node.skipped().is_some();
        holds[parent] |= is_there && decisions[index] != Decision::Do(Action::Remove);
        is_needed[parent] |=
            decisions[index] != Decision::Nothing && !now[node.parent].stat.is_folder();
    }
    // Nothing can be made in a folder that stays gone.
    for &id in &mount.order[1..] {
        let parent = now[id].parent;
        if let (Decision::Do(_), Decision::Leave(why)) =
            (decisions[id as usize], decisions[parent as usize])
            && !now[parent].stat.is_folder()
        {
            decisions[id as usize] = Decision::Leave(why);
        }
    }
    decisions
}

fn action(mount: &Comparison, id: NodeId, kind: ChangeKind) -> Action {
    let stat = &mount.now[id].stat;
    let has_one_name =
        !stat.is_linked() && mount.saved(id).is_some_and(|old| !old.stat.is_linked());
    match kind {
        ChangeKind::Created => Action::Remove,
        ChangeKind::Deleted => Action::Create,
        ChangeKind::Changed(What { file_type: false, content: false, .. })
            if stat.is_folder() || (stat.is_file() && has_one_name) =>
        {
            Action::SetMetadata
        }
        ChangeKind::Changed(_) => Action::Replace,
    }
}
