//! Keeps the notes beside the pins current, so that the next daemon can take over even after a crash.

use sidecar_core::model::CgroupId;
use sidecar_core::pipeline::Pipeline;

use super::Enforcer;
use crate::registry::{Origin, Sandbox};
use crate::store::notes::{About, Notes};

impl Enforcer {
    /// The notes.
    pub fn notes(&self) -> &Notes {
        &self.notes
    }

    /// Notes a sandbox's description and metadata.
    pub fn note(&self, sandbox: &Sandbox) {
        if !self.notes.are_kept() {
            return;
        }
        let (mut description, metadata) = (sandbox.description.clone(), sandbox.metadata.clone());
        // A note has little room, and the engine will tell the next daemon the image's other names.
        let name = self.rulebook.selection.image_name(&self.rulebook.config, &description);
        description.image_names = name.into_iter().chain(description.image_id().cloned()).collect();
        self.notes.set_sandbox(sandbox.id, About { description, metadata });
    }

    /// Notes the limit usage and muted rules of a sandbox that has limits, or has been acted on.
    pub fn note_usage(&self, sandbox: &Sandbox, pipeline: &Pipeline) {
        let matters = sandbox.acting.is_some()
            || matches!(sandbox.origin, Origin::Inherited { has_usage: true, .. })
            || sandbox.profile().limits != Default::default();
        if matters && let Some(usage) = pipeline.saved_usage(sandbox.id) {
            self.notes.set_usage(sandbox.id, &usage);
        }
    }

    /// Notes a sandbox's tally, if it has changed.
    pub fn note_spend(&self, id: CgroupId, pipeline: &mut Pipeline) {
        if let Some(spend) = pipeline.take_unsaved_spend(id) {
            self.notes.set_spend(id, spend);
        }
    }

    /// Notes a sandbox's new DNS answers.
    pub fn note_names(&self, sandbox: &mut Sandbox) {
        for address in sandbox.names.take_changed() {
            self.notes.set_names(sandbox.id, address, sandbox.names.of(address));
        }
    }
}
