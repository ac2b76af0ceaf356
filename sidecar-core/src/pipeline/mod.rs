//! Observations in, records and commands out. It is pure, so `watch`, `run` and `replay` all run this same code.
//!
//! [`Pipeline`] keeps a `Monitor` for each sandbox. Start in `monitor/` to follow an observation.

mod alerts;
mod baselines;
mod blame;
mod brake;
mod containment;
mod coverage;
mod dormant;
mod ender;
mod hosts;
mod learning_break;
mod log;
mod matching;
mod monitor;
mod mutes;
mod outbox;
mod progress;
mod reach;
mod sandbox;
mod status;
#[cfg(test)]
mod tests;
mod usage;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use baselines::Baselines;
pub use containment::Contained;
use containment::Containment;
pub use coverage::Shortfall;
use dormant::DormantSandboxes;
pub use monitor::{CommandChoice, ResumeOptions, SavedUsage, Thresholds};
use monitor::{Monitor, Shared};
pub use outbox::Effect;
use outbox::Outbox;
pub use progress::Stall;
use sandbox::Sandbox;
pub use status::{BaselineStatus, SandboxStatus, SignalStatus, StatusView};

use crate::breaker::{Breaker, Order, Trip};
use crate::detect::learned::{Baseline, BaselineKey};
use crate::model::{
    Arrival, CgroupId, CommandRecord, Description, Moment, Observation, Outcome, Report, RunState,
    SandboxRef, SpendTally,
};
use crate::policy::Rulebook;

/// The state of every sandbox under watch, and their baselines.
pub struct Pipeline {
    monitors: BTreeMap<CgroupId, Monitor>,
    /// The same, by their sandboxes' ids.
    by_id: BTreeSet<(String, CgroupId)>,
    dormant: DormantSandboxes,
    shared: Shared,
    dry_run: bool,
}

impl Pipeline {
    /// An empty pipeline. The sandboxes in `contained` are contained again when they appear.
    pub fn new(
        rulebook: Arc<Rulebook>,
        baselines: Baselines,
        contained: Vec<Contained>,
        dry_run: bool,
    ) -> Self {
        Self {
            monitors: BTreeMap::new(),
            by_id: BTreeSet::new(),
            dormant: DormantSandboxes::new(contained),
            shared: Shared {
                rulebook,
                baselines,
                outbox: Outbox::default(),
                open: BTreeSet::new(),
            },
            dry_run,
        }
    }

    /// Takes the effects queued since the last call.
    pub fn effects(&mut self) -> Vec<Effect> {
        self.shared.outbox.take_effects()
    }

    /// The sandboxes that have had a critical alert or been cut off since the last call. A paused sandbox's flows do
    /// not end, so what they have carried should be logged now.
    pub fn take_tripped(&mut self) -> BTreeSet<CgroupId> {
        std::mem::take(&mut self.shared.outbox.tripped)
    }

    /// Whether [`Self::take_tripped`] has any to give.
    pub fn has_tripped(&self) -> bool {
        !self.shared.outbox.tripped.is_empty()
    }

    /// The baselines.
    pub fn baselines(&mut self) -> &mut Baselines {
        &mut self.shared.baselines
    }

    /// Processes an observation of the sandbox in `cgroup`, made at `time`.
    pub fn observe(&mut self, time: Moment, cgroup: CgroupId, observation: Observation) {
        if let Observation::Started(arrival) = &observation {
            self.admit(time, cgroup, arrival);
        }
        let Some(monitor) = self.monitors.get_mut(&cgroup) else { return };
        monitor.observe(observation, time, &mut self.shared);
        monitor.follow_breaker(time, &mut self.shared);
        if monitor.sandbox().has_ended {
            if let Some(contained) = monitor.contained().filter(Contained::outlasts_run) {
                self.dormant.add(contained);
            }
            self.by_id.remove(&(monitor.sandbox().description.id.clone(), cgroup));
            self.monitors.remove(&cgroup);
            self.shared.open.remove(&cgroup);
            self.shared.outbox.tripped.remove(&cgroup);
        }
    }

    fn admit(&mut self, now: Moment, cgroup: CgroupId, arrival: &Arrival) {
        let description = &arrival.description;
        let Some(profile) = self.shared.rulebook.profile_for(description) else { return };
        let mut earlier = None;
        if !self.dry_run {
            earlier = self.dormant.remove(|contained| contained.sandbox.is(description));
        }
        if earlier.is_none() {
            // A restart's new cgroup can come before the last events of the old one.
            earlier = self
                .monitored_contained()
                .find(|it| it.sandbox.is(description) && it.outlasts_run());
        }
        let containment = Containment::new(earlier.map(|earlier| earlier.trip), self.dry_run, now);
        let baseline = self.shared.baselines.key_for(&profile, description);
        let sandbox = Sandbox::new(cgroup, arrival, profile, baseline);
        self.monitors.insert(cgroup, Monitor::new(sandbox, containment));
        self.by_id.insert((description.id.clone(), cgroup));
        for run in self.runs_of(description).into_iter().rev().skip(1) {
            self.monitors.entry(run).and_modify(Monitor::supersede);
        }
    }

    /// The monitored runs of `sandbox`, oldest first, since the kernel numbers cgroups in the order in which they are made.
    fn runs_of(&self, sandbox: &Description) -> Vec<CgroupId> {
        // Each run of a pod's container has a new id.
        if sandbox.pod.is_some() {
            let runs = self.monitors.iter().filter(|(_, it)| it.sandbox().reference.is(sandbox));
            return runs.map(|(&cgroup, _)| cgroup).collect();
        }
        let from = self.by_id.range((sandbox.id.clone(), CgroupId(0))..);
        from.take_while(|(id, _)| *id == sandbox.id).map(|&(_, cgroup)| cgroup).collect()
    }

    /// Takes the outcome of an [`Effect::Act`].
    pub fn finish(&mut self, now: Moment, cgroup: CgroupId, report: Report) {
        if let Some(monitor) = self.monitors.get_mut(&cgroup) {
            monitor.finish(report, now);
            monitor.follow_breaker(now, &mut self.shared);
        }
    }

    /// Takes the outcome of an [`Effect::EndCommand`].
    pub fn command_ended(&mut self, now: Moment, cgroup: CgroupId, result: Result<(), String>) {
        if let Some(monitor) = self.monitors.get_mut(&cgroup) {
            monitor.command_ended(result, now, &mut self.shared);
            monitor.follow_breaker(now, &mut self.shared);
        }
    }

    /// Handles an action that a user requested for the sandbox in `cgroup`.
    pub fn ask(&mut self, cgroup: CgroupId, order: Order, options: ResumeOptions) {
        if let Some(monitor) = self.monitors.get_mut(&cgroup) {
            let now = order.since;
            monitor.ask(order, options, &mut self.shared);
            monitor.follow_breaker(now, &mut self.shared);
        } else if let Some(request) = order.request {
            let refusal = "the sandbox is no longer watched; see `sidecar status`".into();
            self.shared.outbox.push(Effect::Reply(request, Err(refusal)));
        }
    }

    /// Puts every sandbox under a new rulebook. One that it does not match keeps its profile until it is ended.
    pub fn reload(&mut self, now: Moment, rulebook: Arc<Rulebook>) {
        self.shared.rulebook = rulebook;
        for monitor in self.monitors.values_mut() {
            monitor.match_profile(now, &mut self.shared);
        }
    }

    /// Writes the alerts that are still waiting for deduplication.
    pub fn flush(&mut self, now: Moment) {
        for monitor in self.monitors.values_mut() {
            monitor.settle_last_event(&mut self.shared);
            monitor.flush_alerts(now, &mut self.shared);
            monitor.follow_breaker(now, &mut self.shared);
        }
    }

    /// Every sandbox whose breaker is open.
    pub fn contained(&self) -> impl Iterator<Item = Contained> {
        self.dormant().iter().cloned().chain(self.monitored_contained())
    }

    fn monitored_contained(&self) -> impl Iterator<Item = Contained> {
        self.shared.open.iter().filter_map(|cgroup| self.monitors.get(cgroup)?.contained())
    }

    /// Whether the breaker of the sandbox in `cgroup` is open.
    pub fn is_open(&self, cgroup: CgroupId) -> bool {
        self.shared.open.contains(&cgroup)
    }

    /// The breaker of the sandbox in `cgroup`.
    pub fn breaker(&self, cgroup: CgroupId) -> Option<&Breaker> {
        self.monitors.get(&cgroup).map(Monitor::breaker)
    }

    /// The command in `cgroup` that would go on deleting or overwriting files after a resume.
    pub fn destructive_command(&self, cgroup: CgroupId, now: Moment) -> Option<CommandRecord> {
        self.monitors.get(&cgroup)?.destructive_command(now)
    }

    /// The thresholds that the probes should keep for the sandbox in `cgroup`.
    pub fn thresholds(&self, cgroup: CgroupId) -> Thresholds {
        self.monitors.get(&cgroup).map(Monitor::thresholds).unwrap_or_default()
    }

    /// A snapshot of the limit usage and mutes of the sandbox in `cgroup`.
    pub fn saved_usage(&self, cgroup: CgroupId) -> Option<SavedUsage> {
        self.monitors.get(&cgroup).map(Monitor::saved_usage)
    }

    /// Restores a saved snapshot into a sandbox whose monitoring has just begun.
    pub fn restore(&mut self, cgroup: CgroupId, usage: SavedUsage) {
        if let Some(monitor) = self.monitors.get_mut(&cgroup) {
            monitor.restore(usage);
        }
    }

    /// The tally of the sandbox in `cgroup`, if it has made requests.
    pub fn spend(&self, cgroup: CgroupId) -> Option<&SpendTally> {
        self.monitors.get(&cgroup)?.usage().spend()
    }

    /// The same, if it has made any since the last call.
    pub fn take_unsaved_spend(&mut self, cgroup: CgroupId) -> Option<&SpendTally> {
        self.monitors.get_mut(&cgroup)?.usage_mut().take_unsaved_spend()
    }

    /// Restores a saved tally into a sandbox whose monitoring has just begun.
    pub fn restore_spend(&mut self, cgroup: CgroupId, spend: SpendTally) {
        if let Some(monitor) = self.monitors.get_mut(&cgroup) {
            monitor.usage_mut().restore_spend(spend);
        }
    }

    /// Every dormant sandbox: contained, but stopped, matched by no profile, or left by a dry run to the next daemon.
    pub fn dormant(&self) -> &[Contained] {
        self.dormant.all()
    }

    /// The dormant sandboxes, except those that a dry run is monitoring.
    pub fn idle_dormant(&self) -> impl DoubleEndedIterator<Item = &Contained> {
        let is_monitored = |dormant: &SandboxRef| {
            self.monitors.values().any(|monitor| dormant.is(&monitor.sandbox().description))
        };
        self.dormant().iter().filter(move |one| !(self.dry_run && is_monitored(&one.sandbox)))
    }

    /// Ends the containment of the dormant sandbox `id` after a resume or a kill, and logs the response.
    pub fn release_dormant(
        &mut self,
        time: Moment,
        id: &str,
        order: Order,
        report: Option<Report>,
    ) {
        let Some(contained) = self.forget(id) else { return };
        let (means, error) = match report {
            Some(Report { outcome: Outcome::Done, means, error, .. }) => (means, error),
            _ => (None, None),
        };
        let request = order.request;
        let response = order.response(time, Outcome::Done, means, error);
        self.shared.outbox.respond(time, &Arc::new(contained.sandbox), response, request);
    }

    /// Forgets that the sandbox `id` was contained.
    pub fn forget(&mut self, id: &str) -> Option<Contained> {
        self.dormant.remove(|contained| contained.sandbox.id == id)
    }

    /// Updates each dormant sandbox's run state from `look`.
    pub fn see_dormant(&mut self, look: impl Fn(&Contained) -> RunState) {
        self.dormant.update_states(look);
    }

    /// The last known run state of a dormant sandbox.
    pub fn dormant_state(&self, sandbox: &SandboxRef) -> RunState {
        self.dormant.state(&sandbox.id)
    }

    /// A view of every monitored sandbox.
    pub fn glances(&self) -> impl Iterator<Item = StatusView<'_>> {
        self.monitors.values().map(|monitor| status::view(monitor, self.inherited_trip(monitor)))
    }

    /// What every baseline has learned.
    pub fn each_baseline(&self) -> impl Iterator<Item = (&BaselineKey, &Baseline)> {
        self.shared.baselines.iter()
    }

    /// Every sandbox under watch, then the other contained ones.
    pub fn status(&self, now: Moment) -> Vec<SandboxStatus> {
        let monitored = self.monitors.keys().filter_map(|&cgroup| self.status_of(cgroup, now));
        let dormant = self
            .idle_dormant()
            .map(|one| status::of_dormant(one, self.dormant_state(&one.sandbox)));
        monitored.chain(dormant).collect()
    }

    /// The sandbox in `cgroup`.
    pub fn status_of(&self, cgroup: CgroupId, now: Moment) -> Option<SandboxStatus> {
        let Shared { rulebook, baselines, .. } = &self.shared;
        let monitor = self.monitors.get(&cgroup)?;
        let inherited = self.inherited_trip(monitor);
        Some(status::of_monitored(monitor, inherited, baselines, &rulebook.config, now))
    }

    /// Every baseline.
    pub fn baseline_status(&self, now: Moment) -> Vec<BaselineStatus> {
        let Shared { rulebook, baselines, .. } = &self.shared;
        let in_use: BTreeSet<_> =
            self.monitors.values().map(|monitor| &monitor.sandbox().baseline).collect();
        let describe = |(key, baseline): (_, &Baseline)| {
            let mut status = status::of_baseline(key, baselines, &rulebook.config, now)?;
            status.destinations = baseline.destinations();
            if !in_use.contains(key) {
                status.stalled = (!status.warm).then_some(Stall::Unused);
            }
            Some(status)
        };
        baselines.iter().filter_map(describe).collect()
    }

    /// The trip that an earlier daemon left for a sandbox that this dry run monitors.
    fn inherited_trip(&self, monitor: &Monitor) -> Option<&Trip> {
        if !self.dry_run {
            return None;
        }
        self.dormant.find(&monitor.sandbox().description).map(|contained| &contained.trip)
    }
}
