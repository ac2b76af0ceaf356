//! Does what the pipeline asks.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use sidecar_core::config::Route;
use sidecar_core::model::{
    Action, Body, CgroupId, DaemonRecord, EngineKind, Entry, GapRecord, Means, Moment, Observation,
    Outcome, Report, RunState, SandboxRef,
};
use sidecar_core::pipeline::Effect;

use super::watched::Watched;
use super::{Daemon, Done};
use crate::api::control::Reply;
use crate::engine::{self, carry_out};
use crate::{kernel, panics};

/// How long an action waits for its alert to be written. The kernel has cut the network by then.
///
/// The write takes microseconds and needs no sync. The bound is for a stuck disk, and allows for a starved thread.
const TIME_TO_WRITE: Duration = Duration::from_millis(250);

/// The report on an action whose sandbox was gone before it could be tried.
pub fn too_late(action: Action) -> Report {
    let outcome = if action == Action::Kill { Outcome::Done } else { Outcome::Failed };
    Report {
        outcome,
        means: None,
        error: Some("the sandbox had ended".into()),
        state: RunState::Stopped,
        paused_by_other: false,
    }
}

impl Daemon {
    pub(super) fn observe(&mut self, time: Moment, cgroup: CgroupId, observation: Observation) {
        self.recorder.iter().for_each(|recorder| recorder.record(time, cgroup, &observation));
        let changes_note = matches!(
            observation,
            Observation::Started(_) | Observation::Renamed(_) | Observation::Placed(_)
        );
        panics::survive(|| {
            panics::if_a_test_asks("pipeline");
            self.pipeline.observe(time, cgroup, observation);
        });
        if changes_note {
            self.note(cgroup);
        }
    }

    pub(super) fn apply_effects(&mut self) {
        let effects = self.pipeline.effects();
        // Cut the network before emitting any record, so that a slow observer cannot delay containment.
        for effect in &effects {
            if let Effect::Cut(cgroup) = effect {
                self.cut(*cgroup);
            }
        }
        let mut breakers_moved = false;
        for effect in effects {
            match effect {
                Effect::Record { time, sandbox, body } => {
                    if let (Body::Response(_), Some(sandbox)) = (&body, &sandbox) {
                        self.expect(&sandbox.id);
                        breakers_moved = true;
                    }
                    self.record(time, sandbox, body);
                }
                Effect::Cut(cgroup) => {
                    // Cut again, since a release earlier in the list may have undone the cut above.
                    self.cut(cgroup);
                    breakers_moved = true;
                }
                Effect::Release(cgroup) => {
                    self.push_thresholds(cgroup);
                    self.note_standing(cgroup);
                    self.watched.get_mut(&cgroup).into_iter().for_each(|watched| watched.release());
                }
                Effect::Act { cgroup, action, paused_by } => self.act(cgroup, action, paused_by),
                Effect::Reply(request, result) => {
                    let _ = self
                        .replies
                        .remove(&request)
                        .map(|reply| reply.send(result.map_or_else(Reply::Refused, Reply::Acted)));
                }
            }
        }
        if breakers_moved {
            self.save_breakers();
        }
        self.answer_scrape();
    }

    fn cut(&self, cgroup: CgroupId) {
        // A cut would stop no packet of a guest-kernel sandbox, and would hold its runtime's programs.
        let watched = self.watched.get(&cgroup).filter(|one| one.description.runtime.is_none());
        watched.inspect(|watched| watched.slot.cut.set(1));
    }

    fn act(&mut self, id: CgroupId, action: Action, paused_by: Option<Means>) {
        let target = self.watched.get_mut(&id).and_then(|watched| {
            watched.acting = Some(action);
            let cgroup = watched.cgroup.clone()?;
            let Watched { description, profile, .. } = watched;
            let (route, sandbox) =
                (Route::to(description, profile), SandboxRef::to(description, &profile.name));
            let executor =
                engine::executor(&route, &sandbox, &cgroup, action, self.engines.links.engines());
            Some((executor, sandbox.id, cgroup))
        });
        self.note_standing(id);
        let written = self.journal.written();
        let task = async move {
            let Some((executor, name, cgroup)) = target else {
                return Done::Acted(id, too_late(action));
            };
            let _ = tokio::time::timeout(TIME_TO_WRITE, written).await;
            let usual = async {
                panics::if_a_test_asks("executor");
                carry_out(&*executor, &name, &cgroup, action, paused_by).await
            };
            let report = match AssertUnwindSafe(usual).catch_unwind().await {
                Ok(report) => report,
                Err(_) => carry_out(&cgroup, &name, &cgroup, action, paused_by).await,
            };
            Done::Acted(id, report)
        };
        self.tasks.push(task.boxed_local());
    }

    /// Handles the outcome of an action.
    pub(super) fn finish_acting(&mut self, id: CgroupId, report: Report) {
        // A microVM sends no event when it is paused, and from then on it must be polled often.
        if let Some(watched) = self.watched.get(&id).filter(|one| one.acting == Some(Action::Pause))
            && watched.description.engine == EngineKind::Firecracker
        {
            self.engines.refresh_owner_of(&watched.description.id);
        }
        self.pipeline.finish(kernel::now(), id, report);
    }

    pub(super) fn record(
        &mut self,
        time: Moment,
        sandbox: Option<std::sync::Arc<SandboxRef>>,
        body: Body,
    ) {
        let now = jiff::Timestamp::now();
        let entry = Entry {
            time: now.checked_sub(kernel::now().since(time)).unwrap_or(now),
            sandbox,
            body,
        };
        self.metrics.count(&entry);
        (self.observer)(&entry);
        self.journal.append(entry);
    }

    pub(super) fn record_gap(&mut self, lost: &str, count: Option<u64>, message: String) {
        self.record(
            kernel::now(),
            None,
            Body::Gap(GapRecord { lost: lost.into(), count, message }),
        );
    }

    /// Records something that the daemon did. `details` is a JSON object.
    pub(super) fn record_own(&mut self, event: &str, message: String, details: serde_json::Value) {
        let details = if let serde_json::Value::Object(details) = details {
            details
        } else {
            Default::default()
        };
        self.record(
            kernel::now(),
            None,
            Body::Daemon(DaemonRecord { event: event.into(), message, details }),
        );
    }
}
