//! What undos have done since a sandbox stopped, so that the next does not take it for someone else's work.
//!
//! Records are appended around each step. Losing some is safe: the work then looks like someone else's, and is left.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, ErrorKind, Read};
use std::os::unix::fs::FileExt;

use super::layout::{self, Layout};
use super::stops;
use crate::error::{Context, Result};
use crate::fs::stat::Stat;
use crate::time::{self, Nanos};
use crate::why::Why;

/// A key, a time and a mark.
const RECORD: usize = 8 + 8 + 1;

/// What a record is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Key(u64);

impl Key {
    /// The path `name` beneath this one. A mount's root is beneath the default.
    pub fn join(self, name: &[u8]) -> Self {
        let mut key = [0; 8];
        blake3::Hasher::new()
            .update(&self.0.to_le_bytes())
            .update(name)
            .finalize_xof()
            .fill(&mut key);
        Self(u64::from_le_bytes(key))
    }

    /// An inode, in every respect.
    pub fn inode(stat: &Stat) -> Self {
        Self(stat.ino).join(&stat.born.to_le_bytes())
    }

    /// The mode and owner of a folder in which someone else has changed entries.
    pub fn access(stat: &Stat) -> Self {
        Self::inode(stat).join(b"access")
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    /// An undo began to change the inode, or to make the mount's root, at this time.
    Busy,
    /// An undo left the inode with this ctime.
    Done,
    /// An undo removed the path.
    Removed,
    /// An undo made the path.
    Made,
}

const MARKS: [Mark; 4] = [Mark::Busy, Mark::Done, Mark::Removed, Mark::Made];

/// The last record for each key.
#[derive(Default)]
pub struct History(HashMap<Key, (Mark, Nanos)>);

impl History {
    /// Reads the records that are not older than `stop`.
    pub fn read(layout: &Layout, owner_id: &str, stop: Nanos) -> Result<Self> {
        let path = stops::path(layout, owner_id, stops::JOURNAL);
        let mut file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            result => BufReader::new(result.context("open", &path)?),
        };
        let (mut history, mut key, mut time, mut mark) = (Self::default(), [0; 8], [0; 8], [0]);
        loop {
            let fields: [&mut [u8]; 3] = [&mut key, &mut time, &mut mark];
            match fields.into_iter().try_for_each(|field| file.read_exact(field)) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(history),
                result => result.context("read", &path)?,
            }
            let time = Nanos::from_le_bytes(time);
            if let Some(&mark) = MARKS.get(usize::from(mark[0])) {
                // A ctime can lag, and matches one version only, so an old one does no harm.
                if mark == Mark::Done || time >= stop {
                    history.0.insert(Key(u64::from_le_bytes(key)), (mark, time));
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn mark(&self, key: Key) -> Option<Mark> {
        self.0.get(&key).map(|(mark, _)| *mark)
    }

    /// Whether an undo was the last to change an inode. `is_written` says that undos change its mtime too.
    pub fn explains(&self, key: Key, stat: &Stat, is_written: bool) -> bool {
        match self.0.get(&key) {
            Some(&(Mark::Done, ctime)) => ctime == stat.ctime,
            Some(&(Mark::Busy, since)) => {
                let mtime = time::nanos(stat.mtime.0, stat.mtime.1);
                is_written || time::surely_before(mtime, since) || mtime > stat.ctime
            }
            _ => false,
        }
    }
}

/// The journal, open for appending.
pub struct Journal {
    file: Option<File>,
    end: u64,
    /// Whether to go on when a record cannot be written.
    is_optional: bool,
}

impl Journal {
    pub fn open(layout: &Layout, owner_id: &str, is_optional: bool) -> Result<Self> {
        let path = stops::path(layout, owner_id, stops::JOURNAL);
        let opened = layout::private().open(&path).and_then(|file| Ok((file.metadata()?, file)));
        let (length, file) = match opened.context("open", &path) {
            Ok((metadata, file)) => (metadata.len(), Some(file)),
            Err(_) if is_optional => (0, None),
            Err(error) => return Err(error),
        };
        // A record that was cut short is written over.
        Ok(Self { file, end: length - length % RECORD as u64, is_optional })
    }

    pub fn note(&mut self, key: Key, mark: Mark) -> Result<(), Why> {
        self.append(key, mark, time::now())
    }

    /// Records how an undo left an inode. The step is made by now, so a failure here is not the step's.
    pub fn done(&mut self, key: Key, stat: &Stat) {
        _ = self.append(key, Mark::Done, stat.ctime);
    }

    fn append(&mut self, key: Key, mark: Mark, time: Nanos) -> Result<(), Why> {
        let Some(file) = &self.file else { return Ok(()) };
        let record = [&key.0.to_le_bytes()[..], &time.to_le_bytes(), &[mark as u8]].concat();
        match file.write_all_at(&record, self.end) {
            Ok(()) => self.end += RECORD as u64,
            Err(_) if self.is_optional => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}
