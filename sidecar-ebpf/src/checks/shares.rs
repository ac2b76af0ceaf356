//! Adds entries to the network's maps, and holds each sandbox to [its share](sidecar_common::share) of them.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::maps::HashMap;
use sidecar_common::bounded::repeat;
use sidecar_common::header;
use sidecar_common::net::{DNS_PORT, FlowKey, NamedAddress};
use sidecar_common::share::{QueuePlace, QueuedKey, Table};

use crate::kernel;
use crate::maps::{CONTROL, Exchange, FLOWS, Find, NAMED, OFFERED, QUERIES, QUEUED, STREAMS};
use crate::probe::Probe;

/// How many old keys are looked at for each new one: always, and at most while the sandbox is past its share.
const TURNS: (u32, u32) = (2, 4);
/// A queue is left alone up to this length, so that no probe takes a key that another is still adding.
const SHORT_QUEUE: i32 = 4;
/// How long a query waits for its answer, or an inbound SYN for its connection, in nanoseconds.
const WAIT_TIME: i64 = 60_000_000_000;

/// An old entry's priority for being kept.
#[derive(Clone, Copy, PartialEq)]
enum Worth {
    Nothing,
    /// Evicted if room is needed.
    Little,
    /// Evicted only if room is needed and no other candidate is found.
    Much,
}

/// Adds an entry to `map`, which is the table with the number `TABLE`. False if it is there already.
#[inline(always)]
pub fn add_entry<const TABLE: usize, K, V>(
    probe: &Probe,
    map: &HashMap<K, V>,
    key: &K,
    value: &V,
) -> bool {
    let is_new = map.insert(key, value, BPF_NOEXIST.into()).is_ok();
    if is_new {
        let queued = &probe.scratch.queued;
        kernel::clear(&queued.key);
        kernel::fill(queued.key::<K>(), kernel::address_of(key));
        keep_to_share::<TABLE>(probe);
    }
    is_new
}

/// Like [`add_entry`], but replaces an existing entry.
#[inline(always)]
pub fn set_entry<const TABLE: usize, K, V: 'static>(
    probe: &Probe,
    map: &HashMap<K, V>,
    key: &K,
    value: &V,
) {
    if !add_entry::<TABLE, _, _>(probe, map, key, value) && map.find(key).is_some() {
        let _ = map.insert(key, value, 0);
    }
}

/// Queues the scratch key, then checks the oldest keys: each is either evicted or queued again.
#[inline(never)]
fn keep_to_share<const TABLE: usize>(probe: &Probe) {
    enqueue::<TABLE>(probe);
    repeat(TURNS.1, move |turn| {
        let (table, queue) = (Table::ALL[TABLE], &probe.matcher.slot.queues[TABLE]);
        let Some(control) = CONTROL.find(&0) else { return false };
        let share = table.share(control.queued[TABLE].get()) as i32;
        let is_over = queue.length() > share;
        if !is_over && (turn >= TURNS.0 || queue.length() <= SHORT_QUEUE) {
            return false;
        }
        control.queued[TABLE].add(u32::MAX);
        let (queued, cgroup) = (&probe.scratch.queued, header!(probe.context(), cgroup).get());
        let place = queued.place(QueuePlace::new(cgroup, table, queue.head.add(1)));
        let Some(key) = QUEUED.find(place) else { return true };
        kernel::fill(&queued.key, kernel::address_of(key));
        let _ = QUEUED.remove(place);
        match worth(probe, table) {
            Worth::Little if !is_over => enqueue::<TABLE>(probe),
            Worth::Much if !is_over || turn + 1 < TURNS.1 => enqueue::<TABLE>(probe),
            _ => remove_entry(probe, table),
        }
        // At its share, a sandbox loses its entries oldest first.
        !is_over || queue.length() > share
    });
}

#[inline(always)]
fn enqueue<const TABLE: usize>(probe: &Probe) {
    let (table, queued) = (Table::ALL[TABLE], &probe.scratch.queued);
    let number = probe.matcher.slot.queues[TABLE].tail.add(1);
    let place =
        queued.place(QueuePlace::new(header!(probe.context(), cgroup).get(), table, number));
    if QUEUED.insert(place, queued.key::<QueuedKey>(), 0).is_err() {
        remove_entry(probe, table);
    }
    if let Some(control) = CONTROL.find(&0) {
        control.queued[TABLE].add(1);
    }
}

#[inline(always)]
fn worth(probe: &Probe, table: Table) -> Worth {
    let (queued, now) = (&probe.scratch.queued, header!(probe.context(), time).get());
    let is_overdue = |since: u64| now.wrapping_sub(since) as i64 > WAIT_TIME;
    let much_if = |holds| if holds { Worth::Much } else { Worth::Little };
    match table {
        Table::Flows => match FLOWS.find(queued.key()) {
            Some(flow) if queued.key[0].get() & OFFERED == 0 || !is_overdue(flow.last.get()) => {
                much_if(flow.bytes_in.get() != 0 && flow.port.get() != DNS_PORT)
            }
            _ => Worth::Nothing,
        },
        Table::Named => {
            NAMED.find(queued.key()).map_or(Worth::Nothing, |names| much_if(names[2].get() != 0))
        }
        Table::Queries => match QUERIES.find(queued.key()) {
            Some(query) if !is_overdue(query.time.get()) => Worth::Little,
            _ => Worth::Nothing,
        },
        Table::Streams => {
            // With its direction zeroed, a stream's key is the key of its socket's flow.
            let direction = queued.key[1].get();
            queued.key[1].set(0);
            let is_open = FLOWS.find(queued.key::<FlowKey>()).is_some();
            queued.key[1].set(direction);
            if is_open { Worth::Little } else { Worth::Nothing }
        }
    }
}

#[inline(always)]
fn remove_entry(probe: &Probe, table: Table) {
    let queued = &probe.scratch.queued;
    let _ = match table {
        Table::Flows => FLOWS.remove(queued.key::<FlowKey>()),
        Table::Named => NAMED.remove(queued.key::<NamedAddress>()),
        Table::Queries => QUERIES.remove(queued.key::<Exchange>()),
        Table::Streams => STREAMS.remove(queued.key::<Exchange>()),
    };
}
