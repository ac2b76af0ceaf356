//! Each sandbox's share of the log: a token bucket of bytes that refills over a day.

use std::collections::HashMap;
use std::time::Instant;

const DAY: f64 = 86_400.0;
/// Past this many buckets, the fuller half is forgotten.
const MAX_BUCKETS: usize = 16_384;
/// The part of the budget that only `open` records may use. They are written when an alert fires, which is when a
/// storm has spent the rest.
const HELD_FOR_OPENS: f64 = 1.0 / 16.0;

pub struct Budgets {
    budget: f64,
    /// By sandbox id, which outlasts a restart: the bytes left, and when they were last computed.
    buckets: HashMap<String, (f64, Instant)>,
}

impl Budgets {
    pub fn new(budget: u64) -> Self {
        Self { budget: budget as f64, buckets: HashMap::new() }
    }

    /// Charges `bytes` to the sandbox `id`, if it can afford them.
    pub fn spend(&mut self, id: &str, bytes: usize, is_open: bool, now: Instant) -> bool {
        if !self.buckets.contains_key(id) {
            if self.buckets.len() >= MAX_BUCKETS {
                self.forget_half(now);
            }
            self.buckets.insert(id.into(), (self.budget, now));
        }
        let Some(bucket) = self.buckets.get_mut(id) else { return true };
        let left = level(self.budget, *bucket, now);
        let floor = if is_open { 0.0 } else { self.budget * HELD_FOR_OPENS };
        let affordable = left - bytes as f64 >= floor;
        if affordable {
            *bucket = (left - bytes as f64, now);
        }
        affordable
    }

    fn forget_half(&mut self, now: Instant) {
        let mut levels: Vec<f64> =
            self.buckets.values().map(|&bucket| level(self.budget, bucket, now)).collect();
        let median = *levels.select_nth_unstable_by(MAX_BUCKETS / 2, f64::total_cmp).1;
        self.buckets.retain(|_, bucket| level(self.budget, *bucket, now) < median);
    }
}

fn level(budget: f64, (left, since): (f64, Instant), now: Instant) -> f64 {
    budget.min(left + budget * now.duration_since(since).as_secs_f64() / DAY)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_spent_budget_comes_back_with_time_and_keeps_room_for_opens() {
        let (mut budgets, now) = (Budgets::new(1600), Instant::now());
        assert!(budgets.spend("a", 1500, false, now));
        assert!(!budgets.spend("a", 1, false, now));
        assert!(budgets.spend("a", 100, true, now));
        assert!(budgets.spend("b", 1500, false, now));
        let noon = now + Duration::from_secs(43_200);
        assert!(!budgets.spend("a", 701, false, noon));
        assert!(budgets.spend("a", 700, false, noon));
    }

    #[test]
    fn a_crowd_of_sandboxes_is_bounded_and_does_not_clear_a_storms_debt() {
        let (mut budgets, now) = (Budgets::new(1600), Instant::now());
        budgets.spend("storm", 1500, false, now);
        for id in 0..3 * MAX_BUCKETS {
            budgets.spend(&id.to_string(), 10, false, now);
        }
        assert!(budgets.buckets.len() <= MAX_BUCKETS);
        assert!(!budgets.spend("storm", 1, false, now));
    }
}
