//! Random changes to a tree, which both build it and damage it.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags};

use crate::observe::paths;

const NAMES: [&[u8]; 12] = [
    b"a",
    b"b",
    b"c",
    b"d",
    b".git",
    b"node_modules",
    b"-rf",
    b"new\nline",
    b"\xff\xfe",
    b" ",
    b"...",
    &[b'x'; 255],
];

/// An ACL that gives user 7 read access, as the kernel encodes it.
const ACL: &[u8] =
    b"\x02\0\0\0\x01\0\x06\0\xff\xff\xff\xff\x02\0\x04\0\x07\0\0\0\x04\0\x04\0\xff\xff\xff\xff\
                     \x10\0\x04\0\xff\xff\xff\xff\x20\0\0\0\xff\xff\xff\xff";

pub struct Vandal<'a> {
    pub rng: Rng,
    pub root: &'a Path,
    /// Holds the files `target` and `shared`, and the folder `folder`.
    pub outside: &'a Path,
}

impl Vandal<'_> {
    /// Tries `count` changes. Those that do not fit what they picked just fail.
    pub fn change(&mut self, count: usize) {
        for _ in 0..count {
            let all = paths(self.root);
            let folders: Vec<_> =
                all.iter().filter(|path| path.symlink_metadata().unwrap().is_dir()).collect();
            let fresh = self
                .rng
                .choice(folders)
                .unwrap()
                .join(OsStr::from_bytes(self.rng.choice(NAMES).unwrap()));
            let victim = self.rng.choice(&all).unwrap();
            _ = match self.rng.u8(..10) {
                0..5 => self.make(&fresh, victim),
                5..8 => self.alter(victim),
                _ if victim == self.root => Ok(()),
                8 => fs::rename(victim, fresh),
                _ => {
                    fs::remove_file(victim).or_else(|_| fs::remove_dir_all(victim)).unwrap();
                    if self.rng.bool() { self.make(victim, &fresh) } else { Ok(()) }
                }
            };
        }
    }

    fn make(&mut self, path: &Path, other: &Path) -> io::Result<()> {
        let node = |kind, device| rustix::fs::mknodat(CWD, path, kind, Mode::RUSR, device);
        match self.rng.u8(..16) {
            0..4 => fs::create_dir(path),
            4..8 => File::create_new(path)?.write_all_at(&self.bytes(), 0),
            8 => {
                let file = File::create_new(path)?;
                file.set_len(self.rng.u64(..2 << 20))?;
                file.write_all_at(&self.bytes(), self.rng.u64(..1 << 20))
            }
            9..12 => fs::hard_link(other, path),
            12 => fs::hard_link(self.outside.join("shared"), path),
            13..15 => symlink(self.target(), path),
            _ => {
                let null = (FileType::CharacterDevice, rustix::fs::makedev(1, 3));
                let (kind, device) =
                    self.rng.choice([(FileType::Fifo, 0), (FileType::Socket, 0), null]).unwrap();
                Ok(node(kind, device)?)
            }
        }
    }

    fn alter(&mut self, path: &Path) -> io::Result<()> {
        let meta = path.symlink_metadata()?;
        let set_time = |time| {
            let times = Timestamps { last_access: time, last_modification: time };
            rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)
        };
        match self.rng.u8(..8) {
            0 | 1 if meta.is_file() => fs::write(path, self.bytes()),
            // The same size and time, with other contents.
            2 if meta.is_file() && meta.len() > 0 => {
                let file = File::options().write(true).open(path)?;
                file.write_all_at(&[self.rng.u8(..)], self.rng.u64(..meta.len()))?;
                file.set_modified(meta.modified()?)
            }
            3 | 4 if !meta.is_symlink() => {
                fs::set_permissions(path, Permissions::from_mode(self.rng.u32(..0o10000)))
            }
            5 => lchown(path, Some(self.rng.u32(..3)), Some(self.rng.u32(..3))),
            6 => {
                let xattrs = [
                    ("user.note", &[self.rng.u8(..)][..]),
                    ("trusted.note", b""),
                    ("system.posix_acl_access", ACL),
                    ("system.posix_acl_default", ACL),
                ];
                let (name, value) = self.rng.choice(xattrs).unwrap();
                Ok(rustix::fs::lsetxattr(path, name, value, XattrFlags::empty())?)
            }
            _ => Ok(set_time(Timespec {
                tv_sec: self.rng.i64(-1000..1 << 33),
                tv_nsec: self.rng.i64(0..1_000_000_000),
            })?),
        }
    }

    fn bytes(&mut self) -> Vec<u8> {
        let mut bytes = vec![0; self.rng.choice([0, 1, 1, 100, 4096, 9000, 270_000]).unwrap()];
        // Some files are all zeros, and so the same as others.
        let filled = self.rng.choice([0, bytes.len().min(5000)]).unwrap();
        self.rng.fill(&mut bytes[..filled]);
        bytes
    }

    fn target(&mut self) -> PathBuf {
        let out = ["target", "folder", "missing"].map(|name| self.outside.join(name));
        self.rng.choice([&out[..], &["a".into(), ".".into()]].concat()).unwrap()
    }
}
