//! Joins gVisor's traces to their sandboxes, and asks for those that are missing.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Context;
use futures_util::FutureExt;
use sidecar_core::config::DaemonSettings;
use sidecar_core::model::text::sandboxes;
use sidecar_core::model::{
    CgroupId, Description, Event, FileOp, FlowRecord, GapRecord, Moment, Observation, Phase,
    RunState, Runtime, Sample, Subject,
};
use tokio::sync::mpsc;

use super::watched::Watched;
use super::{Daemon, Done};
use crate::engine::gvisor::{Runsc, Sink, Tally, TraceMessage, Traced};
use crate::kernel;
use crate::sandbox::Hierarchy;

/// The most events that are held for one trace, and for all, until their containers are watched.
const MAX_HELD: (usize, usize) = (1024, 16384);
/// How long those events are buffered, and how long a trace that has ended waits for its container.
const CLAIM_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a running sandbox may be without its trace. An exiting sandbox loses its trace before it stops.
const SILENCE: Duration = Duration::from_secs(3);
/// The most trace messages processed in one batch.
const BATCH: usize = 1024;
/// How often runsc is asked for one sandbox's trace.
const ASK_EVERY: Duration = Duration::from_secs(30);

/// The state of one sandbox's trace.
#[derive(Default)]
pub struct Trace {
    tally: Option<Arc<Mutex<Tally>>>,
    /// Whether the sandbox has a trace, or is just starting and should get one.
    pub is_on: bool,
    silent_since: Option<Moment>,
    asked: Option<Moment>,
    /// What runsc said when it last refused, which is logged once.
    refusal: Option<String>,
    /// Whether the trace is left to another daemon that enforces on the sandbox. This is logged once.
    is_anothers: bool,
}

impl Trace {
    /// Moves the trace's counts into `sample`, and returns a gap if it lost events.
    pub fn sample(&self, sample: &mut Sample) -> Option<Observation> {
        let tally = self.tally.as_ref()?;
        let tally = std::mem::take(&mut *tally.lock().unwrap_or_else(PoisonError::into_inner));
        sample
            .counts
            .extend(Tally::SIGNALS.map(|signal| (signal, 0)).into_iter().chain(tally.counts));
        (sample.calls, sample.opens_seen) = (tally.calls.into_iter().collect(), tally.opens_seen);
        let message = "its trace came faster than it could be read, and what was lost was not checked against the rules";
        let gap =
            GapRecord { lost: "trace".into(), count: Some(tally.lost), message: message.into() };
        (tally.lost > 0).then_some(Observation::Gap(gap))
    }
}

/// The sink, and the traces whose containers are not watched.
pub struct Traces {
    sink: Option<Sink>,
    runsc: Option<Arc<Runsc>>,
    /// Whether runsc is being run. Requests go one at a time, so that a restart does not spawn many processes at once.
    is_asking: bool,
    pub news: mpsc::Receiver<TraceMessage>,
    unclaimed: HashMap<Arc<str>, Unclaimed>,
    held: usize,
}

struct Unclaimed {
    tally: Arc<Mutex<Tally>>,
    events: Vec<(Moment, Box<Event>)>,
    since: Moment,
}

/// Whether a thread still reads into `tally`.
fn is_live(tally: &Arc<Mutex<Tally>>) -> bool {
    Arc::strong_count(tally) > 1
}

impl Traces {
    /// Listens if there are `settings`, and they name a socket.
    pub fn start(settings: Option<&DaemonSettings>, hierarchy: &Hierarchy) -> anyhow::Result<Self> {
        let (mut sink, mut runsc, mut news) = (None, None, mpsc::channel(1).1);
        if let Some(settings) = settings
            && let Some(path) = &settings.gvisor_socket
        {
            runsc = Runsc::new(&settings.gvisor_command, path).map(Arc::new);
            let (bound, receiver) = Sink::bind(
                path,
                hierarchy,
                settings.max_sandboxes,
                runsc.clone(),
            )
            .with_context(|| {
                format!(
                    "cannot listen for gVisor's traces at {}, which must be this daemon's alone",
                    path.display()
                )
            })?;
            (sink, news) = (Some(bound), receiver);
        }
        Ok(Self { sink, runsc, is_asking: false, news, unclaimed: HashMap::new(), held: 0 })
    }

    /// Drops the events and ended traces that no container has claimed in time.
    pub fn sweep(&mut self, now: Moment) {
        self.unclaimed.retain(|_, trace| {
            let is_late = now.since(trace.since) > CLAIM_TIMEOUT;
            if is_late {
                self.held -= std::mem::take(&mut trace.events).len();
            }
            !is_late || is_live(&trace.tally)
        });
    }

    fn hold(&mut self, id: &str, time: Moment, event: Box<Event>) {
        let trace =
            self.unclaimed.get_mut(id).filter(|trace| time.since(trace.since) <= CLAIM_TIMEOUT);
        let Some(trace) = trace else { return };
        if trace.events.len() < MAX_HELD.0 && self.held < MAX_HELD.1 {
            trace.events.push((time, event));
            self.held += 1;
        } else {
            trace.tally.lock().unwrap_or_else(PoisonError::into_inner).lost += 1;
        }
    }
}

impl Daemon {
    /// Processes `first`, if given, and a batch of the queued trace messages.
    pub(super) fn take_traces(&mut self, first: Option<TraceMessage>) {
        let waiting = std::iter::from_fn(|| self.traces.news.try_recv().ok()).take(BATCH);
        for TraceMessage { id, what } in first.into_iter().chain(waiting).collect::<Vec<_>>() {
            let is_open = |cgroup: &CgroupId| {
                self.watched.get(cgroup).is_some_and(|one| one.guest.trace.tally.is_some())
            };
            match (what, self.cgroup_of(&id).filter(is_open)) {
                (Traced::Began(tally), _) => self.begin_trace(id, tally),
                (Traced::Did(time, event), Some(cgroup))
                    if !self.traces.unclaimed.contains_key(&id) =>
                {
                    self.traced(cgroup, time, *event);
                }
                (Traced::Did(time, event), _) => self.traces.hold(&id, time, event),
            }
        }
    }

    fn begin_trace(&mut self, id: Arc<str>, tally: Arc<Mutex<Tally>>) {
        let trace = Unclaimed { tally, events: Vec::new(), since: kernel::now() };
        let earlier = self.traces.unclaimed.insert(id.clone(), trace);
        self.traces.held -= earlier.map_or(0, |earlier| earlier.events.len());
        // The engine may not have reported the container's runtime.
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
        watched.guest.trace.is_on = watched.description.runtime == Some(Runtime::Gvisor)
            && (can_begin || self.traces.unclaimed.contains_key(&*watched.description.id));
    }

    /// Joins a watched sandbox to its trace, if that has begun.
    pub(super) fn claim_trace(&mut self, cgroup: CgroupId) {
        let Some(watched) = self.watched.get_mut(&cgroup) else { return };
        let Some(trace) = self.traces.unclaimed.remove(&*watched.description.id) else { return };
        self.traces.held -= trace.events.len();
        watched.guest.trace.tally = Some(trace.tally);
        if !std::mem::replace(&mut watched.guest.trace.is_on, true) {
            self.report_coverage(cgroup);
        }
        trace.events.into_iter().for_each(|(time, event)| self.traced(cgroup, time, *event));
    }

    fn traced(&mut self, cgroup: CgroupId, time: Moment, mut event: Event) {
        // The first program comes by its bare name, and an allow-list of paths would wrongly refuse that.
        let evaluated =
            matches!(&event.subject, Subject::File { op: FileOp::Run, file, .. } if !file.resolved);
        if let Subject::Destination { endpoint, peer, .. } = &mut event.subject {
            let other = self.peers.get(&endpoint.address).filter(|(owner, _)| *owner != cgroup);
            *peer = other.map(|(_, name)| name.clone());
            let flow = FlowRecord {
                event: Phase::Started,
                endpoint: endpoint.clone(),
                inbound: false,
                peer: peer.clone(),
                process: event.process.clone(),
                traffic: None,
            };
            self.observe(time, cgroup, Observation::Flow(Box::new(flow)));
        }
        self.observe(time, cgroup, Observation::Did { event, evaluated });
    }

    pub(super) fn report_coverage(&mut self, cgroup: CgroupId) {
        if let Some(coverage) = self.watched.get(&cgroup).map(|one| one.coverage(self.probes.tier))
        {
            self.observe(kernel::now(), cgroup, Observation::Covered(coverage));
        }
    }

    /// Logs a gap if a sandbox's expected trace is missing. `ends` marks the last check.
    pub(super) fn check_trace(&mut self, cgroup: CgroupId, now: Moment, ends: bool) {
        let is_gvisors = |one: &&mut Watched| one.description.runtime == Some(Runtime::Gvisor);
        let Some(watched) = self.watched.get_mut(&cgroup).filter(is_gvisors) else { return };
        let known = self.engines.containers.get(&watched.description.id);
        let state = known.filter(|known| known.state != RunState::Stopped).map(|_| watched.state);
        let trace = &mut watched.guest.trace;
        let is_silent = trace.is_on
            && state.is_some_and(|state| state != RunState::Stopped)
            && !trace.tally.as_ref().is_some_and(is_live);
        trace.silent_since = is_silent.then(|| trace.silent_since.unwrap_or(now));
        // runsc connects before the workload starts, or not at all.
        let never_began = trace.is_on && trace.tally.is_none() && (is_silent || ends);
        if never_began || trace.silent_since.is_some_and(|since| now.since(since) >= SILENCE) {
            (trace.is_on, trace.tally) = (false, None);
            self.report_untraced(cgroup);
            self.report_coverage(cgroup);
        }
        // A frozen sandbox could not answer, and the work of answering would make a runtime's own pause look broken.
        if !ends && state == Some(RunState::Running) {
            self.ask_for_trace(cgroup, now);
        }
    }

    /// Has runsc begin a trace in a sandbox that runs without one, if the config says how.
    fn ask_for_trace(&mut self, cgroup: CgroupId, now: Moment) {
        let runsc = self.traces.runsc.clone().filter(|_| !self.traces.is_asking);
        let (Some(runsc), Some(watched)) = (runsc, self.watched.get_mut(&cgroup)) else { return };
        let trace = &mut watched.guest.trace;
        if trace.is_on || trace.asked.is_some_and(|time| now.since(time) < ASK_EVERY) {
            return;
        }
        // A sandbox has one trace, and the daemon that enforces on it must not lose that to one that observes.
        if self.ownership.is_anothers(cgroup) {
            trace.refusal = None;
            if !std::mem::replace(&mut trace.is_anothers, true) {
                let message = "another sidecar enforces on it, so its trace is left to that one";
                self.trace_gap(cgroup, message.into());
            }
            return;
        }
        (trace.asked, trace.is_anothers, self.traces.is_asking) = (Some(now), false, true);
        let id = watched.description.id.clone();
        let task = async move { Done::AskedForTrace(cgroup, runsc.trace(&id).await) };
        self.tasks.push(task.boxed_local());
    }

    /// Handles the outcome of [`Self::ask_for_trace`], and moves on to the next sandbox without a trace.
    pub(super) fn finish_asking(&mut self, cgroup: CgroupId, answer: Result<(), String>) {
        self.traces.is_asking = false;
        let (now, refusal) = (kernel::now(), answer.err());
        // A sandbox that has just ended has nothing to trace.
        let watched =
            self.watched.get_mut(&cgroup).filter(|one| one.look() != Some(RunState::Stopped));
        if let Some(watched) = watched
            && std::mem::replace(&mut watched.guest.trace.refusal, refusal.clone()) != refusal
            && let Some(why) = refusal
        {
            self.trace_gap(cgroup, format!("gvisor_command began no trace of it: {why}"));
        }
        let waiting = self.watched.iter().filter(|(_, one)| !one.guest.trace.is_on);
        let waiting: Vec<CgroupId> = waiting.map(|(&cgroup, _)| cgroup).collect();
        waiting.into_iter().for_each(|cgroup| self.check_trace(cgroup, now, false));
    }

    /// The problem to report, if runsc has refused to trace a running sandbox.
    pub(super) fn trace_problem(&self) -> Option<String> {
        let blind = self.watched.values().filter(|one| {
            one.state == RunState::Running && one.removed.is_none() && !one.guest.trace.is_on
        });
        let refusals = blind
            .filter_map(|one| Some((&one.description.name, one.guest.trace.refusal.as_ref()?)));
        let ((name, why), count) = (refusals.clone().min()?, sandboxes(refusals.count()));
        Some(format!("gvisor_command begins no trace of {count}, such as {name}: {why}"))
    }

    /// Logs that a gVisor sandbox has no trace, if it was meant to have one.
    pub(super) fn report_untraced(&mut self, cgroup: CgroupId) {
        let is_untraced = |watched: &Watched| {
            watched.description.runtime == Some(Runtime::Gvisor) && !watched.guest.trace.is_on
        };
        if self.traces.sink.is_some() && self.watched.get(&cgroup).is_some_and(is_untraced) {
            let mend = match self.traces.runsc {
                Some(_) => " until gvisor_command has begun one",
                None => {
                    "; runsc connects as a sandbox starts, if it has `sidecar gvisor-config` as its \
                     --pod-init-config, and gvisor_command in [daemon] reaches one that runs"
                }
            };
            let message = format!(
                "it runs under gVisor and sends no trace, so only its resources are seen{mend}"
            );
            self.trace_gap(cgroup, message);
        }
    }

    fn trace_gap(&mut self, cgroup: CgroupId, message: String) {
        let gap = GapRecord { lost: "trace".into(), count: None, message };
        self.observe(kernel::now(), cgroup, Observation::Gap(gap));
    }
}
