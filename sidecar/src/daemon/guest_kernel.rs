//! Sandboxes with a kernel of their own. The probes see only their runtime, to which no rule applies.
//!
//! What is known of them comes from their cgroup, their network interfaces and, for gVisor, their trace.

use futures_util::FutureExt;
use sidecar_core::model::{
    Description, EngineKind, Means, Observation, RunState, Runtime, Sample, Signal,
};

use super::traces::Trace;
use super::watched::Watched;
use super::{Daemon, Done};
use crate::kernel;
use crate::sandbox::{self, Meter, Sampler};

/// The daemon's state for a guest-kernel sandbox.
#[derive(Default)]
pub struct GuestKernel {
    meter: Meter,
    pub trace: Trace,
}

/// Why a sandbox cannot be watched, if its kind alone says so.
pub fn why_unwatchable(sandbox: &Description) -> Option<&'static str> {
    match (sandbox.engine, sandbox.runtime) {
        (EngineKind::Cri, Some(Runtime::Microvm)) => {
            Some("its pod is a virtual machine, so its work is not done in the container's cgroup")
        }
        (EngineKind::Cri, Some(Runtime::Gvisor)) if sandbox.cgroup.is_none() => {
            Some("its pod has no cgroup to itself; turn on the kubelet's cgroupsPerQOS")
        }
        (EngineKind::Firecracker, _) if sandbox.cgroup.is_none() => Some(
            "it has no v2 cgroup to itself; start the jailer with --cgroup-version 2 and a --cgroup setting, and let the glob name that cgroup",
        ),
        _ => None,
    }
}

impl Watched {
    /// The coverage of each kind of event in a guest-kernel sandbox. Nothing can be denied.
    pub(super) fn guest_coverage(&self) -> sidecar_core::model::Coverage {
        let (acts, network) =
            if self.guest.trace.is_on { ("reported", "reported") } else { ("unseen", "counted") };
        [
            ("syscalls", acts),
            ("files", acts),
            ("programs", acts),
            ("network", network),
            ("io_uring", "unseen"),
        ]
        .map(|(kind, coverage)| (kind.parse().unwrap(), coverage.parse().unwrap()))
        .into_iter()
        .collect()
    }

    /// Adds the interface and trace counters to `sample`, and returns a gap if the trace lost events.
    pub(super) fn sample_guest(
        &mut self,
        runtime: Runtime,
        sample: &mut Sample,
    ) -> Option<Observation> {
        let bytes = self.cgroup.as_ref().and_then(|cgroup| self.guest.meter.read(cgroup, runtime));
        sample.counts.extend(
            [Signal::BytesIn, Signal::BytesOut].into_iter().zip(bytes.into_iter().flatten()),
        );
        // The tasks on the host are the runtime's, and gVisor has dozens for one idle process.
        sample.resources.tasks = None;
        // gVisor keeps its workload's memory in a file, which its processes' own sizes need not show.
        if runtime == Runtime::Gvisor
            && !self.sampler.as_ref().is_some_and(Sampler::has_memory_controller)
        {
            sample.resources.memory = None;
        }
        let lost = self.guest.trace.sample(sample);
        // The host's kernel may go on sending for a paused gVisor.
        let has_acted = match runtime {
            Runtime::Microvm => sample.counts.get(&Signal::BytesOut) > Some(&0),
            Runtime::Gvisor => !sample.calls.is_empty(),
        };
        self.cgroup.iter().filter(|_| has_acted).for_each(|cgroup| cgroup.note_work(sample.span));
        lost
    }
}

impl Daemon {
    /// Lists the container `id` as unwatched if it runs, matches a profile and cannot be watched, or else unlists it.
    pub(super) fn check_watchable(&mut self, id: &str) {
        let Some(known) = self.engines.containers.get(id).filter(|known| known.removed.is_none())
        else {
            return;
        };
        let Some(why) = why_unwatchable(&known.description) else { return };
        if known.state != RunState::Stopped
            && self.rulebook.profile_for(&known.description).is_some()
        {
            self.leave_unwatched(&known.description.clone(), why.into());
        } else {
            self.health.unwatched.remove(id);
        }
    }

    /// Rechecks the guest-kernel sandboxes: watches the microVMs and whole pods, and reports any that cannot be
    /// watched.
    pub(super) fn find_guests(&mut self) {
        let known = self.engines.containers.values().filter(|known| known.removed.is_none());
        let guest = known.map(|known| &known.description).filter(|one| one.runtime.is_some());
        for id in guest.map(|one| one.id.clone()).collect::<Vec<_>>() {
            self.check_watchable(&id);
            self.find_placed(&id);
        }
    }

    /// Watches the sandbox `id`, if its engine reports its cgroup. A sandbox that has just ended may have used the same
    /// one.
    pub(super) fn find_placed(&mut self, id: &str) {
        let known = self.engines.containers.get(id).filter(|known| known.is_placed());
        let Some(known) = known.filter(|known| known.removed.is_none()) else { return };
        let description = known.description.clone();
        // On a hybrid host, a pod's processes are outside its v2 cgroup until `gather` has moved them in.
        if description.is_whole_pod() && !self.is_inhabited(&description) {
            return;
        }
        let at_place = description.cgroup.as_ref().and_then(|path| self.index.around(path).next());
        let earlier = self.cgroup_of(id).or(at_place.filter(|_| description.is_whole_pod()));
        match earlier.and_then(|cgroup| Some((cgroup, self.watched.get(&cgroup)?))) {
            Some((_, watched)) if watched.description.engine != description.engine => return,
            Some((cgroup, watched))
                if watched.removed.is_some() || watched.description.id != id =>
            {
                self.end(cgroup, kernel::now());
            }
            Some((_, watched)) if watched.description == description => return,
            Some((cgroup, _)) => return self.rename(cgroup, description),
            None => {}
        }
        self.find(description);
    }

    /// Whether a whole pod's gVisor is alive outside the pod's cgroup. The engine is slow to report its exit.
    pub(super) fn runs_elsewhere(&self, pod: &Description) -> bool {
        let pid =
            self.engines.containers.get(&pod.id).and_then(|known| known.details.as_ref()?.pid);
        !self.is_inhabited(pod) && pid.is_none_or(|pid| sandbox::cgroup_of(pid).is_some())
    }

    /// Whether any process is in the cgroup that `sandbox` names.
    fn is_inhabited(&self, sandbox: &Description) -> bool {
        let cgroup = sandbox.cgroup.as_ref().and_then(|path| self.hierarchy.open(path).ok());
        cgroup.is_some_and(|cgroup| cgroup.populated())
    }

    /// Notes whether a new sandbox is paused inside its runtime, according to its engine or else the previous daemon.
    pub(super) fn recall_halt(&self, watched: &Watched) {
        let sandbox = &watched.description;
        let Some(cgroup) =
            watched.cgroup.as_ref().filter(|_| sandbox.runtime.is_some() && !watched.saw_start)
        else {
            return;
        };
        let known = self
            .engines
            .containers
            .get(&sandbox.id)
            .filter(|known| known.state != RunState::Stopped);
        let mut ours = self.pipeline.dormant().iter().filter(|one| one.sandbox.id == sandbox.id);
        let was_paused =
            || ours.any(|one| one.trip.means.is_some_and(|means| means != Means::Cgroup));
        let is_paused = known.map_or_else(was_paused, |known| known.state == RunState::Paused);
        cgroup.set_halted(sandbox.runtime.filter(|_| is_paused));
    }

    /// Moves a running gVisor container that lacks a v2 cgroup into a new one. The probes report that cgroup's
    /// creation.
    pub(super) fn gather(&mut self, id: &str, pid: u32) {
        let (hierarchy, its, id) = (self.hierarchy.clone(), id.to_owned(), id.to_owned());
        let moving = tokio::task::spawn_blocking(move || {
            hierarchy.gather(&its, pid).unwrap_or_else(|error| tracing::warn!("{error}"));
        });
        self.tasks.push(moving.map(|_| Done::Gathered(id)).boxed_local());
    }
}
