//! Turns a sandbox's samples into rates and totals, and its requests into a tally.

use std::collections::BTreeMap;
use std::time::Duration;

use super::sandbox::Sandbox;
use crate::model::syscall::Syscall;
use crate::model::{
    Capability, EventKind, Opens, Phase, Readings, RequestRecord, Resources, Sample, SandboxRecord,
    Signal, Spend, SpendTally, Tick,
};

/// The signals that count a class of syscalls, or all of them.
const CALL_SIGNALS: [Signal; 5] = [
    Signal::Syscalls,
    Signal::FileCalls,
    Signal::NetworkCalls,
    Signal::ProcessCalls,
    Signal::MemoryCalls,
];

/// What a sandbox uses now, and has used in all.
#[derive(Default)]
pub struct Usage {
    resources: Resources,
    readings: Readings,
    totals: BTreeMap<Signal, f64>,
    calls: BTreeMap<Syscall, u64>,
    opens: Opens,
    /// The tokens of the calls that have ended since the last sample.
    tokens: f64,
    /// Set from its first request on.
    spend: Option<SpendTally>,
    has_unsaved_spend: bool,
}

impl Usage {
    /// Counts a request, and keeps a call's tokens for the next sample.
    pub fn add_request(&mut self, request: &RequestRecord) {
        self.tokens += request.usage.as_ref().map_or(0, |usage| Spend::from(usage).tokens) as f64;
        self.spend.get_or_insert_default().count(request);
        self.has_unsaved_spend = true;
    }

    /// Adds a sample's signals and syscalls, and returns the signals' rates.
    ///
    /// A zero-length sample gives none: it only sets the starting counters of a sandbox that is older than the daemon.
    pub fn add_sample(&mut self, sample: &Sample, sandbox: &Sandbox) -> Option<Tick> {
        let before = std::mem::replace(&mut self.resources, sample.resources);
        if sample.span.is_zero() {
            return None;
        }
        let sees_calls = sandbox.coverage.of(EventKind::Syscalls) != Some(Capability::Unseen);
        // A counter first seen in the final sample counts from zero, as no earlier sample included it.
        let from_zero = self.totals.is_empty() || sandbox.has_ended;
        // The final sample may cover a fraction of a second. Do not extrapolate it into a rate.
        let seconds = sample.span.as_secs_f64().max(if sandbox.has_ended { 1.0 } else { 0.0 });
        self.opens.seen += sample.opens_seen;
        self.opens.dropped += sample.opens_dropped;
        for &(call, count) in &sample.calls {
            *self.calls.entry(call).or_default() += u64::from(count);
        }
        self.readings = Readings::default();
        let mut amounts = amounts(sample, &before, from_zero, sees_calls);
        let sees_requests = sandbox.profile.gateway.is_some()
            && sandbox.coverage.of(EventKind::Requests) != Some(Capability::Unseen);
        let tokens = std::mem::take(&mut self.tokens);
        amounts[Signal::Tokens] = (sees_requests || tokens > 0.0).then_some(tokens);
        for (signal, amount) in amounts.iter() {
            let total = self.totals.entry(signal).or_default();
            if signal.is_gauge() {
                *total = total.max(amount);
                self.readings[signal] = Some(amount);
            } else {
                *total += amount;
                self.readings[signal] = Some(amount / seconds);
            }
        }
        Some(Tick { span: Duration::from_secs_f64(seconds), readings: self.readings })
    }

    /// Its requests through the gateway, if it has made any.
    pub fn spend(&self) -> Option<&SpendTally> {
        self.spend.as_ref()
    }

    /// The same, if it has made any since the last call.
    pub fn take_unsaved_spend(&mut self) -> Option<&SpendTally> {
        self.spend.as_ref().filter(|_| std::mem::take(&mut self.has_unsaved_spend))
    }

    /// Goes on from what an earlier daemon saved. It may have saved a tally in several places, and the latest counts.
    pub fn restore_spend(&mut self, saved: SpendTally) {
        if self.spend.as_ref().is_none_or(|known| known.requests < saved.requests) {
            self.spend = Some(saved);
            self.has_unsaved_spend = true;
        }
    }

    /// What the cgroup said at the last sample.
    pub fn resources(&self) -> &Resources {
        &self.resources
    }

    /// The signals over the last sample.
    pub fn readings(&self) -> &Readings {
        &self.readings
    }

    /// Each signal summed over the sandbox's life, or for a gauge its peak.
    pub fn totals(&self) -> &BTreeMap<Signal, f64> {
        &self.totals
    }

    pub fn total(&self, signal: Signal) -> u64 {
        self.totals.get(&signal).map_or(0, |&total| total as u64)
    }

    pub fn totals_by_name(&self) -> BTreeMap<String, serde_json::Number> {
        let entry = |(&signal, &total): (&Signal, &f64)| {
            let number = match signal {
                Signal::Cpu => serde_json::Number::from_f64(total)?,
                _ => (total as u64).into(),
            };
            Some((signal.name().into(), number))
        };
        self.totals.iter().filter_map(entry).collect()
    }

    pub fn calls_by_name(&self) -> BTreeMap<String, u64> {
        self.calls.iter().map(|(call, &count)| (call.name().into(), count)).collect()
    }

    /// The record of the sandbox's end.
    pub fn final_record(&self) -> SandboxRecord {
        let folded = self.total(Signal::Opens).saturating_sub(self.opens.seen + self.opens.dropped);
        SandboxRecord {
            event: Phase::Ended,
            coverage: Default::default(),
            totals: self.totals_by_name(),
            syscalls: self.calls_by_name(),
            opens: Some(Opens { folded, ..self.opens }),
            spend: self.spend.clone().map(Box::new),
        }
    }
}

/// How much each rate's signal grew in the sample, and where each gauge stands.
fn amounts(sample: &Sample, before: &Resources, from_zero: bool, sees_calls: bool) -> Readings {
    let mut amounts: Readings =
        sample.counts.iter().map(|(&signal, &count)| (signal, count as f64)).collect();
    for signal in CALL_SIGNALS {
        let counted = |call: Syscall| {
            if signal == Signal::Syscalls { !call.is_use() } else { call.class() == Some(signal) }
        };
        amounts[signal] = sees_calls.then(|| {
            sample
                .calls
                .iter()
                .filter(|(call, _)| counted(*call))
                .fold(0.0, |sum, &(_, count)| sum + f64::from(count))
        });
    }
    let now = &sample.resources;
    let seconds = |cpu: Option<Duration>| cpu.map(|cpu| cpu.as_secs_f64());
    let bytes = |bytes: Option<u64>| bytes.map(|bytes| bytes as f64);
    let growth = |now: Option<f64>, before: Option<f64>| {
        Some((now? - before.or(from_zero.then_some(0.0)).unwrap_or(now?)).max(0.0))
    };
    amounts[Signal::Cpu] = growth(seconds(now.cpu), seconds(before.cpu));
    amounts[Signal::DiskRead] = growth(bytes(now.disk_read), bytes(before.disk_read));
    amounts[Signal::DiskWritten] = growth(bytes(now.disk_written), bytes(before.disk_written));
    amounts[Signal::Memory] = bytes(now.memory);
    amounts[Signal::Tasks] = bytes(now.tasks);
    amounts
}
