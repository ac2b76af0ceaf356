//! From a sandbox's observations to its detectors' inputs and findings.

use super::{Monitor, Shared};
use crate::commands::CommandEvent;
use crate::detect::learned::{Learning, Warmth};
use crate::detect::{Context, Hit, Input};
use crate::model::{
    Arrival, Body, Enforcement, Event, Finding, GapRecord, Moment, Observation, Phase,
    ProcessEvent, RunState, RuntimeProperties, Sample, SandboxRecord, Signal, SnapshotState,
    Subject, Tick,
};
use crate::pipeline::outbox::Effect;
use crate::pipeline::progress::Stall;
use crate::pipeline::sandbox::Sandbox;
use crate::pipeline::{coverage, matching};

impl Monitor {
    pub fn observe(&mut self, mut observation: Observation, now: Moment, shared: &mut Shared) {
        if let Observation::Sampled(sample) | Observation::Ended(sample) = &mut observation {
            self.reach.complete(sample);
        }
        // A change to a file is reported between its event and the hits on that.
        let may_concern_last_event = match &observation {
            Observation::Hit { event, .. } => !event.subject.is_from_gateway(),
            other => matches!(other, Observation::Process(ProcessEvent::Changed { .. })),
        };
        if !may_concern_last_event {
            self.settle_last_event(shared);
            self.learning_break.event_settled();
        }
        match observation {
            Observation::Started(arrival) => self.start(&arrival, now, shared),
            Observation::Renamed(description) => {
                self.sandbox.description = *description;
                self.match_profile(now, shared);
            }
            Observation::Placed(metadata) => self.sandbox.metadata = metadata,
            Observation::Covered(coverage) if coverage == self.sandbox.coverage => {}
            Observation::Covered(coverage) => {
                let change = coverage::change_record(&self.sandbox.reference.name, &coverage);
                self.record(Body::Daemon(change), now, shared);
                self.sandbox.coverage = coverage;
                self.log.shortfalls(now, &self.sandbox, &mut shared.outbox);
            }
            Observation::Did { event, evaluated } => self.event(event, evaluated, now, shared),
            Observation::Process(event) => self.process(event, now, shared),
            Observation::Hit { event, rules, enforcement } => {
                self.hit(&event, &rules, enforcement, now, shared)
            }
            Observation::UnsentHits { rule, count } => {
                self.detect(Input::UnsentHits { rule: &rule, count }, now, shared);
            }
            Observation::Passed { signal, value, process } => {
                let input = Input::CeilingPassed { signal, value, process: process.as_ref() };
                self.detect(input, now, shared);
            }
            Observation::Exfiltrated { event, file, critical } => {
                let input = Input::Exfiltrated { event: &event, file: &file, critical };
                self.detect(input, now, shared);
            }
            Observation::Flow(flow) => {
                if flow.has_failed() {
                    self.reach.fail();
                }
                self.detect(Input::Flow(&flow), now, shared);
                self.record(Body::Connect(*flow), now, shared);
            }
            Observation::Carried(hosts) => {
                for host in &hosts {
                    self.hosts.carry(host);
                    self.detect(Input::Carried(host), now, shared);
                }
            }
            Observation::Request(mut request) => {
                let process = request.process.as_ref();
                request.command = process.and_then(|it| self.commands.number_of(it.pid));
                self.usage.add_request(&request);
                let findings = self.find(Input::Request(&request), now, shared);
                self.record(Body::Request(request), now, shared);
                findings.into_iter().for_each(|finding| self.raise(finding, now, shared));
            }
            Observation::Gateway(event) => self.detect(Input::Gateway(&event), now, shared),
            Observation::Snapshot(snapshot) => {
                self.detect(Input::Snapshot(&snapshot), now, shared);
                if snapshot.state != SnapshotState::Saving && !snapshot.inherited {
                    self.record(Body::Snapshot(snapshot), now, shared);
                }
            }
            Observation::Lookup(lookup) => self.record(Body::Dns(*lookup), now, shared),
            Observation::Gap(gap) => self.record(Body::Gap(gap), now, shared),
            Observation::Sampled(sample) => self.sample(&sample, now, shared),
            Observation::Stopping => self.containment.breaker.allow_stop(now),
            Observation::Found(state) => {
                self.sandbox.state = state;
                self.containment.breaker.observe(state, &self.sandbox.profile, now);
            }
            Observation::Ended(sample) => self.end(&sample, now, shared),
        }
    }

    /// Gives `input` to every detector, and raises what they find.
    fn detect(&mut self, input: Input<'_>, now: Moment, shared: &mut Shared) {
        for finding in self.find(input, now, shared) {
            self.raise(finding, now, shared);
        }
    }

    fn find(&mut self, input: Input<'_>, now: Moment, shared: &mut Shared) -> Vec<Finding> {
        let is_suspended = self.learning_break.is_active() || self.containment.is_open();
        let mut context = Context {
            now,
            profile: &self.sandbox.profile,
            coverage: &self.sandbox.coverage,
            runtime: RuntimeProperties::of(self.sandbox.description.runtime),
            metadata: &self.sandbox.metadata,
            resources: self.usage.resources(),
            has_ended: self.sandbox.has_ended,
            baseline: shared.baselines.get_mut(&self.sandbox.baseline),
            learning: if is_suspended { Learning::Suspended } else { Learning::Allowed },
            rulebook: &shared.rulebook,
            recent: self.alerts.recent(),
        };
        self.detectors.iter_mut().flat_map(|one| one.observe(input, &mut context)).collect()
    }

    fn start(&mut self, arrival: &Arrival, now: Moment, shared: &mut Shared) {
        self.detectors.iter_mut().for_each(|detector| detector.started(arrival));
        let record = SandboxRecord {
            event: Phase::Started,
            coverage: self.sandbox.coverage.clone(),
            totals: Default::default(),
            syscalls: Default::default(),
            opens: None,
            spend: None,
        };
        self.record(Body::Sandbox(record), now, shared);
        self.log.shortfalls(now, &self.sandbox, &mut shared.outbox);
    }

    fn end(&mut self, sample: &Sample, now: Moment, shared: &mut Shared) {
        self.sandbox.has_ended = true;
        self.sample(sample, now, shared);
        self.detect(Input::Ended, now, shared);
        self.flush_alerts(now, shared);
        self.containment.breaker.abandon(now);
        self.follow_breaker(now, shared);
        self.record(Body::Sandbox(self.usage.final_record()), now, shared);
    }

    fn process(&mut self, event: ProcessEvent, now: Moment, shared: &mut Shared) {
        let child = if let ProcessEvent::Forked { pid, .. } = event { Some(pid) } else { None };
        if let ProcessEvent::Exited { pid, .. } = event {
            let denials = self.alerts.take_at_exit(pid);
            self.log_delayed(denials, shared);
        }
        let events = self.commands.observe(event, &self.sandbox.metadata.health_checks, now);
        if let Some(pid) = child.filter(|&pid| self.commands.is_ended(pid)) {
            self.ender.end_straggler(pid, &self.sandbox, &mut shared.outbox);
        }
        self.follow_commands(events, now, shared);
    }

    /// Ends the commands that are over though no event says so, which at the sandbox's end are all of them.
    fn settle_commands(&mut self, now: Moment, shared: &mut Shared) {
        let Sandbox { has_ended, metadata, .. } = &self.sandbox;
        let events = self.commands.settle(*has_ended, &metadata.health_checks, now);
        self.follow_commands(events, now, shared);
        let count = self.commands.take_dropped();
        if count > 0 {
            let message = "the sandbox has more live processes or commands than are followed, so some have no `command` record of their own".into();
            let gap = GapRecord { lost: "commands".into(), count: Some(count), message };
            self.record(Body::Gap(gap), now, shared);
        }
    }

    fn follow_commands(&mut self, events: Vec<CommandEvent>, now: Moment, shared: &mut Shared) {
        for event in events {
            let findings = self.find(Input::Command(&event), now, shared);
            if let CommandEvent::Ended(run) = event {
                self.mutes.command_ended(run.record.number);
                self.record(Body::Command(Box::new(run.record)), run.ended, shared);
            }
            findings.into_iter().for_each(|finding| self.raise(finding, now, shared));
        }
    }

    fn event(&mut self, mut event: Event, evaluated: bool, now: Moment, shared: &mut Shared) {
        if let Subject::Destination { endpoint, .. } = &event.subject {
            self.hosts.connect(endpoint, event.process.as_ref());
            self.reach.connect(endpoint);
        }
        self.commands.network(&event);
        self.log.event(&event, now, &self.sandbox, &mut shared.outbox);
        if !evaluated {
            self.log.enrich(&mut event.process);
            let evaluator = self.evaluator.get_or_insert_default();
            let fired = matching::evaluate(evaluator, &event, &self.sandbox, &shared.rulebook, now);
            if !fired.is_empty() {
                let profile = self.sandbox.profile.clone();
                let rules = fired.into_iter().map(|index| &profile.rules[index]).collect();
                let hit = Hit::new(&event, rules, Enforcement::Reported);
                self.detect(Input::Hit(&hit), now, shared);
            }
        }
        self.detect(Input::Event { event: &event, evaluated }, now, shared);
        self.unsettled = Some((now, event));
    }

    fn hit(
        &mut self,
        event: &Event,
        names: &[String],
        enforcement: Enforcement,
        now: Moment,
        shared: &mut Shared,
    ) {
        self.log.remember_open(event, now);
        let profile = self.sandbox.profile.clone();
        let reviewed = matching::review_hit(event, names, &profile, &self.sandbox.metadata);
        if reviewed.was_stopped_wrongly && !self.containment.is_open() {
            shared.outbox.push(Effect::Release(self.sandbox.cgroup));
        }
        self.detect(Input::Hit(&Hit::new(event, reviewed.rules, enforcement)), now, shared);
    }

    /// Tells the detectors that no more hits will come for the last event.
    pub fn settle_last_event(&mut self, shared: &mut Shared) {
        let Some((time, event)) = self.unsettled.take() else { return };
        for mut finding in self.find(Input::SettledEvent(&event), time, shared) {
            self.log.enrich(&mut finding.evidence.process);
            self.raise(finding, time, shared);
        }
    }

    fn sample(&mut self, sample: &Sample, now: Moment, shared: &mut Shared) {
        self.settle_commands(now, shared);
        let Some(tick) = self.usage.add_sample(sample, &self.sandbox) else { return };
        for &(call, _) in &sample.calls {
            self.detect(Input::Syscall(call), now, shared);
        }
        let before = self.warmth(shared);
        if self.sandbox.has_ended && !self.containment.is_open() {
            self.detect(Input::FinalTick(&tick), now, shared);
        }
        let is_empty = self.sandbox.state == RunState::Stopped && sample.calls.is_empty();
        if !self.is_paused_or_contained() && !is_empty {
            self.last_ran = now;
            self.tick(&tick, now, shared);
        }
        self.log_learning_progress(before, now, shared);
        let due = self.alerts.take_due(now);
        self.log_delayed(due, shared);
        if self.containment.is_cut_in_error(sample.cut, &self.sandbox) {
            shared.outbox.push(Effect::Release(self.sandbox.cgroup));
            let message = "the kernel held the sandbox for a start that its engine did not describe, or for an act that raised no critical alert, so it was released".into();
            let gap = GapRecord { lost: "events".into(), count: None, message };
            self.record(Body::Gap(gap), now, shared);
        }
    }

    /// Evaluates a stretch of running time, and moves on everything that counts in running time.
    fn tick(&mut self, tick: &Tick, now: Moment, shared: &mut Shared) {
        let brake = &shared.baselines.entry(&self.sandbox.baseline).brake;
        if self.containment.take_brake_release(brake, now) {
            self.rearm_detectors();
        }
        let findings = self.find(Input::Tick(tick), now, shared);
        // Before the findings are raised, so that a hold that they start has its full length.
        self.learning_break.advance(tick.span);
        if self.mutes.advance(tick.span) {
            self.rearm_detectors();
        }
        for finding in findings {
            self.raise(finding, now, shared);
        }
        self.hosts.fade(tick.span);
        self.containment.advance(tick.span, &self.sandbox);
    }

    fn is_paused_or_contained(&self) -> bool {
        self.sandbox.state == RunState::Paused || self.containment.is_open()
    }

    fn warmth(&self, shared: &mut Shared) -> Warmth {
        shared.baselines.get_mut(&self.sandbox.baseline).warmth(&self.sandbox.profile.baseline)
    }

    /// Logs a baseline that is stalled or full. `before` is its warmth before the last sample.
    fn log_learning_progress(&self, before: Warmth, now: Moment, shared: &mut Shared) {
        let (key, warmth) = (&self.sandbox.baseline, self.warmth(shared));
        let stall = if warmth.learned > before.learned { None } else { self.stall(warmth) };
        let entry = shared.baselines.entry(key);
        let stalled = entry.progress.note_sample(stall, key, warmth, now);
        let full = entry.progress.newly_full(key, &entry.baseline);
        for record in stalled.into_iter().chain(full) {
            self.record(Body::Daemon(record), now, shared);
        }
    }

    /// Why the last sample added nothing to the baseline's active time, unless that is no stall.
    fn stall(&self, warmth: Warmth) -> Option<Stall> {
        let readings = self.usage.readings();
        if self.is_paused_or_contained() {
            Some(Stall::Paused)
        } else if self.detector_status().is_anomalous {
            Some(Stall::Alerting)
        } else if self.learning_break.is_active() {
            Some(Stall::Held)
        } else if warmth.is_warm() {
            // A warm baseline learns from calm seconds too.
            None
        } else if readings[Signal::Syscalls].is_some() || readings[Signal::Cpu].is_some() {
            Some(Stall::Idle)
        } else {
            Some(Stall::Unmeasured)
        }
    }
}
