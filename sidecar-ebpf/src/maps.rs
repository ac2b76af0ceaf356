//! The maps, and safe ways into them. The daemon sizes those that grow with the host.

use aya_ebpf::bindings::{BPF_F_MMAPABLE, BPF_F_NO_PREALLOC};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, LruHashMap, Queue, RingBuf};
use bytemuck::Zeroable;
use sidecar_common::Shared;
use sidecar_common::automaton::Arena;
use sidecar_common::control::Control;
use sidecar_common::dns::{Query, Stream};
use sidecar_common::net::{Address, Flow, FlowKey, NamedAddress, Names};
use sidecar_common::policy::{self, Policy};
use sidecar_common::share::{QueuePlace, QueuedKey};
use sidecar_common::slot::{Allowance, ContainerKey, SandboxConfig, Slot};

/// Marks a process as the runtime's.
#[repr(C)]
pub struct SetUp {
    pub cgroup: u64,
    /// The mount namespace that the runtime came from.
    pub home: Shared<u64>,
}

/// What is kept of a process that has read its standard input or changed a file, until it ends.
#[derive(Zeroable)]
#[repr(C)]
pub struct ProcessState {
    /// A hash of the start of its standard input, and how many bytes it has read there.
    pub input_hash: Shared<u64>,
    pub input_bytes: Shared<u64>,
    /// Tells the file that it last opened for writing, and about when.
    pub last_written: Shared<u64>,
    /// 1 if it has read its standard input since its last fork or change to a file.
    pub has_input: Shared<u32>,
    /// The rate limit on events for its files.
    pub allowance: Allowance,
    /// The files that it has created, changed and deleted with no event.
    pub unlisted: [Shared<u32>; 4],
}

/// A socket's cookie, with a query's id or a stream's direction.
#[repr(C)]
pub struct Exchange(pub u64, pub u64);

/// Turns a cgroup's id into the pseudo-cookie under which SYNs sent to its listeners are recorded.
pub const OFFERED: u64 = 1 << 63;
/// Turns a socket's cookie into the one under which its service's backends are recorded. They expire as those SYNs do.
pub const BACKEND: u64 = OFFERED | 1 << 62;
/// The same for a cgroup's id and its resolvers' backends.
pub const RESOLVER_BACKEND: u64 = OFFERED | 1 << 61;

#[map]
pub static CONTROL: Array<Control> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// From a sandbox's cgroup id to its slot.
#[map]
pub static SANDBOXES: HashMap<u64, u32> = HashMap::with_max_entries(1, 0);
#[map]
pub static SLOTS: Array<Slot> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static FREE_SLOTS: Queue<u32> = Queue::with_max_entries(1, 0);
/// Config for containers whose cgroup has not been made yet.
#[map]
pub static EXPECTED: HashMap<ContainerKey, SandboxConfig> =
    HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
/// The processes of a container runtime that are still setting up, by id.
#[map]
pub static SET_UP: LruHashMap<u32, SetUp> = LruHashMap::with_max_entries(4096, 0);
/// By pid: the fork time of each process that a runtime may be about to move into a container.
#[map]
pub static DUE: LruHashMap<u32, u64> = LruHashMap::with_max_entries(1024, 0);
/// By pid.
#[map]
pub static PROCESSES: LruHashMap<u32, ProcessState> = LruHashMap::with_max_entries(8192, 0);

#[map]
pub static POLICIES: Array<Policy> = Array::with_max_entries(policy::PLACES, 0);
#[map]
pub static ARENAS: Array<Arena> = Array::with_max_entries(2, BPF_F_MMAPABLE);

#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(2 << 20, 0);
#[map]
pub static HITS: RingBuf = RingBuf::with_byte_size(512 << 10, 0);

#[map]
pub static FLOWS: HashMap<FlowKey, Flow> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
#[map]
pub static NAMED: HashMap<NamedAddress, Names<Shared<u64>>> =
    HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
/// From a sandbox's own address to its cgroup id.
#[map]
pub static PEERS: HashMap<Address, Shared<u64>> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
#[map]
pub static QUERIES: HashMap<Exchange, Query> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
#[map]
pub static STREAMS: HashMap<Exchange, Stream> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);
/// Each sandbox's keys in the network's maps, in eviction order.
#[map]
pub static QUEUED: HashMap<QueuePlace, QueuedKey> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

/// Looks a key up.
pub trait Find<K, V> {
    fn find(&self, key: &K) -> Option<&'static V>;
}

/// The value that a lookup found.
#[inline(always)]
fn found<V>(value: Option<*const V>) -> Option<&'static V> {
    // SAFETY: the kernel keeps a map's memory for as long as a program runs. A value that is replaced meanwhile
    // may show another's bits, which are as valid for these plain types.
    value.map(|value| unsafe { &*value })
}

impl<V> Find<u32, V> for Array<V> {
    #[inline(always)]
    fn find(&self, key: &u32) -> Option<&'static V> {
        found(self.get_ptr(*key))
    }
}

impl<K, V> Find<K, V> for HashMap<K, V> {
    #[inline(always)]
    fn find(&self, key: &K) -> Option<&'static V> {
        found(self.get_ptr(key))
    }
}

impl<K, V> Find<K, V> for LruHashMap<K, V> {
    #[inline(always)]
    fn find(&self, key: &K) -> Option<&'static V> {
        found(self.get_ptr(key))
    }
}
