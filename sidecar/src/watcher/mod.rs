//! Joins the parts for the sandboxes under watch: sources feed the pipeline, and its effects go to the enforcer and the
//! outputs.
//!
//! This file has the way in, `effects` the way out, and `lifecycle` the start and end of each watch.

mod effects;
mod lifecycle;
mod name_files;
mod replies;
mod snapshots;
mod undos;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use replies::Replies;
use sidecar_core::model::{
    CgroupId, Event, FileOp, Level, Moment, Observation, RunState, Sample, Subject,
};
use sidecar_core::pipeline::Pipeline;
use sidecar_core::policy::{self, Rulebook};
pub use snapshots::{Awaiting, Snapshots};
pub use undos::Undos;

use crate::enforce::{Actions, Enforcer, Naming, doomed, hold};
use crate::output::Outputs;
use crate::registry::{Lifecycle, Registry};
use crate::sandbox::Hierarchy;
use crate::source::{Sources, Update};
use crate::{kernel, panics};

/// Why the daemon is not ready while it lacks descriptors.
pub const NO_DESCRIPTORS: &str = "too many files are open to take on a sandbox; raise the daemon's limit on open files (LimitNOFILE)";

/// The parts of a daemon, each of which keeps its own state to itself.
pub struct Watcher {
    /// The host's cgroups.
    pub hierarchy: Hierarchy,
    /// The config in force.
    pub rulebook: Arc<Rulebook>,
    /// Which sandbox is which.
    pub registry: Registry,
    /// What sees.
    pub sources: Sources,
    /// What decides.
    pub pipeline: Pipeline,
    /// What writes the probes' maps.
    pub enforcer: Enforcer,
    /// What pauses, resumes and kills.
    pub actions: Actions,
    /// What has sandboxes' folders saved.
    pub snapshots: Snapshots,
    /// The undos that are changing paused sandboxes' files.
    pub undos: Undos,
    /// What logs and saves.
    pub outputs: Outputs,
    /// Who waits for an action's outcome.
    pub replies: Replies,
    /// Whether too few file descriptors were free at the last check. A held program could then not be released.
    pub lacks_descriptors: bool,
    /// Set once the daemon has found the sandboxes that ran before it.
    pub has_been_ready: bool,
}

impl Watcher {
    /// Hands an observation to the pipeline, and to the recording.
    pub fn observe(&mut self, time: Moment, id: CgroupId, observation: Observation) {
        use Observation::{Placed, Renamed, Started};
        let sandbox = self.registry.get(id);
        let _span = sandbox.map(|sandbox| sandbox.span.enter());
        self.outputs.record(time, id, &observation);
        let changes_note = matches!(observation, Started(_) | Renamed(_) | Placed(_));
        panics::survive(|| {
            panics::if_a_test_asks("pipeline");
            self.pipeline.observe(time, id, observation);
        });
        if let Some(sandbox) = sandbox.filter(|_| changes_note) {
            self.enforcer.note(sandbox);
        }
    }

    /// Takes what sources have to say of the sandbox `id`.
    pub fn update(&mut self, id: CgroupId, updates: impl IntoIterator<Item = Update>) {
        for update in updates {
            let Some(sandbox) = self.registry.get_mut(id) else { return };
            match update {
                Update::Seen(time, observation) => {
                    if let Observation::Placed(metadata) = &observation {
                        sandbox.metadata = metadata.clone();
                        policy::place(&sandbox.slot.config, metadata);
                    }
                    let program = program_run(&observation);
                    let needs_listener =
                        program.is_some() && self.sources.gateway().awaits_listener(id);
                    if needs_listener {
                        self.sources.gateway().listen(sandbox, program);
                    }
                    let is_first =
                        program.is_some() && name_files::read_last(&mut self.registry, id, time);
                    if is_first {
                        self.take_details(id, time);
                    }
                    self.observe(time, id, observation);
                    if is_first || needs_listener || program.is_some() && self.snapshots.holds(id) {
                        self.let_start(id);
                    }
                }
                Update::Turned(turned) => self.sources.gateway().expect(sandbox, *turned),
                Update::Thresholds => {
                    self.sources.gateway().follow(sandbox, self.pipeline.thresholds(id))
                }
                Update::Doomed { pid, notice } => doomed::end(sandbox, pid, notice.as_deref()),
                Update::Capabilities => {
                    let coverage = self.sources.coverage(sandbox);
                    self.observe(kernel::now(), id, Observation::Covered(coverage));
                }
                Update::Resolved { name, address, is_in_kernel } => {
                    sandbox.names.learn(address, &name);
                    if !is_in_kernel {
                        self.enforcer.name_addresses(sandbox, [address], Naming::Add);
                    }
                    self.enforcer.note_names(sandbox);
                }
            }
        }
    }

    /// Whether the breaker of the sandbox `id` is open.
    pub fn is_tripped(&self, id: CgroupId) -> bool {
        self.pipeline.is_open(id)
    }

    fn has_closed_breaker(&self, id: CgroupId) -> bool {
        self.pipeline.breaker(id).is_some_and(|breaker| breaker.trip().is_none())
    }

    /// Whether an action on the sandbox `id` is under way.
    pub fn is_busy(&self, id: CgroupId) -> bool {
        self.pipeline.breaker(id).is_some_and(|breaker| breaker.is_busy())
    }

    /// Reports a sandbox's run state to the pipeline, if it has changed or the breaker is open.
    pub fn look_at(&mut self, id: CgroupId, now: Moment) {
        let Some(sandbox) = self.registry.get_mut(id) else { return };
        // An unreadable state counts as unchanged: the sandbox has neither escaped nor been paused.
        let Some(state) = sandbox.look() else { return };
        // The probes' removal event can be lost, so check whether an empty cgroup still exists.
        if state == RunState::Stopped && sandbox.cgroup.as_ref().is_none_or(|it| !it.exists()) {
            sandbox.move_to(Lifecycle::Removed(now));
        }
        if std::mem::replace(&mut sandbox.state, state) != state || self.is_tripped(id) {
            self.observe(now, id, Observation::Found(state));
        }
        if let Some(sandbox) = self.registry.get(id) {
            self.snapshots.note_state(sandbox, self.is_tripped(id), now);
        }
    }

    /// Hands the pipeline what a sandbox has done since its last sample.
    pub fn sample(&mut self, id: CgroupId, now: Moment) {
        let is_closed = self.has_closed_breaker(id);
        let Some(sandbox) = self.registry.get_mut(id) else { return };
        let is_silent = self.sources.probes().is_silent(sandbox);
        // A sandbox that has used no CPU has not started or ended, and its engine reports a pause.
        if !(is_closed && self.sources.cgroups().rests(sandbox, is_silent)) {
            self.look_at(id, now);
        }
        let Some(sandbox) = self.registry.get_mut(id).filter(|it| it.removed().is_none()) else {
            return;
        };
        // The wait for a snapshot is no running time, and its cut is no error.
        if self.snapshots.holds(id) {
            sandbox.sampled = now;
            return;
        }
        hold::tidy(sandbox);
        let sample = self.take_sample(id, now);
        self.observe(now, id, Observation::Sampled(sample));
        let Some(sandbox) = self.registry.get_mut(id) else { return };
        let thresholds = self.pipeline.thresholds(id);
        self.enforcer.push_thresholds(sandbox, thresholds);
        self.sources.gateway().follow(sandbox, thresholds);
        self.enforcer.note_usage(sandbox, &self.pipeline);
        self.enforcer.note_spend(id, &mut self.pipeline);
        if sandbox.lifecycle() == Lifecycle::Unmatched && !self.is_busy(id) {
            self.rematch(id);
        }
    }

    /// Has every source add to a sample that ends at `now`, and takes their other updates.
    fn take_sample(&mut self, id: CgroupId, now: Moment) -> Box<Sample> {
        let mut sample = Box::<Sample>::default();
        if let Some(sandbox) = self.registry.get_mut(id) {
            let since = std::mem::replace(&mut sandbox.sampled, now);
            sample.span = now.since(since).max(Duration::from_nanos(1));
            sample.cut = sandbox.is_cut();
        }
        if let Some(sandbox) = self.registry.get(id) {
            let sources = self.sources.each_mut();
            let updates: Vec<_> =
                sources.flat_map(|it| it.sample(sandbox, &self.registry, &mut sample)).collect();
            self.update(id, updates);
        }
        sample
    }

    /// Takes the hits on a sandbox's rules up to `level` that the probes counted but did not send.
    pub fn take_unsent_hits(&mut self, id: CgroupId, level: Level, now: Moment) {
        if let Some(sandbox) = self.registry.get(id) {
            let hits = self.sources.probes().unsent_hits(sandbox, level, now);
            self.update(id, hits);
        }
    }

    /// Takes all that the sources have yet to report of a sandbox.
    pub fn flush(&mut self, id: CgroupId) {
        if let Some(sandbox) = self.registry.get(id) {
            let sources = self.sources.each_mut();
            let updates: Vec<_> =
                sources.flat_map(|it| it.flush(sandbox, &self.registry)).collect();
            self.update(id, updates);
        }
    }

    /// Gives the sources and the enforcer their periodic turn.
    pub fn tick(&mut self, now: Moment) {
        self.enforcer.tick(now, self.lacks_descriptors);
        let with_dooms = self.registry.sandboxes().filter(|it| it.last_doom.is_some());
        for id in with_dooms.map(|it| it.id).collect::<Vec<_>>() {
            if let Some(sandbox) = self.registry.get_mut(id) {
                hold::release_parents(sandbox, now);
            }
        }
        self.sources.each_mut().for_each(|source| source.tick(&self.registry, now));
        self.snapshots.starting().into_iter().for_each(|id| self.let_start(id));
    }

    /// Says whether too few descriptors are free, and logs when that begins.
    pub fn is_short_of_descriptors(&mut self) -> bool {
        let is_short = self.hierarchy.check_descriptors(Path::new("/")).is_err();
        if is_short && !std::mem::replace(&mut self.lacks_descriptors, true) {
            self.outputs.log_gap("descriptors", None, NO_DESCRIPTORS.into());
        }
        is_short
    }
}

/// The process, if `observation` is that of its starting a program.
fn program_run(observation: &Observation) -> Option<u32> {
    let Observation::Did { event: Event { process, subject }, .. } = observation else {
        return None;
    };
    let is_run = matches!(subject, Subject::File { op: FileOp::Run, .. });
    process.as_ref().filter(|_| is_run).map(|process| process.pid)
}
