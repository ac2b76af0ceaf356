//! The text that is being read, and the faults that are found in it.

use toml::Spanned;

use crate::config::bounds;
use crate::config::error::Problem;

pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// Stands for the key's name at the start of a message, since serde does not tell a value its key.
pub const KEY: &str = "<key>";

/// What is wrong with the key or the value that starts at a byte offset.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub offset: usize,
    pub message: String,
}

impl Fault {
    pub fn new(offset: usize, message: impl Into<String>) -> Self {
        Self { offset, message: message.into() }
    }

    pub fn at<T>(value: &Spanned<T>, message: impl Into<String>) -> Self {
        Self::new(value.span().start, message)
    }
}

impl From<toml::de::Error> for Fault {
    fn from(error: toml::de::Error) -> Self {
        Self::new(error.span().map_or(0, |span| span.start), error.message())
    }
}

/// The file's text, and what its tables have added up to so far.
pub struct Context<'a> {
    text: &'a str,
    line_ends: Vec<usize>,
    warnings: Vec<Problem>,
    pattern_bytes: usize,
}

impl<'a> Context<'a> {
    pub fn new(text: &'a str) -> Self {
        let line_ends = memchr::memchr_iter(b'\n', text.as_bytes()).collect();
        Self { text, line_ends, warnings: Vec::new(), pattern_bytes: 0 }
    }

    pub fn text(&self) -> &'a str {
        self.text
    }

    pub fn line(&self, offset: usize) -> usize {
        (self.line_ends.partition_point(|&end| end < offset) + 1).min(self.line_ends.len())
    }

    pub fn warn(&mut self, offset: usize, message: impl Into<String>) {
        self.warnings.push(Problem::new(self.line(offset), message));
    }

    /// Counts `patterns` towards the file's limit, and says whether they fit.
    pub fn admit(&mut self, patterns: &[String]) -> bool {
        self.pattern_bytes += patterns.iter().map(String::len).sum::<usize>();
        self.pattern_bytes <= bounds::EXPANDED_BYTES
    }

    pub fn into_warnings(self) -> Vec<Problem> {
        self.warnings
    }
}
