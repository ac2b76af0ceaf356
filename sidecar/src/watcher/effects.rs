//! Does what the pipeline asks, and tells it how that went.

use std::collections::BTreeSet;

use serde_json::json;
use sidecar_core::breaker::Order;
use sidecar_core::model::{
    Action, Body, CgroupId, Means, Observation, Outcome, Report, RunState, SnapshotRecord, text,
};
use sidecar_core::pipeline::{Contained, Effect};

use super::{Awaiting, Watcher};
use crate::api::control::Reply;
use crate::enforce::{Finished, Paused, hold};
use crate::registry::Lifecycle;
use crate::snapshot::{self, Done};
use crate::{kernel, sandbox};

/// The most sandboxes that a record of pruning names.
const MAX_PRUNED_NAMES: usize = 32;

impl Watcher {
    /// Applies the pipeline's effects so far.
    pub fn apply_effects(&mut self) {
        let effects = self.pipeline.effects();
        // Cut the network before emitting any record, so that a slow observer cannot delay containment.
        for effect in &effects {
            if let Effect::Cut(id) = effect {
                self.cut(*id);
            }
        }
        let (mut breakers_moved, mut has_more) = (false, false);
        for effect in effects {
            match effect {
                Effect::Record { time, sandbox, body } => {
                    if let (Body::Response(_), Some(sandbox)) = (&body, &sandbox) {
                        self.leave_config(&sandbox.id);
                        breakers_moved = true;
                    }
                    self.outputs.log(time, sandbox, body);
                }
                Effect::Cut(id) => {
                    // Cut again, since a release earlier in the list may have undone the cut above.
                    self.cut(id);
                    breakers_moved = true;
                }
                Effect::Release(id) => self.release(id),
                Effect::Act { cgroup, action, paused_by } => self.act(cgroup, action, paused_by),
                Effect::EndCommand { cgroup, pids, notice } => {
                    self.end_command(cgroup, &pids, notice.as_deref());
                    has_more = true;
                }
                Effect::Reply(request, result) => {
                    let reply = result.map_or_else(Reply::Refused, Reply::Acted);
                    self.replies.send(Some(request), reply);
                }
            }
        }
        if breakers_moved {
            self.outputs.state().save_breakers(&self.pipeline);
        }
        if has_more {
            self.apply_effects();
        }
    }

    fn end_command(&mut self, id: CgroupId, pids: &[u32], notice: Option<&str>) {
        let cgroup = self.registry.get(id).and_then(|sandbox| sandbox.cgroup.as_ref());
        let result = cgroup.map_or(Ok(()), |cgroup| sandbox::end_tree(cgroup, pids, notice));
        self.pipeline.command_ended(kernel::now(), id, result.map_err(|error| error.to_string()));
    }

    /// Applies the effects, and then logs the open flows of the sandboxes that have just tripped.
    pub fn settle_effects(&mut self) {
        self.apply_effects();
        for id in self.pipeline.take_tripped() {
            let flows = self.sources.probes().open_flows(id);
            self.update(id, flows);
            self.apply_effects();
        }
    }

    fn cut(&mut self, id: CgroupId) {
        if let Some(sandbox) = self.registry.get(id) {
            hold::cut(sandbox);
            self.sources.gateway().follow(sandbox, self.pipeline.thresholds(id));
        }
    }

    fn release(&mut self, id: CgroupId) {
        if let Some(sandbox) = self.registry.get_mut(id) {
            self.enforcer.push_thresholds(sandbox, self.pipeline.thresholds(id));
            self.enforcer.note_usage(sandbox, &self.pipeline);
            self.sources.gateway().reset_counts(id);
            if !self.snapshots.holds(id) {
                hold::release(sandbox);
                if sandbox.lifecycle() == Lifecycle::Starting {
                    sandbox.move_to(Lifecycle::Active);
                }
            }
            self.sources.gateway().follow(sandbox, self.pipeline.thresholds(id));
        }
    }

    fn act(&mut self, id: CgroupId, action: Action, paused_by: Option<Means>) {
        if let Some(sandbox) = self.registry.get_mut(id) {
            sandbox.acting = Some(action);
            self.enforcer.note_usage(sandbox, &self.pipeline);
        }
        self.actions.begin(id, self.registry.get(id), (action, paused_by), self.outputs.written());
    }

    /// Takes the outcome of an action.
    pub fn finish(&mut self, finished: Finished) {
        match finished {
            Finished::Watched(id, report) => {
                // Its engine must poll it often from now on, to notice a resume.
                if let Some(sandbox) = self.registry.get(id)
                    && sandbox.acting == Some(Action::Pause)
                    && sandbox.traits().pauses_silently
                {
                    self.registry.containers().refresh_engine_of(&sandbox.description.id);
                }
                self.pipeline.finish(kernel::now(), id, report);
                // Whoever asked for a pause may edit its files as soon as they have the answer.
                if self.snapshots.follows(id) && !self.is_busy(id) {
                    self.look_at(id, kernel::now());
                }
            }
            Finished::Dormant(id, order, report) => self.finish_freeing(&id, order, report),
        }
    }

    /// Begins the snapshot of a sandbox's start, or reports it as late, when the time for that has come.
    pub(super) fn follow_snapshot(&mut self, id: CgroupId) {
        let sandbox = self.registry.get(id);
        if let Some(record) = sandbox.and_then(|it| self.snapshots.follow(it, &self.registry)) {
            self.observe(kernel::now(), id, Observation::Snapshot(record.into()));
        }
    }

    /// Takes the outcome of a job on the store of snapshots.
    pub fn finish_job(&mut self, awaiting: Awaiting, outcome: snapshot::Outcome) {
        if let Some(Done { pruned, .. }) = outcome.as_ref().ok().filter(|it| !it.pruned.is_empty())
        {
            let names: Vec<_> =
                BTreeSet::from_iter(pruned).into_iter().take(MAX_PRUNED_NAMES).cloned().collect();
            let count = text::counted(pruned.len() as u64, "snapshot", "snapshots");
            let message = format!("pruned {count}, of {}", names.join(", "));
            self.outputs.log_daemon(
                "pruning",
                message,
                json!({ "count": pruned.len(), "sandboxes": names }),
            );
        }
        match (awaiting, outcome) {
            (Awaiting::Snapshot { cgroup, sandbox, begun, request }, outcome) => {
                let record = match outcome {
                    Ok(Done { saved: Some(record), .. }) => record,
                    other => begun.failed(other.err().unwrap_or_default()).into(),
                };
                self.replies.send(request, Reply::Saved(record.clone()));
                match self.registry.get(cgroup) {
                    Some(_) => self.observe(kernel::now(), cgroup, Observation::Snapshot(record)),
                    None => self.outputs.log(kernel::now(), Some(sandbox), Body::Snapshot(record)),
                }
                self.let_start(cgroup);
            }
            (Awaiting::Upkeep(what), Err(why)) => {
                self.outputs.log_gap("snapshots", None, format!("cannot {what}: {why}"))
            }
            (Awaiting::Upkeep(_), Ok(Done { lost, .. })) => {
                let why = "it was deleted from the store, or is damaged; `sidecar snapshot` takes another";
                for id in self.snapshots.take_losers(&lost) {
                    let record = SnapshotRecord::begun(Vec::new(), None).failed(why);
                    self.observe(kernel::now(), id, Observation::Snapshot(record.into()));
                }
            }
        }
    }

    /// The sandbox `id`, if it is dormant: contained, with no breaker here, as it has stopped or no profile matches it.
    pub fn dormant(&self, id: &str) -> Option<&Contained> {
        self.pipeline.dormant().iter().find(|one| one.sandbox.id == id)
    }

    /// Resumes or kills a dormant sandbox. It may still be paused, if no profile matches it any more.
    pub fn free_dormant(&mut self, id: String, order: Order) {
        // A cgroup that cannot be opened would be mistaken for removed, and stay paused with no breaker to resume it.
        if self.is_short_of_descriptors() {
            let why = "the daemon has too many files open; try again";
            return self.replies.send(order.request, Reply::Refused(why.into()));
        }
        let paused = self.dormant(&id).map(Paused::from);
        // In a dry run the sandbox is also watched, and that cgroup handle knows whether its runtime has paused it.
        let known = self.registry.with_id(&id).and_then(|sandbox| sandbox.cgroup.clone());
        self.actions.free(id, order, paused, known, self.hierarchy.clone());
    }

    fn finish_freeing(&mut self, id: &str, order: Order, report: Option<Report>) {
        let why = match report {
            Some(Report { outcome: Outcome::Failed, state, error, .. })
                if state != RunState::Stopped =>
            {
                error.unwrap_or_default()
            }
            _ if self.dormant(id).is_none() => {
                "it has started or gone meanwhile; see `sidecar status`".into()
            }
            _ => return self.pipeline.release_dormant(kernel::now(), id, order, report),
        };
        self.replies.send(order.request, Reply::Refused(why));
    }

    /// Forgets the dormant sandboxes that are `gone`, except those that an engine still has and could restart.
    pub fn forget_dormant(&mut self, is_gone: impl Fn(&Contained) -> bool) {
        let containers = self.registry.containers();
        let gone = self.pipeline.dormant().iter().filter(|one| {
            !containers.present().any(|known| one.sandbox.is(&known.description))
                && !self.actions.is_freeing(&one.sandbox.id)
                && is_gone(one)
        });
        for id in gone.map(|one| one.sandbox.id.clone()).collect::<Vec<_>>() {
            self.pipeline.forget(&id);
        }
    }
}
