//! The segment that is being written, and the disk space held back at its end.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::mem;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{FallocateFlags, Mode, OFlags, fallocate};
use rustix::io::Errno;

use crate::output::journal::error::{At, Error};
use crate::output::journal::layout::{self, Layout};
use crate::store::{self, FileId};

/// Space is claimed this much at a time.
const STEP: u64 = 256 << 10;

pub struct Segment {
    pub file: Arc<File>,
    pub first: u64,
    pub length: u64,
    path: PathBuf,
    /// How far the file's blocks are known to be allocated. Blocks past its end are the reserve: unlike space that is
    /// freed on demand, they cannot be taken by whoever is filling the disk.
    claimed: u64,
    /// Whether a failed write has left bytes past `length`.
    ragged: bool,
}

fn create(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    let file =
        options.read(true).write(true).create(true).truncate(false).mode(0o600).open(path)?;
    store::share(&file, path).map(|()| file)
}

impl Segment {
    pub fn open(layout: &Layout, first: u64) -> Result<Self, Error> {
        let path = layout.segment(first);
        let file = create(&path).at("write", &path)?;
        let length = file.metadata().at("read", &path)?.len();
        Ok(Self { file: Arc::new(file), first, length, path, claimed: 0, ragged: false })
    }

    /// Whether readers find this file at its path.
    pub fn is_in_place(&self) -> bool {
        FileId::is_at(&self.file, &self.path)
    }

    /// If someone has truncated the file, adopts the new length and returns how many bytes are gone.
    pub fn check_length(&mut self) -> Option<u64> {
        let length = self.file.metadata().ok()?.len();
        let lost = self.length.checked_sub(length).filter(|&lost| lost > 0)?;
        (self.length, self.claimed) = (length, 0);
        Some(lost)
    }

    /// Whether the file at the segment's path is missing, or holds only a prefix of the open file.
    pub fn extends_file_at_path(&self) -> bool {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let Ok(other) = rustix::fs::open(&self.path, flags, Mode::empty()) else { return true };
        let mut other = File::from(other);
        let (mut theirs, mut ours, mut offset) = (vec![0; STEP as usize], Vec::new(), 0);
        while let Ok(count @ 1..) = other.read(&mut theirs) {
            ours.resize(count, 0);
            if self.file.read_exact_at(&mut ours, offset).is_err() || ours != theirs[..count] {
                return false;
            }
            offset += count as u64;
        }
        true
    }

    /// Whether the file is unlinked, and so will be lost when this process exits.
    pub fn is_deleted(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.nlink() == 0)
    }

    pub fn copy_to(&self, file: &mut File) -> io::Result<()> {
        let mut original = &*self.file;
        original.rewind()?;
        io::copy(&mut original.take(self.length), file)?;
        file.sync_all()
    }

    /// Copies the segment back to its path from the open descriptor, which outlives a deletion, and
    /// continues in the copy.
    pub fn put_back(&mut self) -> Result<(), Error> {
        let draft = self.path.with_added_extension("draft");
        let copy = || {
            let mut file = create(&draft)?;
            file.set_len(0)?;
            self.copy_to(&mut file)?;
            fs::rename(&draft, &self.path).map(|()| file)
        };
        let copied = copy().inspect_err(|_| drop(fs::remove_file(&draft)));
        let original = mem::replace(&mut self.file, Arc::new(copied.at("write", &self.path)?));
        // This frees the original's reserved space, if it was only moved.
        let _ = original.set_len(self.length);
        (self.claimed, self.ragged) = (0, false);
        layout::sync_folder_of(&self.path)
    }

    /// Makes sure of room for `bytes` more, where the file system can promise that.
    pub fn claim(&mut self, bytes: u64) -> Result<(), Error> {
        if self.length + bytes <= self.claimed {
            return Ok(());
        }
        match fallocate(&self.file, FallocateFlags::KEEP_SIZE, self.length, bytes + STEP) {
            Ok(()) => self.claimed = self.length + bytes + STEP,
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => self.claimed = u64::MAX,
            Err(error) => return Err(error).at("keep space for", &self.path),
        }
        Ok(())
    }

    /// Appends all of `lines`, or none.
    pub fn append(&mut self, lines: &[u8]) -> Result<(), Error> {
        self.trim()?;
        if let Err(error) = self.file.write_all_at(lines, self.length) {
            self.ragged = self.file.metadata().map_or(true, |file| file.len() > self.length);
            let _ = self.trim();
            return Err(error).at("write", &self.path);
        }
        self.length += lines.len() as u64;
        Ok(())
    }

    fn trim(&mut self) -> Result<(), Error> {
        if self.ragged {
            self.file.set_len(self.length).at("trim", &self.path)?;
            (self.ragged, self.claimed) = (false, 0);
        }
        Ok(())
    }
}
