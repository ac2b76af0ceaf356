//! The lines of one segment, read in fixed memory.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use memchr::memmem::Finder;
use memchr::{memchr, memrchr};

use crate::output::journal::error::{At, Error};
use crate::output::journal::line::MAX_LINE_BYTES;
use crate::store::FileId;

/// Small enough to stay in the CPU's cache between the read and the search.
const CHUNK: usize = 128 << 10;

/// What comes next in a segment.
pub enum Line<'a> {
    /// A line, without its newline.
    Whole(&'a [u8]),
    /// More bytes than a line may have, which are passed over.
    TooLong,
    /// No whole line is left. `partial` says whether bytes follow the last one.
    End { partial: bool },
}

pub struct Lines {
    file: File,
    path: PathBuf,
    buffer: Vec<u8>,
    /// The whole lines not yet handed out are `buffer[start..end]`.
    start: usize,
    end: usize,
    /// Where in the file `buffer` begins.
    base: u64,
}

impl Lines {
    pub fn open(path: &Path) -> Result<Self, Error> {
        Ok(Self::new(File::open(path).at("read", path)?, path))
    }

    pub fn new(file: File, path: &Path) -> Self {
        Self { file, path: path.into(), buffer: vec![0; CHUNK], start: 0, end: 0, base: 0 }
    }

    /// Where in the file the next line begins.
    pub fn offset(&self) -> u64 {
        self.base + self.start as u64
    }

    /// If the file at the path has been replaced by a copy, continues in the copy and returns true.
    pub fn follow_copy(&mut self) -> bool {
        if FileId::is_at(&self.file, &self.path) {
            return false;
        }
        // Each line holds the hash of the one before, so comparing the last bytes read is enough.
        let (end, start) = (self.offset(), self.offset().saturating_sub(CHUNK as u64));
        let last_bytes = |file: &File| {
            let mut bytes = vec![0; (end - start) as usize];
            file.read_exact_at(&mut bytes, start).ok().map(|()| bytes)
        };
        let copy = File::open(&self.path).ok();
        let copy = copy.filter(|copy| last_bytes(copy) == last_bytes(&self.file));
        copy.map(|copy| self.file = copy).is_some()
    }

    /// Reads on until the buffer holds a whole line, or else says why it cannot.
    ///
    /// A partial line is read afresh each time, since a writer that recovers cuts it off and writes another.
    fn fill(&mut self) -> Result<Option<Line<'static>>, Error> {
        while self.start == self.end {
            (self.base, self.start, self.end) = (self.offset(), 0, 0);
            let read = self.file.read_at(&mut self.buffer, self.base).at("read", &self.path)?;
            match memrchr(b'\n', &self.buffer[..read]) {
                Some(last) => self.end = last + 1,
                None if read < self.buffer.len() => {
                    return Ok(Some(Line::End { partial: read > 0 }));
                }
                None if read < MAX_LINE_BYTES => self.buffer.resize(MAX_LINE_BYTES, 0),
                None => {
                    self.base += read as u64;
                    return Ok(Some(Line::TooLong));
                }
            }
        }
        Ok(None)
    }

    pub fn next(&mut self) -> Result<Line<'_>, Error> {
        Ok(match self.fill()? {
            Some(other) => other,
            None => Line::Whole(self.take()),
        })
    }

    /// Moves to the next whole line that holds `needle`, and says whether there is one.
    pub fn seek(&mut self, needle: Option<&Finder>) -> Result<bool, Error> {
        loop {
            match self.fill()? {
                Some(Line::TooLong) => continue,
                Some(_) => return Ok(false),
                None => {}
            }
            let Some(needle) = needle else { return Ok(true) };
            let lines = &self.buffer[self.start..self.end];
            let Some(hit) = needle.find(lines) else {
                self.start = self.end;
                continue;
            };
            self.start += memrchr(b'\n', &lines[..hit]).map_or(0, |newline| newline + 1);
            return Ok(true);
        }
    }

    /// The line that [`Self::seek`] found.
    pub fn take(&mut self) -> &[u8] {
        let lines = &self.buffer[self.start..self.end];
        let length = memchr(b'\n', lines).expect("the buffer ends in a newline");
        self.start += length + 1;
        &lines[..length]
    }
}
