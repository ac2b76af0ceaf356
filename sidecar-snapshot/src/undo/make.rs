//! Makes a saved entry under a temporary name.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{self, AtFlags, CWD, Mode, RenameFlags};
use rustix::io::Errno;

use crate::compare::TEMPORARY;
use crate::disk::pack_reader::PackReader;
use crate::fs::attributes::{set_access, set_mtime};
use crate::fs::open;
use crate::fs::stat::Stat;
use crate::tree::{Body, Node};
use crate::why::Why;

/// A new entry under a temporary name. Dropping it removes it, unless it was renamed.
pub struct Temporary<'a> {
    folder: BorrowedFd<'a>,
    name: String,
    is_folder: bool,
    exists: bool,
}

impl<'a> Temporary<'a> {
    fn new(folder: BorrowedFd<'a>, is_folder: bool) -> Self {
        Self {
            folder,
            name: format!("{TEMPORARY}{:016x}", fastrand::u64(..)),
            is_folder,
            exists: false,
        }
    }

    /// Makes a copy of `saved`, and returns a handle of it. A folder stays private, and gets its metadata once it is
    /// filled.
    pub fn copy_of(
        folder: BorrowedFd<'a>,
        saved: &Node,
        packs: &mut PackReader,
    ) -> Result<(Self, OwnedFd), Why> {
        let mut new = Self::new(folder, saved.stat.is_folder());
        let name = new.name.as_bytes();
        let mut file = None;
        match &saved.body {
            Body::Target(target) => fs::symlinkat(&target[..], folder, name)?,
            _ if saved.stat.is_file() => file = Some(open::create(folder, name)?),
            _ if new.is_folder => fs::mkdirat(folder, name, Mode::RWXU)?,
            _ => fs::mknodat(folder, name, saved.stat.raw_type(), Mode::empty(), saved.stat.rdev)?,
        }
        new.exists = true;
        let handle = match file {
            Some(file) => write_contents(&file, saved, packs).map(|()| file.into())?,
            None => open::handle(folder, name)?,
        };
        let stat = Stat::of(&handle)?;
        if stat.raw_type() != saved.stat.raw_type() || stat.is_linked() {
            return Err(Why::Changed);
        }
        if !new.is_folder {
            set_metadata(&handle, saved)?;
        }
        Ok((new, handle))
    }

    /// Makes another name for the inode of `handle`.
    pub fn link_to(folder: BorrowedFd<'a>, handle: &OwnedFd) -> Result<Self, Why> {
        let mut new = Self::new(folder, false);
        fs::linkat(CWD, open::path_of(handle), folder, &new.name, AtFlags::SYMLINK_FOLLOW)?;
        new.exists = true;
        Ok(new)
    }

    /// Gives it its real name, which must be free unless `replaces` is set.
    pub fn rename(mut self, name: &[u8], replaces: bool) -> Result<(), Why> {
        let flags = if replaces { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
        match fs::renameat_with(self.folder, &self.name, self.folder, name, flags) {
            // NFS and some others know no flags.
            Err(Errno::INVAL) if Stat::at(self.folder, name).err() == Some(Errno::NOENT) => {
                fs::renameat(self.folder, &self.name, self.folder, name)?;
            }
            result => result?,
        }
        self.exists = false;
        Ok(())
    }
}

impl Drop for Temporary<'_> {
    fn drop(&mut self) {
        if self.exists {
            // The next undo removes what this cannot.
            _ = unlink(self.folder, self.name.as_bytes(), self.is_folder);
        }
    }
}

pub fn unlink(folder: BorrowedFd, name: &[u8], is_folder: bool) -> Result<(), Errno> {
    fs::unlinkat(folder, name, if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() })
}

/// Fills an empty file, leaving holes where the saved one had them.
pub fn write_contents(file: &File, saved: &Node, packs: &mut PackReader) -> Result<(), Why> {
    let object = saved.object().ok_or(Why::Corrupt)?;
    // XFS sets blocks aside past the end of a file that grows, which would fill the holes.
    file.set_len(object.extents.size())?;
    packs.read(object, &mut |offset, piece| Ok(file.write_all_at(piece, offset)?))
}

pub fn set_metadata(handle: impl AsFd, saved: &Node) -> Result<(), Why> {
    set_access(&handle, &saved.stat, &saved.xattrs)?;
    Ok(set_mtime(&handle, saved.stat.mtime)?)
}
