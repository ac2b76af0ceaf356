//! Runs every matcher over every layer of a text.

use std::ops::Range;
use std::sync::Arc;

use crate::encoded::{CODECS, TextBytes};
use crate::escapes::Unescaped;
use crate::grams::GRAM;
use crate::hits::{Found, Hits, Partial, count};
use crate::keys::{self, Layer};
use crate::known::{Known, KnownValues};
use crate::overwrite::overwrite;
use crate::patterns::Pattern;
use crate::rules::Rules;

/// How many layers of base64 or hex are decoded.
const MAX_DEPTH: usize = 2;
/// Random digits decode to short text by chance, which a loose pattern would match.
const MIN_DECODED_FOR_PATTERNS: usize = 16;

pub struct Search {
    rules: Arc<Rules>,
    known: Option<KnownValues>,
    text_bytes: TextBytes,
}

impl Search {
    pub fn new(rules: Arc<Rules>, known: &[Known]) -> Self {
        let known = KnownValues::new(known);
        let text_bytes = TextBytes::new(known.iter().flat_map(KnownValues::bytes));
        Self { rules, known, text_bytes }
    }

    pub fn is_idle(&self) -> bool {
        self.known.is_none() && self.rules.is_empty()
    }

    /// The matches are sorted, and do not overlap.
    pub fn run(&self, text: &[u8]) -> Hits {
        if self.is_idle() { Hits::default() } else { self.layer(text, 0, true) }
    }

    pub fn redact(&self, text: &mut [u8], found: &mut Found) {
        for secret in self.run(text).matches {
            count(found, &secret.kind, 1);
            overwrite(text, &secret);
        }
    }

    /// `is_open` says whether more input could make the text longer.
    fn layer(&self, escaped: &[u8], depth: usize, is_open: bool) -> Hits {
        let unescaped = Unescaped::new(escaped);
        let text = &unescaped.text[..];
        let mut hits = self.literally(text, depth, is_open);
        hits.append(by_patterns(&self.rules.built_in, text, depth, is_open));
        for codec in CODECS.iter().filter(|_| depth < MAX_DEPTH) {
            codec.search(text, &self.text_bytes, &mut hits, |decoded, is_open| {
                if decoded.len() < GRAM {
                    return Hits::default();
                }
                let mut hits = self.layer(decoded, depth + 1, is_open);
                hits.partials.retain(|_| is_open);
                hits
            });
        }
        hits.merge();
        if unescaped.has_escapes() {
            // What looks like an escape may be none, as in `C:\npm_…` or `100%ab…`.
            let mut literal = self.literally(escaped, depth, is_open);
            unescaped.inward(&mut literal);
            literal.matches.retain(|new| {
                let next = hits.matches.partition_point(|old| old.range.end <= new.range.start);
                hits.matches.get(next).is_none_or(|old| old.range.start >= new.range.end)
            });
            hits.append(literal);
        }
        cover_characters(text, &mut hits);
        unescaped.outward(&mut hits);
        hits.merge();
        hits
    }

    /// Runs the matchers that may take a backslash or a percent sign at face value.
    fn literally(&self, text: &[u8], depth: usize, is_open: bool) -> Hits {
        let mut hits = Hits::default();
        if self.rules.keys {
            keys::search(text, if depth == 0 { Layer::Plain } else { Layer::Decoded }, &mut hits);
        }
        if let Some(known) = &self.known {
            known.search(text, &mut hits);
        }
        hits.append(by_patterns(&self.rules.of_user, text, depth, is_open));
        hits
    }
}

fn by_patterns(patterns: &[Pattern], text: &[u8], depth: usize, is_open: bool) -> Hits {
    let mut hits = Hits::default();
    let is_short = depth > 0 && text.len() < MIN_DECODED_FOR_PATTERNS;
    if !is_short || is_open {
        patterns.iter().for_each(|pattern| pattern.search(text, &mut hits));
    }
    if is_short {
        let starts = hits.matches.drain(..).map(|found| found.range.start);
        hits.partials.extend(starts.map(|start| Partial { start, hold: Some(start) }));
    }
    hits
}

/// Widens the matches to whole UTF-8 characters.
fn cover_characters(text: &[u8], hits: &mut Hits) {
    for found in hits.matches.iter_mut().filter(|found| !found.range.is_empty()) {
        let start = character(text, found.range.start).start;
        let end = character(text, found.range.end - 1).end;
        found.range = start..end.min(text.len());
        if end > text.len() {
            hits.partials.push(Partial { start, hold: Some(start) });
        }
    }
}

/// The character that the byte at `at` belongs to, which may go on past the text. In binary data, it is that byte.
fn character(text: &[u8], at: usize) -> Range<usize> {
    let continues = |at: usize| text.get(at).is_none_or(|byte| byte & 0xc0 == 0x80);
    let start = (at.saturating_sub(3)..=at).rfind(|&at| !continues(at)).unwrap_or(at);
    let length = text[start].leading_ones() as usize;
    let end = (start + 1..start + length.min(4)).find(|&at| !continues(at));
    let end = end.unwrap_or(start + length.clamp(1, 4));
    if at < end { start..end } else { at..at + 1 }
}
