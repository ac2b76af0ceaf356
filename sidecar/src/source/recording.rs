//! The source of a replay: a file that `watch --record` wrote.

use std::path::Path;

use sidecar_core::pipeline::Baselines;

use super::api::{Source, SourceEvent, Update};
use crate::recording::{Error, Header, Line, Reader};
use crate::registry::Registry;

/// Yields the observations that the live sources gave. Each sandbox's capabilities are among them, as recorded.
pub struct Recording {
    reader: Reader,
    /// The line after the baselines, which has been read to find their end.
    ahead: Option<Line>,
    lost: u64,
    is_complete: bool,
    damage: Option<Error>,
}

impl Recording {
    /// Opens a recording, and reads the baselines that it began with.
    pub fn open(path: &Path) -> Result<(Self, Baselines), Error> {
        let reader = Reader::open(path)?;
        let mut recording = Self { reader, ahead: None, lost: 0, is_complete: false, damage: None };
        let mut baselines = Baselines::default();
        loop {
            match recording.read() {
                Some(Line::Baseline(stored)) => match stored.restore() {
                    Ok((key, baseline)) => *baselines.get_mut(&key) = baseline,
                    Err(error) => recording.damage = Some(recording.reader.damaged(error)),
                },
                ahead => return Ok((Self { ahead, ..recording }, baselines)),
            }
        }
    }

    /// The next line, until the end or the first damage.
    fn read(&mut self) -> Option<Line> {
        if self.damage.is_some() {
            return None;
        }
        self.reader.next()?.map_err(|error| self.damage = Some(error)).ok()
    }

    /// Its first line.
    pub fn header(&self) -> &Header {
        &self.reader.header
    }

    /// How many observations the lines so far say came too fast to be recorded.
    pub fn lost(&self) -> u64 {
        self.lost
    }

    /// Whether the line that marks an orderly stop has been read.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// The damage at which the events ended, if any.
    pub fn into_damage(self) -> Option<Error> {
        self.damage
    }
}

impl Source for Recording {
    fn next(&mut self, _: &Registry) -> Option<SourceEvent> {
        loop {
            match self.ahead.take().or_else(|| self.read())? {
                Line::Seen(time, cgroup, observation) => {
                    return Some(SourceEvent::Update(cgroup, Update::Seen(time, observation)));
                }
                Line::Dropped(count) => self.lost = self.lost.saturating_add(count),
                Line::End => self.is_complete = true,
                Line::Baseline(_) => {
                    self.damage = Some(self.reader.damaged("a baseline comes after events"));
                }
            }
        }
    }
}
