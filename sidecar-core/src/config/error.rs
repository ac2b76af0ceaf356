//! Config errors: what is wrong, where, and how to fix it.

use std::fmt;

use crate::model::text::{abridged, printable};

/// A config that cannot be used. It reads `FILE:LINE: what; likely fix`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct ConfigError {
    /// The file's name.
    pub file: String,
    /// The line, counted from 1, or 0 for the file as a whole.
    pub line: usize,
    /// What is wrong, and then the likely fix.
    pub message: String,
}

impl ConfigError {
    /// An error at `line` of `file`.
    pub fn new(file: &str, line: usize, what: impl fmt::Display, fix: impl fmt::Display) -> Self {
        Problem::new(line, format!("{what}; {fix}")).in_file(file)
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (file, message) = (printable(&self.file), printable(&self.message));
        match self.line {
            0 => write!(f, "{file}: {message}"),
            line => write!(f, "{file}:{line}: {message}"),
        }
    }
}

/// Something legal that was probably not meant. It has an error's fields, and reads like one.
pub type Warning = ConfigError;

/// An error or a warning, before it is given its file's name.
#[derive(Debug)]
pub(super) struct Problem {
    pub line: usize,
    pub message: String,
}

impl Problem {
    pub fn new(line: usize, message: impl Into<String>) -> Self {
        Self { line, message: message.into() }
    }

    pub fn in_file(self, file: &str) -> ConfigError {
        ConfigError { file: file.to_owned(), line: self.line, message: self.message }
    }
}

/// The user's own text, short enough for a message.
pub(super) fn quoted(text: &str) -> String {
    format!("\"{}\"", abridged(text, 80))
}

/// The word in `known` that `word` is most likely a typo for.
pub(super) fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = abridged(word, 64).to_lowercase();
    let length = word.chars().count();
    let likeness = |candidate: &'a str| {
        let edits = strsim::damerau_levenshtein(&word, candidate);
        let shorter = length.min(candidate.len());
        let is_part = shorter >= 3 && (candidate.contains(&word) || word.contains(candidate));
        let is_near = edits <= (length.max(candidate.len()) / 3).max(1);
        (is_near || is_part).then_some((edits, candidate))
    };
    known.into_iter().filter_map(likeness).min_by_key(|&(edits, _)| edits).map(|(_, found)| found)
}

/// The fix for a `word` that is not among the few that are `known`.
pub(super) fn suggestion(word: &str, known: &[&str]) -> String {
    match nearest(word, known.iter().copied()) {
        Some(meant) => format!("did you mean {meant:?}?"),
        None if known.is_empty() => "remove it".to_owned(),
        None => format!("use one of {}", known.join(", ")),
    }
}
