//! What `statx` says of a file.

use std::os::fd::AsFd;

use rustix::fs::{self, AtFlags, StatxFlags};
use rustix::io::Result;
use serde::{Deserialize, Serialize};

use crate::time::{Nanos, nanos};

/// The type of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileType {
    /// A regular file.
    File,
    /// A directory.
    Folder,
    /// A symbolic link.
    Symlink,
    /// A named pipe.
    Fifo,
    /// A Unix socket.
    Socket,
    /// A character or block device.
    Device,
}

/// An inode's metadata. The default stands for a name that does not exist.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stat {
    pub dev: u64,
    pub ino: u64,
    /// When the inode was made, or 0 if the filesystem does not say. It tells a reused number from the original.
    pub born: Nanos,
    pub ctime: Nanos,
    /// Seconds and nanoseconds, since a program can set it to any year.
    pub mtime: (i64, u32),
    pub size: u64,
    pub rdev: u64,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub nlink: u32,
    /// Whether it has fewer blocks than its size needs.
    pub sparse: bool,
}

impl Stat {
    /// The metadata of `name` in `folder`, and the id of the mount that it is on.
    pub fn at(folder: impl AsFd, name: &[u8]) -> Result<(Self, u64)> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | AtFlags::EMPTY_PATH;
        let mask = StatxFlags::BASIC_STATS | StatxFlags::BTIME | StatxFlags::MNT_ID;
        let raw = fs::statx(folder, name, flags, mask)?;
        let has_birth = raw.stx_mask & StatxFlags::BTIME.bits() != 0;
        let stat = Self {
            dev: fs::makedev(raw.stx_dev_major, raw.stx_dev_minor),
            ino: raw.stx_ino,
            born: if has_birth { nanos(raw.stx_btime.tv_sec, raw.stx_btime.tv_nsec) } else { 0 },
            ctime: nanos(raw.stx_ctime.tv_sec, raw.stx_ctime.tv_nsec),
            mtime: (raw.stx_mtime.tv_sec, raw.stx_mtime.tv_nsec),
            size: raw.stx_size,
            rdev: fs::makedev(raw.stx_rdev_major, raw.stx_rdev_minor),
            mode: raw.stx_mode.into(),
            uid: raw.stx_uid,
            gid: raw.stx_gid,
            nlink: raw.stx_nlink,
            sparse: raw.stx_blocks.saturating_mul(512) < raw.stx_size,
        };
        Ok((stat, raw.stx_mnt_id))
    }

    pub fn of(file: impl AsFd) -> Result<Self> {
        Ok(Self::at(file, b"")?.0)
    }

    pub fn exists(&self) -> bool {
        self.mode != 0
    }

    pub fn raw_type(&self) -> fs::FileType {
        fs::FileType::from_raw_mode(self.mode)
    }

    pub fn file_type(&self) -> FileType {
        match self.raw_type() {
            fs::FileType::RegularFile => FileType::File,
            fs::FileType::Directory => FileType::Folder,
            fs::FileType::Symlink => FileType::Symlink,
            fs::FileType::Fifo => FileType::Fifo,
            fs::FileType::Socket => FileType::Socket,
            _ => FileType::Device,
        }
    }

    pub fn is_folder(&self) -> bool {
        self.raw_type().is_dir()
    }

    pub fn is_file(&self) -> bool {
        self.raw_type().is_file()
    }

    /// Whether the inode has other names.
    pub fn is_linked(&self) -> bool {
        self.nlink > 1 && !self.is_folder()
    }

    /// The size of a regular file, and 0 for anything else.
    pub fn file_size(&self) -> u64 {
        if self.is_file() { self.size } else { 0 }
    }

    pub fn permissions(&self) -> u32 {
        self.mode & 0o7777
    }

    /// Names the inode within one listing.
    pub fn inode(&self) -> (u64, u64) {
        (self.dev, self.ino)
    }

    /// Names the inode across listings, between which a reboot may have changed the device's number.
    pub fn identity(&self) -> (u64, Nanos) {
        (self.ino, self.born)
    }

    /// Whether this is the same inode as `other`, with no sign of a change.
    pub fn is_same_version(&self, other: &Self) -> bool {
        self.ctime == other.ctime && self.is_same_but_for_links(other)
    }

    /// Whether this is the same inode as `other`, and nothing differs that adding or removing a link leaves alone.
    pub fn is_same_but_for_links(&self, other: &Self) -> bool {
        (self.identity(), self.mtime, self.size) == (other.identity(), other.mtime, other.size)
            && self.has_same_access(other)
    }

    pub fn has_same_access(&self, other: &Self) -> bool {
        (self.mode, self.uid, self.gid) == (other.mode, other.uid, other.gid)
    }
}
