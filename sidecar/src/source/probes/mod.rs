//! The source for sandboxes on the host's kernel: the probes' rings and counters.

mod counters;
mod hits;
mod processes;
mod repositories;
mod totals;
mod traffic;
mod translate;
mod turned;

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use sidecar_common::event::kind;
use sidecar_core::model::{Capability, CgroupId, EventKind, Level, Moment, Sample};
use translate::Translator;

use super::api::{Discovered, Source, SourceEvent, Update};
use crate::kernel::{self, Flows, Probes, RawEvent, Rings, Tier};
use crate::registry::{Origin, Registry, Sandbox};

const CANARY_EVERY: Duration = Duration::from_secs(1);
/// How long the probes may go without answering the canary.
const CANARY_TIMEOUT: Duration = Duration::from_secs(5);

/// Reads the probes' events and counters.
pub struct ProbeEvents {
    rings: Rings,
    flows: Flows,
    tier: Tier,
    batch: VecDeque<RawEvent>,
    /// What is left of the last event that was translated.
    translated: VecDeque<SourceEvent>,
    has_backlog: bool,
    sandboxes: HashMap<CgroupId, (Translator, counters::Counters)>,
    canary_sent: Moment,
    canary_seen: Option<Moment>,
}

impl ProbeEvents {
    pub(super) fn new(probes: &Probes, rings: Rings) -> Self {
        Self {
            rings,
            flows: probes.tables.flows(),
            tier: probes.tier,
            batch: VecDeque::new(),
            translated: VecDeque::new(),
            has_backlog: false,
            sandboxes: HashMap::new(),
            canary_sent: Moment::default(),
            canary_seen: None,
        }
    }

    /// Whether the rings still held events after the last batch.
    pub fn has_backlog(&self) -> bool {
        self.has_backlog
    }

    /// Has `preview` called with each event while it is still in its ring, where it would survive a crash.
    pub fn set_preview(&mut self, preview: impl FnMut(&RawEvent) + 'static) {
        self.rings.preview = Box::new(preview);
    }

    /// What an event of `sandbox` means.
    pub fn translate(
        &mut self,
        raw: &RawEvent,
        sandbox: &Sandbox,
        registry: &Registry,
    ) -> Vec<Update> {
        match self.sandboxes.get_mut(&sandbox.id) {
            Some((translator, _)) => translator.translate(raw, sandbox, registry, &self.flows),
            None => Vec::new(),
        }
    }

    /// Whether none of a sandbox's tasks has left a syscall since this was last asked.
    pub fn is_silent(&mut self, sandbox: &Sandbox) -> bool {
        self.sandboxes.get_mut(&sandbox.id).is_some_and(|(_, counters)| counters.is_silent(sandbox))
    }

    /// The hits on a sandbox's rules up to `level` that the probes have counted without sending.
    pub fn unsent_hits(&self, sandbox: &Sandbox, level: Level, now: Moment) -> Vec<Update> {
        hits::unsent(sandbox, level, now)
    }

    /// The records of a sandbox's open flows, which a pause keeps from ending.
    pub fn open_flows(&mut self, id: CgroupId) -> Vec<Update> {
        match self.sandboxes.get_mut(&id) {
            Some((translator, _)) => translator.open_flows(&self.flows),
            None => Vec::new(),
        }
    }

    /// The canary counts only if the probes resolved this program's path.
    fn take_canary(&mut self, event: &RawEvent) {
        let own = std::fs::read_link("/proc/self/exe").unwrap_or_default();
        let name = |path: &Path| {
            path.file_name()
                .map(|name| name.to_string_lossy().trim_end_matches(" (deleted)").to_owned())
        };
        if name(&own).is_some() && name(&own) == name(event.path()) {
            self.canary_seen = Some(event.time());
        }
    }

    fn take(&mut self, raw: RawEvent, registry: &Registry) {
        let id = raw.cgroup();
        let discovered = match (raw.header.kind, registry.get(id)) {
            (kind::CANARY, _) => return self.take_canary(&raw),
            (kind::MADE, _) => Discovered::Made(id, raw.path().into(), raw.time()),
            (kind::REMOVED, _) => Discovered::Removed(id, raw.time()),
            (_, None) => Discovered::Early(raw),
            (_, Some(sandbox)) => {
                sandbox.slot.taken[raw.ring as usize].add(raw.size());
                let updates = self.translate(&raw, sandbox, registry).into_iter();
                return self.translated.extend(updates.map(|it| SourceEvent::Update(id, it)));
            }
        };
        self.translated.push_back(SourceEvent::Discovered(discovered));
    }
}

impl Source for ProbeEvents {
    fn capabilities(&self, sandbox: &Sandbox) -> Vec<(EventKind, Capability)> {
        use Capability::{Killed, Refused, Unseen};
        if !sandbox.traits().shares_kernel {
            return Vec::new();
        }
        let has_lsm = self.tier == Tier::Lsm;
        let files = if has_lsm { Refused } else { Killed };
        vec![
            (EventKind::Syscalls, Killed),
            (EventKind::Files, files),
            (EventKind::Programs, files),
            (EventKind::Network, if sandbox.has_network_probes { Refused } else { Unseen }),
            (EventKind::IoUring, if has_lsm { Refused } else { Unseen }),
        ]
    }

    fn start(&mut self, sandbox: &Sandbox, _: &Registry) -> Vec<Update> {
        let state = (Translator::default(), counters::Counters::new(sandbox));
        self.sandboxes.insert(sandbox.id, state);
        let mut updates = counters::unevaluated_calls(sandbox);
        if sandbox.traits().shares_kernel && !matches!(sandbox.origin, Origin::Created) {
            updates.extend(processes::list(sandbox));
        }
        updates
    }

    fn sample(&mut self, sandbox: &Sandbox, _: &Registry, sample: &mut Sample) -> Vec<Update> {
        let Some((translator, counters)) = self.sandboxes.get_mut(&sandbox.id) else {
            return Vec::new();
        };
        if !sandbox.traits().shares_kernel {
            return Vec::new();
        }
        let mut updates = translator.sweep(sandbox, &self.flows, false);
        updates.extend(counters.sample(sandbox, sample, translator.take_dropped_flows()));
        updates.extend(hits::unsent(sandbox, Level::Critical, sandbox.sampled));
        updates
    }

    fn flush(&mut self, sandbox: &Sandbox, _: &Registry) -> Vec<Update> {
        match self.sandboxes.get_mut(&sandbox.id) {
            Some((translator, _)) => translator.sweep(sandbox, &self.flows, true),
            None => Vec::new(),
        }
    }

    fn end(&mut self, id: CgroupId) {
        self.sandboxes.remove(&id);
    }

    /// Only urgent events wake the daemon. The others are read at its next tick.
    fn ready(&mut self) -> LocalBoxFuture<'_, ()> {
        let ready = async {
            tokio::select! {
                () = self.rings.urgent() => {}
                () = tokio::task::yield_now(), if self.has_backlog => {}
            }
        };
        ready.boxed_local()
    }

    fn fetch(&mut self) {
        let (events, emptied) = self.rings.drain();
        self.has_backlog = !emptied;
        // The buffer is replaced, so that the memory of a burst is given back.
        self.batch = std::mem::take(&mut self.batch).into_iter().chain(events).collect();
    }

    fn next(&mut self, registry: &Registry) -> Option<SourceEvent> {
        while self.translated.is_empty() {
            let raw = self.batch.pop_front()?;
            self.take(raw, registry);
        }
        self.translated.pop_front()
    }

    fn tick(&mut self, _: &Registry, now: Moment) {
        if now.since(self.canary_sent) >= CANARY_EVERY {
            self.canary_sent = now;
            kernel::send_canary();
        }
    }

    fn problem(&self, _: &Registry) -> Option<String> {
        let is_deaf =
            self.canary_seen.is_none_or(|time| kernel::now().since(time) > CANARY_TIMEOUT);
        is_deaf.then(|| "the probes have not answered the canary".into())
    }
}
