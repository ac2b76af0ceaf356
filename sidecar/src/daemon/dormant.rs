//! Dormant sandboxes: contained, but with no breaker in this process, as they have stopped or no profile matches them.

use futures_util::FutureExt;
use sidecar_core::breaker::Order;
use sidecar_core::model::{Outcome, Report, RunState};
use sidecar_core::pipeline::Contained;

use super::unpause::Paused;
use super::{Daemon, Done};
use crate::api::control::Reply;
use crate::kernel;

impl Daemon {
    /// Forgets the dormant sandboxes that `among` selects, except those that an engine still has and could restart.
    pub(super) fn forget_dormant(&mut self, among: impl Fn(&Self, &Contained) -> bool) {
        let present = || self.engines.containers.values().filter(|known| known.removed.is_none());
        let gone = self.pipeline.dormant().iter().filter(|one| {
            !present().any(|known| one.sandbox.is(&known.description))
                && !self.freeing.contains(&one.sandbox.id)
                && among(self, one)
        });
        for id in gone.map(|one| one.sandbox.id.clone()).collect::<Vec<_>>() {
            self.pipeline.forget(&id);
        }
    }

    /// Whether absence from the engines' listings proves the sandbox gone. The config may have dropped its engine.
    pub(super) fn would_be_listed(&self, contained: &Contained) -> bool {
        let is_followed = match &contained.route {
            Some(route) => self.engines.links.engines().any(|engine| engine.is_end_of(route)),
            None => !contained.sandbox.image.is_empty(),
        };
        is_followed
            && !self.health.lacks_descriptors
            && Paused::from(contained).look(&self.hierarchy) == RunState::Stopped
    }

    /// Tells the pipeline which dormant sandboxes still have processes.
    pub(super) fn look_at_dormant(&mut self) {
        // A cgroup that cannot be opened would be mistaken for removed.
        if !self.pipeline.dormant().is_empty() && self.is_short_of_descriptors() {
            return;
        }
        self.pipeline.see_dormant(|one| Paused::from(one).look(&self.hierarchy));
    }

    /// Whether `id` is a dormant sandbox that still has processes, and that this daemon may kill.
    pub(super) fn can_kill_dormant(&self, id: &str) -> bool {
        let mut named = self.pipeline.dormant().iter().filter(|one| one.sandbox.id == id);
        !self.dry_run
            && named.any(|one| Paused::from(one).look(&self.hierarchy) != RunState::Stopped)
    }

    /// Resumes or kills a dormant sandbox. It may still be paused, if no profile matches it any more.
    pub(super) fn free_dormant(&mut self, id: String, order: Order) {
        // A cgroup that cannot be opened would be mistaken for removed, and stay paused with no breaker to resume it.
        if self.is_short_of_descriptors() {
            return self.refuse(&order, "the daemon has too many files open; try again".into());
        }
        let dormant = self.pipeline.dormant().iter().find(|one| one.sandbox.id == id);
        let (paused, hierarchy) = (dormant.map(Paused::from), self.hierarchy.clone());
        // In a dry run the sandbox is also watched, and that cgroup handle knows whether its runtime has paused it.
        let watched = self.cgroup_of(&id).and_then(|id| self.watched.get(&id)?.cgroup.clone());
        let action = order.action;
        self.freeing.insert(id.clone());
        let report = async move {
            let paused = paused?;
            let cgroup =
                watched.or_else(|| hierarchy.with_paths(|path| paused.runs_at(path)).pop())?;
            Some(paused.carry_out(action, &cgroup, paused.means).await)
        };
        let task = report.map(|report| Done::Freed(id, order, report));
        self.tasks.push(task.boxed_local());
    }

    /// Handles the outcome of [`Self::free_dormant`]. `report` is `None` if the sandbox had no cgroup.
    pub(super) fn finish_freeing(&mut self, id: &str, order: Order, report: Option<Report>) {
        self.freeing.remove(id);
        let is_dormant = self.pipeline.dormant().iter().any(|one| one.sandbox.id == id);
        let why = match report {
            Some(Report { outcome: Outcome::Failed, state, error, .. })
                if state != RunState::Stopped =>
            {
                error.unwrap_or_default()
            }
            _ if !is_dormant => "it has started or gone meanwhile; see `sidecar status`".into(),
            _ => return self.pipeline.release_dormant(kernel::now(), id, order, report),
        };
        self.refuse(&order, why);
    }

    fn refuse(&mut self, order: &Order, why: String) {
        let reply = order.request.and_then(|request| self.replies.remove(&request));
        let _ = reply.map(|reply| reply.send(Reply::Refused(why)));
    }
}
