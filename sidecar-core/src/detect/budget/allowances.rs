//! The part of a budget that a cgroup cannot tell a new daemon.

use serde::{Deserialize, Serialize};

use super::measure::Total;
use super::{Budget, Check};
use crate::model::Level;

/// What has been used of each allowance, and what resumes have granted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allowances {
    /// For CPU time, bytes written, bytes sent and age: the sum, and the point from which the allowance counts.
    totals: [(f64, f64); 4],
    /// How far memory and tasks may stand past their limits.
    leeway: [f64; 2],
    /// The checks that have tripped, which a resume grants afresh.
    spent: Vec<Check>,
}

impl Budget {
    /// Its allowances as they stand.
    pub fn allowances(&self) -> Allowances {
        let totals = &self.totals;
        let spent = self.raised.iter().filter(|(_, level)| **level == Level::Critical);
        Allowances {
            totals: [&totals.cpu, &totals.written, &totals.sent, &totals.age].map(Total::stands_at),
            leeway: [self.memory.held.leeway, self.tasks.live.leeway],
            spent: spent.map(|(&check, _)| check).collect(),
        }
    }

    /// Goes on from `allowances`.
    pub fn restore(&mut self, allowances: Allowances) {
        let totals = &mut self.totals;
        [totals.cpu, totals.written, totals.sent, totals.age] = allowances.totals.map(Total::at);
        [self.memory.held.leeway, self.tasks.live.leeway] = allowances.leeway;
        self.raised = allowances.spent.into_iter().map(|check| (check, Level::Critical)).collect();
    }
}
