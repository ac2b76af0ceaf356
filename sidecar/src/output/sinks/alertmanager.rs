//! The alerts that Alertmanager should have now. Its API is stateful, so notices update a set of
//! alerts that is resent regularly.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sidecar_core::model::{Level, SandboxRef};
use sidecar_core::pipeline::Contained;

use super::notice::{Notice, Origin, Topic, clean, is_own};
use crate::output::journal::Checkpoint;

/// How long an alert fires after it was last seen, or its breaker last known to be open.
const LIFETIME: Duration = Duration::from_secs(300);
/// How long a short-lived alert keeps firing, so that someone is notified: twice the usual `group_wait`.
const LINGER: Duration = Duration::from_secs(60);
/// Alertmanager forgets its alerts when it restarts.
const RESEND: Duration = Duration::from_secs(15);
/// A resolved alert is resent for this long, since an Alertmanager with a slow clock sees its end as in the future.
const RESOLVED_FOR: Duration = Duration::from_secs(40);
/// How long the log and the list of open breakers may disagree, as either can come first.
const SETTLE: Duration = Duration::from_secs(2);
/// The most alerts in a request, and the most that are remembered besides those of open breakers.
const BATCH: usize = 64;
const MAX_ALERTS: usize = 1024;

const ALERT: &str = "SandboxAlert";
const PAUSED: &str = "SandboxPaused";
const FAILED: &str = "SandboxActionFailed";

type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Alert {
    labels: Labels,
    summary: String,
    /// Further annotations.
    details: Labels,
    count: u64,
    starts: Timestamp,
    /// When the alert expires. The time counts from delivery, so that the alert is seen after any outage.
    lapses: Option<Timestamp>,
    /// When its sandbox was resumed, killed or removed.
    released: Option<Timestamp>,
    resolved: Option<Timestamp>,
    /// Whether an open breaker keeps it firing.
    held: bool,
    /// When Alertmanager first had it.
    delivered: Option<Timestamp>,
    /// When it was last sent, unless it has changed since.
    #[serde(skip)]
    sent: Option<Timestamp>,
    /// Since when the alert has been `held` although its breaker is not open.
    #[serde(skip)]
    orphaned: Option<Timestamp>,
}

impl Alert {
    fn label(&self, name: &str) -> &str {
        self.labels.get(name).map_or("", String::as_str)
    }

    fn lifetime(&self) -> Duration {
        if self.released.is_some() { LINGER } else { LIFETIME }
    }

    /// Whether it lasts as long as its sandbox is contained.
    fn follows_breaker(&self) -> bool {
        self.released.is_none()
            && (self.label("severity") == "critical" || self.label("alertname") == PAUSED)
    }
}

fn has_passed(span: Duration, since: Timestamp, now: Timestamp) -> bool {
    now.duration_since(since).unsigned_abs() >= span
}

/// Labels are an alert's identity, so they hold nothing that changes, and nothing that a sandbox can choose.
fn labels(
    name: &str,
    severity: &str,
    sandbox: Option<&SandboxRef>,
    cause: (&str, Option<&str>),
) -> Labels {
    let sandbox = sandbox.cloned().unwrap_or_default();
    let pod = sandbox.pod.clone().unwrap_or_default();
    let all = [
        ("alertname", name),
        ("severity", severity),
        ("sandbox", &sandbox.name),
        ("sandbox_id", &sandbox.id),
        ("profile", &sandbox.profile),
        ("image", &sandbox.image),
        ("namespace", &pod.namespace),
        ("pod", &pod.name),
        ("container", &pod.container),
        (cause.0, cause.1.unwrap_or_default()),
    ];
    all.into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| (name.into(), clean(value)))
        .collect()
}

/// The alerts that are firing or have just been resolved, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Board(Vec<Alert>);

impl Board {
    /// The firing alert with these labels, which is begun at `time` if there is none.
    fn raise(&mut self, labels: Labels, time: Timestamp) -> &mut Alert {
        self.0.retain(|alert| alert.resolved.is_none() || alert.labels != labels);
        let place = self.0.iter().position(|alert| alert.labels == labels).unwrap_or_else(|| {
            self.0.push(Alert { labels, starts: time, ..Alert::default() });
            self.0.len() - 1
        });
        self.0[place].released = None;
        &mut self.0[place]
    }

    pub fn add(&mut self, notice: &Notice, lowest: Level) {
        let (sandbox, cause) = (notice.sandbox.as_ref(), notice.cause.as_deref());
        let id = clean(notice.sandbox_id());
        let by_person = !notice.data["by"].as_str().is_some_and(is_own);
        let severity = notice.level.name();
        let labels = match notice.topic {
            Topic::Alert => labels(ALERT, severity, sandbox, ("rule", cause)),
            Topic::Failed => labels(FAILED, severity, sandbox, ("about", cause)),
            Topic::Gap => labels("SidecarGap", severity, sandbox, ("about", cause)),
            Topic::Daemon if notice.level > Level::Info => {
                labels("SidecarTrouble", severity, None, ("about", cause))
            }
            Topic::Checkpoint => labels("SidecarCheckpoint", "none", None, ("about", None)),
            Topic::Paused if by_person && lowest <= Level::Warning => {
                labels(PAUSED, "warning", sandbox, ("about", None))
            }
            // The daemon kills within milliseconds of the alert, long before Alertmanager would notify anyone.
            Topic::Killed | Topic::CommandEnded if !by_person => {
                return self.release(&id, notice.time, LINGER);
            }
            Topic::Killed | Topic::Resumed => {
                return self.release(&id, notice.time, Duration::ZERO);
            }
            _ => return,
        };
        let alert = self.raise(labels, notice.time);
        alert.summary.clone_from(&notice.summary);
        alert.count += notice.count;
        (alert.lapses, alert.sent) = (None, None);
        let detail = |name: &str| match &notice.data[name] {
            Value::Null => None,
            Value::String(text) => Some((name.into(), clean(text))),
            other => Some((name.into(), other.to_string())),
        };
        let names = ["seq", "path", "address", "port", "domain", "syscall", "value", "expected"];
        alert.details = names.into_iter().filter_map(detail).collect();
    }

    /// Resolves a sandbox's alerts if, at `time`, Alertmanager has had one for at least `least`.
    /// Otherwise they fire for [`LINGER`].
    fn release(&mut self, id: &str, time: Timestamp, least: Duration) {
        let is_its = |alert: &Alert| alert.label("sandbox_id") == id && alert.follows_breaker();
        let was_seen = self.0.iter().any(|alert| {
            is_its(alert) && alert.delivered.is_some_and(|first| first + least <= time)
        });
        for alert in self.0.iter_mut().filter(|alert| is_its(alert)) {
            (alert.released, alert.resolved) = (Some(time), was_seen.then_some(time));
            (alert.held, alert.orphaned, alert.lapses, alert.sent) = (false, None, None, None);
        }
    }

    /// Keeps the alerts of open breakers firing, and resolves those of sandboxes that are gone.
    pub fn follow(&mut self, contained: &[Contained], lowest: Level, now: Timestamp) {
        let lately =
            |alert: &&Alert| alert.released.is_some_and(|time| !has_passed(SETTLE, time, now));
        let ids = |alerts: &mut dyn Iterator<Item = &Alert>| -> HashSet<String> {
            alerts.map(|alert| alert.label("sandbox_id").into()).collect()
        };
        let known =
            ids(&mut self.0.iter().filter(|alert| alert.follows_breaker() || lately(alert)));
        let mut open = HashSet::new();
        for Contained { sandbox, trip, .. } in contained {
            let id = clean(&sandbox.id);
            if !known.contains(&id) && (trip.cause.is_some() || lowest <= Level::Warning) {
                let (name, severity) =
                    if trip.cause.is_some() { (ALERT, "critical") } else { (PAUSED, "warning") };
                let labels = labels(name, severity, Some(sandbox), ("rule", trip.cause.as_deref()));
                self.raise(labels, now).summary = clean(&trip.reason);
            }
            open.insert(id);
        }
        for alert in self.0.iter_mut().filter(|alert| alert.follows_breaker()) {
            if open.contains(alert.label("sandbox_id")) {
                alert.sent = alert.sent.filter(|_| alert.held);
                (alert.held, alert.orphaned) = (true, None);
            } else if alert.held {
                alert.orphaned.get_or_insert(now);
            }
        }
        let gone =
            |alert: &&Alert| alert.orphaned.is_some_and(|time| has_passed(SETTLE, time, now));
        for id in ids(&mut self.0.iter().filter(gone)) {
            self.release(&id, now, Duration::ZERO);
        }
    }

    /// Forgets the alerts that are over, but keeps any whose latest state has not been sent.
    pub fn sweep(&mut self, now: Timestamp) {
        let mut surplus =
            self.0.iter().filter(|alert| !alert.held).count().saturating_sub(MAX_ALERTS);
        self.0.retain_mut(|alert| {
            // Alertmanager never moves an end that is still to come forward, so a lingering alert is resolved outright.
            if alert.released.is_some()
                && alert.resolved.is_none()
                && alert.lapses.is_some_and(|time| time <= now)
            {
                (alert.resolved, alert.sent) = (alert.lapses, None);
            }
            let is_over = match alert.resolved {
                Some(time) => alert.sent.is_some() && has_passed(RESOLVED_FOR, time, now),
                None => alert.lapses.is_some_and(|time| time <= now),
            };
            let is_surplus = surplus > 0 && alert.sent.is_some() && !alert.held;
            surplus -= usize::from(is_surplus);
            alert.held || !(is_over || is_surplus)
        });
    }

    /// Marks the open breakers' alerts for resending, now that a checkpoint seals their cause.
    pub fn renew_held(&mut self) {
        self.0.iter_mut().filter(|alert| alert.held).for_each(|alert| alert.sent = None);
    }

    /// How many alerts have changed since they were sent.
    pub fn waiting(&self) -> usize {
        self.0.iter().filter(|alert| alert.sent.is_none()).count()
    }

    /// The indexes of the alerts for the next request.
    pub fn due(&self, now: Timestamp) -> Vec<usize> {
        let is_due = |alert: &Alert| alert.sent.is_none_or(|time| has_passed(RESEND, time, now));
        (0..self.0.len()).filter(|&place| is_due(&self.0[place])).take(BATCH).collect()
    }

    /// The request for the alerts at the indexes `places`. A checkpoint goes in an annotation, where it pages nobody.
    pub fn body(
        &self,
        places: &[usize],
        origin: &Origin,
        checkpoint: Option<&Checkpoint>,
        now: Timestamp,
    ) -> Value {
        let posted = |alert: &Alert| {
            let (mut labels, mut annotations) =
                (origin.settings.labels.clone(), alert.details.clone());
            labels.extend(alert.labels.clone());
            labels.insert("host".into(), origin.host.into());
            annotations.insert("summary".into(), alert.summary.clone());
            annotations.insert("count".into(), alert.count.max(1).to_string());
            annotations.extend(
                checkpoint.map(|checkpoint| ("checkpoint".into(), checkpoint.text.clone())),
            );
            if alert.held {
                let name = alert.label("sandbox");
                let advice = format!(
                    "{name} is contained. Look with `sidecar log report {name}`, and free it with `sidecar resume {name}`."
                );
                annotations.insert("description".into(), advice);
            }
            let ends = alert
                .resolved
                .or(alert.lapses.filter(|_| !alert.held))
                .unwrap_or(now + alert.lifetime());
            json!({ "labels": labels, "annotations": annotations, "startsAt": alert.starts.min(ends), "endsAt": ends })
        };
        places.iter().map(|&place| posted(&self.0[place])).collect()
    }

    /// Marks the alerts at the indexes `places` as sent at `now`.
    pub fn mark_sent(&mut self, places: &[usize], now: Timestamp) {
        for &place in places {
            let alert = &mut self.0[place];
            alert.sent = Some(now);
            alert.delivered.get_or_insert(now);
            alert.lapses = alert.lapses.or(Some(now + alert.lifetime()));
        }
    }
}
