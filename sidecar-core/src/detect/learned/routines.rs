//! The commands that a baseline's sandboxes repeat as a matter of course, which are no loop.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Past this many commands, the one that the fewest sandboxes repeated goes.
const MAX_COMMANDS: usize = 64;
/// A routine is repeated by at least this many sandboxes, and by half of those that are counted.
const MIN_SANDBOXES: u32 = 3;
/// Stands for the count of a command that a user has accepted.
const ACCEPTED: u32 = u32::MAX;

/// How many sandboxes have repeated each command with success.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Routines {
    /// The sandboxes that have run enough commands to have had a routine.
    sandboxes: u32,
    /// By the command's key.
    repeated: BTreeMap<u64, u32>,
}

impl Routines {
    /// Whether the command with this key is a routine.
    pub fn contains(&self, key: u64) -> bool {
        let needed = MIN_SANDBOXES.max(self.sandboxes.div_ceil(2));
        self.repeated.get(&key).is_some_and(|&count| count >= needed)
    }

    /// Counts a sandbox that has run many commands.
    pub fn count_sandbox(&mut self) {
        self.sandboxes = self.sandboxes.saturating_add(1);
    }

    /// Counts a sandbox that has repeated the command with this key.
    pub fn count_repeat(&mut self, key: u64) {
        self.add(key, 1);
    }

    /// Makes the command with this key a routine for good.
    pub fn accept(&mut self, key: u64) {
        self.add(key, ACCEPTED);
    }

    fn add(&mut self, key: u64, count: u32) {
        let known = self.repeated.entry(key).or_default();
        *known = known.saturating_add(count);
        if self.repeated.len() > MAX_COMMANDS {
            let others = self.repeated.iter().filter(|(other, _)| **other != key);
            let rarest = others.min_by_key(|(_, count)| **count).map(|(key, _)| *key);
            self.repeated.retain(|key, _| Some(*key) != rarest);
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.sandboxes = self.sandboxes.saturating_add(other.sandboxes);
        other.repeated.iter().for_each(|(&key, &count)| self.add(key, count));
    }
}
