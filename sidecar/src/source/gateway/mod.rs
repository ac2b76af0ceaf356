//! The source for requests: it joins the connections that the probes turn to their destinations, hands them to the
//! gateway's process, and yields what that reports.

mod captured;
mod environment;
mod link;
mod namespace;
mod supervisor;

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

use captured::Captured;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use namespace::Accepted;
use sidecar_common::slot::Counter;
use sidecar_core::model::{
    Capability, CgroupId, EventKind, Moment, Observation, OnCritical, SpendCeiling,
};
use sidecar_core::pipeline::Thresholds;
use supervisor::Supervisor;
use tokio::sync::mpsc;

use super::api::{Source, SourceEvent, Turned, Update};
use crate::api::GatewayStatus;
use crate::gateway::messages::{Order, Report, Terms};
use crate::gateway::settings::Settings;
use crate::kernel::{self, OwnershipLock};
use crate::registry::{Origin, Registry, Sandbox};

/// The most connections that are taken in one turn.
const MAX_BATCH: usize = 256;

/// The daemon's side of the gateway.
pub struct Gateway {
    supervisor: Supervisor,
    /// Whether a profile has a gateway now. After a reload that leaves none, open connections are served to their end.
    is_configured: bool,
    sandboxes: HashMap<CgroupId, Captured>,
    accepted: (mpsc::UnboundedSender<Accepted>, mpsc::UnboundedReceiver<Accepted>),
    batch: Vec<Accepted>,
    updates: VecDeque<(CgroupId, Update)>,
    dry_run: bool,
    ownership: Rc<OwnershipLock>,
}

impl Gateway {
    /// One that has nothing to do until it is configured.
    pub fn new(dry_run: bool, ownership: Rc<OwnershipLock>) -> Self {
        let (supervisor, sandboxes, batch, updates) = Default::default();
        let accepted = mpsc::unbounded_channel();
        Self {
            supervisor,
            is_configured: false,
            sandboxes,
            accepted,
            batch,
            updates,
            dry_run,
            ownership,
        }
    }

    /// Puts a config's settings in force. `None` if no profile in it has a gateway.
    pub fn configure(&mut self, settings: Option<Settings>) {
        self.is_configured = settings.is_some();
        settings.into_iter().for_each(|settings| self.supervisor.configure(settings));
        self.supervisor.start_if_due(kernel::now());
    }

    /// Its state, if a profile has a gateway.
    pub fn status(&self) -> Option<GatewayStatus> {
        self.is_configured.then(|| GatewayStatus {
            is_up: self.supervisor.problem().is_none(),
            restarts: self.supervisor.restarts(),
            connections: self.sandboxes.values().map(|captured| captured.open).sum(),
        })
    }

    /// Brings the gateway up to date with a sandbox's profile, thresholds and containment.
    pub fn follow(&mut self, sandbox: &Sandbox, thresholds: Thresholds) {
        self.capture(sandbox);
        let Some(captured) = self.sandboxes.get_mut(&sandbox.id) else { return };
        let (profile, enforces) = (sandbox.profile(), !self.dry_run);
        captured.terms = Terms {
            profile: profile.name.clone(),
            enforces,
            tripping: if profile.on_critical == OnCritical::None { 0 } else { !thresholds.muted },
            ceiling: if enforces { thresholds.spend_ceiling } else { SpendCeiling::default() },
            ..captured.terms
        };
        captured.tell(sandbox, self.supervisor.orders());
    }

    /// Begins to serve a sandbox, if its profile asks for that and its connects can be turned.
    fn capture(&mut self, sandbox: &Sandbox) {
        let is_wanted = sandbox.profile().gateway.is_some() && sandbox.removed().is_none();
        if !is_wanted || self.sandboxes.contains_key(&sandbox.id) {
            return;
        }
        // Two daemons cannot both turn one connect.
        let is_anothers = self.dry_run && self.ownership.is_anothers(sandbox.id);
        if !sandbox.traits().shares_kernel || !sandbox.has_network_probes || is_anothers {
            return;
        }
        self.sandboxes.insert(sandbox.id, Captured::new(sandbox, self.accepted.0.clone()));
        // A new container has no namespace until its runtime has set it up.
        let has_run = sandbox.origin != Origin::Created || sandbox.slot.total(Counter::Execs) > 0;
        let first = sandbox.cgroup.as_ref().and_then(|cgroup| cgroup.pids().first().copied());
        if !sandbox.traits().has_engine || has_run && first.is_some() {
            self.listen(sandbox, first);
        }
    }

    /// Whether a sandbox's first program should stay held, since the gateway does not listen for it yet.
    pub fn awaits_listener(&self, id: CgroupId) -> bool {
        self.sandboxes.get(&id).is_some_and(Captured::awaits_listener)
    }

    /// Listens for a sandbox in the network namespace of its process `pid`.
    pub fn listen(&mut self, sandbox: &Sandbox, pid: Option<u32>) {
        let Some(captured) = self.sandboxes.get_mut(&sandbox.id) else { return };
        let is_first = captured.awaits_listener() || captured.failure.is_some();
        let Err(error) = captured.listen(sandbox, pid) else {
            captured.failure = None;
            return;
        };
        let hint = match error.kind() {
            std::io::ErrorKind::PermissionDenied => "; the daemon needs CAP_SYS_ADMIN",
            _ => "",
        };
        let why = format!(
            "the gateway cannot listen in the network of {}, so inspected hosts are refused there: {error}{hint}",
            sandbox.description.name
        );
        if captured.failure.as_ref() != Some(&why) {
            self.updates.push_back((sandbox.id, Update::gap(kernel::now(), "gateway", None, &why)));
        }
        // A sandbox can spoil a namespace of its own making, which must not make the daemon unready.
        captured.failure = is_first.then_some(why);
    }

    /// Takes the probes' word of a connect that they have turned.
    pub fn expect(&mut self, sandbox: &Sandbox, Turned { from, dialled, is_early }: Turned) {
        if is_early {
            let pid = dialled.process.map(|process| process.pid);
            pid.into_iter().for_each(|pid| self.listen(sandbox, Some(pid)));
        } else if let Some(captured) = self.sandboxes.get_mut(&sandbox.id) {
            captured.tell(sandbox, self.supervisor.orders());
            captured.expect(from, dialled, kernel::now(), self.supervisor.orders());
        }
    }

    /// Has a sandbox's rules count afresh, as after a resume.
    pub fn reset_counts(&self, id: CgroupId) {
        let orders = self.supervisor.orders().filter(|_| self.sandboxes.contains_key(&id));
        orders.inspect(|orders| orders.send(Order::ResetCounts(id)));
    }

    /// Whether the gateway has yet to report on some of a sandbox's connections.
    pub fn is_serving(&self, id: CgroupId) -> bool {
        self.sandboxes.get(&id).is_some_and(|captured| captured.open > 0)
            || self.updates.iter().any(|(of, _)| *of == id)
    }

    /// Has the gateway close the connections of a sandbox that has stopped.
    pub fn close(&mut self, id: CgroupId) {
        let orders = self.supervisor.orders().filter(|_| self.sandboxes.contains_key(&id));
        orders.inspect(|orders| orders.send(Order::End(id)));
    }

    fn take(&mut self, report: Report) {
        let (id, seen) = match report {
            Report::Alive | Report::Failed(_) => return,
            Report::Closed(id) => (id, None),
            Report::Seen(id, seen) => (id, Some(*seen)),
        };
        let Some(captured) = self.sandboxes.get_mut(&id) else { return };
        match &seen {
            None => captured.open = captured.open.saturating_sub(1),
            Some(Observation::Request(_) | Observation::Hit { .. } | Observation::Gateway(_)) => {}
            // It reads hostile bytes, so it is believed only about requests.
            Some(_) => return,
        }
        self.updates.extend(seen.map(|seen| (id, Update::Seen(kernel::now(), seen))));
    }

    fn take_loss(&mut self, why: &str) {
        tracing::warn!("the gateway is down: {why}");
        let message = format!(
            "the gateway is down ({why}); its connections have ended with no record of the calls under way, and inspected hosts are refused until it is back"
        );
        for (&id, captured) in &mut self.sandboxes {
            let count = Some(captured.forget_gateway());
            self.updates.push_back((id, Update::gap(kernel::now(), "gateway", count, &message)));
            // The next gateway must know all that has been spent.
            self.updates.push_back((id, Update::Thresholds));
        }
    }
}

impl Source for Gateway {
    fn capabilities(&self, sandbox: &Sandbox) -> Vec<(EventKind, Capability)> {
        let is_served =
            sandbox.profile().gateway.is_some() && self.sandboxes.contains_key(&sandbox.id);
        Vec::from_iter(is_served.then_some((EventKind::Requests, Capability::Refused)))
    }

    fn start(&mut self, sandbox: &Sandbox, _: &Registry) -> Vec<Update> {
        sandbox.slot.gateway_port.set(0);
        self.capture(sandbox);
        Vec::new()
    }

    fn flush(&mut self, sandbox: &Sandbox, _: &Registry) -> Vec<Update> {
        let open = self.sandboxes.get_mut(&sandbox.id).map_or(0, Captured::forget_gateway);
        let message =
            "its connections through the gateway have ended with no record of the calls under way";
        Vec::from_iter(
            (open > 0).then(|| Update::gap(kernel::now(), "gateway", Some(open), message)),
        )
    }

    fn end(&mut self, id: CgroupId) {
        self.close(id);
        self.sandboxes.remove(&id);
    }

    fn ready(&mut self) -> LocalBoxFuture<'_, ()> {
        if !self.supervisor.is_wanted() {
            return std::future::pending().boxed_local();
        }
        let ready = async {
            tokio::select! {
                () = self.supervisor.readable() => {}
                _ = self.accepted.1.recv_many(&mut self.batch, MAX_BATCH) => {}
            }
        };
        ready.boxed_local()
    }

    fn fetch(&mut self) {
        for accepted in std::mem::take(&mut self.batch) {
            if let Some(captured) = self.sandboxes.get_mut(&accepted.sandbox) {
                captured.accept(accepted, kernel::now(), self.supervisor.orders());
            }
        }
        match self.supervisor.read() {
            Ok(reports) => reports.into_iter().for_each(|report| self.take(report)),
            Err(why) => self.take_loss(&why),
        }
    }

    fn next(&mut self, _: &Registry) -> Option<SourceEvent> {
        self.updates.pop_front().map(|(id, update)| SourceEvent::Update(id, update))
    }

    fn tick(&mut self, registry: &Registry, now: Moment) {
        if !self.is_configured && self.sandboxes.values().all(|captured| captured.open == 0) {
            self.sandboxes.clear();
            return self.supervisor.stop();
        }
        self.supervisor.tick();
        self.supervisor.start_if_due(now);
        for (&id, captured) in &mut self.sandboxes {
            captured.expire(now);
            registry.get(id).inspect(|sandbox| captured.tell(sandbox, self.supervisor.orders()));
        }
    }

    fn problem(&self, _: &Registry) -> Option<String> {
        let unheard = || self.sandboxes.values().find_map(|captured| captured.failure.clone());
        self.supervisor.problem().or_else(unheard).filter(|_| self.is_configured)
    }
}
