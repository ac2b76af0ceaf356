//! From findings to alerts, and from critical alerts to the breaker.

use std::time::Duration;

use super::baselines::{BRAKE_TIME, BRAKE_WINDOW, Brake, MAX_TRIPS};
use super::{Effect, ResumeOptions, Turn, wording};
use crate::breaker::{BreakerEffect, Trip};
use crate::model::{
    Action, AlertId, AlertRecord, Body, Cause, DaemonRecord, Evidence, Finding, Level, Moment,
    OnCritical, Outcome, text,
};

/// For how much running time after a resume nothing is learned from a sandbox, which finishes what it was doing and
/// catches up on its timers.
const SUSPECT_AFTER_RESUME: Duration = Duration::from_secs(5);
/// A dry run leaves a runaway running, so the action that it would have taken is logged only this often.
const DRY_RUN_EVERY: Duration = Duration::from_secs(10);

fn mute_key(cause: &Cause) -> Option<String> {
    if let Cause::Rule { rule } = cause { Some(rule.clone()) } else { None }
}

impl Turn<'_> {
    /// Raises a finding that its detector gives only once.
    pub fn raise(&mut self, finding: Finding) {
        let mut finding = self.weigh(finding);
        self.name_host(&mut finding);
        if finding.level == Level::Critical {
            self.flush_alerts(true);
        }
        self.alert(finding, 1, self.now);
    }

    /// Raises a finding that may repeat. Unless it is critical, it is delayed briefly for deduplication.
    pub fn raise_repeatable(&mut self, finding: Finding, count: u64) {
        let finding = self.weigh(finding);
        let critical = finding.level == Level::Critical;
        let trips = critical && !self.shared.dry_run && self.action().is_ok();
        if trips {
            self.flush_alerts(true);
        }
        self.sandbox.dedup.add(finding, count, self.now);
        if let Some((finding, count, _)) =
            critical.then(|| self.sandbox.dedup.take_newest(trips)).flatten()
        {
            self.alert(finding, count, self.now);
        }
    }

    pub fn flush_alerts(&mut self, all: bool) {
        for (finding, count, first) in self.sandbox.dedup.take_due(self.now, all) {
            // A delayed critical finding could not trip the breaker when it came, and must not undo a later resume.
            let note = (finding.level == Level::Critical)
                .then(|| self.action().err().unwrap_or("nothing more was done"));
            self.write(finding, count, first, note);
        }
    }

    fn weigh(&mut self, mut finding: Finding) -> Finding {
        if self.sandbox.muted.contains_key(&mute_key(&finding.cause)) {
            finding.level = Level::Info;
        }
        if finding.level > Level::Info {
            self.sandbox.troubled = true;
            // The rate detectors keep their own episodes out of the baseline.
            if matches!(finding.cause, Cause::Rule { .. }) {
                self.withhold(&finding);
            }
        }
        finding
    }

    /// What a critical alert does to the sandbox now, or why it does nothing.
    fn action(&self) -> Result<Action, &'static str> {
        match self.sandbox.profile.on_critical {
            _ if self.sandbox.breaker.is_tripped() => Err("the sandbox's breaker is open already"),
            _ if self.sandbox.has_ended => Err("the sandbox has ended"),
            OnCritical::None => Err("the sandbox runs on, as its profile only observes"),
            OnCritical::Pause => Ok(Action::Pause),
            OnCritical::Kill => Ok(Action::Kill),
        }
    }

    fn alert(&mut self, finding: Finding, count: u64, time: Moment) {
        if finding.level < Level::Critical {
            self.write(finding, count, time, None);
            return;
        }
        self.shared.tripped.insert(self.sandbox.cgroup);
        let on_rate = matches!(finding.cause, Cause::Signal { .. });
        let action = self.action().and_then(|action| {
            if on_rate { self.pass_brake().map(|()| action) } else { Ok(action) }
        });
        let is_cut = self.sandbox.coverage.is_in_kernel();
        let response = match (action, self.shared.dry_run) {
            (Err(why), _) => why,
            (Ok(Action::Kill), true) => {
                "sidecar would have killed the sandbox, but this is a dry run"
            }
            (Ok(_), true) => "sidecar would have paused the sandbox, but this is a dry run",
            (Ok(Action::Kill), false) if !is_cut => "sidecar is killing the sandbox",
            (Ok(_), false) if !is_cut => "sidecar is pausing the sandbox until `sidecar resume`",
            (Ok(Action::Kill), false) => "sidecar cut the sandbox's network and is killing it",
            (Ok(_), false) => {
                "sidecar cut the sandbox's network and is pausing it until `sidecar resume`"
            }
        };
        let reason = wording::reason(&self.sandbox.reference.name, &finding, count);
        let cause = Some(finding.cause.name().to_owned());
        let alert = self.write(finding, count, time, Some(response));
        let said_lately =
            self.sandbox.last_dry_run.is_some_and(|last| self.now.since(last) < DRY_RUN_EVERY);
        if let (Ok(action), false) = (action, said_lately) {
            self.sandbox.last_dry_run = self.shared.dry_run.then_some(self.now);
            self.sandbox.breaker.open(
                Trip { action, cause, on_rate, reason, means: None },
                alert,
                time,
                self.now,
            );
        }
    }

    fn pass_brake(&mut self) -> Result<(), &'static str> {
        let brake = self.shared.baselines.trip(&self.sandbox.key, self.sandbox.cgroup, self.now);
        if brake == Brake::JustApplied {
            let finding = Finding {
                level: Level::Critical,
                cause: Cause::rule("baseline-brake"),
                seen: format!(
                    "is one of {} sandboxes that the baseline {} tripped within {}",
                    MAX_TRIPS + 1,
                    self.sandbox.key,
                    text::span(BRAKE_WINDOW)
                ),
                expected: "expected one runaway at a time, so the baseline is probably wrong"
                    .into(),
                evidence: Evidence::default(),
            };
            let done = format!(
                "its rates are disarmed for {}, while rules and limits stay armed",
                text::span(BRAKE_TIME)
            );
            self.write(finding, 1, self.now, Some(&done));
        }
        if brake == Brake::Off {
            Ok(())
        } else {
            self.sandbox.spared = true;
            Err("the sandbox runs on, as its baseline is disarmed for tripping too many")
        }
    }

    fn write(
        &mut self,
        finding: Finding,
        count: u64,
        time: Moment,
        response: Option<&str>,
    ) -> AlertId {
        let own_rule = self
            .sandbox
            .profile
            .rules
            .iter()
            .any(|rule| !rule.is_default && rule.name == finding.cause.name());
        if finding.level > Level::Info || own_rule {
            self.write_opens();
        }
        let history = match finding.cause {
            Cause::Signal { signal, .. } => {
                let (sandbox, baseline) = self.learning();
                Some(sandbox.tracker.history(signal, baseline))
            }
            Cause::Rule { .. } => None,
        };
        let message = wording::sentence(
            &wording::reason(&self.sandbox.reference.name, &finding, count),
            &finding,
            response,
        );
        self.shared.last_alert.0 += 1;
        let (id, Finding { level, cause, evidence, .. }) = (self.shared.last_alert, finding);
        *self.sandbox.alerts.entry(level).or_default() += 1;
        self.record_at(
            time,
            Body::Alert(Box::new(AlertRecord {
                id,
                level,
                cause,
                evidence,
                count,
                message,
                history,
            })),
        );
        id
    }

    /// Turns the breaker's steps into effects.
    pub fn follow_breaker(&mut self) {
        let cgroup = self.sandbox.cgroup;
        for step in self.sandbox.breaker.steps() {
            let effect = match step {
                BreakerEffect::Cut => {
                    self.shared.tripped.insert(cgroup);
                    Effect::Cut(cgroup)
                }
                BreakerEffect::Release => {
                    self.reset_after_resume();
                    Effect::Release(cgroup)
                }
                BreakerEffect::Act { action, paused_by } => {
                    Effect::Act { cgroup, action, paused_by }
                }
                BreakerEffect::Refuse(request, why) => {
                    Effect::Reply(request, Err(format!("{} {why}", self.sandbox.reference.name)))
                }
                BreakerEffect::Respond(response, request) => {
                    self.record(Body::Response(response.clone()));
                    self.sandbox.troubled |= response.outcome == Outcome::Failed;
                    let Some(request) = request else { continue };
                    Effect::Reply(request, Ok(response))
                }
                BreakerEffect::Escaped => {
                    self.escaped();
                    continue;
                }
            };
            self.shared.effects.push(effect);
        }
    }

    fn reset_after_resume(&mut self) {
        self.flush_alerts(true);
        let sandbox = &mut *self.sandbox;
        sandbox.reset_detectors();
        sandbox.suspect_for = SUSPECT_AFTER_RESUME;
        sandbox.history.credentials = Default::default();
        sandbox.evaluator.iter().for_each(crate::policy::Evaluator::reset_counts);
    }

    fn escaped(&mut self) {
        let finding = Finding {
            level: Level::Critical,
            cause: Cause::rule("containment-undone"),
            seen: "was unpaused or restarted by someone else while it was contained".into(),
            expected: format!(
                "expected it to stay contained until `sidecar resume {}`",
                self.sandbox.reference.name
            ),
            evidence: Evidence::default(),
        };
        let alert = self.write(finding, 1, self.now, Some("sidecar is containing it again"));
        self.sandbox.breaker.contain_again(alert, self.now);
        self.follow_breaker();
    }

    /// Applies a resume's `mute` and `accept` options to the finding that tripped the breaker.
    pub fn apply_resume_options(&mut self, options: ResumeOptions, by: &str) {
        self.learn_last_event();
        let (sandbox, baseline) = self.learning();
        let Some(trip) = sandbox.breaker.trip() else { return };
        let mut granted = Vec::new();
        if let (Some(span), Some(cause)) = (options.mute, &trip.cause) {
            // A runaway moves many signals at once, and the next alert could blame another.
            sandbox.muted.insert((!trip.on_rate).then(|| cause.clone()), span);
            let what = if trip.on_rate { "every rate" } else { cause };
            granted.push(("mute", format!("{by} muted {what} for {}", text::span(span))));
        }
        if options.accept {
            granted.push(("accept", format!("{by} had the baseline take its behaviour as normal")));
            baseline.accept(&mut sandbox.tracker);
            sandbox.tracker.forget_offences();
        }
        for (event, message) in granted {
            let details = [("by".into(), by.into())].into_iter().collect();
            self.record(Body::Daemon(DaemonRecord { event: event.into(), message, details }));
        }
    }
}
