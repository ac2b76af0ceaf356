//! The source for sandboxes under gVisor: the traces that runsc sends. It also asks for those that are missing.

mod messages;
mod reader;
mod runsc;
mod session;
mod sink;
mod unclaimed;

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Context;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use reader::Tally;
use runsc::Runsc;
pub use session::session;
use sidecar_core::model::text::sandboxes;
use sidecar_core::model::{
    Capability, CgroupId, Event, EventKind, FlowRecord, Moment, Observation, Phase, RunState,
    Runtime, Sample, Subject,
};
use sink::{Sink, TraceMessage, Traced};
use tokio::sync::mpsc;
use unclaimed::{Unclaimed, is_live};

use super::api::{Discovered, Off, Source, SourceEvent, SourceSetup, Update};
use crate::kernel::{self, OwnershipLock};
use crate::registry::{Origin, Registry, Sandbox};
use crate::sandbox::Cgroup;

/// How long a running sandbox may be without its trace. An exiting sandbox loses its trace before it stops.
const SILENCE: Duration = Duration::from_secs(3);
/// The most messages in one batch.
const BATCH: usize = 1024;
/// How often runsc is asked for one sandbox's trace.
const ASK_EVERY: Duration = Duration::from_secs(30);

/// Opens the source. It listens if the config names a socket.
pub fn open(setup: &SourceSetup<'_>) -> anyhow::Result<Box<dyn Source>> {
    let Some((settings, path)) =
        setup.service.and_then(|it| Some((it, it.gvisor_socket.as_ref()?)))
    else {
        return Ok(Box::new(Off));
    };
    let runsc = Runsc::new(&settings.gvisor_command, path).map(Arc::new);
    let bound = Sink::bind(path, setup.hierarchy, settings.max_sandboxes, runsc.clone());
    let (_sink, messages) = bound.with_context(|| {
        format!(
            "cannot listen for gVisor's traces at {}, which must be this daemon's alone",
            path.display()
        )
    })?;
    Ok(Box::new(Traces {
        _sink,
        messages,
        runsc,
        ownership: setup.ownership.clone(),
        asking: FuturesUnordered::new(),
        answer: None,
        batch: VecDeque::new(),
        events: VecDeque::new(),
        unclaimed: Unclaimed::default(),
        traces: HashMap::new(),
    }))
}

/// The sandbox whose trace runsc was asked for, and why it refused, if it did.
type Answer = (CgroupId, Option<String>);

struct Traces {
    _sink: Sink,
    messages: mpsc::Receiver<TraceMessage>,
    runsc: Option<Arc<Runsc>>,
    ownership: Rc<OwnershipLock>,
    /// At most one run of runsc, so that a restart does not spawn many processes at once.
    asking: FuturesUnordered<LocalBoxFuture<'static, Answer>>,
    answer: Option<Answer>,
    batch: VecDeque<TraceMessage>,
    events: VecDeque<SourceEvent>,
    unclaimed: Unclaimed,
    traces: HashMap<CgroupId, Trace>,
}

/// The state of one sandbox's trace.
#[derive(Default)]
struct Trace {
    tally: Option<Arc<Mutex<Tally>>>,
    /// Whether the sandbox has a trace, or is just starting and should get one.
    is_on: bool,
    silent_since: Option<Moment>,
    asked: Option<Moment>,
    /// What runsc said when it last refused, which is logged once.
    refusal: Option<String>,
    /// Whether the trace is left to another daemon that enforces on the sandbox. This is logged once.
    is_anothers: bool,
}

fn is_gvisors(sandbox: &Sandbox) -> bool {
    sandbox.description.runtime == Some(Runtime::Gvisor)
}

fn gap(message: impl Into<String>) -> Update {
    Update::gap(kernel::now(), "trace", None, message)
}

/// The observations that one traced event makes.
fn observe(id: CgroupId, time: Moment, mut event: Event, registry: &Registry) -> Vec<Update> {
    let mut updates = Vec::new();
    if let Subject::Destination { endpoint, peer, peer_profile, .. } = &mut event.subject {
        *peer = registry.peer(id, endpoint.address);
        *peer_profile = registry.peer_profile(id, endpoint.address);
        let flow = FlowRecord {
            event: Phase::Started,
            endpoint: endpoint.clone(),
            inbound: false,
            peer: peer.clone(),
            process: event.process.clone(),
            traffic: None,
        };
        updates.push(Update::Seen(time, Observation::Flow(Box::new(flow))));
    }
    updates.push(Update::Seen(time, Observation::Did { event, evaluated: false }));
    updates
}

impl Traces {
    fn is_on(&self, id: CgroupId) -> bool {
        self.traces.get(&id).is_some_and(|trace| trace.is_on)
    }

    fn queue(&mut self, id: CgroupId, updates: Vec<Update>) {
        self.events.extend(updates.into_iter().map(|update| SourceEvent::Update(id, update)));
    }

    fn take(&mut self, TraceMessage { id, what }: TraceMessage, registry: &Registry) {
        let watched = registry.with_id(&id);
        match what {
            Traced::Began(tally) => {
                self.unclaimed.begin(id.clone(), tally, kernel::now());
                let runtime = Discovered::Runtime(id.to_string(), Runtime::Gvisor);
                self.events.push_back(SourceEvent::Discovered(runtime));
                // A cgroup that is gone belongs to the container's last run.
                let lasts = |one: &&Sandbox| one.cgroup.as_ref().is_some_and(Cgroup::exists);
                if let Some(sandbox) = watched.filter(lasts) {
                    let updates = self.claim(sandbox, registry);
                    self.queue(sandbox.id, updates);
                }
            }
            Traced::Did(time, event) => {
                let is_joined = |one: &&Sandbox| {
                    self.traces.get(&one.id).is_some_and(|trace| trace.tally.is_some())
                        && !self.unclaimed.has(&id)
                };
                match watched.filter(is_joined) {
                    Some(one) => self.queue(one.id, observe(one.id, time, *event, registry)),
                    None => self.unclaimed.hold(&id, time, event),
                }
            }
        }
    }

    /// Joins a sandbox to its trace, if that has begun.
    fn claim(&mut self, sandbox: &Sandbox, registry: &Registry) -> Vec<Update> {
        let Some(held) = self.unclaimed.claim(&sandbox.description.id) else { return Vec::new() };
        let trace = self.traces.entry(sandbox.id).or_default();
        (trace.tally, trace.is_on) = (Some(held.tally), true);
        let events = held.events.into_iter();
        let events = events.flat_map(|(time, event)| observe(sandbox.id, time, *event, registry));
        [Update::Capabilities].into_iter().chain(events).collect()
    }

    fn untraced(&self) -> Update {
        let mend = match self.runsc {
            Some(_) => " until gvisor_command has begun one",
            None => {
                "; runsc connects as a sandbox starts, if it has `sidecar gvisor-config` as its \
                 --pod-init-config, and gvisor_command in [daemon] reaches one that runs"
            }
        };
        gap(format!(
            "it runs under gVisor and sends no trace, so only its resources are seen{mend}"
        ))
    }

    /// Gives a gap if a sandbox's expected trace is missing. Asks for one if it runs without.
    fn check(&mut self, sandbox: &Sandbox, registry: &Registry) -> Vec<Update> {
        let (mut updates, is_last) = (Vec::new(), sandbox.removed().is_some());
        if !is_gvisors(sandbox) {
            return updates;
        }
        let state = match registry.containers().get(&sandbox.description.id) {
            Some(known) if known.state != RunState::Stopped => sandbox.state,
            _ => RunState::Stopped,
        };
        let (now, trace) = (kernel::now(), self.traces.entry(sandbox.id).or_default());
        let is_silent =
            trace.is_on && state != RunState::Stopped && !trace.tally.as_ref().is_some_and(is_live);
        trace.silent_since = is_silent.then(|| trace.silent_since.unwrap_or(now));
        // runsc connects before the workload starts, or not at all.
        let never_began = trace.is_on && trace.tally.is_none() && (is_silent || is_last);
        if never_began || trace.silent_since.is_some_and(|since| now.since(since) >= SILENCE) {
            (trace.is_on, trace.tally) = (false, None);
            updates.extend([self.untraced(), Update::Capabilities]);
        }
        // A frozen sandbox could not answer, and the work of answering would make a runtime's own pause look broken.
        if !is_last && state == RunState::Running {
            updates.extend(self.ask(sandbox, now));
        }
        updates
    }

    /// Has runsc begin a trace in a sandbox that runs without one, if the config says how.
    fn ask(&mut self, sandbox: &Sandbox, now: Moment) -> Option<Update> {
        let runsc = self.runsc.clone().filter(|_| self.asking.is_empty())?;
        let trace = self.traces.get_mut(&sandbox.id)?;
        if trace.is_on || trace.asked.is_some_and(|time| now.since(time) < ASK_EVERY) {
            return None;
        }
        // A sandbox has one trace, and the daemon that enforces on it must not lose that to one that observes.
        if self.ownership.is_anothers(sandbox.id) {
            trace.refusal = None;
            let is_new = !std::mem::replace(&mut trace.is_anothers, true);
            let why = "another sidecar enforces on it, so its trace is left to that one";
            return is_new.then(|| gap(why));
        }
        (trace.asked, trace.is_anothers) = (Some(now), false);
        let (cgroup, id) = (sandbox.id, sandbox.description.id.clone());
        self.asking.push(async move { (cgroup, runsc.trace(&id).await.err()) }.boxed_local());
        None
    }

    /// Takes runsc's answer, and moves on to the next sandbox without a trace.
    fn take_answer(&mut self, (id, refusal): Answer, registry: &Registry) {
        // A sandbox that has just ended has nothing to trace.
        if registry.get(id).is_some_and(|one| one.look() != Some(RunState::Stopped))
            && let Some(trace) = self.traces.get_mut(&id)
            && std::mem::replace(&mut trace.refusal, refusal.clone()) != refusal
            && let Some(why) = refusal
        {
            self.queue(id, vec![gap(format!("gvisor_command began no trace of it: {why}"))]);
        }
        for sandbox in registry.sandboxes() {
            if !self.is_on(sandbox.id) && sandbox.removed().is_none() {
                let updates = self.check(sandbox, registry);
                self.queue(sandbox.id, updates);
            }
        }
    }
}

impl Source for Traces {
    fn capabilities(&self, sandbox: &Sandbox) -> Vec<(EventKind, Capability)> {
        use EventKind::{Files, Network, Programs, Syscalls};
        let kinds = [Syscalls, Files, Programs, Network].into_iter();
        kinds.filter(|_| self.is_on(sandbox.id)).map(|kind| (kind, Capability::Reported)).collect()
    }

    fn start(&mut self, sandbox: &Sandbox, registry: &Registry) -> Vec<Update> {
        let mut updates = self.claim(sandbox, registry);
        if is_gvisors(sandbox) {
            let trace = self.traces.entry(sandbox.id).or_default();
            trace.is_on |= sandbox.origin == Origin::Created;
            if !trace.is_on {
                updates.push(self.untraced());
            }
        }
        updates
    }

    fn sample(
        &mut self,
        sandbox: &Sandbox,
        registry: &Registry,
        sample: &mut Sample,
    ) -> Vec<Update> {
        let mut updates = self.check(sandbox, registry);
        let trace = self.traces.get(&sandbox.id).filter(|_| is_gvisors(sandbox));
        let Some(tally) = trace.and_then(|trace| trace.tally.as_ref()) else { return updates };
        let tally = std::mem::take(&mut *tally.lock().unwrap_or_else(PoisonError::into_inner));
        sample.counts.extend(Tally::SIGNALS.map(|signal| (signal, 0)));
        sample.counts.extend(tally.counts);
        (sample.calls, sample.opens_seen) = (tally.calls.into_iter().collect(), tally.opens_seen);
        if let Some(cgroup) = sandbox.cgroup.as_ref().filter(|_| !sample.calls.is_empty()) {
            cgroup.note_work(sample.span);
        }
        if tally.lost > 0 {
            let message = "its trace came faster than it could be read, and what was lost was not checked against the rules";
            updates.push(Update::gap(sandbox.sampled, "trace", Some(tally.lost), message));
        }
        updates
    }

    fn end(&mut self, id: CgroupId) {
        self.traces.remove(&id);
    }

    fn ready(&mut self) -> LocalBoxFuture<'_, ()> {
        let ready = async {
            tokio::select! {
                Some(message) = self.messages.recv() => self.batch.push_back(message),
                Some(answer) = self.asking.next() => self.answer = Some(answer),
                else => std::future::pending().await,
            }
        };
        ready.boxed_local()
    }

    fn fetch(&mut self) {
        self.batch.extend(std::iter::from_fn(|| self.messages.try_recv().ok()).take(BATCH));
    }

    fn next(&mut self, registry: &Registry) -> Option<SourceEvent> {
        if let Some(answer) = self.answer.take() {
            self.take_answer(answer, registry);
        }
        while self.events.is_empty() {
            let message = self.batch.pop_front()?;
            self.take(message, registry);
        }
        self.events.pop_front()
    }

    fn tick(&mut self, _: &Registry, now: Moment) {
        self.unclaimed.sweep(now);
    }

    fn runtime_of(&self, id: &str) -> Option<Runtime> {
        self.unclaimed.has(id).then_some(Runtime::Gvisor)
    }

    fn problem(&self, registry: &Registry) -> Option<String> {
        let refusals = self.traces.iter().filter_map(|(&id, trace)| {
            let sandbox = registry.get(id)?;
            let runs = sandbox.state == RunState::Running && sandbox.removed().is_none();
            Some((&sandbox.description.name, trace.refusal.as_ref()?))
                .filter(|_| runs && !trace.is_on)
        });
        let ((name, why), count) = (refusals.clone().min()?, sandboxes(refusals.count()));
        Some(format!("gvisor_command begins no trace of {count}, such as {name}: {why}"))
    }
}
