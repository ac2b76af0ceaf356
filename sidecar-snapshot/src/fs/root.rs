//! Finds the root of a mount on the host.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::open::handle_across_mounts;
use super::stat::Stat;
use crate::error::{Context, Result};
use crate::model::Host;
use crate::why::Why;

/// As many links as the kernel follows in one path.
const MAX_LINKS: usize = 40;

const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// Which filesystem something is on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Filesystem {
    magic: u32,
    id: u64,
}

impl Filesystem {
    fn of(handle: impl AsFd) -> Result<Self, Errno> {
        Ok(Self { magic: fs::fstatfs(&handle)?.f_type as u32, id: fs::fstatvfs(&handle)?.f_fsid })
    }

    /// Whether a file's contents cannot change without its ctime. On tmpfs a write through a mapping may leave the
    /// times alone, and FAT has no ctime of its own.
    pub fn has_reliable_ctime(&self) -> bool {
        const TMPFS: u32 = 0x0102_1994;
        const RAMFS: u32 = 0x8584_58f6;
        const FAT: u32 = 0x4d44;
        const EXFAT: u32 = 0x2011_bab0;
        ![TMPFS, RAMFS, FAT, EXFAT].contains(&self.magic)
    }
}

/// The place of a mount's root, which may not exist.
pub struct Root {
    pub path: PathBuf,
    /// The folder that holds it, and its name there.
    pub parent: OwnedFd,
    pub name: Box<[u8]>,
    pub stat: Stat,
    /// These are the parent's, if the root does not exist.
    pub mount_id: u64,
    pub filesystem: Filesystem,
}

impl Root {
    /// Checks that this is still the place where a root with `stat` was saved from.
    pub fn check_against(&self, stat: &Stat, filesystem: Filesystem) -> Result<(), Why> {
        // XFS makes its id from the device's number, which a reboot can change.
        let is_same_inode = stat.born != 0 && stat.identity() == self.stat.identity();
        if self.stat.exists() && stat.exists() && self.stat.raw_type() != stat.raw_type() {
            Err(Why::RootReplaced)
        } else if self.filesystem != filesystem && !is_same_inode {
            Err(Why::OtherFilesystem)
        } else {
            Ok(())
        }
    }
}

/// The host's root folder.
pub struct HostRoot(OwnedFd);

impl HostRoot {
    pub fn open(host: &Host) -> Result<Self> {
        let folder = fs::open(&host.0, HANDLE | OFlags::DIRECTORY, Mode::empty());
        Ok(Self(folder.context("open the host's root", &host.0)?))
    }

    /// The metadata of what `path` leads to, through any links.
    pub fn stat(&self, path: &Path) -> Result<Stat, Errno> {
        Stat::of(self.resolve(path, OFlags::empty())?)
    }

    /// `path` without links, `.` or `..`.
    pub fn canonicalise(&self, path: &Path) -> Result<PathBuf, Errno> {
        let (mut done, mut rest, mut links) = (PathBuf::from("/"), path.to_owned(), 0);
        loop {
            let mut components = rest.components();
            let Some(first) = components.next() else { return Ok(done) };
            let mut next = components.as_path().to_owned();
            match first {
                Component::Normal(name) => {
                    done.push(name);
                    let handle = self.resolve(&done, OFlags::NOFOLLOW)?;
                    if Stat::of(&handle)?.raw_type().is_symlink() {
                        links += 1;
                        if links > MAX_LINKS {
                            return Err(Errno::LOOP);
                        }
                        let target = fs::readlinkat(&handle, "", Vec::new())?;
                        next = Path::new(OsStr::from_bytes(target.as_bytes())).join(next);
                        done.pop();
                    }
                }
                Component::ParentDir => _ = done.pop(),
                Component::RootDir => done = "/".into(),
                Component::CurDir | Component::Prefix(_) => {}
            }
            rest = next;
        }
    }

    /// Finds a canonical `path`, following no link, and entering none of the `hidden` inodes.
    pub fn root(&self, path: &Path, hidden: &[(u64, u64)]) -> Result<Root, Why> {
        let mut names: Vec<&[u8]> = path.iter().skip(1).map(OsStr::as_bytes).collect();
        let name = names.pop().unwrap_or(b".");
        let step = |folder: &OwnedFd, name| match handle_across_mounts(folder, name) {
            Err(Errno::NOENT) => Ok(None),
            Err(Errno::NOTDIR) => Err(Why::RootReplaced),
            result => {
                let handle = result?;
                let stat = Stat::of(&handle)?;
                if stat.raw_type().is_symlink() {
                    Err(Why::RootReplaced)
                } else if hidden.contains(&stat.inode()) {
                    Err(Why::Hidden)
                } else {
                    Ok(Some((handle, stat)))
                }
            }
        };
        let mut parent = self.0.try_clone()?;
        for name in names {
            parent = step(&parent, name)?.ok_or(Why::ParentGone)?.0;
        }
        let found = step(&parent, name)?;
        let (nearest, stat) = found.as_ref().map_or((&parent, Stat::default()), |f| (&f.0, f.1));
        let (mount_id, filesystem) = (Stat::at(nearest, b"")?.1, Filesystem::of(nearest)?);
        Ok(Root { path: path.into(), parent, name: name.into(), stat, mount_id, filesystem })
    }

    fn resolve(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        fs::openat2(&self.0, path, HANDLE | flags, Mode::empty(), resolve)
    }
}
