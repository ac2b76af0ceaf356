//! The entry to scanning.

use std::fmt;
use std::sync::Arc;

use crate::hits::{Found, Match};
use crate::known::Known;
use crate::rules::Rules;
use crate::search::Search;
use crate::streams::{Events, Messages, Mode, Stream};

/// Looks for what a profile's rules describe, and for one sandbox's known values.
#[derive(Clone)]
pub struct Scanner(Arc<Search>);

impl Scanner {
    /// Takes about 9 KiB, and a copy of the values.
    pub fn new(rules: Arc<Rules>, known: &[Known]) -> Self {
        Self(Arc::new(Search::new(rules, known)))
    }

    /// Whether it looks for nothing.
    pub fn is_idle(&self) -> bool {
        self.0.is_idle()
    }

    /// The matches in a whole text, sorted and not overlapping.
    pub fn find(&self, text: &[u8]) -> Vec<Match> {
        self.0.run(text).matches
    }

    /// Overwrites the matches in a whole text, and adds them to `found`.
    pub fn redact(&self, text: &mut [u8], found: &mut Found) {
        self.0.redact(text, found);
    }

    /// Scans a body that comes in chunks.
    pub fn stream(&self, mode: Mode) -> Stream {
        Stream::new(self.0.clone(), mode)
    }

    /// Scans server-sent events.
    pub fn events(&self, mode: Mode) -> Events {
        Events::new(self.0.clone(), mode)
    }

    /// Scans one direction of a WebSocket.
    pub fn messages(&self, mode: Mode) -> Messages {
        Messages::new(self.0.clone(), mode)
    }
}

impl fmt::Debug for Scanner {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Scanner").finish_non_exhaustive()
    }
}
