//! Turns each provider's figures into tokens in and out.

use super::key::Count;

/// A figure is believed up to this, so that no sum overflows.
const MAX_COUNT: u64 = 1 << 40;

/// The figures of a usage object.
#[derive(Debug, Default)]
pub struct Counts([Option<u64>; Count::KINDS]);

impl Counts {
    /// Streams give running totals, so a later figure replaces an earlier one. Some fill in zero for one that they leave out.
    pub fn set(&mut self, kind: Count, count: u64) {
        let figure = &mut self.0[kind as usize];
        if count > 0 || figure.is_none() {
            *figure = Some(count.min(MAX_COUNT));
        }
    }

    pub fn add(&mut self, kind: Count, count: u64) {
        self.set(kind, count.saturating_add(self.get(kind).unwrap_or(0)));
    }

    fn get(&self, kind: Count) -> Option<u64> {
        self.0[kind as usize]
    }

    fn sum(&self, kinds: &[Count]) -> Option<u64> {
        kinds.iter().filter_map(|&kind| self.get(kind)).reduce(|sum, count| sum + count)
    }

    /// Tokens sent. No call has none, so a zero means that the server does not count.
    pub fn input(&self) -> Option<u64> {
        // Proxies that translate Anthropic's answers give `prompt_tokens` beside the cache's figures, which it includes.
        let sent = match self.get(Count::Prompt) {
            Some(_) => self.sum(&[Count::Prompt, Count::ToolUse]),
            None => self.sum(&[Count::Input, Count::CacheRead, Count::CacheWrite]),
        };
        sent.filter(|&sent| sent > 0)
    }

    /// Tokens received. Some servers show reasoning only in the total.
    pub fn output(&self) -> Option<u64> {
        let rest = self.total().zip(self.input()).map(|(total, sent)| total.saturating_sub(sent));
        self.sum(&[Count::Output, Count::Thoughts]).max(rest)
    }

    pub fn total(&self) -> Option<u64> {
        self.get(Count::Total).filter(|&total| total > 0)
    }

    pub fn cached(&self) -> Option<u64> {
        self.get(Count::Cached).max(self.get(Count::CacheRead))
    }
}
