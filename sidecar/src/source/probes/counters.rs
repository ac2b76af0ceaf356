//! Turns the running totals in a sandbox's slot into samples.

use std::collections::BTreeMap;

use sidecar_common::policy::PROVISIONAL;
use sidecar_common::slot::Counter;
use sidecar_common::syscall::COUNT;
use sidecar_core::model::syscall::Syscall;
use sidecar_core::model::{Event, Observation, Sample, Signal, Subject};

use crate::registry::{Origin, Sandbox};
use crate::source::Update;

/// Each counter's signal, and whether it needs the network's probes.
const SIGNALS: [(Counter, Signal, bool); 11] = [
    (Counter::Failed, Signal::FailedCalls, false),
    (Counter::Opens, Signal::Opens, false),
    (Counter::Writes, Signal::Writes, false),
    (Counter::Deletes, Signal::Deletes, false),
    (Counter::Execs, Signal::Execs, false),
    (Counter::Forks, Signal::Forks, false),
    (Counter::Connects, Signal::Connects, true),
    (Counter::Requests, Signal::Requests, true),
    (Counter::Lookups, Signal::Lookups, true),
    (Counter::BytesIn, Signal::BytesIn, true),
    (Counter::BytesOut, Signal::BytesOut, true),
];
/// A burst of opens is logged as a gap once this many were not sent. An ordinary file search stays below this.
const FLOOD: u64 = 10_000;
/// A flood that goes on is logged this often.
const FLOOD_SAMPLES: u32 = 60;

/// A sandbox's totals at its last sample.
pub struct Counters {
    /// Only those that it has made, which are seldom a fifth of all.
    calls: BTreeMap<Syscall, u32>,
    totals: [u64; 16],
    /// The opens that the present burst has not sent, and for how many samples it has lasted.
    burst: (u64, u32),
    /// Whether the last sample found events lost.
    has_lost_events: bool,
    /// Whether syscalls have been made that no sample has yet. Only then are their hundreds of counts read.
    has_new_calls: bool,
}

impl Counters {
    /// Starts from zero, or from where the previous daemon's counts stand.
    pub fn new(sandbox: &Sandbox) -> Self {
        let mut counters = Self {
            calls: BTreeMap::new(),
            totals: [0; 16],
            burst: (0, 0),
            has_lost_events: false,
            has_new_calls: true,
        };
        if matches!(sandbox.origin, Origin::Inherited { .. }) {
            counters.calls.extend(calls_so_far(sandbox));
            for (number, before) in counters.totals.iter_mut().enumerate() {
                let shares = sandbox.slot.shards.iter().map(|shard| shard.counters[number].get());
                *before = shares.fold(0, u64::wrapping_add);
            }
        }
        counters
    }

    /// Whether none of the sandbox's tasks has left a syscall since this was last asked.
    pub fn is_silent(&mut self, sandbox: &Sandbox) -> bool {
        let has_run = sandbox.slot.has_run.take() != 0;
        self.has_new_calls |= has_run;
        !has_run
    }

    /// Fills in `sample`, and returns a gap for each kind of event that was counted and not logged.
    pub fn sample(&mut self, sandbox: &Sandbox, sample: &mut Sample, flows: u64) -> Vec<Update> {
        let has_run = std::mem::take(&mut self.has_new_calls) || sandbox.slot.has_run.get() != 0;
        for (call, total) in has_run.then(|| calls_so_far(sandbox)).into_iter().flatten() {
            let before = self.calls.insert(call, total).unwrap_or(0);
            if total != before {
                sample.calls.push((call, total.wrapping_sub(before)));
            }
        }
        let mut growth = |counter: Counter| {
            let total = sandbox.slot.total(counter);
            total.wrapping_sub(std::mem::replace(&mut self.totals[counter as usize], total))
        };
        for (counter, signal, needs_network) in SIGNALS {
            if sandbox.has_network_probes || !needs_network {
                sample.counts.insert(signal, growth(counter));
            }
        }
        let (shed, dropped) = (growth(Counter::OpensShed), growth(Counter::OpensDropped));
        (sample.opens_seen, sample.opens_dropped) = (growth(Counter::OpensSent), shed + dropped);
        let events = growth(Counter::EventsDropped);

        self.burst = (self.burst.0 + shed, self.burst.1 + 1);
        let is_over = shed == 0 || sandbox.removed().is_some() || self.burst.1 >= FLOOD_SAMPLES;
        let burst = if is_over { std::mem::take(&mut self.burst).0 } else { 0 };
        let opens = dropped + if burst >= FLOOD { burst } else { 0 };
        let gap = |(lost, count): (&str, u64)| {
            let message = format!(
                "the sandbox made {lost} faster than they could be logged; they were counted, and its rules held"
            );
            Update::gap(sandbox.sampled, lost, Some(count), message)
        };
        let losses = [("opens", opens), ("events", events), ("flows", flows)];
        let mut updates: Vec<_> =
            losses.into_iter().filter(|&(_, count)| count > 0).map(gap).collect();
        // Exits may be among the lost events. The list waits for the flood's end, so that it is not stale at once.
        if std::mem::replace(&mut self.has_lost_events, events > 0) && events == 0 {
            updates.extend(super::processes::list(sandbox));
        }
        updates
    }
}

/// Each syscall that a sandbox has made, and its total, which wraps.
fn calls_so_far(sandbox: &Sandbox) -> impl Iterator<Item = (Syscall, u32)> {
    let all = (0..COUNT as u16).map(Syscall).map(|call| (call, sandbox.slot.calls(call)));
    all.filter(|&(_, total)| total != 0)
}

/// The syscalls that a sandbox made before the probes had its rules, which only the counters remember.
pub fn unevaluated_calls(sandbox: &Sandbox) -> Vec<Update> {
    if sandbox.slot.config.policy.get() != PROVISIONAL || !sandbox.traits().shares_kernel {
        return Vec::new();
    }
    let did = |call| {
        let event = Event { process: None, subject: Subject::Syscall(call) };
        Update::Seen(sandbox.sampled, Observation::Did { event, evaluated: false })
    };
    calls_so_far(sandbox).map(|(call, _)| did(call)).collect()
}
