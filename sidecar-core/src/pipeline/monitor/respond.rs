//! From a sandbox's findings to its alerts, and from its breaker to effects.

use super::{CommandChoice, Monitor, ResumeOptions, Shared};
use crate::breaker::{BreakerEffect, Order, Trip};
use crate::commands::Blamed;
use crate::dedup::Alert;
use crate::model::{
    Action, Body, Cause, CommandRecord, DaemonRecord, Delivery, Finding, Level, Moment, OnCritical,
    Outcome, Report, text,
};
use crate::pipeline::blame;
use crate::pipeline::containment::Culprit;
use crate::pipeline::ender::{Afterwards, Ending};
use crate::pipeline::outbox::Effect;

impl Monitor {
    /// Mutes, deduplicates and logs a finding, and trips the breaker for a critical one.
    pub(super) fn raise(&mut self, mut finding: Finding, now: Moment, shared: &mut Shared) {
        let breaker = self.containment.readiness(&self.sandbox);
        let is_killed = finding
            .evidence
            .process
            .as_ref()
            .is_some_and(|it| self.ender.has_killed(it.pid) && self.commands.is_ended(it.pid));
        let is_tail = self.alerts.is_in_flight_change(&finding, breaker)
            || is_killed && matches!(finding.delivery, Delivery::RuleHit { .. });
        if self.mutes.covers(&finding.cause) || is_tail {
            finding.level = Level::Info;
        }
        let mut blamed = None;
        if finding.level > Level::Info {
            blamed = blame::blame(&finding, &self.commands, now);
            if let Some(blamed) = &blamed {
                finding.evidence.command = Some(Box::new(blamed.record.clone()));
            }
            self.containment.note_trouble();
            self.keep_out_of_baseline(&finding, now, shared);
        }
        self.hosts.name_busiest(&mut finding);
        let due = self.alerts.push(finding, breaker, now);
        self.log_delayed(due.earlier, shared);
        let Some(alert) = due.current else { return };
        if alert.finding.level == Level::Critical {
            self.respond(alert, blamed, shared);
        } else {
            self.log.alert(alert, None, &self.sandbox, &mut shared.outbox);
        }
    }

    fn respond(&mut self, alert: Alert, blamed: Option<Blamed>, shared: &mut Shared) {
        let ends = self.sandbox.profile.on_critical == OnCritical::EndCommand
            && !self.ender.has_ended_many(alert.time);
        let command = blame::tripped_command(&alert.finding, blamed.as_ref());
        let to_end = blamed.filter(|blamed| ends && blamed.is_separate).map(|it| it.record.number);
        let culprit = Culprit { command, can_be_ended: to_end.is_some() };
        let (brake, outbox) =
            (&mut shared.baselines.entry(&self.sandbox.baseline).brake, &mut shared.outbox);
        let ending =
            self.containment.respond((alert, culprit), &self.sandbox, brake, &mut self.log, outbox);
        if let Some(((order, trip), number)) = ending.zip(to_end) {
            let ending = Ending { order, trip, afterwards: Afterwards::RunOn };
            self.ender.end(number, ending, &mut self.commands, &self.sandbox, outbox);
        }
    }

    /// Takes the outcome of ending a command.
    pub fn command_ended(&mut self, result: Result<(), String>, now: Moment, shared: &mut Shared) {
        let Some(Ending { order, trip, afterwards }) = self.ender.finish() else { return };
        let (alert, since, request) = (order.alert.unwrap_or_default(), order.since, order.request);
        let outcome = if result.is_ok() { Outcome::Done } else { Outcome::Failed };
        let response = order.response(now, outcome, None, result.clone().err());
        shared.outbox.respond(now, &self.sandbox.reference, response, request);
        match (afterwards, result) {
            (Afterwards::StayPaused, _) => {}
            (Afterwards::RunOn, Ok(())) if self.containment.is_open() => {}
            (Afterwards::RunOn, Ok(())) => {
                self.flush_alerts(now, shared);
                self.rearm_detectors();
                self.evaluator.iter().for_each(|evaluator| evaluator.reset_counts());
                shared.outbox.push(Effect::Release(self.sandbox.cgroup));
            }
            (Afterwards::RunOn, Err(_)) => self.containment.breaker.open(trip, alert, since, now),
            (Afterwards::Resume(order), Ok(())) => self.containment.breaker.ask(order, now),
            (Afterwards::Resume(order), Err(why)) => {
                self.refuse(
                    &order,
                    &format!("stays paused, since its command could not be ended: {why}"),
                    shared,
                );
            }
        }
    }

    fn refuse(&self, order: &Order, why: &str, shared: &mut Shared) {
        if let Some(request) = order.request {
            let refusal = format!("{} {why}", self.sandbox.reference.name);
            shared.outbox.push(Effect::Reply(request, Err(refusal)));
        }
    }

    fn keep_out_of_baseline(&mut self, finding: &Finding, now: Moment, shared: &mut Shared) {
        // The detectors of signals keep their own episodes out.
        let Cause::Rule { rule } = &finding.cause else { return };
        let (entry, profile) =
            (shared.baselines.entry(&self.sandbox.baseline), &self.sandbox.profile);
        self.learning_break
            .warned(entry.progress.warn(rule, now), entry.baseline.warmth(&profile.baseline));
        self.detectors.iter_mut().for_each(|detector| detector.warned(finding, profile));
    }

    /// Logs all the alerts that wait for deduplication.
    pub fn flush_alerts(&mut self, now: Moment, shared: &mut Shared) {
        let waiting = self.alerts.take_all(now);
        self.log_delayed(waiting, shared);
    }

    /// Logs alerts that have waited. A critical one could not trip the breaker when it came, and must not undo a
    /// later resume.
    pub(super) fn log_delayed(&mut self, alerts: Vec<Alert>, shared: &mut Shared) {
        let why_not =
            self.containment.action(&self.sandbox).err().unwrap_or("nothing more was done");
        for alert in alerts {
            let response = (alert.finding.level == Level::Critical).then_some(why_not);
            self.log.alert(alert, response, &self.sandbox, &mut shared.outbox);
        }
    }

    /// Turns what the breaker wants done into the pipeline's effects.
    pub fn follow_breaker(&mut self, now: Moment, shared: &mut Shared) {
        let cgroup = self.sandbox.cgroup;
        for effect in self.containment.breaker.take_effects() {
            match effect {
                BreakerEffect::Cut => {
                    shared.outbox.tripped.insert(cgroup);
                    if !(self.cuts_after_pause() && self.containment.breaker.is_busy()) {
                        shared.outbox.push(Effect::Cut(cgroup));
                    }
                }
                BreakerEffect::Release => {
                    self.reset_after_resume(now, shared);
                    shared.outbox.push(Effect::Release(cgroup));
                }
                BreakerEffect::Act { action, paused_by } => {
                    shared.outbox.push(Effect::Act { cgroup, action, paused_by });
                }
                BreakerEffect::Refuse(request, why) => {
                    let refusal = format!("{} {why}", self.sandbox.reference.name);
                    shared.outbox.push(Effect::Reply(request, Err(refusal)));
                }
                BreakerEffect::Respond(response, request) => {
                    if response.outcome == Outcome::Failed {
                        self.containment.note_trouble();
                    }
                    if self.cuts_after_pause() {
                        shared.outbox.push(Effect::Cut(cgroup));
                    }
                    shared.outbox.respond(now, &self.sandbox.reference, response, request);
                }
                BreakerEffect::Escaped => {
                    let outbox = &mut shared.outbox;
                    self.containment.contain_again(now, &self.sandbox, &mut self.log, outbox);
                    self.follow_breaker(now, shared);
                }
            }
        }
        match self.containment.breaker.trip() {
            Some(_) => shared.open.insert(cgroup),
            None => shared.open.remove(&cgroup),
        };
    }

    fn cuts_after_pause(&self) -> bool {
        let breaker = &self.containment.breaker;
        breaker.is_tripped() && breaker.trip().is_some_and(|trip| trip.pauses_first)
    }

    fn reset_after_resume(&mut self, now: Moment, shared: &mut Shared) {
        self.flush_alerts(now, shared);
        self.rearm_detectors();
        self.detectors.iter_mut().for_each(|detector| detector.resumed());
        self.learning_break.resumed();
        if let Some(evaluator) = &self.evaluator {
            evaluator.reset_counts();
        }
    }

    /// Takes the outcome of the action under way.
    pub fn finish(&mut self, report: Report, now: Moment) {
        self.sandbox.state = report.state;
        self.containment.breaker.finish(report, now);
    }

    /// Handles an action that a user requested.
    pub fn ask(&mut self, order: Order, options: ResumeOptions, shared: &mut Shared) {
        let now = order.since;
        if order.action == Action::EndCommand {
            return self.end_destructive_command(order, shared);
        }
        if order.action == Action::Resume {
            self.settle_last_event(shared);
        }
        let trip = self.containment.breaker.trip().filter(|_| order.action == Action::Resume);
        let Some(trip) = trip.cloned() else { return self.containment.breaker.ask(order, now) };
        let mut pids = trip.command.iter().flat_map(|command| &command.pids);
        let present = pids.find_map(|&pid| self.commands.of_process(pid, now));
        let present = present.filter(|blamed| blamed.record.ended_for.is_none());
        match (options.command, &trip.command) {
            (None, Some(command)) if command.destructive && present.is_some() => {
                return self.refuse(&order, &command.refusal(&self.sandbox.reference.name), shared);
            }
            (Some(CommandChoice::End), None) if self.commands.has_jobs() => {
                let why = "was not paused for one command, so there is none to end; resume it without --end-command, or kill it";
                return self.refuse(&order, why, shared);
            }
            _ => {}
        }
        self.apply_resume_options(options, &order, shared);
        let is_destructive = trip.command.as_ref().is_some_and(|command| command.destructive);
        if let (Some(CommandChoice::Continue), Some(blamed), Some(cause)) =
            (options.command, &present, &trip.cause)
            && is_destructive
            && options.mute.is_none()
        {
            self.mutes
                .add_for_command((!trip.on_rate).then(|| cause.clone()), blamed.record.number);
        }
        match present.filter(|_| options.command == Some(CommandChoice::End)) {
            Some(blamed) => {
                let ends = Order { action: Action::EndCommand, request: None, ..order.clone() };
                let ending = Ending { order: ends, trip, afterwards: Afterwards::Resume(order) };
                self.ender.end(
                    blamed.record.number,
                    ending,
                    &mut self.commands,
                    &self.sandbox,
                    &mut shared.outbox,
                );
            }
            None => self.containment.breaker.ask(order, now),
        }
    }

    /// The command that would go on deleting or overwriting files if the sandbox were resumed.
    pub fn destructive_command(&self, now: Moment) -> Option<CommandRecord> {
        let tripped = self.containment.breaker.trip().and_then(|trip| trip.command.as_ref());
        let mut pids = tripped.iter().filter(|it| it.destructive).flat_map(|it| &it.pids);
        let tripped = pids.find_map(|&pid| self.commands.of_process(pid, now));
        let commands = tripped.into_iter().chain(self.commands.destroying(self.last_ran));
        commands.map(|blamed| blamed.record).find(|record| record.ended_for.is_none())
    }

    /// Ends that command for an undo, and leaves the sandbox as it is.
    fn end_destructive_command(&mut self, order: Order, shared: &mut Shared) {
        let Some(command) = self.destructive_command(order.since) else {
            return self.refuse(&order, "has no command that is deleting or overwriting", shared);
        };
        let for_undo = || Trip {
            action: Action::Pause,
            cause: Some("undo".into()),
            on_rate: false,
            pauses_first: false,
            reason: "it was deleting or overwriting files, which are being put back".into(),
            means: None,
            command: None,
        };
        let trip = self.containment.breaker.trip().filter(|trip| trip.cause.is_some());
        let trip = trip.cloned().unwrap_or_else(for_undo);
        let ending = Ending { order, trip, afterwards: Afterwards::StayPaused };
        self.ender.end(
            command.number,
            ending,
            &mut self.commands,
            &self.sandbox,
            &mut shared.outbox,
        );
    }

    /// Applies `mute` and `accept` to the finding that tripped the breaker.
    fn apply_resume_options(&mut self, options: ResumeOptions, order: &Order, shared: &mut Shared) {
        let Some(trip) = self.containment.breaker.trip() else { return };
        let by = &order.by;
        let mut log = |event: &str, message| {
            let details = [("by".into(), by.as_str().into())].into_iter().collect();
            let record = DaemonRecord { event: event.into(), message, details };
            shared.outbox.record(order.since, &self.sandbox.reference, Body::Daemon(record));
        };
        if let (Some(span), Some(cause)) = (options.mute, &trip.cause) {
            self.mutes.add((!trip.on_rate).then(|| cause.clone()), span);
            let what = if trip.on_rate { "every rate" } else { cause };
            log("mute", format!("{by} muted {what} for {}", text::span(span)));
        }
        if options.accept {
            let baseline = shared.baselines.get_mut(&self.sandbox.baseline);
            self.detectors.iter_mut().for_each(|detector| detector.accept(baseline));
            log("accept", format!("{by} had the baseline take its behaviour as normal"));
        }
    }
}
