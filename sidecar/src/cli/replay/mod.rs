//! Feeds a recording to the live pipeline, and stands in for the probes and the executors.

pub(super) mod command;
mod events;
mod filter;
mod gateway;
mod peers;
mod summary;

use std::collections::BTreeMap;
use std::sync::Arc;

use sidecar_core::breaker::Order;
use sidecar_core::config::{Config, ConfigError, PROFILE_LABEL, Profile, Selection};
use sidecar_core::model::{
    Action, CgroupId, Description, Entry, Event, Fault, Means, Moment, Observation, Outcome,
    Report, RunState, Sample, SandboxRef, Signal,
};
use sidecar_core::pipeline::{Baselines, Effect, Pipeline, ResumeOptions};
use sidecar_core::policy::{RequestRules, Rulebook};

use self::events::RecentEvents;
pub use self::filter::Filter;
use self::peers::Peers;
pub use self::summary::{Summary, Tally};
use crate::recording::Header;
use crate::registry::Registry;
use crate::source::{Source, SourceEvent, Update};

struct Sandbox {
    name: String,
    profile: Arc<Profile>,
    /// Whether the filter matches the sandbox.
    is_reported: bool,
    events: RecentEvents,
    requests: RequestRules,
    /// Its state in the recording.
    recorded: RunState,
    is_killed: bool,
}

/// A replay under way. The same lines and config always give the same records.
pub struct Replay {
    header: Header,
    rulebook: Arc<Rulebook>,
    filter: Filter,
    pipeline: Pipeline,
    sandboxes: BTreeMap<CgroupId, Sandbox>,
    peers: Peers,
    latest: Moment,
    entries: Vec<Entry>,
    summary: Summary,
}

impl Replay {
    /// Starts a replay. With `dry_run`, no sandbox is ever treated as paused or killed.
    pub fn new(header: &Header, config: Config, dry_run: bool) -> Result<Self, ConfigError> {
        let all = header.has_selectors || !config.profiles.is_empty();
        let rulebook = Arc::new(Rulebook::new(config, Selection { all, ..Selection::default() })?);
        Ok(Self {
            pipeline: Pipeline::new(rulebook.clone(), Baselines::default(), Vec::new(), dry_run),
            header: header.clone(),
            rulebook,
            filter: Filter::default(),
            sandboxes: BTreeMap::new(),
            peers: Peers::default(),
            latest: header.moment,
            entries: Vec::new(),
            summary: Summary::default(),
        })
    }

    /// Reports only on what `filter` matches. The rest are still evaluated, since they train the same baselines.
    pub fn with_filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// The baselines as they stand.
    pub fn baselines(&mut self) -> &mut Baselines {
        self.pipeline.baselines()
    }

    /// Takes all that `source` yields, and calls `show` with each record that the journal would have got.
    pub fn play<E>(
        &mut self,
        source: &mut dyn Source,
        mut show: impl FnMut(Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        let nothing_live = Registry::default();
        while let Some(event) = source.next(&nothing_live) {
            if let SourceEvent::Update(cgroup, Update::Seen(time, observation)) = event {
                self.take(time, cgroup, observation).into_iter().try_for_each(&mut show)?;
            }
        }
        Ok(())
    }

    /// Takes one observation, and gives the records that the journal would have got.
    pub fn take(&mut self, time: Moment, cgroup: CgroupId, observation: Observation) -> Vec<Entry> {
        self.latest = self.latest.max(time);
        self.see(time, cgroup, observation);
        std::mem::take(&mut self.entries)
    }

    /// Gives the records that were still waiting, and the figures.
    pub fn finish(mut self) -> (Vec<Entry>, Summary) {
        self.pipeline.flush(self.latest);
        self.follow_effects(self.latest);
        while let Some((_, sandbox)) = self.sandboxes.pop_first() {
            self.count(Some(sandbox));
        }
        self.summary.seconds = self.latest.since(self.header.moment).as_secs_f64();
        (self.entries, self.summary)
    }

    /// The profile of a recorded sandbox. One that nothing selects is labelled for the default one.
    fn profile_for(&self, description: &mut Description) -> Option<Arc<Profile>> {
        self.rulebook.profile_for(description).or_else(|| {
            description.labels.insert(PROFILE_LABEL.into(), String::new());
            self.rulebook.profile_for(description)
        })
    }

    /// Counts a sandbox once it is over, since until then it may be renamed.
    fn count(&mut self, sandbox: Option<Sandbox>) {
        match sandbox {
            Some(Sandbox { is_reported: true, profile, .. }) => {
                self.summary.sandboxes += 1;
                *self.summary.profiles.entry(profile.name.clone()).or_default() += 1;
            }
            Some(_) => self.summary.filtered_out += 1,
            None => {}
        }
    }

    fn see(&mut self, time: Moment, cgroup: CgroupId, mut observation: Observation) {
        let description = match &mut observation {
            Observation::Started(arrival) => Some(&mut arrival.description),
            Observation::Renamed(description) => Some(&mut **description),
            _ => None,
        };
        let matched = description.and_then(|description| {
            let profile = self.profile_for(description)?;
            let is_reported = self.filter.takes(&SandboxRef::to(description, &profile.name));
            Some((description.name.clone(), profile, is_reported))
        });
        if let (Observation::Started(_), Some((name, profile, is_reported))) =
            (&observation, matched.clone())
        {
            let ((events, requests, is_killed), recorded) = (Default::default(), RunState::Running);
            let sandbox =
                Sandbox { name, profile, is_reported, events, requests, recorded, is_killed };
            let replaced = self.sandboxes.insert(cgroup, sandbox);
            self.count(replaced);
        }
        let is_stopped = self.is_stopped(cgroup);
        let Some(sandbox) = self.sandboxes.get_mut(&cgroup) else { return };
        if let Some(matched) = matched {
            self.peers.remove(&sandbox.name);
            (sandbox.name, sandbox.profile, sandbox.is_reported) = matched;
            self.peers.add(&sandbox.name, &sandbox.profile.name);
        }
        self.peers.update(&mut observation);
        let is_hit = matches!(observation, Observation::Hit { .. });
        match observation {
            Observation::Request(_) | Observation::Gateway(_) if is_stopped => {}
            Observation::Request(ref mut record) => {
                // Such a refusal was for the recorded config's budget.
                if matches!(record.refused, Some(Fault::Tokens | Fault::Cost)) {
                    let ours = self.pipeline.thresholds(cgroup).spend_ceiling;
                    record.refused = ours.reached_by(ours.spent);
                }
                let hit =
                    gateway::request_hit(&mut sandbox.requests, &sandbox.profile, record, time);
                hit.into_iter().chain([observation]).for_each(|it| self.observe(time, cgroup, it));
            }
            // A hit on a request is dropped here, since the request's own record follows.
            Observation::Hit { event, .. } if event.subject.is_from_gateway() => {
                let hit = gateway::tls_name_hit(&sandbox.profile, event).filter(|_| !is_stopped);
                hit.into_iter().for_each(|hit| self.observe(time, cgroup, hit));
            }
            Observation::Did { event, .. } | Observation::Hit { event, .. } => {
                if sandbox.events.is_new(time, &event, is_hit) {
                    self.evaluate(time, cgroup, event);
                }
            }
            // These counts are for a rule of the recorded config, not the replayed one.
            Observation::UnsentHits { .. } => {}
            Observation::Passed { signal, value, .. } => {
                let ours = self.pipeline.thresholds(cgroup);
                let ceiling =
                    if signal == Signal::Tasks { ours.task_ceiling } else { ours.byte_ceiling };
                if !is_stopped && ceiling.is_some_and(|ceiling| value > ceiling) {
                    self.observe(time, cgroup, observation);
                }
            }
            Observation::Found(state) => {
                let before = std::mem::replace(&mut sandbox.recorded, state);
                if !is_stopped {
                    self.observe(time, cgroup, observation);
                } else if (before, state) == (RunState::Paused, RunState::Running) {
                    self.resume(time, cgroup);
                }
            }
            Observation::Sampled(sample) => {
                let sample = self.prepare(time, cgroup, *sample);
                self.observe(time, cgroup, Observation::Sampled(sample));
                // This is what makes `resume_after` and `kill_after` come due.
                if self.is_contained(cgroup) {
                    self.observe(time, cgroup, Observation::Found(RunState::Paused));
                }
                for (key, job) in self.pipeline.baselines().training_due() {
                    self.pipeline.baselines().get_mut(&key).install(job.run());
                }
            }
            Observation::Ended(sample) => {
                self.peers.remove(&sandbox.name);
                let sample = self.prepare(time, cgroup, *sample);
                self.observe(time, cgroup, Observation::Ended(sample));
                let ended = self.sandboxes.remove(&cgroup);
                self.count(ended);
            }
            Observation::Flow(_)
            | Observation::Lookup(_)
            | Observation::Gap(_)
            | Observation::Exfiltrated { .. }
                if is_stopped => {}
            observation => self.observe(time, cgroup, observation),
        }
    }

    fn is_contained(&self, cgroup: CgroupId) -> bool {
        self.pipeline.breaker(cgroup).is_some_and(|breaker| breaker.trip().is_some())
    }

    /// Whether this config would have kept the sandbox from doing what the recording goes on to show.
    fn is_stopped(&self, cgroup: CgroupId) -> bool {
        self.is_contained(cgroup)
            || self.sandboxes.get(&cgroup).is_some_and(|sandbox| sandbox.is_killed)
    }

    fn resume(&mut self, time: Moment, cgroup: CgroupId) {
        let order = Order::own(Action::Resume, "it was resumed in the recording", None, time);
        self.pipeline.ask(cgroup, order, ResumeOptions::default());
        self.follow_effects(time);
    }

    /// Evaluates the syscalls that a sample only counts, and gives the sample as this config would have had it.
    fn prepare(&mut self, time: Moment, cgroup: CgroupId, sample: Sample) -> Box<Sample> {
        if let Some(Sandbox { events, profile, .. }) = self.sandboxes.get_mut(&cgroup) {
            events.forget_old(time);
            for event in events.take_counted_calls(&sample, profile) {
                self.evaluate(time, cgroup, event);
            }
        }
        let is_reported = self.sandboxes.get(&cgroup).is_some_and(|sandbox| sandbox.is_reported);
        let seconds = if is_reported { sample.span.as_secs_f64() } else { 0.0 };
        if self.is_stopped(cgroup) {
            self.summary.skipped_seconds += seconds;
            // With no span it only moves the totals on, so that a resume is not charged with the time between.
            return Box::new(Sample { resources: sample.resources, ..Sample::default() });
        }
        self.summary.sandbox_seconds += seconds;
        Box::new(Sample { cut: false, ..sample })
    }

    fn evaluate(&mut self, time: Moment, cgroup: CgroupId, event: Event) {
        if !self.is_stopped(cgroup) {
            self.observe(time, cgroup, Observation::Did { event, evaluated: false });
        }
    }

    fn observe(&mut self, time: Moment, cgroup: CgroupId, observation: Observation) {
        self.pipeline.observe(time, cgroup, observation);
        self.follow_effects(time);
    }

    fn follow_effects(&mut self, now: Moment) {
        let mut effects = self.pipeline.effects();
        while !effects.is_empty() {
            for effect in effects {
                match effect {
                    Effect::Record { sandbox: Some(sandbox), .. }
                        if !self.filter.takes(&sandbox) => {}
                    Effect::Record { time, sandbox, body } => {
                        self.summary.count(&body);
                        self.entries.push(Entry { time: self.header.time_of(time), sandbox, body });
                    }
                    Effect::Act { cgroup, action, .. } => self.act(now, cgroup, action),
                    Effect::EndCommand { cgroup, .. } => {
                        self.pipeline.command_ended(now, cgroup, Ok(()))
                    }
                    Effect::Release(cgroup) => {
                        self.sandboxes.entry(cgroup).and_modify(|it| it.requests.reset_counts());
                    }
                    Effect::Cut(_) | Effect::Reply(..) => {}
                }
            }
            effects = self.pipeline.effects();
        }
    }

    fn act(&mut self, now: Moment, cgroup: CgroupId, action: Action) {
        let state = match action {
            Action::Pause => RunState::Paused,
            Action::Resume | Action::EndCommand => RunState::Running,
            Action::Kill => RunState::Stopped,
        };
        self.sandboxes
            .entry(cgroup)
            .and_modify(|sandbox| sandbox.is_killed |= action == Action::Kill);
        let (outcome, means) = (Outcome::Done, Some(Means::Engine));
        let report = Report { outcome, means, error: None, state, paused_by_other: false };
        self.pipeline.finish(now, cgroup, report);
    }
}
