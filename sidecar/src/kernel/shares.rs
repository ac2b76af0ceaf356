//! The network's maps, of which each sandbox has [a share](sidecar_common::share).

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;

use aya::Ebpf;
use aya::maps::{HashMap, MapData};
use sidecar_common::control::Control;
use sidecar_common::dns::{Query, Stream};
use sidecar_common::net::{Flow, FlowKey, NamedAddress, Names, socket_role};
use sidecar_common::share::{QueuePlace, QueuedKey, Table};
use sidecar_common::slot::Slot;
use sidecar_core::model::Moment;

use super::Error;
use super::object::{Plain, take_map};

/// The maps' names, by [`Table`].
pub(super) const MAPS: [&str; 4] = ["FLOWS", "NAMED", "QUERIES", "STREAMS"];
/// `BPF_EXIST`: an update makes no new entry.
const ONLY_IF_THERE: u64 = 2;

/// A value made of `Shared` cells cannot be `Pod`, so it passes through its map as words.
type FlowWords = [u64; size_of::<Flow>() / 8];

pub(super) struct SharedMaps {
    pub flows: Flows,
    named: HashMap<MapData, Plain<NamedAddress>, Names<u64>>,
    queries: HashMap<MapData, [u64; 2], [u64; size_of::<Query>() / 8]>,
    streams: HashMap<MapData, [u64; 2], [u64; size_of::<Stream>() / 8]>,
    queued: HashMap<MapData, Plain<QueuePlace>, QueuedKey>,
}

impl SharedMaps {
    pub fn take(object: &mut Ebpf) -> Result<Self, Error> {
        let [flows, named, queries, streams] = MAPS;
        Ok(Self {
            flows: Flows(Rc::new(RefCell::new(take_map(object, flows)?))),
            named: take_map(object, named)?,
            queries: take_map(object, queries)?,
            streams: take_map(object, streams)?,
            queued: take_map(object, "QUEUED")?,
        })
    }

    pub fn name_address(
        &mut self,
        control: &Control,
        slot: &Slot,
        address: IpAddr,
        (generation, keep): (u32, bool),
        change: impl FnOnce(u64) -> u64,
    ) {
        let key = NamedAddress { cgroup: slot.cgroup.get(), address: address.into() };
        let known = self.named.get(&Plain(key), 0).ok();
        let mut names = known.unwrap_or_default();
        names[generation as usize] = change(names[generation as usize]);
        let is_needless =
            known.map_or(names == Names::<u64>::default() && !keep, |known| known == names);
        if is_needless || self.named.insert(Plain(key), names, 0).is_err() || known.is_some() {
            return;
        }
        let table = Table::Named;
        let place = QueuePlace::new(key.cgroup, table, slot.queues[table as usize].tail.add(1));
        control.queued[table as usize].add(1);
        let _ = self.queued.insert(Plain(place), [key.cgroup, key.address.0, key.address.1, 0], 0);
    }

    /// Removes every entry of a sandbox that is no longer monitored.
    pub fn free(&mut self, control: &Control, slot: &Slot) {
        for (table, queue) in Table::ALL.into_iter().zip(&slot.queues) {
            control.queued[table as usize].add(queue.length().wrapping_neg() as u32);
            for _ in 0..queue.length() {
                let place = Plain(QueuePlace::new(slot.cgroup.get(), table, queue.head.add(1)));
                let Ok(key @ [first, second, third, _]) = self.queued.get(&place, 0) else {
                    continue;
                };
                let _ = self.queued.remove(&place);
                let _ = match table {
                    Table::Flows => self.flows.0.borrow_mut().remove(&Plain(bytemuck::cast(key))),
                    Table::Named => {
                        self.named.remove(&Plain(bytemuck::cast([first, second, third])))
                    }
                    Table::Queries => self.queries.remove(&[first, second]),
                    Table::Streams => self.streams.remove(&[first, second]),
                };
            }
        }
    }
}

/// What a flow has carried so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct FlowCounts {
    /// The time of its last packet.
    pub last: Moment,
    /// Payload bytes sent.
    pub bytes_out: u64,
    /// Payload bytes received.
    pub bytes_in: u64,
    /// How often the sandbox began to send: at first, and then after each reply.
    pub requests: u64,
    /// Whether its packets are dropped.
    pub denied: bool,
}

/// The map of open flows. Clones share it.
#[derive(Clone)]
pub struct Flows(Rc<RefCell<HashMap<MapData, Plain<FlowKey>, FlowWords>>>);

impl Flows {
    fn read(&self, key: FlowKey) -> Option<Flow> {
        let words = self.0.borrow().get(&Plain(key), 0).ok()?;
        // SAFETY: the sizes are equal, and any bits are a valid `Flow`.
        Some(unsafe { std::mem::transmute::<FlowWords, Flow>(words) })
    }

    /// What a flow has carried, unless its sandbox's newer flows have pushed it out.
    pub fn get(&self, key: FlowKey) -> Option<FlowCounts> {
        let flow = self.read(key)?;
        Some(FlowCounts {
            last: Moment(flow.last.get()),
            bytes_out: flow.bytes_out.get(),
            bytes_in: flow.bytes_in.get(),
            requests: flow.requests.get().into(),
            denied: flow.denied.get() != 0,
        })
    }

    /// Removes a flow.
    pub fn remove(&self, key: FlowKey) {
        let _ = self.0.borrow_mut().remove(&Plain(key));
    }

    /// Marks a bound datagram socket as a reported listener. False if the probes already did, or it is closed.
    pub fn settle_listener(&self, cookie: u64) -> bool {
        let key = FlowKey::socket(cookie);
        let is_bound =
            |socket: &Flow| socket.speaking.exchange(socket_role::BOUND, socket_role::SETTLED);
        self.read(key).filter(is_bound).is_some_and(|socket| {
            // SAFETY: the sizes are equal, and a `Flow` is made of numbers with no padding between them.
            let words = unsafe { std::mem::transmute::<Flow, FlowWords>(socket) };
            self.0.borrow_mut().insert(Plain(key), words, ONLY_IF_THERE).is_ok()
        })
    }
}
