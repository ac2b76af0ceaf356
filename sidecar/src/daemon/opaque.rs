//! Sandboxes with a kernel of their own. The probes see only their runtime, which no rule is about.
//!
//! What is known of them comes from their cgroup, their network interfaces and, for gVisor, their trace.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Context;
use tokio::sync::mpsc;

use super::Daemon;
use super::watched::Watched;
use crate::engine::gvisor::{News, Sink, Tally, Traced};
use crate::kernel;
use crate::model::{
    CgroupId, Deed, Description, EngineKind, FlowRecord, GapRecord, Means, Moment, Observation,
    Phase, RunState, Runtime, Sample, Signal, Subject, Touch,
};
use crate::sandbox::{Hierarchy, Meter};

/// The most deeds that are held for one trace, and for all, until their containers are watched.
const MOST_HELD: (usize, usize) = (1024, 16384);
/// For how long they are held, and for how long a trace that has ended waits for its container.
const PATIENCE: Duration = Duration::from_secs(15);
/// For how long a running sandbox may be without its trace. One that is ending loses that first.
const SILENCE: Duration = Duration::from_secs(3);
/// The most news that is taken in at one go.
const BATCH: usize = 1024;

/// What the daemon keeps about such a sandbox.
#[derive(Default)]
pub struct Opaque {
    meter: Meter,
    tally: Option<Arc<Mutex<Tally>>>,
    /// Whether it has a trace, or is just starting and should get one.
    is_traced: bool,
    silent_since: Option<Moment>,
    /// For how many samples on end it has sent bytes while said to be paused.
    sends_while_halted: u32,
}

/// The sink, and the traces whose containers are not watched.
pub struct Traces {
    sink: Option<Sink>,
    pub news: mpsc::Receiver<News>,
    unclaimed: HashMap<Arc<str>, Unclaimed>,
    held: usize,
}

struct Unclaimed {
    tally: Arc<Mutex<Tally>>,
    deeds: Vec<(Moment, Box<Deed>)>,
    since: Moment,
}

/// Whether a thread still reads into `tally`.
fn is_live(tally: &Arc<Mutex<Tally>>) -> bool {
    Arc::strong_count(tally) > 1
}

/// Why a sandbox cannot be watched, if its kind alone says so.
pub fn unfitness(sandbox: &Description) -> Option<&'static str> {
    match (sandbox.engine, sandbox.runtime) {
        (EngineKind::Cri, Some(_)) => Some(
            "its pod has a kernel of its own, so its work is not done in the container's cgroup",
        ),
        (EngineKind::Firecracker, _) if sandbox.cgroup.is_none() => Some(
            "it has no v2 cgroup to itself; start the jailer with --cgroup-version 2 and a --cgroup setting, and let the glob name that cgroup",
        ),
        _ => None,
    }
}

impl Traces {
    pub fn start(
        socket: Option<&Path>,
        most: usize,
        hierarchy: &Hierarchy,
    ) -> anyhow::Result<Self> {
        let bound = socket.map(|path| {
            Sink::bind(path, hierarchy, most)
                .with_context(|| format!("cannot listen for gVisor's traces at {}", path.display()))
        });
        let (sink, news) = bound.transpose()?.unzip();
        let news = news.unwrap_or_else(|| mpsc::channel(1).1);
        Ok(Self { sink, news, unclaimed: HashMap::new(), held: 0 })
    }

    /// Forgets what has waited in vain.
    pub fn sweep(&mut self, now: Moment) {
        self.unclaimed.retain(|_, trace| {
            let is_late = now.since(trace.since) > PATIENCE;
            if is_late {
                self.held -= std::mem::take(&mut trace.deeds).len();
            }
            !is_late || is_live(&trace.tally)
        });
    }

    fn hold(&mut self, id: &str, time: Moment, deed: Box<Deed>) {
        let trace = self.unclaimed.get_mut(id).filter(|trace| time.since(trace.since) <= PATIENCE);
        let Some(trace) = trace else { return };
        if trace.deeds.len() < MOST_HELD.0 && self.held < MOST_HELD.1 {
            trace.deeds.push((time, deed));
            self.held += 1;
        } else {
            trace.tally.lock().unwrap_or_else(PoisonError::into_inner).lost += 1;
        }
    }
}

impl Watched {
    /// What is seen of each kind of act. Nothing can be denied.
    pub(super) fn opaque_coverage(&self) -> BTreeMap<String, String> {
        let (acts, network) =
            if self.opaque.is_traced { ("reported", "reported") } else { ("unseen", "counted") };
        [
            ("syscalls", acts),
            ("files", acts),
            ("programs", acts),
            ("network", network),
            ("io_uring", "unseen"),
        ]
        .map(|(kind, coverage)| (kind.into(), coverage.into()))
        .into()
    }

    /// Fills in what its interfaces and its trace have counted, and gives what the trace has lost.
    pub(super) fn sample_opaque(
        &mut self,
        runtime: Runtime,
        sample: &mut Sample,
    ) -> Option<Observation> {
        let bytes = self.cgroup.as_ref().and_then(|cgroup| self.opaque.meter.read(cgroup, runtime));
        sample.counts.extend(
            [Signal::BytesIn, Signal::BytesOut].into_iter().zip(bytes.into_iter().flatten()),
        );
        // The host's tasks are its runtime's, of which gVisor has dozens for one idle process.
        sample.resources.tasks = None;
        let sends = runtime == Runtime::Microvm && sample.counts.get(&Signal::BytesOut) > Some(&0);
        match self.cgroup.as_ref().filter(|cgroup| sends && cgroup.is_said_to_be_halted()) {
            // The first such sample also holds what it sent before the pause.
            Some(cgroup) if self.opaque.sends_while_halted > 0 => cgroup.belie_halt(),
            Some(_) => self.opaque.sends_while_halted += 1,
            None => self.opaque.sends_while_halted = 0,
        }
        let tally = self.opaque.tally.as_ref()?;
        let tally = std::mem::take(&mut *tally.lock().unwrap_or_else(PoisonError::into_inner));
        sample
            .counts
            .extend(Tally::SIGNALS.map(|signal| (signal, 0)).into_iter().chain(tally.counts));
        (sample.calls, sample.opens_seen) = (tally.calls.into_iter().collect(), tally.opens_seen);
        let message =
            "its trace came faster than it could be read, and what was lost was not judged";
        let gap =
            GapRecord { lost: "trace".into(), count: Some(tally.lost), message: message.into() };
        (tally.lost > 0).then_some(Observation::Gap(gap))
    }
}

impl Daemon {
    /// Takes in `first`, if given, and what else the traces have told so far.
    pub(super) fn take_traces(&mut self, first: Option<News>) {
        let waiting = std::iter::from_fn(|| self.traces.news.try_recv().ok()).take(BATCH);
        for News { id, what } in first.into_iter().chain(waiting).collect::<Vec<_>>() {
            let is_open = |cgroup: &CgroupId| {
                self.watched.get(cgroup).is_some_and(|one| one.opaque.tally.is_some())
            };
            match (what, self.cgroup_of(&id).filter(is_open)) {
                (Traced::Began(tally), _) => self.begin_trace(id, tally),
                (Traced::Did(time, deed), Some(cgroup))
                    if !self.traces.unclaimed.contains_key(&id) =>
                {
                    self.traced(cgroup, time, *deed);
                }
                (Traced::Did(time, deed), _) => self.traces.hold(&id, time, deed),
            }
        }
    }

    fn begin_trace(&mut self, id: Arc<str>, tally: Arc<Mutex<Tally>>) {
        let trace = Unclaimed { tally, deeds: Vec::new(), since: kernel::now() };
        let earlier = self.traces.unclaimed.insert(id.clone(), trace);
        self.traces.held -= earlier.map_or(0, |earlier| earlier.deeds.len());
        // Its engine may not have told of its runtime.
        if let Some(known) =
            self.engines.containers.get(&*id).filter(|known| known.description.runtime.is_none())
        {
            self.introduce(known.description.clone(), None);
        }
        // A cgroup that is gone belongs to the container's last run.
        let lasts = |cgroup: &CgroupId| {
            self.watched[cgroup].cgroup.as_ref().is_some_and(|one| one.exists())
        };
        if let Some(cgroup) = self.cgroup_of(&id).filter(lasts) {
            self.claim_trace(cgroup);
        }
    }

    /// `description`, with the runtime that a trace has shown it to have.
    pub(super) fn with_runtime(&self, description: Description) -> Description {
        let earlier = self
            .engines
            .containers
            .get(&description.id)
            .and_then(|known| known.description.runtime);
        let traced =
            self.traces.unclaimed.contains_key(&*description.id).then_some(Runtime::Gvisor);
        Description { runtime: description.runtime.or(earlier).or(traced), ..description }
    }

    /// Notes whether a sandbox that is about to be admitted has a trace, or can still get one.
    pub(super) fn expect_trace(&self, watched: &mut Watched) {
        let can_begin = watched.saw_start && self.traces.sink.is_some();
        watched.opaque.is_traced = watched.description.runtime == Some(Runtime::Gvisor)
            && (can_begin || self.traces.unclaimed.contains_key(&*watched.description.id));
    }

    /// Joins a watched sandbox to its trace, if that has begun.
    pub(super) fn claim_trace(&mut self, cgroup: CgroupId) {
        let Some(watched) = self.watched.get_mut(&cgroup) else { return };
        let Some(trace) = self.traces.unclaimed.remove(&*watched.description.id) else { return };
        self.traces.held -= trace.deeds.len();
        watched.opaque.tally = Some(trace.tally);
        if !std::mem::replace(&mut watched.opaque.is_traced, true) {
            self.tell_coverage(cgroup);
        }
        trace.deeds.into_iter().for_each(|(time, deed)| self.traced(cgroup, time, *deed));
    }

    fn traced(&mut self, cgroup: CgroupId, time: Moment, mut deed: Deed) {
        // The first program comes by its bare name, and an allow-list of paths would wrongly refuse that.
        let judged = matches!(&deed.subject, Subject::File { touch: Touch::Run, file, .. } if !file.resolved);
        if let Subject::Destination { endpoint, peer, .. } = &mut deed.subject {
            let other = self.peers.get(&endpoint.address).filter(|(owner, _)| *owner != cgroup);
            *peer = other.map(|(_, name)| name.clone());
            let flow = FlowRecord {
                event: Phase::Started,
                endpoint: endpoint.clone(),
                inbound: false,
                peer: peer.clone(),
                process: deed.process.clone(),
                traffic: None,
            };
            self.observe(time, cgroup, Observation::Flow(Box::new(flow)));
        }
        self.observe(time, cgroup, Observation::Did { deed, judged });
    }

    pub(super) fn tell_coverage(&mut self, cgroup: CgroupId) {
        if let Some(coverage) = self.watched.get(&cgroup).map(|one| one.coverage(self.probes.tier))
        {
            self.observe(kernel::now(), cgroup, Observation::Covered(coverage));
        }
    }

    /// Says so when a sandbox that was taken to be traced is not. With `ends`, this is the last look.
    pub(super) fn check_trace(&mut self, cgroup: CgroupId, now: Moment, ends: bool) {
        let Some(watched) = self.watched.get_mut(&cgroup).filter(|one| one.opaque.is_traced) else {
            return;
        };
        let known = self.engines.containers.get(&watched.description.id);
        let has_started = known.is_some_and(|known| known.state != RunState::Stopped);
        let opaque = &mut watched.opaque;
        let is_silent = has_started
            && watched.state != RunState::Stopped
            && !opaque.tally.as_ref().is_some_and(is_live);
        opaque.silent_since = is_silent.then(|| opaque.silent_since.unwrap_or(now));
        let is_lost = opaque.silent_since.is_some_and(|since| now.since(since) >= SILENCE);
        if is_lost || ends && opaque.tally.is_none() {
            (opaque.is_traced, opaque.tally) = (false, None);
            self.tell_untraced(cgroup);
            self.tell_coverage(cgroup);
        }
    }

    /// Logs that a gVisor sandbox has no trace, if it was meant to have one.
    pub(super) fn tell_untraced(&mut self, cgroup: CgroupId) {
        let is_untraced = |watched: &Watched| {
            watched.description.runtime == Some(Runtime::Gvisor) && !watched.opaque.is_traced
        };
        if self.traces.sink.is_some() && self.watched.get(&cgroup).is_some_and(is_untraced) {
            let message = "it runs under gVisor and sends no trace, so only its resources are seen; \
                           runsc connects as a sandbox starts, if it has `sidecar gvisor-config` as its --pod-init-config";
            let gap = GapRecord { lost: "trace".into(), count: None, message: message.into() };
            self.observe(kernel::now(), cgroup, Observation::Gap(gap));
        }
    }

    /// Says whether the container `id` is wanted, runs, and cannot be watched.
    pub(super) fn check_fitness(&mut self, id: &str) {
        let Some(known) = self.engines.containers.get(id).filter(|known| known.removed.is_none())
        else {
            return;
        };
        let Some(why) = unfitness(&known.description) else { return };
        if known.state != RunState::Stopped
            && self.rulebook.profile_for(&known.description).is_some()
        {
            self.leave_unwatched(&known.description.clone(), why.into());
        } else {
            self.health.unwatched.remove(id);
        }
    }

    /// Looks again at the microVMs, and at what cannot be watched.
    pub(super) fn find_opaque(&mut self) {
        let known = self.engines.containers.values().filter(|known| known.removed.is_none());
        let opaque = known.map(|known| &known.description).filter(|one| one.runtime.is_some());
        for description in opaque.cloned().collect::<Vec<_>>() {
            self.check_fitness(&description.id);
            if description.engine == EngineKind::Firecracker {
                self.find_microvm(description);
            }
        }
    }

    /// Watches a microVM, which may have the cgroup of one that has just ended.
    pub(super) fn find_microvm(&mut self, description: Description) {
        let watched =
            self.cgroup_of(&description.id).and_then(|id| Some((id, self.watched.get(&id)?)));
        match watched {
            Some((cgroup, watched)) if watched.removed.is_some() => self.end(cgroup, kernel::now()),
            Some((_, watched)) if watched.description == description => return,
            Some((cgroup, _)) => return self.rename(cgroup, description),
            None => {}
        }
        self.find(description);
    }

    /// Notes that a sandbox which is about to be admitted is paused inside its runtime, by its engine's word or else
    /// by the last daemon's.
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
        cgroup.set_halted(known.map_or_else(was_paused, |known| known.state == RunState::Paused));
    }

    /// Has a running gVisor container that lacks a v2 cgroup given one. The probes tell when that is made.
    pub(super) fn gather(&self, id: &str, pid: u32) {
        let (hierarchy, id) = (self.hierarchy.clone(), id.to_owned());
        tokio::task::spawn_blocking(move || {
            hierarchy.gather(&id, pid).unwrap_or_else(|error| tracing::warn!("{error}"));
        });
    }
}
