//! The trait that every source implements, and what it yields.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::rc::Rc;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use sidecar_core::config::DaemonSettings;
use sidecar_core::model::{
    Capability, CgroupId, EventKind, GapRecord, Moment, Observation, Runtime, Sample,
};

use crate::gateway::messages::Dialled;
use crate::kernel::{OwnershipLock, RawEvent};
use crate::registry::{Registry, Sandbox};
use crate::sandbox::Hierarchy;

/// Something that sees what sandboxes do.
///
/// Every method runs on the daemon's one thread, so none may wait for a disk, a peer or a lock. Work that can wait
/// belongs in a thread or a task, with a bounded channel that [`Self::ready`] and [`Self::next`] read.
pub trait Source {
    /// What it can do about each kind of event in `sandbox`. A kind that no source lists is unseen.
    fn capabilities(&self, _sandbox: &Sandbox) -> Vec<(EventKind, Capability)> {
        Vec::new()
    }

    /// Begins to follow a sandbox, and returns what it already knows of it.
    fn start(&mut self, _sandbox: &Sandbox, _registry: &Registry) -> Vec<Update> {
        Vec::new()
    }

    /// Adds to `sample` what a sandbox has done in the last second or so, and returns any other updates. The sample
    /// ends at [`Sandbox::sampled`].
    fn sample(
        &mut self,
        _sandbox: &Sandbox,
        _registry: &Registry,
        _sample: &mut Sample,
    ) -> Vec<Update> {
        Vec::new()
    }

    /// Returns all that it has yet to report of a sandbox, as its watch or the daemon is ending.
    fn flush(&mut self, _sandbox: &Sandbox, _registry: &Registry) -> Vec<Update> {
        Vec::new()
    }

    /// Drops its state for a sandbox that is no longer watched.
    fn end(&mut self, _id: CgroupId) {}

    /// Waits until there are events to read. Dropping the future must lose nothing.
    fn ready(&mut self) -> LocalBoxFuture<'_, ()> {
        std::future::pending().boxed_local()
    }

    /// Takes one bounded batch of events for [`Self::next`], so that a flood cannot hold up the daemon.
    fn fetch(&mut self) {}

    /// The next event of the batch. The registry reflects all earlier events.
    fn next(&mut self, _registry: &Registry) -> Option<SourceEvent> {
        None
    }

    /// Does periodic work, ten times a second.
    fn tick(&mut self, _registry: &Registry, _now: Moment) {}

    /// The guest-kernel runtime that it has seen the container `id` to have.
    fn runtime_of(&self, _id: &str) -> Option<Runtime> {
        None
    }

    /// What keeps it from seeing what it should. The daemon is not ready meanwhile.
    fn problem(&self, _registry: &Registry) -> Option<String> {
        None
    }
}

/// Stands in for a source that the config does not turn on.
pub struct Off;

impl Source for Off {}

/// What a source is opened with.
pub struct SourceSetup<'a> {
    /// The `[daemon]` table. `None` under `run`, `demo` and `doctor`, which must not take a service's sockets.
    pub service: Option<&'a DaemonSettings>,
    /// The host's cgroups.
    pub hierarchy: &'a Hierarchy,
    /// Tells which sandboxes another daemon enforces on.
    pub ownership: &'a Rc<OwnershipLock>,
}

/// Opens a source.
pub type Open = fn(&SourceSetup<'_>) -> anyhow::Result<Box<dyn Source>>;

/// What a source yields.
pub enum SourceEvent {
    /// News of a watched sandbox.
    Update(CgroupId, Update),
    /// News that bears on which sandboxes are watched.
    Discovered(Discovered),
}

/// News of a watched sandbox.
pub enum Update {
    /// An observation for the pipeline, and when it happened.
    Seen(Moment, Observation),
    /// A denial has stopped a process, which is to be killed.
    Doomed {
        /// The process.
        pid: u32,
        /// What it is told first, if its rule is still known.
        notice: Option<String>,
    },
    /// The probes have turned a connect towards the gateway.
    Turned(Box<Turned>),
    /// The source needs the sandbox's thresholds afresh.
    Thresholds,
    /// The source's capabilities in the sandbox have changed.
    Capabilities,
    /// The sandbox has resolved a name.
    Resolved {
        /// The name.
        name: String,
        /// One of its addresses.
        address: IpAddr,
        /// Whether the probes have recorded it under the sandbox's current policy.
        is_in_kernel: bool,
    },
}

/// A connect that the probes have turned towards the gateway.
pub struct Turned {
    /// The address and port that it comes from.
    pub from: SocketAddr,
    /// Where it was meant to go.
    pub dialled: Dialled,
    /// Whether the gateway has yet to listen in its network namespace, so that it will come again.
    pub is_early: bool,
}

impl Update {
    /// A gap in what was seen of a sandbox. `lost` names what is missing.
    pub fn gap(time: Moment, lost: &str, count: Option<u64>, message: impl Into<String>) -> Self {
        let gap = GapRecord { lost: lost.into(), count, message: message.into() };
        Self::Seen(time, Observation::Gap(gap))
    }
}

/// News that bears on which sandboxes are watched.
pub enum Discovered {
    /// A cgroup was made at this path and time.
    Made(CgroupId, PathBuf, Moment),
    /// An enrolled cgroup was removed.
    Removed(CgroupId, Moment),
    /// The probes saw something in an enrolled cgroup that is not watched yet.
    Early(RawEvent),
    /// The container with this id has a guest kernel.
    Runtime(String, Runtime),
}
