//! What a command can ask of the daemon that it runs.

use std::path::Path;

use sidecar_core::breaker::{Breaker, Order};
use sidecar_core::model::{CgroupId, Description, Metadata, Observation};
use sidecar_core::pipeline::{ResumeOptions, SandboxStatus};

use super::{Daemon, requests};
use crate::api::Status;
use crate::engine::Details;
use crate::kernel;
use crate::source::Update;

impl Daemon {
    /// Watches a sandbox whose cgroup exists, if it is wanted, and gives that cgroup's id.
    pub fn find(&mut self, sandbox: Description) -> Option<CgroupId> {
        self.enrolment.find(&mut self.watcher, sandbox)
    }

    /// Tells the rules of the sandbox in `cgroup` which folder of the host its command starts in.
    pub fn set_start_folder(&mut self, cgroup: CgroupId, folder: &Path) {
        let Some(sandbox) = self.watcher.registry.get(cgroup) else { return };
        let start_folder = folder.to_str().map(String::from);
        let placed = Observation::Placed(Metadata { start_folder, ..sandbox.metadata.clone() });
        self.watcher.update(cgroup, [Update::Seen(kernel::now(), placed)]);
    }

    /// Registers a container, so that it is watched from its first instruction if a profile matches it.
    pub fn introduce(&mut self, container: Description, details: Details) {
        self.enrolment.register(&mut self.watcher, 0, container, Some(Box::new(details)));
    }

    /// The cgroup of the watched sandbox `id`.
    pub fn cgroup_of(&self, id: &str) -> Option<CgroupId> {
        self.watcher.registry.cgroup_of(id)
    }

    /// Has the breaker of the sandbox in `cgroup` carry out `order`.
    pub fn order(&mut self, cgroup: CgroupId, order: Order) {
        let Self { watcher, enrolment, .. } = self;
        requests::order(watcher, enrolment, cgroup, order, ResumeOptions::default());
    }

    /// Reads the config again, on behalf of `by`.
    pub fn reload(&mut self, by: &str) {
        self.reloads.begin(by.into(), None);
    }

    /// The breaker of the sandbox in `cgroup`.
    pub fn breaker(&self, cgroup: CgroupId) -> Option<&Breaker> {
        self.watcher.pipeline.breaker(cgroup)
    }

    /// What keeps the daemon from being ready.
    pub fn problems(&self) -> Vec<String> {
        self.health.problems(&self.watcher, &self.enrolment)
    }

    /// The status report.
    pub fn status(&self) -> Status {
        self.health.status(&self.watcher, &self.enrolment)
    }

    /// The status of the sandbox in `cgroup`.
    pub fn status_of(&self, cgroup: CgroupId) -> Option<SandboxStatus> {
        self.watcher.pipeline.status_of(cgroup, kernel::now())
    }

    /// Why the probes are on the portable tier.
    pub fn without_lsm(&self) -> Option<&str> {
        self.watcher.enforcer.probes().without_lsm.as_deref()
    }

    /// Whether `sidecar unload` is waiting for the daemon to stop.
    pub fn is_asked_to_unload(&self) -> bool {
        self.is_asked_to_unload
    }
}
