//! The live sources, side by side.

use futures_util::future::select_all;
use sidecar_core::model::{Capability, CgroupId, Coverage, EventKind, Moment, Runtime, Sample};

use super::OTHERS;
use super::api::{Setup, Source, SourceEvent, Update};
use super::cgroup::CgroupFiles;
use super::probes::ProbeEvents;
use crate::kernel::{Probes, Rings};
use crate::registry::{Registry, Sandbox};

/// Every source of a daemon. Two are named, since enrolment and containment need more of them than the trait gives.
pub struct Sources {
    cgroups: CgroupFiles,
    probes: ProbeEvents,
    others: Vec<Box<dyn Source>>,
}

impl Sources {
    /// Opens the sources that need no probes. This comes first, so that a failure leaves nothing loaded.
    pub fn open_others(setup: &Setup<'_>) -> anyhow::Result<Vec<Box<dyn Source>>> {
        OTHERS.iter().map(|open| open(setup)).collect()
    }

    /// Joins the probes and the cgroup files to the `others`.
    pub fn new(probes: &Probes, rings: Rings, others: Vec<Box<dyn Source>>) -> Self {
        Self { cgroups: CgroupFiles::new(), probes: ProbeEvents::new(probes, rings), others }
    }

    /// The source that reads cgroups' files.
    pub fn cgroups(&mut self) -> &mut CgroupFiles {
        &mut self.cgroups
    }

    /// The source that reads the probes.
    pub fn probes(&mut self) -> &mut ProbeEvents {
        &mut self.probes
    }

    fn each(&self) -> impl Iterator<Item = &dyn Source> {
        let named: [&dyn Source; 2] = [&self.cgroups, &self.probes];
        named.into_iter().chain(self.others.iter().map(|source| &**source))
    }

    fn each_mut(&mut self) -> impl Iterator<Item = &mut (dyn Source + 'static)> {
        let named: [&mut dyn Source; 2] = [&mut self.cgroups, &mut self.probes];
        named.into_iter().chain(self.others.iter_mut().map(|source| &mut **source))
    }

    /// The best that any source can do about each kind of event in `sandbox`.
    pub fn coverage(&self, sandbox: &Sandbox) -> Coverage {
        let unseen = EventKind::ALL.iter().map(|&kind| (kind, Capability::Unseen));
        unseen.chain(self.each().flat_map(|source| source.capabilities(sandbox))).collect()
    }

    /// Calls [`Source::start`] on each.
    pub fn start(&mut self, sandbox: &Sandbox, registry: &Registry) -> Vec<Update> {
        self.each_mut().flat_map(|source| source.start(sandbox, registry)).collect()
    }

    /// Calls [`Source::sample`] on each.
    pub fn sample(
        &mut self,
        sandbox: &Sandbox,
        registry: &Registry,
        sample: &mut Sample,
    ) -> Vec<Update> {
        self.each_mut().flat_map(|source| source.sample(sandbox, registry, sample)).collect()
    }

    /// Calls [`Source::flush`] on each.
    pub fn flush(&mut self, sandbox: &Sandbox, registry: &Registry) -> Vec<Update> {
        self.each_mut().flat_map(|source| source.flush(sandbox, registry)).collect()
    }

    /// Calls [`Source::end`] on each.
    pub fn end(&mut self, id: CgroupId) {
        self.each_mut().for_each(|source| source.end(id));
    }

    /// Waits until any source has events. Dropping the future loses nothing.
    pub async fn ready(&mut self) {
        select_all(self.each_mut().map(|source| source.ready())).await;
    }

    /// Takes a batch from each, so that one's flood starves no other.
    pub fn fetch(&mut self) {
        self.each_mut().for_each(|source| source.fetch());
    }

    /// The next event of those batches.
    pub fn next(&mut self, registry: &Registry) -> Option<SourceEvent> {
        self.each_mut().find_map(|source| source.next(registry))
    }

    /// Calls [`Source::tick`] on each.
    pub fn tick(&mut self, registry: &Registry, now: Moment) {
        self.each_mut().for_each(|source| source.tick(registry, now));
    }

    /// The guest-kernel runtime that any source has seen the container `id` to have.
    pub fn runtime_of(&self, id: &str) -> Option<Runtime> {
        self.each().find_map(|source| source.runtime_of(id))
    }

    /// What keeps any source from seeing.
    pub fn problems(&self, registry: &Registry) -> Vec<String> {
        self.each().filter_map(|source| source.problem(registry)).collect()
    }
}
