//! Tells the tokens that are new from a history that is sent again.
//!
//! An honest agent sends its whole history with each call, so its total grows with the square of its work.

use std::collections::VecDeque;

use crate::model::ModelUsage;

/// The most conversations that are followed at once. The one that has been quiet longest makes room.
const MAX_CONVERSATIONS: usize = 64;
/// The least that a turn adds to a history.
const MIN_TURN_TOKENS: u64 = 8;

/// The size of each conversation's last prompt, the most recent at the end. Bodies are not kept, so size is all there is.
#[derive(Clone, Debug, Default)]
pub struct Conversations(VecDeque<u64>);

impl Conversations {
    /// A call's new tokens: its output, and its uncached input unless that is an earlier prompt grown by up to as much again.
    pub fn new_tokens(&mut self, usage: &ModelUsage) -> u64 {
        let sent = usage.tokens_in;
        let shorter = sent.div_ceil(2)..=sent.saturating_sub(MIN_TURN_TOKENS);
        let earlier = self.0.iter().enumerate().filter(|(_, size)| shorter.contains(size));
        let continued = earlier.max_by_key(|&(_, size)| size).map(|(place, _)| place);
        if let Some(place) = continued.or((self.0.len() == MAX_CONVERSATIONS).then_some(0)) {
            self.0.remove(place);
        }
        self.0.push_back(sent);
        let old = if continued.is_some() { sent } else { usage.tokens_cached.unwrap_or(0) };
        sent.saturating_sub(old).saturating_add(usage.tokens_out)
    }
}
