//! Why a baseline is not learning, and the records that say so.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::json;

use crate::detect::learned::{Baseline, BaselineKey, ThingKind, Warmth};
use crate::model::{DaemonRecord, Moment, text};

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
        /// A sandbox is paused or contained, and no other works.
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
            Self::Paused => "its sandboxes are paused or idle",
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
pub struct LearningProgress {
    /// For each rule, limit or guard that has lately warned, when it first and last did.
    warnings: BTreeMap<String, (Moment, Moment)>,
    stalled: Option<Stalled>,
    /// When each reason was last logged.
    logged: BTreeMap<Stall, Moment>,
    /// The novelty sets that have been logged as full.
    full: BTreeSet<ThingKind>,
}

impl LearningProgress {
    /// Notes a warning from `rule`, and returns the time since the first warning of the current series.
    pub fn warn(&mut self, rule: &str, now: Moment) -> Duration {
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

    /// Notes why a sample was not learned from, or `None` if it was. Returns the record for a stall that has lasted.
    pub fn note_sample(
        &mut self,
        reason: Option<Stall>,
        key: &BaselineKey,
        warmth: Warmth,
        now: Moment,
    ) -> Option<DaemonRecord> {
        // A warm baseline loses nothing by a pause or a hold, which end by themselves or have alerts of their own.
        if warmth.is_warm() && matches!(reason, Some(Stall::Paused | Stall::Held)) {
            return None;
        }
        self.note(reason, now);
        let span = warmth.needed.clamp(LOG_AFTER.0, LOG_AFTER.1);
        let stall = self.take_unlogged(span, now)?;
        let (span, reason) = (text::span(span), stall.reason());
        let mut message = format!("the baseline {key} has learned nothing for {span}, as {reason}");
        if !warmth.is_warm() {
            message += "; until it is warm, only rules, limits and guards raise alerts";
        }
        let details =
            [("baseline".into(), json!(key.to_string())), ("stalled".into(), json!(stall))];
        let details = details.into_iter().collect();
        Some(DaemonRecord { event: "baseline_stalled".into(), message, details })
    }

    /// A record for each of the baseline's novelty sets that has become full since the last call.
    pub fn newly_full(&mut self, key: &BaselineKey, baseline: &Baseline) -> Vec<DaemonRecord> {
        let record = |kind: &ThingKind| {
            let message = format!(
                "the baseline {key} has no room for more things of the kind {kind}, so novelty.{kind} is silent; `sidecar baseline reset` empties it"
            );
            let details =
                [("baseline".into(), json!(key.to_string())), ("full".into(), json!(kind))];
            let details = details.into_iter().collect();
            DaemonRecord { event: "baseline_full".into(), message, details }
        };
        let before = std::mem::replace(&mut self.full, baseline.full_kinds().collect());
        self.full.difference(&before).map(record).collect()
    }
}
