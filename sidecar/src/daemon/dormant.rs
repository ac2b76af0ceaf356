//! Contained sandboxes that have no breaker in this process: they have stopped, or the config no longer takes them.

use futures_util::FutureExt;

use super::control::Reply;
use super::unpause::Paused;
use super::{Daemon, Done};
use crate::breaker::Order;
use crate::model::RunState;
use crate::pipeline::Contained;

impl Daemon {
    /// Forgets that the sandboxes `among` were contained, unless an engine has one that could run again.
    pub(super) fn forget_dormant(&mut self, among: impl Fn(&Self, &Contained) -> bool) {
        let present = || self.engines.containers.values().filter(|known| known.removed.is_none());
        let gone = self.pipeline.dormant().iter().filter(|one| {
            !present().any(|known| one.sandbox.is(&known.description)) && among(self, one)
        });
        for id in gone.map(|one| one.sandbox.id.clone()).collect::<Vec<_>>() {
            self.pipeline.forget(&id);
        }
    }

    /// Whether its absence from the engines' listings shows that it is gone. The config may have dropped its engine.
    pub(super) fn would_be_listed(&self, contained: &Contained) -> bool {
        let is_followed = match &contained.route {
            Some(route) => self.engines.links.engines().any(|engine| engine.is_end_of(route)),
            None => !contained.sandbox.image.is_empty(),
        };
        is_followed && Paused::from(contained).look(&self.hierarchy) == RunState::Stopped
    }

    /// Tells the pipeline which of them still have processes.
    pub(super) fn look_at_dormant(&mut self) {
        self.pipeline.see_dormant(|one| Paused::from(one).look(&self.hierarchy));
    }

    /// Resumes one. It may still be paused, if no profile matches it now.
    pub(super) fn free_dormant(&mut self, id: String, order: Order) {
        let dormant = self.pipeline.dormant().iter().find(|one| one.sandbox.id == id);
        let (paused, hierarchy) = (dormant.map(Paused::from), self.hierarchy.clone());
        // Under a dry run it is watched, and that handle knows whether its runtime has halted it.
        let watched = self.cgroup_of(&id).and_then(|id| self.watched.get(&id)?.cgroup.clone());
        let failure = async move {
            let paused = paused?;
            let cgroup =
                watched.or_else(|| hierarchy.with_paths(|path| paused.runs_at(path)).pop())?;
            let report = paused.resume(&cgroup, paused.means).await;
            (report.state == RunState::Paused).then(|| report.error.unwrap_or_default())
        };
        let task = failure.map(|failure| Done::Freed(id, order, failure));
        self.tasks.push(task.boxed_local());
    }

    /// Takes the outcome of [`Self::free_dormant`].
    pub(super) fn finish_freeing(&mut self, id: &str, order: Order, failure: Option<String>) {
        let is_dormant = self.pipeline.dormant().iter().any(|one| one.sandbox.id == id);
        match failure
            .or((!is_dormant)
                .then(|| "it has started or gone meanwhile; see `sidecar status`".into()))
        {
            None => self.pipeline.release_dormant(id, order),
            Some(why) => {
                let reply = order.request.and_then(|request| self.replies.remove(&request));
                let _ = reply.map(|reply| reply.send(Reply::Refused(why)));
            }
        }
    }
}
