//! What a command can ask of the daemon that it runs.

use std::path::PathBuf;

use sidecar_core::breaker::{Breaker, Order};
use sidecar_core::model::{
    Body, CgroupId, Description, Metadata, Observation, SandboxRef, UndoRecord,
};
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

    /// Like [`Self::find`], for a command that the caller will start in `folder` once [`Self::holds_start`] allows it.
    pub fn find_own(&mut self, sandbox: Description, folder: PathBuf) -> Option<CgroupId> {
        let start_folder = folder.to_str().map(String::from);
        self.watcher.snapshots.expect(sandbox.id.clone(), folder);
        let id = self.find(sandbox)?;
        let metadata = Metadata { start_folder, ..self.watcher.registry.get(id)?.metadata.clone() };
        self.watcher.update(id, [Update::Seen(kernel::now(), Observation::Placed(metadata))]);
        self.watcher.let_start(id);
        Some(id)
    }

    /// Whether the sandbox `id` waits for its snapshot.
    pub fn holds_start(&self, id: &str) -> bool {
        self.cgroup_of(id).is_some_and(|cgroup| self.watcher.snapshots.holds(cgroup))
    }

    /// Whether the store of snapshots has yet to learn all that has happened to the sandboxes.
    pub fn is_saving(&self) -> bool {
        super::snapshots::unsettled(&self.watcher).next().is_some()
    }

    /// Logs an undo that the caller carries out.
    pub fn log_undo(&mut self, sandbox: SandboxRef, record: UndoRecord) {
        self.watcher.outputs.log(kernel::now(), Some(sandbox.into()), Body::Undo(record.into()));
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
