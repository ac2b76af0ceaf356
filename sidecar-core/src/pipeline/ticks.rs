//! What follows from a sample: totals, rates, and the evaluation of the baseline and the budget.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Effect, Turn};
use crate::detect::learned::Thing;
use crate::model::syscall::Syscall;
use crate::model::{
    Body, Capability, EventKind, GapRecord, Opens, Phase, Process, Readings, Resources, RunState,
    Sample, SandboxRecord, Signal, Tick,
};

/// Each signal summed over a sandbox's life, or for a gauge its peak.
#[derive(Default)]
pub struct Totals {
    pub signals: BTreeMap<Signal, f64>,
    pub calls: BTreeMap<Syscall, u64>,
    opens: Opens,
}

impl Totals {
    pub fn of(&self, signal: Signal) -> u64 {
        self.signals.get(&signal).map_or(0, |&total| total as u64)
    }

    pub fn by_name(&self) -> BTreeMap<String, serde_json::Number> {
        let number = |signal, total: f64| {
            if signal == Signal::Cpu {
                serde_json::Number::from_f64(total)
            } else {
                Some((total as u64).into())
            }
        };
        self.signals
            .iter()
            .filter_map(|(&signal, &total)| Some((signal.name().into(), number(signal, total)?)))
            .collect()
    }

    pub fn calls_by_name(&self) -> BTreeMap<String, u64> {
        self.calls.iter().map(|(call, &count)| (call.name().into(), count)).collect()
    }

    pub fn record(&self) -> SandboxRecord {
        let folded = self.of(Signal::Opens).saturating_sub(self.opens.seen + self.opens.dropped);
        SandboxRecord {
            opens: Some(Opens { folded, ..self.opens }),
            event: Phase::Ended,
            coverage: Default::default(),
            totals: self.by_name(),
            syscalls: self.calls_by_name(),
        }
    }
}

/// How much each rate's signal grew in the sample, and where each gauge stands.
fn amounts(sample: &Sample, before: &Resources, from_zero: bool, sees_calls: bool) -> Readings {
    let mut amounts: Readings =
        sample.counts.iter().map(|(&signal, &count)| (signal, count as f64)).collect();
    for signal in [
        Signal::Syscalls,
        Signal::FileCalls,
        Signal::NetworkCalls,
        Signal::ProcessCalls,
        Signal::MemoryCalls,
    ] {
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

impl Turn<'_> {
    pub fn sampled(&mut self, sample: &Sample) {
        let sandbox = &mut *self.sandbox;
        let before = std::mem::replace(&mut sandbox.resources, sample.resources);
        // A zero-length sample only sets the starting counters of a sandbox that is older than the daemon.
        if sample.span.is_zero() {
            return;
        }
        let sees_calls = sandbox.coverage.of(EventKind::Syscalls) != Some(Capability::Unseen);
        // A counter first seen in the final sample counts from zero, as no earlier sample included it.
        let from_zero = sandbox.totals.signals.is_empty() || sandbox.has_ended;
        let amounts = amounts(sample, &before, from_zero, sees_calls);
        sandbox.totals.opens.seen += sample.opens_seen;
        sandbox.totals.opens.dropped += sample.opens_dropped;
        for (signal, amount) in amounts.iter() {
            let total = sandbox.totals.signals.entry(signal).or_default();
            *total = if signal.is_gauge() { total.max(amount) } else { *total + amount };
        }
        // The final sample may cover a fraction of a second. Do not extrapolate it into a rate.
        let seconds = sample.span.as_secs_f64().max(if sandbox.has_ended { 1.0 } else { 0.0 });
        sandbox.readings = amounts
            .iter()
            .map(|(signal, amount)| {
                (signal, if signal.is_gauge() { amount } else { amount / seconds })
            })
            .collect();

        for &(call, count) in &sample.calls {
            let total = self.sandbox.totals.calls.entry(call).or_default();
            *total += u64::from(count);
            if *total == u64::from(count) {
                self.check_blind_spot(call);
            }
            // On every sample, since the first use may have come while learning was suspended.
            if !call.is_use() {
                self.observe_thing(Thing::Syscall(call), None);
            }
        }
        let learned_before = self.learned();
        let is_empty = self.sandbox.state == RunState::Stopped && sample.calls.is_empty();
        let tick = Tick { span: Duration::from_secs_f64(seconds), readings: self.sandbox.readings };
        if self.sandbox.has_ended && self.sandbox.breaker.trip().is_none() {
            let sandbox = &mut *self.sandbox;
            let findings = sandbox.budget.end(&sandbox.profile, &tick, &sandbox.resources);
            findings.into_iter().for_each(|finding| self.raise(finding));
        }
        if self.sandbox.state != RunState::Paused
            && self.sandbox.breaker.trip().is_none()
            && !is_empty
        {
            self.tick(&tick);
        }
        let has_warmed = self.learned() > learned_before;
        self.note_progress(has_warmed);
        self.log_full_kinds();
        self.flush_alerts(false);
        self.check_cut(sample.cut);
    }

    fn learned(&mut self) -> Duration {
        let (sandbox, baseline) = self.learning();
        baseline.warmth(&sandbox.profile.baseline).learned
    }

    fn tick(&mut self, tick: &Tick) {
        if self.sandbox.spared && !self.shared.baselines.is_braked(&self.sandbox.key, self.now) {
            self.sandbox.spared = false;
            self.sandbox.reset_detectors();
        }
        let (sandbox, baseline) = self.learning();
        let context = sandbox.context();
        let mut findings =
            baseline.observe(&mut sandbox.tracker, &sandbox.profile.baseline, tick, context);
        if !sandbox.has_ended {
            sandbox.budget.set_runtime(sandbox.description.runtime);
            findings.splice(..0, sandbox.budget.tick(&sandbox.profile, tick, &sandbox.resources));
        }
        sandbox.suspect_for = sandbox.suspect_for.saturating_sub(tick.span);
        let muted = sandbox.muted.len();
        sandbox.muted.retain(|_, left| {
            *left = left.saturating_sub(tick.span);
            !left.is_zero()
        });
        if sandbox.muted.len() < muted {
            sandbox.reset_detectors();
        }
        findings.into_iter().for_each(|finding| self.raise(finding));
        let sandbox = &mut *self.sandbox;
        sandbox.hosts.fade(tick.span);
        sandbox.breaker.run(tick.span, !std::mem::take(&mut sandbox.troubled), &sandbox.profile);
    }

    pub fn passed(&mut self, signal: Signal, value: u64, process: Option<Process>) {
        let sandbox = &mut *self.sandbox;
        let mut finding = match signal {
            Signal::Tasks => {
                sandbox.budget.tasks_passed(&sandbox.profile, &sandbox.resources.room, value)
            }
            _ => sandbox.budget.bytes_passed(&sandbox.profile),
        };
        finding.evidence.process = process;
        self.raise(finding);
    }

    /// Frees a sandbox that the kernel cut off for something that did not trip its breaker, as a reload can cause.
    fn check_cut(&mut self, cut: bool) {
        let sandbox = &mut *self.sandbox;
        let stray = cut
            && sandbox.breaker.trip().is_none()
            && !sandbox.breaker.is_busy()
            && !sandbox.has_ended;
        sandbox.stray_cuts = if stray { sandbox.stray_cuts + 1 } else { 0 };
        if sandbox.stray_cuts == 2 {
            sandbox.stray_cuts = 0;
            self.shared.effects.push(Effect::Release(sandbox.cgroup));
            let message = "the kernel held the sandbox for a start that its engine did not describe, or for an act that raised no critical alert, so it was released".into();
            self.record(Body::Gap(GapRecord { lost: "events".into(), count: None, message }));
        }
    }
}
