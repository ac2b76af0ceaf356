//! Each sandbox's share of the log: token buckets of bytes that refill over a day.

use std::collections::HashMap;
use std::time::Instant;

use super::queue::Rank;

const DAY: f64 = 86_400.0;
/// Past this many sandboxes, the half with the most left is forgotten.
const MAX_SANDBOXES: usize = 16_384;
/// The part of the budget that only `open` records may use. They are written when an alert fires, which is when a
/// storm has spent the rest.
const HELD_FOR_OPENS: f64 = 1.0 / 16.0;
/// The part that only `command` records may use, once the rest is spent.
const HELD_FOR_COMMANDS: f64 = 1.0 / 4.0;
/// The part, besides that for commands, that plain requests leave for the sandbox's other records.
const HELD_FROM_REQUESTS: f64 = 3.0 / 8.0;

pub struct Budgets {
    budget: f64,
    /// By sandbox id, which outlasts a restart.
    balances: HashMap<String, Balance>,
}

/// The bytes that a sandbox had left at a time.
#[derive(Clone, Copy)]
struct Balance {
    common: f64,
    for_commands: f64,
    time: Instant,
}

impl Balance {
    fn full(budget: f64, time: Instant) -> Self {
        let for_commands = budget * HELD_FOR_COMMANDS;
        Self { common: budget - for_commands, for_commands, time }
    }

    fn refilled(self, budget: f64, now: Instant) -> Self {
        let (full, days) =
            (Self::full(budget, now), now.duration_since(self.time).as_secs_f64() / DAY);
        Self {
            common: full.common.min(self.common + full.common * days),
            for_commands: full.for_commands.min(self.for_commands + full.for_commands * days),
            time: now,
        }
    }
}

impl Budgets {
    pub fn new(budget: u64) -> Self {
        Self { budget: budget as f64, balances: HashMap::new() }
    }

    /// Charges `bytes` to the sandbox `id`, if it can afford them for a record of that rank.
    pub fn spend(&mut self, id: &str, bytes: usize, rank: Rank, now: Instant) -> bool {
        if !self.balances.contains_key(id) {
            if self.balances.len() >= MAX_SANDBOXES {
                self.forget_half(now);
            }
            self.balances.insert(id.into(), Balance::full(self.budget, now));
        }
        let Some(balance) = self.balances.get_mut(id) else { return true };
        *balance = balance.refilled(self.budget, now);
        let floor = match rank {
            Rank::Request => self.budget * HELD_FROM_REQUESTS,
            Rank::Open => 0.0,
            _ => self.budget * HELD_FOR_OPENS,
        };
        let bytes = bytes as f64;
        if balance.common - bytes >= floor {
            balance.common -= bytes;
        } else if rank == Rank::Command && balance.for_commands >= bytes {
            balance.for_commands -= bytes;
        } else {
            return false;
        }
        true
    }

    /// Whether the sandbox `id` can afford `bytes` without what is held back.
    pub fn has_to_spare(&self, id: &str, bytes: usize, now: Instant) -> bool {
        let known = self.balances.get(id).map(|balance| balance.refilled(self.budget, now));
        let balance = known.unwrap_or(Balance::full(self.budget, now));
        balance.common - bytes as f64 >= self.budget * HELD_FOR_OPENS
    }

    fn forget_half(&mut self, now: Instant) {
        let left = |balance: &Balance| {
            let Balance { common, for_commands, .. } = balance.refilled(self.budget, now);
            common + for_commands
        };
        let mut levels: Vec<f64> = self.balances.values().map(left).collect();
        let median = *levels.select_nth_unstable_by(MAX_SANDBOXES / 2, f64::total_cmp).1;
        self.balances.retain(|_, balance| left(balance) < median);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_spent_budget_comes_back_with_time_and_keeps_room_for_opens_and_commands() {
        let (mut budgets, now) = (Budgets::new(1600), Instant::now());
        for (rank, room) in
            [(Rank::Request, 600), (Rank::Act, 500), (Rank::Open, 100), (Rank::Command, 400)]
        {
            assert!(budgets.spend("a", room, rank, now), "{rank:?}");
            assert!(!budgets.spend("a", 1, rank, now), "{rank:?}");
        }
        assert!(budgets.spend("b", 1100, Rank::Command, now));
        let noon = now + Duration::from_secs(43_200);
        assert!(!budgets.spend("a", 501, Rank::Act, noon));
        assert!(budgets.spend("a", 500, Rank::Act, noon));
        assert!(budgets.spend("a", 200, Rank::Command, noon));
    }

    #[test]
    fn a_crowd_of_sandboxes_is_bounded_and_does_not_clear_a_storms_debt() {
        let (mut budgets, now) = (Budgets::new(1600), Instant::now());
        budgets.spend("storm", 1100, Rank::Act, now);
        for id in 0..3 * MAX_SANDBOXES {
            budgets.spend(&id.to_string(), 10, Rank::Act, now);
        }
        assert!(budgets.balances.len() <= MAX_SANDBOXES);
        assert!(!budgets.spend("storm", 1, Rank::Act, now));
    }
}
