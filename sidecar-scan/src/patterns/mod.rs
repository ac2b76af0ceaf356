//! Finds what has no fixed prefix: personal data, a server's internals, and the user's own patterns.

pub mod internals;
pub mod personal;

use std::ops::Range;
use std::sync::Arc;

use crate::automaton::Automaton;
use crate::hits::{Hits, Partial};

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
    first_bytes: [bool; 256],
    /// A built-in pattern has one, and never begins within a word.
    check: Option<Check>,
}

impl Pattern {
    fn new(kind: &str, automaton: Automaton, check: Option<Check>) -> Self {
        Self { kind: kind.into(), first_bytes: automaton.first_bytes(), automaton, check }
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

    pub fn search(&self, text: &[u8], hits: &mut Hits) {
        let is_built_in = self.check.is_some();
        let limit = if is_built_in { MAX_MATCH } else { MAX_USER_MATCH };
        let in_word = |at: usize| text[at].is_ascii_alphanumeric();
        let can_start = |&at: &usize| {
            self.first_bytes[usize::from(text[at])] && !(is_built_in && at > 0 && in_word(at - 1))
        };
        let mut from = 0;
        while let Some(start) = (from..text.len()).find(can_start) {
            let attempt = self.automaton.attempt(text, start, limit);
            if attempt.is_partial {
                hits.partials.push(Partial { start, hold: Some(start) });
            }
            let checked =
                |end| self.check.map_or(Some(start..end), |check| check(text, start..end));
            from = start + 1;
            if let Some(range) = attempt.end.and_then(checked) {
                from = from.max(range.end);
                hits.add(range, &self.kind);
            } else if is_built_in {
                from = from.max(attempt.read_to.saturating_sub(RETRY_SPAN));
            }
        }
    }
}
