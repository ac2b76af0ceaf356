//! The pipeline's per-sandbox state, and the dispatch of observations.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::dedup::Deduplicator;
use super::events::History;
use super::hosts::Hosts;
use super::ticks::Totals;
use super::{Contained, Effect, Thresholds, Turn};
use crate::breaker::Breaker;
use crate::config::{Profile, Route};
use crate::detect::budget::{Budget, Check};
use crate::detect::learned::{Baseline, BaselineKey, Context, Tracker};
use crate::model::{
    Arrival, Body, CgroupId, Coverage, Description, Level, Metadata, Moment, Observation,
    OnCritical, Phase, Readings, Resources, RunState, Runtime, SandboxRecord, SandboxRef, Signal,
    Subject,
};
use crate::policy::Evaluator;

pub struct Sandbox {
    pub cgroup: CgroupId,
    pub description: Description,
    pub reference: Arc<SandboxRef>,
    pub profile: Arc<Profile>,
    pub metadata: Metadata,
    pub coverage: Coverage,
    /// The last message logged about rules that cannot apply or cannot deny.
    pub shortfalls_logged: String,
    pub state: RunState,
    /// Set while the sandbox's final sample is processed, when there is nothing left to contain.
    pub has_ended: bool,
    /// Whether a later run has begun, whose breaker alone says if the sandbox is contained.
    pub is_superseded: bool,
    pub breaker: Breaker,
    pub budget: Budget,
    pub key: BaselineKey,
    pub tracker: Tracker,
    pub evaluator: Option<Evaluator>,
    pub history: History,
    pub dedup: Deduplicator,
    pub totals: Totals,
    pub hosts: Hosts,
    pub readings: Readings,
    pub resources: Resources,
    pub alerts: BTreeMap<Level, u64>,
    /// The running time left until the baseline may learn from this sandbox again.
    pub suspect_for: Duration,
    /// Whether the last observation raised a rule alert, which may be about the event that is waiting to be learned.
    pub has_just_warned: bool,
    /// Whether anything above `info` has been found since the last sample.
    pub troubled: bool,
    /// The running time left for each muted rule, whose findings are only `info`. The key `None` mutes all rates.
    pub muted: BTreeMap<Option<String>, Duration>,
    /// For how many consecutive samples the kernel has had the network cut while the breaker was not open.
    pub stray_cuts: u32,
    /// Whether a critical rate alert did not trip the breaker because the baseline is disarmed.
    pub spared: bool,
    /// When a dry run last logged what it would have done.
    pub last_dry_run: Option<Moment>,
}

fn reference(description: &Description, profile: &Profile) -> Arc<SandboxRef> {
    Arc::new(SandboxRef::to(description, &profile.name))
}

/// One image uses other amounts of memory, tasks and CPU under gVisor, so it has another baseline there.
pub fn baseline_image(description: &Description) -> String {
    match description.runtime {
        Some(Runtime::Gvisor) => format!("gvisor/{}", description.image),
        _ => description.image.clone(),
    }
}

impl Sandbox {
    pub fn new(
        cgroup: CgroupId,
        arrival: &Arrival,
        profile: Arc<Profile>,
        key: BaselineKey,
        breaker: Breaker,
    ) -> Self {
        Self {
            cgroup,
            description: arrival.description.clone(),
            reference: reference(&arrival.description, &profile),
            profile,
            metadata: Metadata::default(),
            coverage: arrival.coverage.clone(),
            shortfalls_logged: String::new(),
            state: RunState::Running,
            has_ended: false,
            is_superseded: false,
            breaker,
            budget: Budget::with_age(arrival.age),
            key,
            tracker: Tracker::new(),
            evaluator: None,
            history: History::default(),
            dedup: Deduplicator::default(),
            totals: Totals::default(),
            hosts: Hosts::default(),
            readings: Readings::default(),
            resources: Resources::default(),
            alerts: BTreeMap::new(),
            suspect_for: Duration::ZERO,
            has_just_warned: false,
            troubled: false,
            muted: BTreeMap::new(),
            stray_cuts: 0,
            spared: false,
            last_dry_run: None,
        }
    }

    pub fn contained(&self) -> Option<Contained> {
        let trip = self.breaker.trip().filter(|_| !self.is_superseded)?.clone();
        let route = Some(Route::to(&self.description, &self.profile));
        Some(Contained { sandbox: (*self.reference).clone(), trip, route })
    }

    /// Resets the detectors. Each reports an episode only once, so one that was not acted on would never alert again.
    pub fn reset_detectors(&mut self) {
        self.tracker.resumed();
        self.budget.renew_allowances();
    }

    pub fn context(&self) -> Context {
        let is_held = self.has_just_warned || !self.suspect_for.is_zero();
        Context { alerting: is_held || self.breaker.trip().is_some() }
    }

    pub fn thresholds(&self) -> Thresholds {
        let is_muted = |name: &str| self.muted.keys().any(|muted| muted.as_deref() == Some(name));
        let rules = self.profile.rules.iter().enumerate();
        let tasks = self.budget.task_ceiling(&self.profile, &self.resources.room);
        let bytes = self
            .budget
            .bytes_left(&self.profile)
            .map(|left| left.saturating_add(self.totals.of(Signal::BytesOut)));
        Thresholds {
            muted: rules
                .fold(0, |mask, (number, rule)| mask | u64::from(is_muted(&rule.name)) << number),
            may_send_credentials: is_muted(super::credentials::EXFILTRATION),
            task_ceiling: Some(tasks).filter(|&tasks| {
                tasks != u64::MAX
                    && self.coverage.is_in_kernel()
                    && !is_muted(Check::Tasks.name())
                    && !is_muted(Check::TaskGuard.name())
            }),
            byte_ceiling: bytes.filter(|_| !is_muted(Check::BytesSent.name())),
        }
    }
}

impl Turn<'_> {
    pub fn take(&mut self, observation: Observation) {
        if !matches!(observation, Observation::Hit { .. }) {
            self.learn_last_event();
            self.sandbox.has_just_warned = false;
        }
        if let Observation::Did { event, .. } = &observation
            && let Subject::Destination { endpoint, .. } = &event.subject
        {
            self.sandbox.hosts.connect(endpoint);
        }
        match observation {
            Observation::Started(_) => {
                let coverage = self.sandbox.coverage.clone();
                let (totals, syscalls) = Default::default();
                self.record(Body::Sandbox(SandboxRecord {
                    event: Phase::Started,
                    coverage,
                    totals,
                    syscalls,
                    opens: None,
                }));
                self.log_shortfalls();
            }
            Observation::Covered(coverage) => self.change_coverage(coverage),
            Observation::Renamed(description) => {
                self.sandbox.description = *description;
                self.match_profile();
            }
            Observation::Placed(metadata) => self.sandbox.metadata = metadata,
            Observation::Did { event, evaluated } => self.did(event, evaluated),
            Observation::Hit { event, rules, enforcement } => self.hit(&event, &rules, enforcement),
            Observation::UnsentHits { rule, count } => self.unsent_hits(&rule, count),
            Observation::Passed { signal, value, process } => self.passed(signal, value, process),
            Observation::Exfiltrated { event, file, critical } => {
                self.exfiltrated(&event, file, critical)
            }
            Observation::Flow(flow) => self.record(Body::Connect(*flow)),
            Observation::Carried(hosts) => {
                hosts.iter().for_each(|host| self.sandbox.hosts.carry(host))
            }
            Observation::Lookup(lookup) => self.record(Body::Dns(*lookup)),
            Observation::Gap(gap) => self.record(Body::Gap(gap)),
            Observation::Sampled(sample) => self.sampled(&sample),
            Observation::Stopping => self.sandbox.breaker.allow_stop(self.now),
            Observation::Found(state) => {
                self.sandbox.state = state;
                self.sandbox.breaker.see(state, &self.sandbox.profile, self.now);
            }
            Observation::Ended(sample) => {
                self.sandbox.has_ended = true;
                self.sampled(&sample);
                let (sandbox, baseline) = self.learning();
                let context = sandbox.context();
                baseline.ended(&mut sandbox.tracker, context);
                self.flush_alerts(true);
                self.sandbox.breaker.abandon(self.now);
                self.follow_breaker();
                self.record(Body::Sandbox(self.sandbox.totals.record()));
            }
        }
    }

    pub fn match_profile(&mut self) {
        let sandbox = &mut *self.sandbox;
        let Some(profile) = self.shared.rulebook.profile_for(&sandbox.description) else { return };
        let key = self.shared.baselines.key_for(&profile, &baseline_image(&sandbox.description));
        if key != sandbox.key {
            (sandbox.key, sandbox.tracker) = (key, Tracker::new());
        }
        if profile.rules != sandbox.profile.rules {
            sandbox.evaluator = None;
            sandbox.tracker.forget_offences();
        }
        if sandbox.profile.on_critical == OnCritical::None
            && profile.on_critical != OnCritical::None
        {
            sandbox.reset_detectors();
        }
        sandbox.reference = reference(&sandbox.description, &profile);
        sandbox.profile = profile;
        self.log_shortfalls();
    }

    pub fn record(&mut self, body: Body) {
        self.record_at(self.now, body);
    }

    pub fn record_at(&mut self, time: Moment, body: Body) {
        self.shared.effects.push(Effect::Record {
            time,
            sandbox: Some(self.sandbox.reference.clone()),
            body,
        });
    }

    /// The sandbox, and its baseline.
    pub fn learning(&mut self) -> (&mut Sandbox, &mut Baseline) {
        let baseline = self.shared.baselines.get_mut(&self.sandbox.key);
        (self.sandbox, baseline)
    }
}
