//! A regular expression that is tried at one place, and can say that the text ended too early to decide.

use regex_automata::dfa::{Automaton as _, StartKind, dense};
use regex_automata::nfa::thompson;
use regex_automata::util::{start, syntax};
use regex_automata::{Anchored, MatchKind};

/// The most memory for one expression, compiled.
const MAX_SIZE: usize = 2 << 20;

pub struct Automaton(dense::DFA<Vec<u32>>);

pub struct Attempt {
    /// The end of the longest match.
    pub end: Option<usize>,
    /// How far the text was read.
    pub read_to: usize,
    /// Whether more text could change `end`.
    pub is_partial: bool,
}

impl Automaton {
    /// Compiles `pattern`, in which `\w`, `\d` and `\b` are ASCII unless it needs Unicode classes.
    pub fn new(pattern: &str) -> Result<Self, String> {
        let ascii = syntax::Config::new().unicode(false).utf8(false);
        let parse =
            |syntax| syntax::parse_with(pattern, &syntax).map_err(|error| error.to_string());
        let parsed = parse(ascii).or_else(|_| parse(ascii.unicode(true)))?;
        let too_large = || format!("it takes over {} MiB compiled; simplify it", MAX_SIZE >> 20);
        let nfa = thompson::Config::new()
            .utf8(false)
            .which_captures(thompson::WhichCaptures::None)
            .nfa_size_limit(Some(MAX_SIZE));
        let nfa = thompson::Compiler::new().configure(nfa).build_from_hir(&parsed);
        let nfa = nfa.map_err(|_| too_large())?;
        if nfa.has_empty() {
            return Err("it matches the empty text".into());
        }
        if nfa.look_set_any().contains_word_unicode() {
            return Err(r"with Unicode classes, write \b as (?-u:\b)".into());
        }
        // A lazy repetition asks for the first match. Otherwise, the longest hides most.
        let is_lazy = ["*?", "+?", "}?"].iter().any(|lazy| pattern.contains(lazy));
        let config = dense::Config::new()
            .start_kind(StartKind::Anchored)
            .match_kind(if is_lazy { MatchKind::LeftmostFirst } else { MatchKind::All })
            .accelerate(false)
            .dfa_size_limit(Some(MAX_SIZE))
            .determinize_size_limit(Some(MAX_SIZE));
        let dfa = dense::Builder::new().configure(config).build_from_nfa(&nfa);
        dfa.map(Self).map_err(|_| too_large())
    }

    pub fn built_in(pattern: &str) -> Self {
        Self::new(pattern).unwrap_or_else(|error| panic!("the pattern {pattern} is bad: {error}"))
    }

    /// Matches at `start`, over at most `limit` bytes.
    pub fn attempt(&self, text: &[u8], start: usize, limit: usize) -> Attempt {
        let before = start.checked_sub(1).map(|before| text[before]);
        let config = start::Config::new().anchored(Anchored::Yes).look_behind(before);
        let mut state = self.0.start_state(&config).expect("anchored starts were built");
        let mut end = None;
        // A DFA reports a match one byte late.
        for (at, &byte) in text.iter().enumerate().skip(start).take(limit + 1) {
            state = self.0.next_state(state, byte);
            if self.0.is_match_state(state) {
                end = Some(at);
            } else if self.0.is_dead_state(state) {
                return Attempt { end, read_to: at, is_partial: false };
            }
        }
        if text.len() > start + limit {
            return Attempt { end, read_to: start + limit, is_partial: false };
        }
        if self.0.is_match_state(self.0.next_eoi_state(state)) {
            end = Some(text.len());
        }
        let goes_on = |byte| !self.0.is_dead_state(self.0.next_state(state, byte));
        Attempt { end, read_to: text.len(), is_partial: (0..=u8::MAX).any(goes_on) }
    }

    /// Whether a match can begin with each byte.
    pub fn first_bytes(&self) -> [bool; 256] {
        let contexts: [&[u8]; 5] = [b"", b" ", b"a", b"\n", b"\r"];
        std::array::from_fn(|byte| {
            let text = |before: &[u8]| [before, &[byte as u8]].concat();
            contexts.iter().any(|before| self.attempt(&text(before), before.len(), 1).is_partial)
        })
    }

    /// Whether some match is at most `limit` bytes long.
    pub fn matches_within(&self, limit: usize) -> bool {
        let start = |before| {
            let config = start::Config::new().anchored(Anchored::Yes).look_behind(before);
            self.0.start_state(&config).ok()
        };
        let mut states: Vec<_> = [None, Some(b'a')].into_iter().filter_map(start).collect();
        let mut seen = std::collections::HashSet::new();
        for _ in 0..=limit {
            let ends = |&state| self.0.is_match_state(self.0.next_eoi_state(state));
            if states.iter().any(|state| ends(state) || self.0.is_match_state(*state)) {
                return true;
            }
            let next = |state| (0..=u8::MAX).map(move |byte| self.0.next_state(state, byte));
            states =
                states.into_iter().flat_map(next).filter(|&state| seen.insert(state)).collect();
        }
        false
    }
}
