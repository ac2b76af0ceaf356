//! What a sandbox has used and been granted, which the next daemon must not evaluate it without.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Pipeline;
use crate::detect::budget::Allowances;
use crate::model::CgroupId;

/// One sandbox's allowances and mutes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    allowances: Allowances,
    muted: Vec<(Option<String>, Duration)>,
}

impl Pipeline {
    /// How the sandbox in `cgroup` stands now.
    pub fn standing(&self, cgroup: CgroupId) -> Option<Standing> {
        let sandbox = self.sandboxes.get(&cgroup)?;
        let muted = sandbox.muted.clone().into_iter().collect();
        Some(Standing { allowances: sandbox.budget.allowances(), muted })
    }

    /// Has a sandbox that has just come under watch go on from `standing`.
    pub fn restore(&mut self, cgroup: CgroupId, standing: Standing) {
        if let Some(sandbox) = self.sandboxes.get_mut(&cgroup) {
            sandbox.budget.restore(standing.allowances);
            sandbox.muted = standing.muted.into_iter().collect();
        }
    }
}
