//! Resumes or kills a paused sandbox that has no breaker in this process, using its saved state.

use std::path::Path;

use sidecar_core::config::Route;
use sidecar_core::model::{Action, Description, Means, Report, RunState, Runtime, SandboxRef};
use sidecar_core::pipeline::Contained;

use crate::engine::cgroup::describe;
use crate::engine::{self, carry_out};
use crate::sandbox::{Cgroup, Hierarchy, container_id};

/// A sandbox that an earlier daemon has paused.
#[derive(Clone)]
pub struct Paused {
    /// The sandbox.
    pub sandbox: SandboxRef,
    route: Option<Route>,
    /// What paused it.
    pub means: Option<Means>,
}

impl From<&Contained> for Paused {
    fn from(Contained { sandbox, trip, route }: &Contained) -> Self {
        Self { sandbox: sandbox.clone(), route: route.clone(), means: trip.means }
    }
}

impl Paused {
    /// A paused sandbox missing from the breakers' file, described by the notes beside the pins or else by its cgroup.
    pub fn unsaved(cgroup: &Cgroup, noted: Option<&Description>) -> Self {
        let mut guessed = describe(cgroup.path());
        guessed.id = container_id(cgroup.path()).map_or(guessed.id, Into::into);
        let sandbox = SandboxRef::to(noted.unwrap_or(&guessed), "");
        Self { sandbox, route: noted.map(Route::through_engine), means: None }
    }

    /// Whether the cgroup at `path` is this sandbox's.
    pub fn runs_at(&self, path: &Path) -> bool {
        let id = &self.sandbox.id;
        match self.route.as_ref().and_then(|route| route.cgroup.as_ref()) {
            Some(own) => own == path,
            None => container_id(path) == Some(id) || describe(path).id == *id,
        }
    }

    /// The sandbox's run state, if its cgroup was saved. A pause inside its runtime is assumed, not checked, and so is
    /// the pause of a cgroup that is there and cannot be read.
    pub fn look(&self, hierarchy: &Hierarchy) -> RunState {
        let path = self.route.as_ref().and_then(|route| route.cgroup.as_ref());
        match path.map(|path| hierarchy.open(path)) {
            Some(Ok(cgroup)) => {
                cgroup.set_halted(self.halted_by());
                cgroup.known_state().unwrap_or(RunState::Paused)
            }
            Some(Err(error)) if error.is_shortage() => RunState::Paused,
            _ => RunState::Stopped,
        }
    }

    fn halted_by(&self) -> Option<Runtime> {
        let is_runtimes = self.means.is_some_and(|means| means != Means::Cgroup);
        self.route.as_ref()?.runtime.filter(|_| is_runtimes)
    }

    /// Resumes the sandbox. With `means`, it stays paused if the engine that paused it is now down.
    pub async fn resume(&self, cgroup: &Cgroup, means: Option<Means>) -> Report {
        self.carry_out(Action::Resume, cgroup, means).await
    }

    /// Like [`Self::resume`], for any `action`.
    pub async fn carry_out(&self, action: Action, cgroup: &Cgroup, means: Option<Means>) -> Report {
        let route = self.route.clone().unwrap_or_else(|| Route {
            engine: engine::likely_engine(cgroup.path()),
            ..Route::default()
        });
        cgroup.set_halted(self.halted_by());
        let executor = engine::executor(&route, &self.sandbox, cgroup, action, [].iter());
        carry_out(&*executor, &self.sandbox.id, cgroup, action, means).await
    }
}
