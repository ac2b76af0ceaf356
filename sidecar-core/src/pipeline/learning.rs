//! What a warning keeps out of a baseline, and why a baseline does not learn.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::json;

use super::Turn;
use crate::detect::learned::{Thing, ThingKind};
use crate::model::syscall::Syscall;
use crate::model::{Act, Body, DaemonRecord, Finding, Moment, RunState, Signal, text};

/// For how long after a rule's first warning nothing is learned from the sandboxes that hit it.
const HOLD: Duration = Duration::from_secs(30);
/// The most of a warm-up that such a hold may take.
const MAX_HOLD_SHARE: f64 = 0.25;
/// A warning or a stall that has not recurred for this long counts as new again.
const FORGET_AFTER: Duration = Duration::from_secs(3600);
/// For how long a baseline must have learned nothing for `status` to say why.
const SHOW_AFTER: Duration = Duration::from_secs(5);
/// How long a stall must last to be logged: the warm-up's length, clamped to these bounds.
const LOG_AFTER: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(60));
/// A stall reason expires if no sandbox has reported it for this long.
const REASON_LASTS: Duration = Duration::from_secs(3);

crate::model::named! {
    /// Why a baseline is not learning. If its sandboxes have different reasons, the later variant wins.
    pub enum Stall {
        /// None of its sandboxes is under watch.
        Unused = "unused",
        /// Its sandboxes do no work.
        Idle = "idle",
        /// Its sandboxes are paused or contained.
        Paused = "paused",
        /// Neither the syscalls nor the CPU time of its sandboxes can be read.
        Unmeasured = "unmeasured",
        /// Its sandboxes have just had a new warning, or been resumed.
        Held = "held",
        /// The rates of its sandboxes stand at `warning` or above.
        Alerting = "alerting",
    }
}

impl Stall {
    /// The reason, in a few words.
    pub const fn reason(self) -> &'static str {
        match self {
            Self::Unused => "no sandbox runs",
            Self::Idle => "its sandboxes are idle or make no syscalls",
            Self::Paused => "its sandboxes are paused",
            Self::Unmeasured => "its sandboxes' work cannot be measured",
            Self::Held => "it waits after a new warning or a resume",
            Self::Alerting => "its sandboxes' rates are alerting",
        }
    }
}

struct Stalled {
    since: Moment,
    reason: Stall,
    /// When a sandbox first and last reported `reason`.
    reason_since: Moment,
    confirmed: Moment,
}

/// One baseline's recent warnings and stalls. Not stored.
#[derive(Default)]
pub struct Progress {
    /// For each rule, limit or guard that has lately warned, when it first and last did.
    warnings: BTreeMap<String, (Moment, Moment)>,
    stalled: Option<Stalled>,
    /// When each reason was last logged.
    logged: BTreeMap<Stall, Moment>,
    /// The novelty sets that have been logged as full.
    full: BTreeSet<ThingKind>,
}

impl Progress {
    /// Notes a warning from `rule`, and returns the time since the first warning of the current series.
    fn warn(&mut self, rule: &str, now: Moment) -> Duration {
        self.warnings.retain(|_, (_, last)| now.since(*last) < FORGET_AFTER);
        let (first, last) = self.warnings.entry(rule.into()).or_insert((now, now));
        *last = now;
        now.since(*first)
    }

    /// Records why one sandbox's sample was not learned from, or `None` if it was.
    fn note(&mut self, reason: Option<Stall>, now: Moment) {
        let Some(reason) = reason else {
            self.stalled = None;
            return;
        };
        let fresh = Stalled { since: now, reason, reason_since: now, confirmed: now };
        let stalled = self.stalled.get_or_insert(fresh);
        if reason >= stalled.reason || now.since(stalled.confirmed) > REASON_LASTS {
            if reason != stalled.reason {
                stalled.reason_since = now;
            }
            (stalled.reason, stalled.confirmed) = (reason, now);
        }
    }

    /// Why it is not learning, if it is not.
    pub fn stall(&self, now: Moment) -> Option<Stall> {
        let stalled = self.stalled.as_ref()?;
        (now.since(stalled.since) >= SHOW_AFTER && now.since(stalled.confirmed) <= 2 * REASON_LASTS)
            .then_some(stalled.reason)
    }

    /// The reason that has held for `span`, unless it was logged lately.
    fn take_unlogged(&mut self, span: Duration, now: Moment) -> Option<Stall> {
        let has_lasted = now.since(self.stalled.as_ref()?.reason_since) >= span;
        let reason = self.stall(now).filter(|_| has_lasted)?;
        self.logged.retain(|_, time| now.since(*time) < FORGET_AFTER);
        (!self.logged.contains_key(&reason)).then(|| {
            self.logged.insert(reason, now);
            reason
        })
    }
}

/// What a baseline would learn from the event behind `finding`. `act` is the event type of its rule, if any.
fn offences(finding: &Finding, act: Option<Act>) -> Vec<Thing<'_>> {
    let evidence = &finding.evidence;
    let path = evidence.file.as_ref().map(|file| file.path.as_str());
    let endpoint = evidence.endpoint.as_ref();
    let things = match act {
        Some(Act::Open) => [path.map(Thing::Read), path.map(Thing::Written)],
        Some(Act::Write | Act::Delete) => [path.map(Thing::Written), path.map(Thing::Deleted)],
        Some(Act::Exec) => [path.map(Thing::Program), None],
        Some(Act::Syscall) => {
            [evidence.syscall.as_deref().and_then(Syscall::named).map(Thing::Syscall), None]
        }
        Some(Act::Resolve) => {
            [endpoint.map(|resolver| Thing::Name(resolver.domain.as_deref().unwrap_or(""))), None]
        }
        Some(Act::Listen) => [endpoint.map(Thing::Listener), None],
        Some(Act::Connect) | None => [endpoint.map(Thing::Destination), None],
    };
    things.into_iter().flatten().collect()
}

impl Turn<'_> {
    /// Keeps the event behind a rule, limit or guard alert out of the baseline. Only a new kind of warning
    /// suspends all learning for a while; otherwise a recurring warning would suspend it forever.
    pub fn withhold(&mut self, finding: &Finding) {
        let name = finding.cause.name();
        let age = self.shared.baselines.progress_mut(&self.sandbox.key).warn(name, self.now);
        let (sandbox, baseline) = self.learning();
        let warmth = baseline.warmth(&sandbox.profile.baseline);
        let hold =
            if warmth.is_warm() { HOLD } else { HOLD.min(warmth.needed.mul_f64(MAX_HOLD_SHARE)) };
        sandbox.suspect_for = sandbox.suspect_for.max(hold.saturating_sub(age));
        sandbox.has_just_warned = true;
        let act = sandbox.profile.rules.iter().find(|rule| rule.name == name).map(|rule| rule.act);
        sandbox.tracker.warned(offences(finding, act));
    }

    /// Why the baseline did not learn from the sandbox's last sample. `has_warmed` is whether the sample added
    /// to the active time.
    fn stall(&mut self, has_warmed: bool) -> Option<Stall> {
        let (sandbox, baseline) = self.learning();
        let is_paused = sandbox.state == RunState::Paused || sandbox.breaker.trip().is_some();
        let is_measured = [Signal::Syscalls, Signal::Cpu]
            .into_iter()
            .any(|signal| sandbox.readings[signal].is_some());
        match () {
            () if has_warmed => None,
            () if is_paused => Some(Stall::Paused),
            () if sandbox.tracker.is_alerting() => Some(Stall::Alerting),
            () if sandbox.context().alerting => Some(Stall::Held),
            // A warm baseline learns from calm seconds too.
            () if baseline.warmth(&sandbox.profile.baseline).is_warm() => None,
            () if is_measured => Some(Stall::Idle),
            () => Some(Stall::Unmeasured),
        }
    }

    /// Logs each of the baseline's novelty sets that has just become full.
    pub fn log_full_kinds(&mut self) {
        let key = &self.sandbox.key;
        let full: BTreeSet<_> = self.shared.baselines.get_mut(key).full_kinds().collect();
        let known = &mut self.shared.baselines.progress_mut(key).full;
        for kind in &full - &std::mem::replace(known, full.clone()) {
            let key = self.sandbox.key.to_string();
            let message = format!(
                "the baseline {key} has no room for more things of the kind {kind}, so novelty.{kind} is silent; `sidecar baseline reset` empties it"
            );
            let details = [("baseline".into(), json!(key)), ("full".into(), json!(kind))];
            let (event, details) = ("baseline_full".into(), details.into_iter().collect());
            self.record(Body::Daemon(DaemonRecord { event, message, details }));
        }
    }

    /// Notes whether a sample taught the baseline, and logs a stall that lasts.
    pub fn note_progress(&mut self, has_warmed: bool) {
        let (reason, now) = (self.stall(has_warmed), self.now);
        let (sandbox, baseline) = self.learning();
        let warmth = baseline.warmth(&sandbox.profile.baseline);
        // A warm baseline loses nothing by a pause or a hold, which end by themselves or have alerts of their own.
        if warmth.is_warm() && matches!(reason, Some(Stall::Paused | Stall::Held)) {
            return;
        }
        let (key, span) = (&self.sandbox.key, warmth.needed.clamp(LOG_AFTER.0, LOG_AFTER.1));
        let progress = self.shared.baselines.progress_mut(key);
        progress.note(reason, now);
        let Some(stall) = progress.take_unlogged(span, now) else { return };
        let mut message = format!(
            "the baseline {key} has learned nothing for {}, as {}",
            text::span(span),
            stall.reason()
        );
        if !warmth.is_warm() {
            message += "; until it is warm, only rules, limits and guards raise alerts";
        }
        let details =
            [("baseline".into(), json!(key.to_string())), ("stalled".into(), json!(stall))];
        let (event, details) = ("baseline_stalled".into(), details.into_iter().collect());
        self.record(Body::Daemon(DaemonRecord { event, message, details }));
    }
}
