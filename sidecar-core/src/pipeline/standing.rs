//! Per-sandbox state that must survive a daemon restart: limit usage and mutes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Pipeline;
use crate::detect::budget::Allowances;
use crate::model::CgroupId;

/// One sandbox's limit usage and mutes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    allowances: Allowances,
    muted: Vec<(Option<String>, Duration)>,
}

impl Pipeline {
    /// A snapshot of the limit usage and mutes of the sandbox in `cgroup`.
    pub fn standing(&self, cgroup: CgroupId) -> Option<Standing> {
        let sandbox = self.sandboxes.get(&cgroup)?;
        let muted = sandbox.muted.clone().into_iter().collect();
        Some(Standing { allowances: sandbox.budget.allowances(), muted })
    }

    /// Restores a saved snapshot into a sandbox whose monitoring has just begun.
    pub fn restore(&mut self, cgroup: CgroupId, standing: Standing) {
        if let Some(sandbox) = self.sandboxes.get_mut(&cgroup) {
            sandbox.budget.restore(standing.allowances);
            sandbox.muted = standing.muted.into_iter().collect();
        }
    }
}
