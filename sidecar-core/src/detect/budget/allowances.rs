//! The limit usage that must be saved for the next daemon, since it cannot be read back from the cgroup.

use serde::{Deserialize, Serialize};

/// What has been used of each allowance, and what resumes have granted. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Allowances {
    /// For each total, in the order of the table of limits: the sum, and the point from which the allowance counts.
    pub(super) totals: Vec<(f64, f64)>,
    /// The memory and the task count that a resume has allowed, even if they exceed the limits.
    pub(super) leeway: [f64; 2],
    /// The limits and guards that have tripped, whose allowances a resume renews.
    pub(super) spent: Vec<String>,
}
