//! What is known of a monitored sandbox, apart from its behaviour.

use std::sync::Arc;

use crate::config::Profile;
use crate::detect::learned::BaselineKey;
use crate::model::{Arrival, CgroupId, Coverage, Description, Metadata, RunState, SandboxRef};

/// One run of a sandbox. Only its `Monitor` changes this, and lends it to the steps that read it.
pub struct Sandbox {
    pub cgroup: CgroupId,
    pub description: Description,
    /// How the log names it.
    pub reference: Arc<SandboxRef>,
    pub profile: Arc<Profile>,
    pub baseline: BaselineKey,
    pub metadata: Metadata,
    pub coverage: Coverage,
    pub state: RunState,
    /// Set while the sandbox's final sample is processed, when there is nothing left to contain.
    pub has_ended: bool,
}

impl Sandbox {
    pub fn new(
        cgroup: CgroupId,
        arrival: &Arrival,
        profile: Arc<Profile>,
        baseline: BaselineKey,
    ) -> Self {
        Self {
            cgroup,
            description: arrival.description.clone(),
            reference: Arc::new(SandboxRef::to(&arrival.description, &profile.name)),
            profile,
            baseline,
            metadata: Metadata::default(),
            coverage: arrival.coverage.clone(),
            state: RunState::Running,
            has_ended: false,
        }
    }

    pub fn set_profile(&mut self, profile: Arc<Profile>, baseline: BaselineKey) {
        self.reference = Arc::new(SandboxRef::to(&self.description, &profile.name));
        self.profile = profile;
        self.baseline = baseline;
    }
}
