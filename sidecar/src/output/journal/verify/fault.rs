//! What can be wrong at one place in the log.

use std::fmt;

use serde::Serialize;
use sidecar_core::model::text::printable;

/// One sign of tampering.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Fault {
    /// The first record that it casts doubt on, unless it concerns a whole file.
    pub seq: Option<u64>,
    /// The file.
    pub file: String,
    /// The line in that file, from 1.
    pub line: Option<u64>,
    /// What is wrong.
    pub problem: String,
}

impl Fault {
    pub(in crate::output::journal) fn in_file(file: &str, problem: impl Into<String>) -> Self {
        Self { seq: None, file: file.into(), line: None, problem: problem.into() }
    }

    pub(super) fn at(seq: u64, file: &str, line: Option<u64>, problem: String) -> Self {
        Self { seq: Some(seq), file: file.into(), line, problem }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(f, "{}{line}: {}", printable(&self.file), printable(&self.problem))
    }
}

/// Where the log breaks off in mid-line.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Torn {
    /// The record that was being written.
    pub seq: u64,
    /// Its segment.
    pub file: String,
    /// The byte at which it begins.
    pub offset: u64,
    #[serde(skip)]
    pub(in crate::output::journal) segment: u64,
}
