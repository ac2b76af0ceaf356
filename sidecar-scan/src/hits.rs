//! What a search yields: matches, and the places where more input could make one.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// How many matches there were of each kind.
pub type Found = BTreeMap<String, u64>;

/// A secret's place in a text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Match {
    /// Its bytes. They cover whole escapes and whole characters.
    pub range: Range<usize>,
    /// What it is, such as `github_token`.
    pub kind: Arc<str>,
    pub(crate) encoding: Encoding,
}

/// The outermost encoding of a match, which its replacement must fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Plain,
    Base64,
    Hex,
}

/// A candidate that the text ends in.
#[derive(Clone, Copy)]
pub struct Partial {
    /// Where a later search must begin to see it again.
    pub start: usize,
    /// Where its secret part begins, once enough of that is there to hold it back.
    pub hold: Option<usize>,
}

/// The matches are those of a text that ends here.
#[derive(Default)]
pub struct Hits {
    pub matches: Vec<Match>,
    pub partials: Vec<Partial>,
}

impl Hits {
    pub fn add(&mut self, range: Range<usize>, kind: &Arc<str>) {
        self.matches.push(Match { range, kind: kind.clone(), encoding: Encoding::Plain });
    }

    pub fn is_empty(&self) -> bool {
        self.matches.is_empty() && self.partials.is_empty()
    }

    /// Translates every offset to another layer.
    pub fn translate(&mut self, start: impl Fn(usize) -> usize, end: impl Fn(usize) -> usize) {
        for found in &mut self.matches {
            found.range = start(found.range.start)..end(found.range.end);
        }
        for partial in &mut self.partials {
            *partial = Partial { start: start(partial.start), hold: partial.hold.map(&start) };
        }
    }

    pub fn append(&mut self, mut other: Self) {
        self.matches.append(&mut other.matches);
        self.partials.append(&mut other.partials);
    }

    /// Sorts the matches and joins those that overlap. The first, and then the longest, names the kind.
    pub fn merge(&mut self) {
        self.matches.retain(|found| !found.range.is_empty());
        self.matches.sort_by_key(|found| (found.range.start, Reverse(found.range.end)));
        self.matches.dedup_by(|next, kept| {
            let overlaps = next.range.start < kept.range.end;
            if overlaps {
                kept.range.end = kept.range.end.max(next.range.end);
            }
            overlaps
        });
    }
}

pub fn count(found: &mut Found, kind: &str, times: u64) {
    match found.get_mut(kind) {
        Some(count) => *count += times,
        None => _ = found.insert(kind.into(), times),
    }
}
