//! The live sources, side by side.

use futures_util::future::select_all;
use sidecar_core::model::{Capability, Coverage, EventKind};

use super::OTHERS;
use super::api::{Source, SourceSetup};
use super::cgroup::CgroupFiles;
use super::gateway::Gateway;
use super::probes::ProbeEvents;
use crate::kernel::{Probes, Rings};
use crate::registry::Sandbox;

/// Every source of a daemon. Three are named, since enrolment and containment need more of them than the trait gives.
pub struct Sources {
    cgroups: CgroupFiles,
    probes: ProbeEvents,
    gateway: Gateway,
    others: Vec<Box<dyn Source>>,
}

impl Sources {
    /// Opens the sources that need no probes. This comes first, so that a failure leaves nothing loaded.
    pub fn open_others(setup: &SourceSetup<'_>) -> anyhow::Result<Vec<Box<dyn Source>>> {
        OTHERS.iter().map(|open| open(setup)).collect()
    }

    /// Joins the probes, the cgroup files and the gateway to the `others`.
    pub fn new(
        probes: &Probes,
        rings: Rings,
        gateway: Gateway,
        others: Vec<Box<dyn Source>>,
    ) -> Self {
        Self {
            cgroups: CgroupFiles::new(),
            probes: ProbeEvents::new(probes, rings),
            gateway,
            others,
        }
    }

    /// The source that reads cgroups' files.
    pub fn cgroups(&mut self) -> &mut CgroupFiles {
        &mut self.cgroups
    }

    /// The source that reads the probes.
    pub fn probes(&mut self) -> &mut ProbeEvents {
        &mut self.probes
    }

    /// The source that runs the gateway.
    pub fn gateway(&mut self) -> &mut Gateway {
        &mut self.gateway
    }

    /// The gateway's state, if a profile has one.
    pub fn gateway_status(&self) -> Option<crate::api::GatewayStatus> {
        self.gateway.status()
    }

    /// Every source, in the order in which they add to a sample.
    pub fn each(&self) -> impl Iterator<Item = &dyn Source> {
        let named: [&dyn Source; 3] = [&self.cgroups, &self.probes, &self.gateway];
        named.into_iter().chain(self.others.iter().map(|source| &**source))
    }

    /// The same, to call.
    pub fn each_mut(&mut self) -> impl Iterator<Item = &mut (dyn Source + 'static)> {
        let named: [&mut dyn Source; 3] = [&mut self.cgroups, &mut self.probes, &mut self.gateway];
        named.into_iter().chain(self.others.iter_mut().map(|source| &mut **source))
    }

    /// The best that any source can do about each kind of event in `sandbox`.
    pub fn coverage(&self, sandbox: &Sandbox) -> Coverage {
        let has_gateway = sandbox.profile().gateway.is_some();
        let kinds = EventKind::ALL.iter().filter(|&&it| it != EventKind::Requests || has_gateway);
        let unseen = kinds.map(|&kind| (kind, Capability::Unseen));
        unseen.chain(self.each().flat_map(|source| source.capabilities(sandbox))).collect()
    }

    /// Waits until any source has events. Dropping the future loses nothing.
    pub async fn ready(&mut self) {
        select_all(self.each_mut().map(|source| source.ready())).await;
    }
}
