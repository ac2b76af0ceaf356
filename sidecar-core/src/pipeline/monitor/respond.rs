//! From a sandbox's findings to its alerts, and from its breaker to effects.

use super::{Monitor, ResumeOptions, Shared};
use crate::breaker::{BreakerEffect, Order};
use crate::dedup::Alert;
use crate::model::{
    Action, Body, Cause, DaemonRecord, Finding, Level, Moment, Outcome, Report, text,
};
use crate::pipeline::outbox::Effect;

impl Monitor {
    /// Mutes, deduplicates and logs a finding, and trips the breaker for a critical one.
    pub(super) fn raise(&mut self, mut finding: Finding, now: Moment, shared: &mut Shared) {
        let breaker = self.containment.readiness(&self.sandbox);
        if self.mutes.covers(&finding.cause) || self.alerts.is_in_flight_change(&finding, breaker) {
            finding.level = Level::Info;
        }
        if finding.level > Level::Info {
            self.containment.note_trouble();
            self.keep_out_of_baseline(&finding, now, shared);
        }
        self.hosts.name_busiest(&mut finding);
        let due = self.alerts.push(finding, breaker, now);
        self.log_delayed(due.earlier, shared);
        let Some(alert) = due.current else { return };
        if alert.finding.level == Level::Critical {
            let brake = &mut shared.baselines.entry(&self.sandbox.baseline).brake;
            self.containment.respond(
                alert,
                &self.sandbox,
                brake,
                &mut self.log,
                &mut shared.outbox,
            );
        } else {
            self.log.alert(alert, None, &self.sandbox, &mut shared.outbox);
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
                    shared.outbox.push(Effect::Cut(cgroup));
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
                    shared.outbox.respond(now, &self.sandbox.reference, response, request);
                }
                BreakerEffect::Escaped => {
                    let outbox = &mut shared.outbox;
                    self.containment.contain_again(now, &self.sandbox, &mut self.log, outbox);
                    self.follow_breaker(now, shared);
                }
            }
        }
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
        if order.action == Action::Resume {
            self.settle_last_event(shared);
            self.apply_resume_options(options, &order, shared);
        }
        self.containment.breaker.ask(order, now);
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
