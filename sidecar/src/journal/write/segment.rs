//! The segment that is being written, and the disk space held back at its end.

use std::fs::{File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

use crate::journal::error::{At, Error};
use crate::journal::layout::{Layout, READABLE};

/// Space is claimed this much at a time.
const STEP: u64 = 256 << 10;

pub struct Segment {
    pub file: Arc<File>,
    pub first: u64,
    pub length: u64,
    path: PathBuf,
    /// How far the file's blocks are known to reach. Blocks past its end are the reserve: unlike space that is freed
    /// when the need comes, whoever is filling the disk cannot take them.
    claimed: u64,
    /// Whether a failed write has left bytes past `length`.
    ragged: bool,
}

impl Segment {
    pub fn open(layout: &Layout, first: u64) -> Result<Self, Error> {
        let path = layout.segment(first);
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(&path)
            .at("write", &path)?;
        file.set_permissions(Permissions::from_mode(READABLE)).at("set the mode of", &path)?;
        let length = file.metadata().at("read", &path)?.len();
        Ok(Self { file: Arc::new(file), first, length, path, claimed: 0, ragged: false })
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
