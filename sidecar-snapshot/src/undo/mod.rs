//! Carries out an undo: checks the saved copies, saves what will be replaced, and then changes the mounts.

mod make;
mod restore;
mod save;
mod steps;

use std::collections::HashMap;
use std::path::Path;

use serde::Serialize;

use crate::compare::Comparison;
use crate::diff::Diff;
use crate::disk::claims::{Claim, Purpose};
use crate::disk::journal::{History, Journal, Key, Mark};
use crate::disk::pack_reader::PackReader;
use crate::error::Result;
use crate::fs::root::HostRoot;
use crate::listing::Lister;
use crate::model::{Limits, Snapshot};
use crate::time;
use crate::tree::{NodeId, ROOT};
use crate::why::{Paths, Why};

/// How many paths each list of an outcome names.
pub const MAX_NAMED: usize = 1000;

/// What an undo does to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Makes again what was deleted.
    Create,
    /// Puts the saved version in the place of what is there.
    Replace,
    /// Sets the mode, owner, time and extended attributes.
    SetMetadata,
    /// Removes what was created.
    Remove,
}

impl Action {
    pub(crate) fn writes(self) -> bool {
        matches!(self, Self::Create | Self::Replace)
    }

    pub(crate) fn destroys(self) -> bool {
        matches!(self, Self::Replace | Self::Remove)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    Nothing,
    Do(Action),
    Leave(Why),
    /// The step was planned, and cannot be made.
    Failed(Why),
}

impl Decision {
    pub fn action(self) -> Option<Action> {
        if let Self::Do(action) = self { Some(action) } else { None }
    }
}

/// A stage of an undo.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Checking the saved copies against their hashes.
    Verifying,
    /// Saving what will be replaced.
    Saving,
    /// Changing the mounts.
    Restoring,
}

/// How far an undo has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Progress {
    /// Its stage.
    pub phase: Phase,
    /// How many paths of that stage are done.
    pub done: u64,
    /// How many it has.
    pub total: u64,
}

/// What an undo did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Outcome {
    /// What it replaced. There is none if it had nothing to do, or went on though the store could take nothing.
    pub saved: Option<Snapshot>,
    /// How many paths it put back.
    pub restored: u64,
    /// How many it removed.
    pub removed: u64,
    /// What the plan left alone.
    pub left: Paths,
    /// What it meant to undo and could not. Each is as it was, or saved.
    pub failed: Paths,
    /// How many of the failures are files that it could not save first, which `without_saving` would get past.
    pub not_saved: u64,
}

pub fn apply(
    mut diff: Diff,
    mut decisions: Vec<Vec<Decision>>,
    limits: &Limits,
    without_saving: bool,
    outcome: &mut Outcome,
    progress: &mut dyn FnMut(Progress),
) -> Result<()> {
    let owner_id = &diff.snapshot.owner.id;
    let folders: Vec<&Path> = diff.mounts.iter().map(|mount| mount.now.host()).collect();
    let claim = Claim::new(&diff.layout, Purpose::Undo(owner_id), &folders)?;
    let mut journal = Journal::open(&diff.layout, owner_id, without_saving)?;
    let mut packs = PackReader::new(&diff.layout);
    outwait_writes(&diff.mounts);
    check_roots(&diff, &mut decisions)?;
    verify(&diff.mounts, &mut decisions, &mut packs, progress);
    match save::save(&diff, &decisions, &claim, limits, progress) {
        Ok((snapshot, unsaved)) => {
            outcome.saved = Some(snapshot);
            for (mount, id, why) in unsaved.into_iter().filter(|_| !without_saving) {
                decisions[mount][id as usize] = Decision::Failed(why);
                outcome.not_saved += 1;
            }
        }
        Err(_) if without_saving => {}
        Err(error) => return Err(error),
    }

    let total = decisions.iter().flatten().filter_map(|decision| decision.action()).count() as u64;
    let (mut done, mut relinked) = (0, HashMap::new());
    let mut tick = || {
        done += 1;
        progress(Progress { phase: Phase::Restoring, done, total });
    };
    for (mount, decisions) in diff.mounts.iter_mut().zip(&mut decisions) {
        close_open_records(mount, &diff.history, &mut journal);
        let shared =
            steps::Shared { journal: &mut journal, packs: &mut packs, relinked: &mut relinked };
        restore::restore(mount, decisions, shared, &mut tick);
        count(mount, decisions, outcome);
    }
    Ok(())
}

/// If this undo is killed within a step, the next knows its work by an mtime that is surely older than the step.
fn outwait_writes(mounts: &[Comparison]) {
    let nodes = mounts.iter().flat_map(|mount| mount.now.nodes.iter().chain(&mount.old.nodes));
    let files = nodes.map(|node| &node.stat).filter(|stat| !stat.is_folder());
    time::outwait(files.map(|stat| time::nanos(stat.mtime.0, stat.mtime.1)));
}

/// Fails the steps of each mount whose path has come to lead elsewhere since the plan was made.
fn check_roots(diff: &Diff, decisions: &mut [Vec<Decision>]) -> Result<()> {
    let lister = Lister::new(HostRoot::open(&diff.host)?, &diff.scope, diff.layout.inode)?;
    for (mount, decisions) in diff.mounts.iter().zip(decisions) {
        let why = match lister.root_of(&mount.old) {
            Ok(root) if root.stat.identity() == mount.now[ROOT].stat.identity() => continue,
            Ok(_) => Why::Changed,
            Err(why) => why,
        };
        let planned = decisions.iter_mut().filter(|decision| decision.action().is_some());
        planned.for_each(|decision| *decision = Decision::Failed(why));
    }
    Ok(())
}

/// Fails the steps whose saved copy is corrupt, before anything makes way for it.
fn verify(
    mounts: &[Comparison],
    decisions: &mut [Vec<Decision>],
    packs: &mut PackReader,
    progress: &mut dyn FnMut(Progress),
) {
    let is_written = |decision: &Decision| decision.action().is_some_and(Action::writes);
    let total = decisions.iter().flatten().filter(|decision| is_written(decision)).count() as u64;
    let (mut done, mut results) = (0, HashMap::new());
    for (mount, decisions) in mounts.iter().zip(decisions) {
        for (id, decision) in
            decisions.iter_mut().enumerate().filter(|(_, decision)| is_written(decision))
        {
            if let Some(object) = mount.saved(id as NodeId).and_then(|node| node.object()) {
                let result = results.entry((object.pack, object.offset, object.hash));
                if let Err(why) = result.or_insert_with(|| packs.read(object, &mut |_, _| Ok(()))) {
                    *decision = Decision::Failed(*why);
                }
            }
            done += 1;
            progress(Progress { phase: Phase::Verifying, done, total });
        }
    }
}

/// Records how a killed undo left the inodes that it was working on, so that changes from now on are not put down to it.
fn close_open_records(mount: &Comparison, history: &History, journal: &mut Journal) {
    for &id in mount.order.iter().filter(|_| !history.is_empty()) {
        let stat = &mount.now[id].stat;
        let key = if mount.entry(id).is_touched { Key::access(stat) } else { Key::inode(stat) };
        if history.mark(key) == Some(Mark::Busy) {
            journal.done(key, stat);
        }
    }
}

fn count(mount: &Comparison, decisions: &[Decision], outcome: &mut Outcome) {
    for &id in &mount.order {
        match decisions[id as usize] {
            Decision::Do(Action::Remove) => outcome.removed += 1,
            Decision::Do(_) => outcome.restored += u64::from(!mount.is_implied(id)),
            Decision::Failed(why) => outcome.failed.add(MAX_NAMED, why, 0, || mount.now.path(id)),
            Decision::Nothing | Decision::Leave(_) => {}
        }
    }
}
