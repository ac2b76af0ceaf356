//! Joins a sandbox's sockets, lookups and flows, so that each flow is logged with its domain, process and bytes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use sidecar_common::event::flag;
use sidecar_common::net::FlowKey;
use sidecar_core::model::{
    self, DnsRecord, Endpoint, Enforcement, Event, FlowRecord, Moment, Observation, Phase, Process,
    Subject,
};

use super::totals::FlowTotals;
use crate::kernel::{FlowCounts, Flows, RawEvent};
use crate::registry::{Names, Registry, Sandbox};

const MAX_FLOWS: usize = 8192;
const MAX_SOCKETS: usize = 1024;
const MAX_LISTENERS: usize = 256;
const MAX_LOOKUPS: usize = 256;
const MAX_ANSWERS: usize = 32;
/// A flow that lasts this long gets a record of its start.
const LASTING: Duration = Duration::from_secs(1);
/// A closed socket goes on sending what it had buffered, so its flow ends only after this much quiet.
const SETTLED: Duration = Duration::from_millis(200);
/// A datagram flow ends after this much quiet. It is also how often a quiet sandbox's open flows are looked up.
const IDLE: Duration = Duration::from_secs(30);
/// The least time between two looks at the flows of a sandbox that has traffic.
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// About how many idle flows are looked up in a second.
const QUIET_LOOKUPS: u32 = 512;
/// The most open flows logged when a breaker trips. The busiest are chosen.
const MAX_LOGGED_OPEN: usize = 256;
/// A datagram socket that chooses a port and then sends nothing for this long is a listener.
const LISTENING: Duration = Duration::from_secs(2);
/// How long a lookup waits for its answers, if it has some and if it has none.
const ANSWER_TIME: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(2));

/// The far end of a flow, with what is known of its address.
pub struct Destination {
    endpoint: Endpoint,
    names: Vec<String>,
    peer: Option<String>,
    peer_profile: Option<String>,
}

impl Destination {
    pub fn of(event: &RawEvent, sandbox: &Sandbox, registry: &Registry) -> Self {
        let mut endpoint = event.endpoint();
        let names = sandbox.names.of(endpoint.address).to_vec();
        endpoint.domain = names.last().cloned();
        let peer_profile = registry.peer_profile(sandbox.id, endpoint.address);
        Self { peer: registry.peer(sandbox.id, endpoint.address), peer_profile, endpoint, names }
    }
}

impl From<Destination> for Subject {
    fn from(Destination { endpoint, names, peer, peer_profile }: Destination) -> Self {
        Self::Destination { endpoint, names, peer, peer_profile, is_tls_name: false }
    }
}

/// A socket's cookie, and for a datagram socket the far end.
type FlowId = (u64, Option<(IpAddr, u16)>);

struct OpenFlow {
    record: FlowRecord,
    started: Moment,
    announced: bool,
    closed: Option<Moment>,
    checked: Moment,
    counts: FlowCounts,
    /// Whether it is new, or had carried something at the last look.
    is_active: bool,
    /// The bytes that it had carried when it was last logged as open.
    logged_bytes: Option<u64>,
}

#[derive(Default)]
pub struct Traffic {
    flows: BTreeMap<FlowId, OpenFlow>,
    owners: BTreeMap<u64, Process>,
    listeners: BTreeMap<u16, Process>,
    /// By cookie, the datagram sockets that have chosen a port and sent nothing yet.
    bound: BTreeMap<u64, (Moment, Endpoint, Option<Process>)>,
    lookups: VecDeque<(Moment, DnsRecord)>,
    /// Records that are complete, and wait for the next sweep.
    done: Vec<(Moment, Observation)>,
    /// Flows begun since the last sweep.
    begun: usize,
    dropped: u64,
    totals: FlowTotals,
    /// When the open flows were last polled, and the sandbox's total bytes at that time.
    looked: (Moment, u64),
}

fn key((cookie, far): FlowId) -> FlowKey {
    far.map_or(FlowKey::socket(cookie), |(address, port)| FlowKey {
        cookie,
        address: address.into(),
        port: port.into(),
    })
}

impl OpenFlow {
    /// Brings its counts up to date, adds their growth to `totals`, and says whether the kernel still has them.
    fn look_up(&mut self, id: FlowId, flows: &Flows, totals: &mut FlowTotals) -> bool {
        let Some(counts) = flows.get(key(id)) else { return false };
        self.is_active = totals.add(&self.record, &self.counts, &counts);
        self.counts = counts;
        true
    }

    fn bytes(&self) -> u64 {
        self.counts.bytes_out + self.counts.bytes_in
    }

    fn last_use(&self) -> Moment {
        self.counts.last.max(self.closed.unwrap_or(self.started))
    }

    fn traffic(&self, (cookie, _): FlowId) -> model::Traffic {
        let FlowCounts { bytes_out, bytes_in, requests, .. } = self.counts;
        let duration = self.last_use().since(self.started).as_secs_f64();
        let socket = self.logged_bytes.map(|_| cookie);
        model::Traffic { bytes_out, bytes_in, requests, duration, socket }
    }

    fn end(self, id: FlowId) -> (Moment, Observation) {
        let (ended, traffic) = (self.last_use(), Some(self.traffic(id)));
        let record = FlowRecord { event: Phase::Ended, traffic, ..self.record };
        (ended, Observation::Flow(Box::new(record)))
    }
}

impl Traffic {
    pub fn open_socket(&mut self, cookie: u64, owner: Option<Process>) {
        self.owners.extend(owner.map(|owner| (cookie, owner)));
        if self.owners.len() > MAX_SOCKETS {
            self.owners.pop_first();
        }
    }

    pub fn close_socket(&mut self, cookie: u64, time: Moment) {
        self.owners.remove(&cookie);
        self.bound.remove(&cookie);
        let last = Some((IpAddr::V6(Ipv6Addr::from_bits(u128::MAX)), u16::MAX));
        self.flows
            .range_mut((cookie, None)..=(cookie, last))
            .for_each(|(_, flow)| flow.closed = Some(time));
    }

    /// The open flow of the TCP socket with this cookie.
    pub fn stream(&self, cookie: u64) -> Option<&FlowRecord> {
        self.flows.get(&(cookie, None)).map(|flow| &flow.record)
    }

    /// The process behind an event from the packet hooks: the socket's maker, or the listener.
    pub fn owner(&self, event: &RawEvent) -> Option<Process> {
        let listener =
            || self.listeners.get(&(event.header.slot as u16)).filter(|_| event.has(flag::INBOUND));
        let connector = || self.flows.get(&(event.header.cookie, None))?.record.process.as_ref();
        listener().or_else(|| self.owners.get(&event.header.cookie)).or_else(connector).cloned()
    }

    pub fn listen(&mut self, endpoint: Endpoint, process: Option<&Process>) -> Subject {
        if self.listeners.len() == MAX_LISTENERS {
            self.listeners.pop_last();
        }
        self.listeners.extend(process.map(|process| (endpoint.port, process.clone())));
        Subject::Listener(endpoint)
    }

    pub fn bind(&mut self, event: &RawEvent, process: Option<Process>) {
        if self.bound.len() < MAX_SOCKETS {
            self.bound.insert(event.header.cookie, (event.time(), event.endpoint(), process));
        }
    }

    /// Takes the bound sockets that have waited long enough to be listeners. The probes have not evaluated those.
    fn take_listeners(&mut self, flows: &Flows, now: Moment) -> Vec<(Moment, Observation)> {
        let waited = self.bound.extract_if(.., |_, (time, ..)| now.since(*time) >= LISTENING);
        let unreported: Vec<_> =
            waited.filter(|&(cookie, _)| flows.settle_listener(cookie)).collect();
        let did = |(_, (_, endpoint, process)): (_, (_, _, Option<Process>))| {
            let subject = self.listen(endpoint, process.as_ref());
            (now, Observation::Did { event: Event { process, subject }, evaluated: false })
        };
        unreported.into_iter().map(did).collect()
    }

    /// Notes a new flow, and gives its destination if the sandbox began it.
    pub fn begin(
        &mut self,
        event: &RawEvent,
        process: Option<Process>,
        destination: Destination,
    ) -> Option<Subject> {
        let (endpoint, peer) = (destination.endpoint.clone(), destination.peer.clone());
        let id = (
            event.header.cookie,
            (!event.has(flag::STREAM)).then_some((endpoint.address, endpoint.port)),
        );
        let record = FlowRecord {
            event: Phase::Started,
            endpoint,
            inbound: event.has(flag::INBOUND),
            peer,
            process,
            traffic: None,
        };
        self.begun += 1;
        self.bound.remove(&event.header.cookie);
        if self.flows.len() < MAX_FLOWS {
            let (started, counts) = (event.time(), FlowCounts::default());
            let flow = OpenFlow {
                record,
                started,
                announced: false,
                closed: None,
                checked: started,
                counts,
                is_active: true,
                logged_bytes: None,
            };
            self.done.extend(self.flows.insert(id, flow).map(|earlier| earlier.end(id)));
        } else {
            self.dropped += 1;
        }
        (!event.has(flag::INBOUND | flag::FOUND_OPEN)).then(|| destination.into())
    }

    /// Notes a query. Those for one name that are under way together share a record.
    pub fn ask(&mut self, event: &RawEvent, process: Option<&Process>, names: &Names) -> Subject {
        let resolver = Endpoint { domain: Some(event.text()), ..event.endpoint() };
        let enforcement =
            Some(event.enforcement()).filter(|&enforcement| enforcement != Enforcement::Reported);
        let record = DnsRecord {
            resolver: resolver.clone(),
            answers: Vec::new(),
            process: process.cloned(),
            enforcement,
        };
        let same = |(_, other): &(_, DnsRecord)| {
            other.resolver == record.resolver && other.process == record.process
        };
        if !self.lookups.iter().any(same) {
            let oldest =
                (self.lookups.len() == MAX_LOOKUPS).then(|| self.lookups.pop_front()).flatten();
            self.done
                .extend(oldest.map(|(time, lookup)| (time, Observation::Lookup(Box::new(lookup)))));
            self.lookups.push_back((event.time(), record));
        }
        // The probes allow a reverse lookup under the name that resolved to the address, so report it as that name.
        let known = sidecar_core::policy::reversed(&event.text())
            .and_then(|address| names.of(address).last());
        match known.filter(|_| event.header.rules == 0) {
            Some(name) => Subject::Name(Endpoint { domain: Some(name.clone()), ..resolver }),
            None => Subject::Name(resolver),
        }
    }

    /// Records a DNS answer, and returns whether it is trusted. `resolvers` is given if the probes did not know them.
    pub fn answer(&mut self, event: &RawEvent, resolvers: Option<&[IpAddr]>) -> bool {
        let (name, address) = (event.text(), event.endpoint().address);
        let mut believed = resolvers.is_none();
        for (_, lookup) in self
            .lookups
            .iter_mut()
            .filter(|(_, lookup)| lookup.resolver.domain.as_ref() == Some(&name))
        {
            believed =
                resolvers.is_none_or(|resolvers| resolvers.contains(&lookup.resolver.address));
            if !lookup.answers.contains(&address) && lookup.answers.len() < MAX_ANSWERS {
                lookup.answers.push(address);
            }
        }
        believed
    }

    /// Whether so much has happened that the next sweep should not wait for its time.
    pub fn is_crowded(&self) -> bool {
        self.begun + self.done.len() >= MAX_FLOWS / 8
    }

    pub fn take_dropped(&mut self) -> u64 {
        std::mem::take(&mut self.dropped)
    }

    /// Polls every open flow, and returns each host's traffic since the last report.
    pub fn catch_up(&mut self, flows: &Flows) -> Option<Observation> {
        for (&id, flow) in &mut self.flows {
            flow.look_up(id, flows, &mut self.totals);
        }
        self.totals.take()
    }

    /// The records of the busiest open flows, with their counts at the last poll. Flows with no traffic since they were
    /// last returned are left out.
    pub fn open_flows(&mut self) -> Vec<(Moment, Observation)> {
        let is_news = |flow: &OpenFlow| flow.logged_bytes != Some(flow.bytes());
        let mut flows: Vec<_> = self.flows.iter_mut().filter(|(_, flow)| is_news(flow)).collect();
        flows.sort_by_key(|(_, flow)| Reverse(flow.bytes()));
        let record = |(&id, flow): (&FlowId, &mut OpenFlow)| {
            flow.logged_bytes = Some(flow.bytes());
            let traffic = Some(flow.traffic(id));
            (
                flow.started,
                Observation::Flow(Box::new(FlowRecord { traffic, ..flow.record.clone() })),
            )
        };
        flows.into_iter().take(MAX_LOGGED_OPEN).map(record).collect()
    }

    /// Returns the records of finished flows and lookups (or of `all`), the starts of long-lived flows, and then each
    /// host's traffic. `bytes` is the total that the sandbox has sent and received.
    pub fn sweep(
        &mut self,
        flows: &Flows,
        now: Moment,
        all: bool,
        bytes: u64,
    ) -> Vec<(Moment, Observation)> {
        let mut done = std::mem::take(&mut self.done);
        done.extend(self.take_listeners(flows, now));
        self.begun = 0;
        let (over, waiting) = std::mem::take(&mut self.lookups).into_iter().partition(
            |(time, lookup): &(_, DnsRecord)| {
                let unanswered = lookup.answers.is_empty() && lookup.enforcement.is_none();
                all || now.since(*time) >= if unanswered { ANSWER_TIME.1 } else { ANSWER_TIME.0 }
            },
        );
        self.lookups = waiting;
        done.extend(
            over.into_iter().map(|(time, lookup)| (time, Observation::Lookup(Box::new(lookup)))),
        );

        let settled = if self.flows.len() > MAX_FLOWS / 2 { Duration::ZERO } else { SETTLED };
        let has_traffic = bytes != self.looked.1 && now.since(self.looked.0) >= LOOK_EVERY;
        if has_traffic {
            self.looked = (now, bytes);
        }
        let quiet_every = Duration::from_secs(self.flows.len() as u64 / u64::from(QUIET_LOOKUPS));
        let mut starts = Vec::new();
        let is_over = |&id: &FlowId, flow: &mut OpenFlow| {
            let mut over = all;
            let unchecked = now.since(flow.checked);
            let may_have_grown = has_traffic && (flow.is_active || unchecked >= quiet_every);
            if all || flow.closed.is_some() || unchecked >= IDLE || may_have_grown {
                let is_known = flow.look_up(id, flows, &mut self.totals);
                flow.checked = now;
                let quiet = now.since(flow.counts.last.max(flow.closed.unwrap_or_default()));
                over |= !is_known
                    || (flow.closed.is_some() && quiet >= settled)
                    || (id.1.is_some() && quiet >= IDLE);
            }
            if over {
                // A closed stream retransmits what was dropped, so its denial is left for the map to age out.
                if !flow.counts.denied || id.1.is_some() {
                    flows.remove(key(id));
                }
            } else if !flow.announced && flow.closed.is_none() && now.since(flow.started) >= LASTING
            {
                flow.announced = true;
                starts.push((flow.started, Observation::Flow(Box::new(flow.record.clone()))));
            }
            over
        };
        done.extend(self.flows.extract_if(.., is_over).map(|(id, flow)| flow.end(id)));
        done.extend(starts);
        done.sort_by_key(|&(time, _)| time);
        done.extend(self.totals.take().map(|carried| (now, carried)));
        done
    }
}
