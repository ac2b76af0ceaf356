//! Finds keys by their well-known shapes.

mod armour;
mod checks;
mod shape;
mod table;

use std::ops::Range;
use std::sync::{Arc, LazyLock, OnceLock};

pub use checks::{Layer, case_changes, is_placeholder};
use shape::{Body, Shape};
use table::SHAPES;

use crate::automaton::Automaton;
use crate::grams::Grams;
use crate::hits::{Hits, Partial};

/// The longest key, in decoded bytes. An armoured PGP key with subkeys has about half of this.
const MAX_KEY: usize = 16 << 10;
/// The most text between a prefix and its key.
const MAX_LEAD: usize = 128;
/// After a longer failed attempt, a shape is tried again only this far before where that one stopped.
const RETRY_SPAN: usize = 64;

static PREFIXES: LazyLock<Grams<(&str, usize)>> = LazyLock::new(|| {
    let prefixes = SHAPES.iter().enumerate().flat_map(|(index, shape)| {
        shape.prefixes.split('|').map(move |prefix| (prefix.as_bytes(), (prefix, index)))
    });
    Grams::new(prefixes)
});

struct Compiled {
    kind: Arc<str>,
    lead: Option<Automaton>,
    /// None for armour.
    body: Option<Automaton>,
}

/// A shape is compiled when its prefix is first seen, so most never are.
fn compiled(index: usize) -> &'static Compiled {
    static COMPILED: [OnceLock<Box<Compiled>>; SHAPES.len()] =
        [const { OnceLock::new() }; SHAPES.len()];
    let Shape { kind, lead, body, .. } = &SHAPES[index];
    COMPILED[index].get_or_init(|| {
        let body = match body {
            Body::Run(class, least) => Some(Automaton::built_in(&format!("{class}{{{least},}}"))),
            Body::Pattern(pattern) => Some(Automaton::built_in(pattern)),
            Body::Armour => None,
        };
        Box::new(Compiled { kind: (*kind).into(), lead: lead.map(Automaton::built_in), body })
    })
}

pub fn search(text: &[u8], layer: Layer, hits: &mut Hits) {
    let mut retries = Retries::default();
    PREFIXES.each(text, |start, (prefix, index)| {
        let rest = &text[start..];
        if rest.starts_with(prefix.as_bytes()) {
            retries.attempt(index, start, || attempt(text, start, prefix, index, layer, hits));
        } else if prefix.as_bytes().starts_with(rest) {
            hits.partials.push(Partial { start, hold: None });
        }
    });
}

/// For each shape, where it is next worth trying. This keeps a run of prefixes from taking quadratic time.
#[derive(Default)]
struct Retries(Vec<usize>);

impl Retries {
    fn attempt(&mut self, index: usize, start: usize, attempt: impl FnOnce() -> usize) {
        if self.0.get(index).is_none_or(|&next| next <= start) {
            let next = attempt();
            if next > start {
                self.0.resize(SHAPES.len(), 0);
                self.0[index] = next;
            }
        }
    }
}

/// Tries one shape whose prefix is at `start`. Returns where it is next worth trying.
fn attempt(
    text: &[u8],
    start: usize,
    prefix: &str,
    index: usize,
    layer: Layer,
    hits: &mut Hits,
) -> usize {
    let shape = &SHAPES[index];
    if shape.lead.is_none() && checks::continues_word(&text[..start], prefix, layer) {
        return start;
    }
    let Compiled { kind, lead, body } = compiled(index);
    let mut from = start + prefix.len();
    if let Some(lead) = lead {
        let lead = lead.attempt(text, from, MAX_LEAD);
        if lead.is_partial {
            hits.partials.push(Partial { start, hold: None });
        }
        let Some(end) = lead.end else { return start };
        from = end;
    }
    let first = if lead.is_some() { from } else { start };
    let body = match body {
        Some(body) => body.attempt(text, from, MAX_KEY),
        None => armour::attempt(text, from, MAX_KEY),
    };
    let goes_on = match body.end.filter(|_| lead.is_none()) {
        Some(end) => checks::continues_as_base64(&text[end..], prefix),
        None => Some(false),
    };
    if body.is_partial || goes_on.is_none() {
        hits.partials.push(Partial { start, hold: (from < text.len()).then_some(first) });
    }
    let secret = body.end.and_then(|end| (shape.secret)(&text[from..end]));
    match secret.filter(|_| goes_on != Some(true)) {
        Some(Range { start: skipped, end }) => {
            hits.add(if lead.is_some() { from + skipped } else { start }..from + end, kind);
            from + end
        }
        None => body.read_to.saturating_sub(RETRY_SPAN),
    }
}

/// Where the keys in a command line are, after their public prefixes.
///
/// Hiding too much costs a log little, so this also takes a word that only begins like a key and is long enough.
pub fn key_bodies(text: &str) -> Vec<Range<usize>> {
    let (text, mut bodies, mut retries) = (text.as_bytes(), Vec::new(), Retries::default());
    PREFIXES.each(text, |start, (prefix, index)| {
        if !text[start..].starts_with(prefix.as_bytes()) {
            return;
        }
        let from = start + prefix.len();
        retries.attempt(index, start, || {
            if let Some(body) = SHAPES[index].rough_body(text, start, from) {
                bodies.push(body.clone());
                return body.end;
            }
            if !SHAPES[index].needs_pattern_in_log() {
                return start;
            }
            let mut hits = Hits::default();
            let next = attempt(text, start, prefix, index, Layer::Plain, &mut hits);
            bodies.extend(hits.matches.iter().map(|key| key.range.start.max(from)..key.range.end));
            next
        });
    });
    bodies
}

/// Whether `host` issues keys of this kind, so that sending one there is use and no leak.
pub fn is_own_host(kind: &str, host: &str) -> bool {
    let host = host.trim_end_matches('.').to_ascii_lowercase();
    let shapes = SHAPES.iter().filter(|shape| shape.kind == kind);
    shapes.flat_map(|shape| shape.hosts.split_whitespace()).any(|domain| {
        host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
    })
}

/// The names of the kinds of key, sorted.
pub fn key_kinds() -> Vec<&'static str> {
    let mut kinds: Vec<_> = SHAPES.iter().map(|shape| shape.kind).collect();
    kinds.sort_unstable();
    kinds.dedup();
    kinds
}
