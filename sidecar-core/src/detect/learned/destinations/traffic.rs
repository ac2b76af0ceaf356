//! What one sandbox is sending, and to whom.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::excess::{Excess, worse};
use super::norm::Terms;
use super::peer::Peer;
use super::sweep::Sweep;
use super::tokens::Tokens;
use super::usual::Destinations;
use crate::detect::learned::novelty::Thing;
use crate::model::{Endpoint, FlowRecord, HostTraffic, Process, RequestRecord, Signal};

/// The most destinations that are followed at once. The one that has been quiet longest makes room.
const MAX_PEERS: usize = 16;
/// A destination is followed for this many seconds after its last traffic.
const FOLLOWED_FOR: f64 = 86_400.0;
/// How many written files are remembered, to tell a new one from one that is written again.
const RECENT_FILES: usize = 8;
/// Where only bytes are counted, a connect was answered if this many came in. A refusal is a bare packet.
const ANSWER_BYTES: f64 = 256.0;
/// The name for traffic whose destination is not seen.
const UNKNOWN: &str = "*";

#[derive(Clone, Debug, Default)]
pub struct Traffic {
    /// By `HOST:PORT`. They are boxed, since a map's node has room for eleven.
    peers: BTreeMap<String, Box<Peer>>,
    sweep: Sweep,
    /// From its first call to a model on.
    tokens: Option<Box<Tokens>>,
    /// The last connect, which gets all the traffic of a sandbox whose flows are not counted one by one.
    last_connect: Option<Box<(Endpoint, Option<Process>)>>,
    counts_flows: bool,
    recent_files: [u64; RECENT_FILES],
    new_files: f64,
}

/// Whether traffic to `endpoint` leaves the sandbox, and is more than a lookup.
fn is_outward(endpoint: &Endpoint) -> bool {
    !endpoint.address.is_loopback() && !endpoint.is_dns()
}

fn name_of(endpoint: &Endpoint) -> String {
    Thing::Destination(endpoint).normalised().1
}

impl Traffic {
    /// Notes a flow that the sandbox began. A destination is followed only once it has carried something.
    pub fn connected(&mut self, endpoint: &Endpoint, process: Option<&Process>) {
        if !is_outward(endpoint) {
            return;
        }
        if !self.counts_flows {
            self.last_connect = Some(Box::new((endpoint.clone(), process.cloned())));
        } else if let Some(peer) = self.peers.get_mut(&name_of(endpoint)) {
            peer.amounts.connects += 1.0;
        }
    }

    pub fn carried(&mut self, traffic: &HostTraffic) {
        if traffic.inbound || !is_outward(&traffic.endpoint) {
            return;
        }
        let peer = self.peer(name_of(&traffic.endpoint));
        peer.amounts.requests += traffic.requests as f64;
        peer.amounts.bytes_out += traffic.bytes_out as f64;
        peer.amounts.bytes_in += traffic.bytes_in as f64;
        peer.endpoint = Some(traffic.endpoint.clone());
        if traffic.process.is_some() {
            peer.process.clone_from(&traffic.process);
        }
    }

    /// Notes a call through the gateway.
    pub fn requested(&mut self, request: &RequestRecord) {
        if request.usage.is_some() {
            self.tokens.get_or_insert_default().note(request);
        }
    }

    /// Notes a flow that got no answer.
    pub fn failed(&mut self, flow: &FlowRecord) {
        self.sweep.failed(flow);
    }

    /// Notes that the file at `path` was opened for writing.
    pub fn wrote(&mut self, path: &str) {
        let mut hasher = DefaultHasher::new();
        path.hash(&mut hasher);
        let file = hasher.finish();
        if !self.recent_files.contains(&file) {
            self.recent_files.rotate_right(1);
            self.recent_files[0] = file;
            self.new_files += 1.0;
        }
    }

    fn peer(&mut self, name: String) -> &mut Peer {
        if self.peers.len() >= MAX_PEERS && !self.peers.contains_key(&name) {
            let rank = |peer: &Peer| (peer.quiet_for, -peer.amounts.bytes_out);
            let ranked = self.peers.iter().map(|(name, peer)| (rank(peer), name));
            let idlest =
                ranked.reduce(|idlest, next| if next.0 > idlest.0 { next } else { idlest });
            if let Some((_, idlest)) = idlest {
                self.peers.remove(&idlest.clone());
            }
        }
        self.peers.entry(name).or_default()
    }

    /// Gives a tick's totals to the last destination, for a sandbox that has a kernel of its own.
    fn attribute_totals(&mut self, amount: impl Fn(Signal) -> f64) {
        if amount(Signal::BytesOut) == 0.0 {
            return;
        }
        let (endpoint, process) = self.last_connect.as_deref().cloned().unzip();
        let peer = self.peer(endpoint.as_ref().map_or(UNKNOWN.into(), name_of));
        (peer.endpoint, peer.process) = (endpoint, process.flatten());
        peer.amounts.connects += amount(Signal::Connects);
        peer.amounts.requests +=
            amount(Signal::Connects).min(amount(Signal::BytesIn) / ANSWER_BYTES);
        peer.amounts.bytes_out += amount(Signal::BytesOut);
        peer.amounts.bytes_in += amount(Signal::BytesIn);
    }

    /// Takes a tick's `values`, by signal, learns from it if it may, and returns the worst excess that stands.
    pub fn step(
        &mut self,
        (seconds, values): (f64, &[f64]),
        known: &mut Destinations,
        may_learn: bool,
        persistence: f64,
        terms: Terms<'_>,
    ) -> Option<Excess> {
        self.counts_flows = !values[Signal::Requests as usize].is_nan();
        if self.counts_flows {
            self.last_connect = None;
        } else {
            self.attribute_totals(|signal| (values[signal as usize] * seconds).max(0.0));
        }
        let files = std::mem::take(&mut self.new_files);
        let mut worst = self.sweep.step(seconds, values, known, may_learn, terms);
        if let Some(tokens) = &mut self.tokens {
            let excess = tokens.step(seconds, &mut known.tokens, may_learn, persistence, terms);
            worst = worse(worst, excess);
        }
        self.peers.retain(|name, peer| {
            peer.amounts.seconds += seconds;
            peer.amounts.files += files;
            peer.close_window(name, known, may_learn, persistence, terms);
            worst = worse(worst.take(), peer.excess());
            peer.quiet_for < FOLLOWED_FOR
        });
        worst
    }

    /// Learns what was waiting, since the sandbox has ended.
    pub fn finish(&mut self, known: &mut Destinations, age: f64) {
        self.peers.iter_mut().for_each(|(name, peer)| peer.finish(name, known, age));
    }

    /// Has `known` take the rates of the last excess as normal.
    pub fn accept(&self, known: &mut Destinations, age: f64) {
        known.sweep.accept(self.sweep.peak);
        self.tokens.iter().for_each(|tokens| known.tokens.accept(tokens.peak));
        self.peers.iter().for_each(|(name, peer)| peer.accept(name, known, age));
    }

    pub fn forget_peaks(&mut self) {
        self.sweep.peak = 0.0;
        self.tokens.iter_mut().for_each(|tokens| tokens.peak = 0.0);
        self.peers.values_mut().for_each(|peer| peer.forget_peaks());
    }

    /// Drops all averages and runs.
    pub fn restart(&mut self) {
        self.sweep.restart();
        self.tokens.iter_mut().for_each(|tokens| tokens.restart());
        self.peers.values_mut().for_each(|peer| peer.restart());
    }
}
