//! Dormant sandboxes: contained, but with no `Breaker` because they stopped, match no profile, or this is a dry run.

use std::sync::Arc;

use super::{Contained, Effect, Pipeline, Sandbox};
use crate::breaker::{Order, Trip};
use crate::model::{Body, Moment, Outcome, Report, RunState, SandboxRef};

impl Pipeline {
    /// Ends the containment of the dormant sandbox `id` after a resume or a kill, and logs the response.
    pub fn release_dormant(
        &mut self,
        time: Moment,
        id: &str,
        order: Order,
        report: Option<Report>,
    ) {
        let Some(contained) = self.forget(id) else { return };
        let (request, report) = (order.request, report.filter(|it| it.outcome == Outcome::Done));
        let (means, error) = report.map_or((None, None), |report| (report.means, report.error));
        let response = order.response(time, Outcome::Done, means, error);
        let sandbox = Some(Arc::new(contained.sandbox));
        self.shared.effects.push(Effect::Record {
            time,
            sandbox,
            body: Body::Response(response.clone()),
        });
        self.shared.effects.extend(request.map(|request| Effect::Reply(request, Ok(response))));
    }

    /// Forgets that the sandbox `id` was contained.
    pub fn forget(&mut self, id: &str) -> Option<Contained> {
        let index = self.dormant.iter().position(|contained| contained.sandbox.id == id)?;
        Some(self.dormant.remove(index))
    }

    /// Every dormant sandbox.
    pub fn dormant(&self) -> &[Contained] {
        &self.dormant
    }

    /// The dormant sandboxes, except those that a dry run is monitoring: it leaves their breakers for the next daemon.
    pub fn idle_dormant(&self) -> impl DoubleEndedIterator<Item = &Contained> {
        let runs = |dormant: &SandboxRef| {
            self.shared.dry_run && self.sandboxes.values().any(|run| dormant.is(&run.description))
        };
        self.dormant.iter().filter(move |contained| !runs(&contained.sandbox))
    }

    /// The trip that an earlier daemon left for a sandbox that this dry run watches.
    pub(super) fn left_open(&self, sandbox: &Sandbox) -> Option<&Trip> {
        let mut dormant = self.dormant.iter().take_while(|_| self.shared.dry_run);
        dormant.find(|one| one.sandbox.is(&sandbox.description)).map(|one| &one.trip)
    }

    /// Updates each dormant sandbox's run state from `look`.
    pub fn see_dormant(&mut self, look: impl Fn(&Contained) -> RunState) {
        let states = self.dormant.iter().map(|one| (one, look(one)));
        let lasting = states.filter(|&(_, state)| state != RunState::Stopped);
        self.lasting = lasting.map(|(one, state)| (one.sandbox.id.clone(), state)).collect();
    }

    /// The last known run state of a dormant sandbox.
    pub fn dormant_state(&self, sandbox: &SandboxRef) -> RunState {
        self.lasting.get(&sandbox.id).copied().unwrap_or(RunState::Stopped)
    }
}
