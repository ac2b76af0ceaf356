//! The limit usage that must be saved for the next daemon, since it cannot be read back from the cgroup.

use serde::{Deserialize, Serialize};

use super::measure::Total;
use super::{Budget, Check};
use crate::model::Level;

/// What has been used of each allowance, and what resumes have granted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Allowances {
    /// For CPU time, bytes written, bytes sent and age: the sum, and the point from which the allowance counts.
    totals: [(f64, f64); 4],
    /// The memory and the task count that a resume has allowed, even if they exceed the limits.
    leeway: [f64; 2],
    /// The checks that have tripped, whose allowances a resume renews.
    spent: Vec<Check>,
}

impl Budget {
    /// A snapshot of how much of each limit is used.
    pub fn allowances(&self) -> Allowances {
        let totals = &self.totals;
        let spent = self.raised.iter().filter(|(_, level)| **level == Level::Critical);
        Allowances {
            totals: [&totals.cpu, &totals.written, &totals.sent, &totals.age].map(Total::stands_at),
            leeway: [self.memory.held.leeway, self.tasks.live.leeway],
            spent: spent.map(|(&check, _)| check).collect(),
        }
    }

    /// Restores a snapshot made by [`Self::allowances`].
    pub fn restore(&mut self, allowances: Allowances) {
        let totals = &mut self.totals;
        [totals.cpu, totals.written, totals.sent, totals.age] = allowances.totals.map(Total::at);
        [self.memory.held.leeway, self.tasks.live.leeway] = allowances.leeway;
        self.raised = allowances.spent.into_iter().map(|check| (check, Level::Critical)).collect();
    }
}
