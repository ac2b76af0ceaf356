//! Puts one mount's steps in order: removals, which make room; then what is written; and last the folders' metadata.

use std::collections::HashSet;

use super::steps::{Shared, Steps};
use super::{Action, Decision};
use crate::compare::Comparison;
use crate::cursor::Cursor;
use crate::tree::{NodeId, ROOT};
use crate::why::Why;

/// Makes the steps, and turns those that fail into `Failed`. `tick` is called once for each.
pub fn restore(
    mount: &mut Comparison,
    decisions: &mut [Decision],
    shared: Shared,
    tick: &mut dyn FnMut(),
) {
    let Comparison { root, old, now, entries, order, intact } = mount;
    let (cursor, link_cursor) = (Cursor::new(root), Cursor::new(root));
    let steps = Steps { shared, now, entries, cursor, link_cursor };
    let mut run = Run { steps, decisions, tick, opened: HashSet::new() };
    let saved = |id: NodeId| entries[id as usize].old.map(|saved| &old[saved]);

    for &id in order.iter().rev() {
        // A rename can put neither a folder over a file, nor a file over a folder.
        let has_folder = run.is_folder(id) || saved(id).is_some_and(|saved| saved.stat.is_folder());
        match run.action(id) {
            Some(Action::Remove) => _ = run.attempt(id, true, |steps| steps.remove(id)),
            Some(Action::Replace) if has_folder => {
                _ = run.attempt(id, false, |steps| steps.remove(id))
            }
            _ => {}
        }
    }
    for &id in order.iter() {
        let (Some(action), Some(saved)) = (run.action(id), saved(id)) else { continue };
        let is_last = !saved.stat.is_folder();
        let twin = intact.get(&saved.stat.inode()).copied().filter(|_| saved.stat.is_linked());
        let is_made = match action {
            Action::SetMetadata if !is_last => continue,
            Action::SetMetadata => {
                run.attempt(id, true, |steps| steps.set_file_metadata(id, saved))
            }
            _ if id == ROOT => run.attempt(id, is_last, |steps| steps.put_root(saved)),
            _ => run.attempt(id, is_last, |steps| steps.put(id, saved, twin)),
        };
        if is_made && saved.stat.is_linked() {
            intact.insert(saved.stat.inode(), id);
        } else if is_made && saved.stat.is_folder() {
            // Until its metadata is set, a new folder is unfinished work. Failing to note so shows when it is closed.
            _ = run.steps.open_folder(id, true);
            run.opened.insert(id);
        }
    }
    for &id in order.iter().rev() {
        let saved = run.action(id).and(saved(id));
        if run.is_folder(id) && (saved.is_some() || run.opened.contains(&id)) {
            let result = run.steps.close_folder(id, saved, run.is_ours(id));
            if saved.is_some() {
                run.settle(id, true, result);
            }
        }
    }
}

struct Run<'a, 'p, 'r> {
    steps: Steps<'a, 'p>,
    decisions: &'r mut [Decision],
    tick: &'r mut dyn FnMut(),
    /// The folders whose entries have been changed.
    opened: HashSet<NodeId>,
}

impl Run<'_, '_, '_> {
    fn action(&self, id: NodeId) -> Option<Action> {
        self.decisions[id as usize].action()
    }

    fn is_folder(&self, id: NodeId) -> bool {
        self.steps.now[id].stat.is_folder()
    }

    /// Whether a folder will bear no change of someone else's when the undo has ended.
    fn is_ours(&self, id: NodeId) -> bool {
        let entry = &self.steps.entries[id as usize];
        let is_overruled = |action| entry.is_later || action != Action::SetMetadata;
        !entry.is_touched || self.action(id).is_some_and(is_overruled)
    }

    /// Makes a step, or a part of it that `is_last` or not, and says whether that worked.
    fn attempt(
        &mut self,
        id: NodeId,
        is_last: bool,
        step: impl FnOnce(&mut Steps) -> Result<(), Why>,
    ) -> bool {
        let result = self.open_parent(id).and_then(|()| step(&mut self.steps));
        self.settle(id, is_last, result);
        result.is_ok()
    }

    fn open_parent(&mut self, id: NodeId) -> Result<(), Why> {
        let parent = self.steps.now[id].parent;
        if id == ROOT
            || self.action(id) == Some(Action::SetMetadata)
            || self.opened.contains(&parent)
        {
            return Ok(());
        }
        if let (Decision::Failed(why), false) =
            (self.decisions[parent as usize], self.is_folder(parent))
        {
            return Err(why);
        }
        // A folder that is to be removed may yet stay, and must then still show who has touched it.
        let is_doomed = self.action(parent).is_some_and(Action::destroys);
        let is_touched = self.steps.entries[parent as usize].is_touched;
        self.steps.open_folder(parent, self.is_ours(parent) && !(is_doomed && is_touched))?;
        self.opened.insert(parent);
        Ok(())
    }

    fn settle(&mut self, id: NodeId, is_last: bool, result: Result<(), Why>) {
        if let Err(why) = result {
            self.decisions[id as usize] = Decision::Failed(why);
        }
        if is_last || result.is_err() {
            (self.tick)();
        }
    }
}
