//! The source of CPU, memory, task and disk figures: each sandbox's cgroup files.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use sidecar_common::slot::Counter;
use sidecar_core::model::{CgroupId, Moment, Observation, Resources, RunState, Runtime, Sample};

use super::api::{Source, Update};
use crate::kernel;
use crate::registry::{Origin, Registry, Sandbox};
use crate::sandbox::{Host, Sampler};

/// A sandbox this near its `cpu_time` limit could exceed it and exit between two samples.
const NEAR_CPU_LIMIT: Duration = Duration::from_secs(64);
/// Under the time between a sandbox's samples, since stale free space would hide that a disk is filling.
const HOST_KEPT_FOR: Duration = Duration::from_millis(900);

/// Samples each sandbox's resources.
pub struct CgroupFiles {
    samplers: HashMap<CgroupId, Sampler>,
    /// The sandboxes that ran before their watch, and whose totals from then have yet to be read.
    unopened: HashSet<CgroupId>,
    /// The host's figures, and when they were read.
    host: (Moment, Host),
}

impl CgroupFiles {
    pub(super) fn new() -> Self {
        Self {
            samplers: HashMap::new(),
            unopened: HashSet::new(),
            host: (kernel::now(), Host::read()),
        }
    }

    fn read(&mut self, sandbox: &Sandbox) -> Resources {
        if sandbox.sampled.since(self.host.0) >= HOST_KEPT_FOR {
            self.host = (sandbox.sampled, Host::read());
        }
        let sampler = self.samplers.get_mut(&sandbox.id);
        sampler.map(|sampler| sampler.sample(&self.host.1)).unwrap_or_default()
    }

    /// The starting totals of a sandbox that was already running when it came under watch. If they are not asked
    /// for, its first sample reads them.
    pub fn opening_sample(&mut self, sandbox: &Sandbox) -> Box<Sample> {
        self.unopened.remove(&sandbox.id);
        let resources = self.read(sandbox);
        sandbox.slot.tasks.set(resources.tasks.unwrap_or(0));
        Box::new(Sample { resources, ..Sample::default() })
    }

    /// Whether a sandbox has used no CPU since its last sample. `is_silent` is set if no task of it has left a syscall.
    pub fn rests(&mut self, sandbox: &Sandbox, is_silent: bool) -> bool {
        // A guest's CPU runs inside one syscall, and a thaw starts a task outside any. A limit on time must not wait.
        let limits = &sandbox.profile().limits;
        let is_silent = is_silent
            && sandbox.state == RunState::Running
            && sandbox.traits().shares_kernel
            && limits.cpu_time.or(limits.lifetime).or(limits.idle).is_none();
        self.samplers.get_mut(&sandbox.id).is_some_and(|sampler| sampler.rests(is_silent))
    }

    /// Names the host folders whose disks a sandbox can fill.
    pub fn set_folders(&mut self, id: CgroupId, folders: Vec<PathBuf>) {
        if let Some(sampler) = self.samplers.get_mut(&id) {
            sampler.set_folders(folders);
        }
    }
}

impl Source for CgroupFiles {
    fn start(&mut self, sandbox: &Sandbox, _: &Registry) -> Vec<Update> {
        self.samplers.extend(sandbox.cgroup.clone().map(|one| (sandbox.id, Sampler::new(one))));
        self.unopened.extend((sandbox.origin != Origin::Created).then_some(sandbox.id));
        Vec::new()
    }

    fn sample(&mut self, sandbox: &Sandbox, _: &Registry, sample: &mut Sample) -> Vec<Update> {
        let (slot, counted_tasks) = (&sandbox.slot, sandbox.slot.tasks.get());
        if let Some(sampler) = self.samplers.get_mut(&sandbox.id) {
            sampler.set_written_by_ended(slot.total(Counter::WrittenByEnded));
        }
        let opening = self.unopened.contains(&sandbox.id).then(|| self.opening_sample(sandbox));
        sample.resources = opening.as_ref().map_or_else(|| self.read(sandbox), |it| it.resources);
        let opened = opening.map(|it| Update::Seen(sandbox.sampled, Observation::Sampled(it)));
        // The probes do not count tasks that were moved in. Their count is corrected only if it stood still meanwhile.
        if let Some(live) = sample.resources.tasks.filter(|_| slot.set_up.get() == 0) {
            slot.tasks.exchange(counted_tasks, live);
        }
        let Some(runtime) = sandbox.description.runtime else { return Vec::from_iter(opened) };
        // The tasks on the host are the runtime's, and gVisor has dozens for one idle process.
        sample.resources.tasks = None;
        // gVisor keeps its workload's memory in a file, which its processes' own sizes need not show.
        let is_counted = self.samplers.get(&sandbox.id).is_some_and(Sampler::has_memory_controller);
        if runtime == Runtime::Gvisor && !is_counted {
            sample.resources.memory = None;
        }
        Vec::from_iter(opened)
    }

    fn end(&mut self, id: CgroupId) {
        self.samplers.remove(&id);
        self.unopened.remove(&id);
    }

    /// Reads the CPU time of the sandboxes that are near their limit, as their cgroups may be gone by the next sample.
    fn tick(&mut self, registry: &Registry, _: Moment) {
        for sandbox in registry.sandboxes() {
            if let Some(limit) = sandbox.profile().limits.cpu_time
                && let Some(sampler) = self.samplers.get_mut(&sandbox.id)
            {
                sampler.poll_cpu(limit.saturating_sub(NEAR_CPU_LIMIT));
            }
        }
    }
}
