//! The single steps of an undo. Each checks its path against the plan just before it acts, and is journalled.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, mkdirat};

use super::make::{self, Temporary};
use crate::compare::Entry;
use crate::cursor::Cursor;
use crate::disk::journal::{Journal, Key, Mark};
use crate::disk::pack_reader::PackReader;
use crate::fs::attributes::{set_access, set_mtime};
use crate::fs::open;
use crate::fs::stat::Stat;
use crate::time::Nanos;
use crate::tree::{Node, NodeId, ROOT, Tree};
use crate::why::Why;

/// What the steps in all of an undo's mounts have in common.
pub struct Shared<'a, 'p> {
    pub journal: &'a mut Journal,
    pub packs: &'a mut PackReader<'p>,
    /// The ctime that this undo gave each inode by adding or removing one of its names.
    pub relinked: &'a mut HashMap<(u64, u64), Nanos>,
}

impl Shared<'_, '_> {
    /// Fails unless an inode is as the plan saw it, but for this undo's own work.
    fn check(&self, planned: &Stat, stat: &Stat) -> Result<(), Why> {
        let is_as_planned = if stat.is_folder() {
            stat.identity() == planned.identity() && stat.has_same_access(planned)
        } else {
            stat.is_same_but_for_links(planned)
                && (stat.ctime == planned.ctime
                    || self.relinked.get(&stat.inode()) == Some(&stat.ctime))
        };
        if is_as_planned { Ok(()) } else { Err(Why::Changed) }
    }

    /// Runs `change` on an inode, and records it as an undo's work under `key`, if there is one.
    fn journalled<T>(
        &mut self,
        handle: impl AsFd,
        key: Option<Key>,
        change: impl FnOnce(&mut Self) -> Result<T, Why>,
    ) -> Result<T, Why> {
        key.map_or(Ok(()), |key| self.journal.note(key, Mark::Busy))?;
        let result = change(self);
        if let Ok(after) = Stat::of(handle) {
            self.relinked.insert(after.inode(), after.ctime);
            key.inspect(|&key| self.journal.done(key, &after));
        }
        result
    }

    /// Checks the entry `name`, and runs `destroy`, which takes that name from it.
    fn displace(
        &mut self,
        (folder, name): (BorrowedFd, &[u8]),
        planned: &Stat,
        entry: &Entry,
        destroy: impl FnOnce() -> Result<(), Why>,
    ) -> Result<(), Why> {
        let handle = open::handle(folder, name)?;
        let stat = Stat::of(&handle)?;
        self.check(planned, &stat)?;
        if !stat.is_linked() {
            return destroy();
        }
        // The inode's other names get a new ctime from this.
        self.journalled(&handle, (!entry.is_touched).then(|| Key::inode(&stat)), |_| destroy())
    }
}

/// Changes one mount, and keeps its listing up to date.
pub struct Steps<'a, 'p> {
    pub shared: Shared<'a, 'p>,
    pub now: &'a mut Tree,
    pub entries: &'a [Entry],
    pub cursor: Cursor<'a>,
    /// A second cursor, for what a hard link is made to.
    pub link_cursor: Cursor<'a>,
}

impl Steps<'_, '_> {
    pub fn remove(&mut self, id: NodeId) -> Result<(), Why> {
        let (entry, planned) = (&self.entries[id as usize], self.now[id].stat);
        let (folder, name) = self.cursor.place(self.now, id)?;
        self.shared.journal.note(entry.key, Mark::Removed)?;
        let unlink = || Ok(make::unlink(folder, name, planned.is_folder())?);
        self.shared.displace((folder, name), &planned, entry, unlink)?;
        self.now[id].stat = Stat::default();
        Ok(())
    }

    /// Puts `saved` in place: as a link to `twin` if that is still as it should be, and otherwise as a copy.
    pub fn put(&mut self, id: NodeId, saved: &Node, twin: Option<NodeId>) -> Result<(), Why> {
        let (entry, planned) = (&self.entries[id as usize], self.now[id].stat);
        let twin = twin.and_then(|twin| {
            let (handle, stat) = self.link_cursor.handle(self.now, twin).ok()?;
            self.shared.check(&self.now[twin].stat, &stat).ok().map(|()| (handle, stat))
        });
        let (folder, name) = self.cursor.place(self.now, id)?;
        let rename = |shared: &mut Shared, new: Temporary| match planned.exists() {
            true => shared.displace((folder, name), &planned, entry, || new.rename(name, true)),
            false => new.rename(name, false),
        };
        let handle = if let Some((handle, stat)) = twin {
            let link = |shared: &mut Shared| rename(shared, Temporary::link_to(folder, &handle)?);
            self.shared.journalled(&handle, Some(Key::inode(&stat)), link)?;
            handle
        } else {
            let (new, handle) = Temporary::copy_of(folder, saved, self.shared.packs)?;
            let key = Key::inode(&Stat::of(&handle)?);
            self.shared.journalled(&handle, Some(key), |shared| rename(shared, new))?;
            handle
        };
        self.made(id, &handle)
    }

    /// Puts back a mount's root without a temporary name, which would be outside the mount. A file is written in place,
    /// since a container's mount is of its inode.
    pub fn put_root(&mut self, saved: &Node) -> Result<(), Why> {
        let planned = self.now[ROOT].stat;
        if !planned.exists() {
            let (folder, name) = self.cursor.place(self.now, ROOT)?;
            // The inode cannot be recorded before it exists, so its path stands in.
            self.shared.journal.note(self.entries[ROOT as usize].key, Mark::Busy)?;
            match saved.stat.is_folder() {
                true => mkdirat(folder, name, Mode::RWXU)?,
                false => drop(open::create(folder, name)?),
            }
        }
        let (handle, stat) = self.cursor.handle(self.now, ROOT)?;
        if planned.exists() {
            self.shared.check(&planned, &stat)?;
        }
        let is_original =
            stat.identity() == saved.stat.identity() && stat.nlink <= saved.stat.nlink;
        if stat.raw_type() != saved.stat.raw_type() {
            return Err(Why::RootReplaced);
        } else if stat.is_linked() && !is_original {
            return Err(Why::LinkedOutside);
        }
        self.shared.journalled(&handle, Some(Key::inode(&stat)), |shared| {
            if stat.is_file() {
                let file = open::for_writing(&handle)?;
                file.set_len(0)?;
                make::write_contents(&file, saved, shared.packs)?;
                make::set_metadata(&file, saved)?;
            }
            Ok(())
        })?;
        self.made(ROOT, &handle)
    }

    pub fn set_file_metadata(&mut self, id: NodeId, saved: &Node) -> Result<(), Why> {
        let (handle, stat) = self.cursor.handle(self.now, id)?;
        self.shared.check(&self.now[id].stat, &stat)?;
        if stat.is_linked() {
            return Err(Why::LinkedOutside);
        }
        self.shared
            .journalled(&handle, Some(Key::inode(&stat)), |_| make::set_metadata(&handle, saved))
    }

    /// Notes that the entries of a folder are about to change.
    pub fn open_folder(&mut self, id: NodeId, is_ours: bool) -> Result<(), Why> {
        let key = Key::inode(&self.now[id].stat);
        if is_ours { self.shared.journal.note(key, Mark::Busy) } else { Ok(()) }
    }

    /// Gives a folder the metadata of `saved`, or else the time that it had before the undo. The time of a folder that
    /// is not `ours` is left to tell of someone else's changes.
    pub fn close_folder(
        &mut self,
        id: NodeId,
        saved: Option<&Node>,
        is_ours: bool,
    ) -> Result<(), Why> {
        let planned = self.now[id].stat;
        let handle = self.cursor.folder(self.now, id)?;
        if saved.is_none() && !is_ours {
            return Ok(());
        }
        let key = if is_ours { Key::inode(&planned) } else { Key::access(&planned) };
        self.shared.check(&planned, &Stat::of(handle)?)?;
        self.shared.journalled(handle, Some(key), |_| {
            saved.map_or(Ok(()), |saved| set_access(handle, &saved.stat, &saved.xattrs))?;
            let mtime = saved.map_or(planned.mtime, |saved| saved.stat.mtime);
            Ok(if is_ours { set_mtime(handle, mtime) } else { Ok(()) }?)
        })
    }

    fn made(&mut self, id: NodeId, handle: &OwnedFd) -> Result<(), Why> {
        self.now[id].stat = Stat::of(handle)?;
        // Without this record, a later deletion is only restored once more.
        _ = self.shared.journal.note(self.entries[id as usize].key, Mark::Made);
        Ok(())
    }
}
