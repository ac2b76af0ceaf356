//! Moves about a mount one name at a time, with one descriptor, at any depth.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use crate::fs::open;
use crate::fs::root::Root;
use crate::fs::stat::Stat;
use crate::tree::{NodeId, ROOT, Tree};
use crate::why::Why;

/// A position in a mount. Each folder that it stops in or goes down through must be the inode that the tree lists.
pub struct Cursor<'a> {
    root: &'a Root,
    /// The folders from the root to `here`, and none if that is not open.
    trail: Vec<NodeId>,
    here: Option<OwnedFd>,
}

impl<'a> Cursor<'a> {
    pub fn new(root: &'a Root) -> Self {
        Self { root, trail: Vec::new(), here: None }
    }

    /// A handle of the folder `id`.
    pub fn folder(&mut self, tree: &Tree, id: NodeId) -> Result<BorrowedFd<'_>, Why> {
        let mut descent = self.descent(tree, id);
        let shared = tree[id].depth as usize + 1 - descent.len();
        if self.climb(tree, shared).is_err() {
            // A folder was moved, so `..` is no way back.
            (self.here, self.trail) = (None, Vec::new());
            descent = self.descent(tree, id);
        }
        for next in descent.into_iter().rev() {
            let handle = match &self.here {
                Some(here) => open::handle(here, &tree[next].name)?,
                None => open::handle_across_mounts(&self.root.parent, &self.root.name)?,
            };
            self.here = Some(checked(handle, &tree[next].stat)?);
            self.trail.push(next);
        }
        self.here.as_ref().map(AsFd::as_fd).ok_or(Why::Changed)
    }

    /// The folder that holds `id`, and its name there.
    pub fn place<'s>(
        &'s mut self,
        tree: &'s Tree,
        id: NodeId,
    ) -> Result<(BorrowedFd<'s>, &'s [u8]), Why> {
        match id {
            ROOT => Ok((self.root.parent.as_fd(), &self.root.name)),
            _ => Ok((self.folder(tree, tree[id].parent)?, &tree[id].name)),
        }
    }

    /// A handle of whatever has the name of `id` now.
    pub fn handle(&mut self, tree: &Tree, id: NodeId) -> Result<(OwnedFd, Stat), Why> {
        let (folder, name) = self.place(tree, id)?;
        let handle = match id {
            ROOT => open::handle_across_mounts(folder, name)?,
            _ => open::handle(folder, name)?,
        };
        let stat = Stat::of(&handle)?;
        Ok((handle, stat))
    }

    /// Opens whatever has the name of `id` now for reading, if it is a regular file.
    pub fn file(&mut self, tree: &Tree, id: NodeId) -> Result<(File, Stat), Why> {
        let (handle, stat) = self.handle(tree, id)?;
        if stat.is_file() { Ok((open::for_reading(handle)?, stat)) } else { Err(Why::Changed) }
    }

    /// `id` and its ancestors, as far up as they are off the trail.
    fn descent(&self, tree: &Tree, id: NodeId) -> Vec<NodeId> {
        std::iter::successors(Some(id), |&id| (id != ROOT).then(|| tree[id].parent))
            .take_while(|id| self.trail.get(tree[*id].depth as usize) != Some(id))
            .collect()
    }

    /// Goes up until the trail has `length` folders.
    fn climb(&mut self, tree: &Tree, length: usize) -> Result<(), Why> {
        while self.trail.len() > length {
            self.trail.pop();
            let (here, above) = self.here.as_ref().zip(self.trail.last()).ok_or(Why::Changed)?;
            self.here = Some(checked(open::handle(here, b"..")?, &tree[*above].stat)?);
        }
        Ok(())
    }
}

fn checked(handle: OwnedFd, listed: &Stat) -> Result<OwnedFd, Why> {
    let stat = Stat::of(&handle)?;
    let is_listed = stat.dev == listed.dev && stat.identity() == listed.identity();
    if stat.is_folder() && is_listed { Ok(handle) } else { Err(Why::Changed) }
}
