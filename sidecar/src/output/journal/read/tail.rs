//! Follows the log across its segments, while it is written and pruned.

use std::path::Path;

use memchr::memmem::Finder;

use super::lines::Lines;
use crate::output::journal::error::Error;
use crate::output::journal::layout::Layout;
use crate::output::journal::line::Link;
use crate::store::FileId;

/// A reader of stored lines, oldest first. It never blocks, and can be polled again after reaching the end.
pub struct Tail {
    layout: Layout,
    from: u64,
    /// Whether a record at or past `from` has been seen.
    arrived: bool,
    needle: Option<Finder<'static>>,
    current: Option<(u64, Lines)>,
    /// The folder that the current segment is in.
    folder: Option<FileId>,
    /// Segments known to follow the current one, newest first.
    ahead: Vec<u64>,
    line: Vec<u8>,
}

impl Tail {
    /// Reads from the record `seq` on. If that was pruned, reading begins at the oldest one kept.
    pub fn new(state_dir: &Path, seq: u64) -> Self {
        Self {
            layout: Layout::new(state_dir),
            from: seq,
            arrived: seq == 0,
            needle: None,
            current: None,
            folder: None,
            ahead: Vec::new(),
            line: Vec::new(),
        }
    }

    /// Reads from the start of the last segment but one, so that a rotation does not hide what has just happened.
    pub fn recent(state_dir: &Path) -> Self {
        let segments =
            Layout::new(state_dir).list().map(|listing| listing.segments).unwrap_or_default();
        Self::new(state_dir, segments.iter().rev().nth(1).copied().unwrap_or(0))
    }

    /// Passes over lines that do not hold `text`, much faster than the caller could.
    pub fn containing(self, text: &str) -> Self {
        Self { needle: Some(Finder::new(text).into_owned()), ..self }
    }

    fn follow_copy(&mut self) -> bool {
        self.current.as_mut().is_some_and(|(_, lines)| lines.follow_copy())
    }

    /// The next whole line, without its newline, or `None` if none has been written yet.
    pub fn next_line(&mut self) -> Result<Option<&[u8]>, Error> {
        loop {
            if let Some((_, lines)) = &mut self.current
                && lines.seek(self.needle.as_ref())?
            {
                let line = lines.take();
                self.arrived =
                    self.arrived || Link::of(line).is_some_and(|link| link.seq >= self.from);
                if self.arrived {
                    line.clone_into(&mut self.line);
                    return Ok(Some(&self.line));
                }
            } else if let Some(first) = self.ahead.pop() {
                match Lines::open(&self.layout.segment(first)) {
                    Ok(lines) => {
                        self.current = Some((first, lines));
                        self.folder = FileId::at(&self.layout.log);
                    }
                    Err(error)
                        if error.is_missing_file() && !self.layout.segment(first).is_symlink() => {}
                    Err(error) => {
                        self.ahead.push(first);
                        return Err(error);
                    }
                }
            } else if self.follow_copy() {
                self.folder = FileId::at(&self.layout.log);
            } else if self.current.is_some() && self.folder != FileId::at(&self.layout.log) {
                // The folder may be another log's. Until the daemon has restored its own, it writes to the file that is open.
                return Ok(None);
            } else {
                // The current segment is read once more after this, since it may have grown before it was closed.
                let mut segments = self.layout.list()?.segments;
                let passed = match &self.current {
                    Some((current, _)) => segments.partition_point(|first| first <= current),
                    None => segments.partition_point(|&first| first <= self.from).saturating_sub(1),
                };
                self.ahead = segments.drain(passed..).rev().collect();
                if self.ahead.is_empty() {
                    return Ok(None);
                }
            }
        }
    }
}
