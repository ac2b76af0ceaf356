//! Finds what has no fixed prefix: personal data, a server's internals, and the user's own patterns.

pub mod internals;
pub mod personal;

use std::ops::Range;
use std::sync::Arc;

use crate::automaton::{Automaton, Trail};
use crate::hits::{Hits, Partial};

/// One for each bit of a mask.
pub const MAX_PATTERNS: usize = 64;
/// The longest match of a user's pattern.
const MAX_USER_MATCH: usize = 512;
const MAX_MATCH: usize = 16 << 10;
/// After a longer failed attempt, a built-in pattern is tried again only this far before where that one stopped.
const RETRY_SPAN: usize = 128;

/// Given a text and a match in it, the part to overwrite, if any.
type Check = fn(&[u8], Range<usize>) -> Option<Range<usize>>;

pub struct Pattern {
    kind: Arc<str>,
    automaton: Automaton,

    /// A built-in pattern has one, and never begins within a word.
    check: Option<Check>,
}

impl Pattern {
    fn new(kind: &str, automaton: Automaton, check: Option<Check>) -> Self {
        Self { kind: kind.into(), automaton, check }
    }

    fn built_in(kind: &str, pattern: &str, check: Check) -> Self {
        Self::new(kind, Automaton::built_in(pattern), Some(check))
    }

    pub fn of_user(name: &str, pattern: &str) -> Result<Self, String> {
        let refusal = |why| format!("the pattern {name:?} cannot be used: {why}");
        let automaton = Automaton::new(pattern).map_err(refusal)?;
        if !automaton.matches_within(MAX_USER_MATCH) {
            return Err(refusal(format!("it matches nothing of at most {MAX_USER_MATCH} bytes")));
        }
        Ok(Self::new(name, automaton, None))
    }

    /// Tries it at `start`. Returns where it is next worth trying.
    fn attempt(&self, text: &[u8], start: usize, trail: &mut Trail, hits: &mut Hits) -> usize {
        let attempt = match self.check {
            Some(_) => self.automaton.attempt(text, start, MAX_MATCH),
            None => self.automaton.attempt_along(trail, text, start, MAX_USER_MATCH),
        };
        if attempt.is_partial {
            hits.partials.push(Partial { start, hold: Some(start) });
        }
        let checked = |end| self.check.map_or(Some(start..end), |check| check(text, start..end));
        match attempt.end.and_then(checked) {
            Some(range) => {
                hits.add(range.clone(), &self.kind);
                range.end
            }
            None if self.check.is_some() => attempt.read_to.saturating_sub(RETRY_SPAN),
            None => start,
        }
    }
}

/// At most [`MAX_PATTERNS`] patterns, searched in one pass.
pub struct Patterns {
    patterns: Vec<Pattern>,
    /// A mask of the patterns that can begin with each byte: after a letter or digit, and after anything else.
    starts: Box<[[u64; 256]; 2]>,
}

impl Patterns {
    pub fn new(patterns: Vec<Pattern>) -> Self {
        let mut starts = Box::new([[0; 256]; 2]);
        for (index, pattern) in patterns.iter().enumerate() {
            for byte in (0..=u8::MAX).filter(|&byte| pattern.automaton.can_begin_with(byte)) {
                starts[0][usize::from(byte)] |= u64::from(pattern.check.is_none()) << index;
                starts[1][usize::from(byte)] |= 1 << index;
            }
        }
        Self { patterns, starts }
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    pub fn search(&self, text: &[u8], hits: &mut Hits) {
        if self.is_empty() {
            return;
        }
        let mut progress = vec![(0, Trail::default()); self.patterns.len()];
        let mut is_boundary = true;
        for (start, &byte) in text.iter().enumerate() {
            let mut mask = self.starts[usize::from(is_boundary)][usize::from(byte)];
            is_boundary = !byte.is_ascii_alphanumeric();
            while mask != 0 {
                let index = mask.trailing_zeros() as usize;
                let (next, trail) = &mut progress[index];
                if *next <= start {
                    *next = self.patterns[index].attempt(text, start, trail, hits);
                }
                mask &= mask - 1;
            }
        }
    }
}
