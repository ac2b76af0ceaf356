//! Scans a stream of bytes by searching each chunk together with the end of what came before.

use std::mem;
use std::sync::Arc;

use crate::hits::{Found, Match, count};
use crate::overwrite::overwrite_from;
use crate::search::Search;

/// The most that is held back, or kept for a secret's sake.
const MAX_HELD: usize = 64 << 10;
/// How much is always searched again: a secret's first two bytes, however they are encoded, fit in it.
const OVERLAP: usize = 128;
/// How much is kept before that, for the checks that look back.
const LOOK_BACK: usize = 128;
/// How much is kept before a match that waits, for the name or the mark by which it was found.
const MAX_LEAD: usize = 512;
/// How many bytes may be searched again for each chunk and for each new byte, and how much of that can be saved up.
/// Past it, searches are put off, so that a long secret sent a byte at a time does not take quadratic time.
const CREDIT_PER_CHUNK: usize = 1024;
const CREDIT_PER_BYTE: usize = 8;
const MAX_CREDIT: usize = 1 << 20;

/// What is done with a match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It is counted and overwritten.
    Redact,
    /// It is only counted.
    Report,
}

/// Scans a body in chunks. It holds back a tail that may begin a secret, of at most 64 KiB.
pub struct Stream {
    search: Arc<Search>,
    mode: Mode,
    /// The end of the input, as it came. The offsets below are in it.
    window: Vec<u8>,
    /// What is before this has been passed on.
    sent: usize,
    /// No new match begins before this.
    settled: usize,
    /// The end of the last match that was counted.
    counted: usize,
    /// The length of a match that ends where the window does.
    last_match: Option<usize>,
    /// Whether the last piece ended in a match that was all its own.
    ended_in_match: bool,
    credit: usize,
    found: Found,
}

impl Stream {
    pub(crate) fn new(search: Arc<Search>, mode: Mode) -> Self {
        Self {
            search,
            mode,
            window: Vec::new(),
            sent: 0,
            settled: 0,
            counted: 0,
            last_match: None,
            ended_in_match: false,
            credit: MAX_CREDIT,
            found: Found::new(),
        }
    }

    /// Takes a chunk, and returns the bytes that may go on now.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<u8> {
        if self.search.is_idle() || chunk.is_empty() {
            return chunk.to_vec();
        }
        let earned = CREDIT_PER_CHUNK + CREDIT_PER_BYTE * chunk.len();
        self.credit = MAX_CREDIT.min(self.credit + earned);
        let cost = self.window.len();
        self.window.extend_from_slice(chunk);
        self.last_match = None;
        let Some(credit) = self.credit.checked_sub(cost) else { return Vec::new() };
        self.credit = credit;
        self.release(false)
    }

    /// Takes a whole message or JSON string. A word that follows one with a whole key is not more of that key.
    pub(super) fn push_piece(&mut self, piece: &[u8]) -> Vec<u8> {
        if piece.is_empty() {
            return Vec::new();
        }
        let mut output = Vec::new();
        if self.ended_in_match && begins_with_word(piece) {
            output = self.flush();
            (self.window, self.sent, self.settled, self.counted) = (Vec::new(), 0, 0, 0);
        }
        output.append(&mut self.push(piece));
        self.ended_in_match = self.last_match.is_some_and(|length| length <= piece.len());
        output
    }

    /// Gives up what is held, at the end or after a quiet time. The rest of a split secret is still overwritten.
    pub fn flush(&mut self) -> Vec<u8> {
        if self.is_holding() { self.release(true) } else { Vec::new() }
    }

    /// Whether [`Self::flush`] would return anything.
    pub fn is_holding(&self) -> bool {
        self.sent < self.window.len()
    }

    /// What has been found since the last call. A match is counted no later than its bytes are returned.
    pub fn take_found(&mut self) -> Found {
        mem::take(&mut self.found)
    }

    fn release(&mut self, is_flush: bool) -> Vec<u8> {
        let length = self.window.len();
        let mut hits = self.search.run(&self.window);
        hits.matches.retain(|found| found.range.start >= self.settled);
        let oldest = self.settled.max(length.saturating_sub(MAX_HELD));
        hits.partials.retain(|partial| partial.start >= oldest);
        let last = hits.matches.last().filter(|found| found.range.end == length);
        self.last_match = last.map(|found| found.range.len());

        let holds = hits.partials.iter().filter_map(|partial| partial.hold);
        let hold = holds.min().filter(|_| !is_flush).unwrap_or(length);
        // A match that reaches past the hold waits whole, unless it is too long to.
        let waits = |found: &&Match| found.range.end > hold && found.range.start >= oldest;
        let decided = hits.matches.iter().take_while(|found| !waits(found)).count();
        let (decided, waiting) = hits.matches.split_at(decided);
        let end = waiting.first().map_or(hold, |found| found.range.start.min(hold));
        let end = decided.last().map_or(end, |found| found.range.end.max(end)).max(self.sent);

        let leads = waiting.iter().map(|found| found.range.start.saturating_sub(MAX_LEAD));
        let starts = hits.partials.iter().map(|partial| partial.start).chain(leads);
        let settled = starts.fold(length.saturating_sub(OVERLAP).min(end), usize::min);
        let settled = settled.max(self.settled);
        let kept_from = settled.saturating_sub(LOOK_BACK);
        let kept = self.window[kept_from..].to_vec();
        let mut output = mem::replace(&mut self.window, kept);
        for found in decided {
            if found.range.start >= self.counted {
                count(&mut self.found, &found.kind, 1);
            }
            self.counted = self.counted.max(found.range.end);
            if self.mode == Mode::Redact && found.range.end > self.sent {
                overwrite_from(&mut output, found, self.sent);
            }
        }
        output.truncate(end);
        output.drain(..self.sent);
        (self.sent, self.settled) = (end - kept_from, settled - kept_from);
        self.counted = self.counted.saturating_sub(kept_from);
        output
    }
}

/// Whether `piece` begins like `hello`, `Done` or `chunk-1`, and unlike the rest of a key.
fn begins_with_word(piece: &[u8]) -> bool {
    let letters = piece.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    let digits = piece[letters..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
    let is_one_case = |word: &[u8]| {
        word[1..].iter().all(u8::is_ascii_lowercase) || word.iter().all(u8::is_ascii_uppercase)
    };
    (2..12).contains(&letters) && digits <= 2 && is_one_case(&piece[..letters])
}
