//! The pauses, resumes and kills that are under way.

use std::collections::HashSet;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use sidecar_core::breaker::Order;
use sidecar_core::config::Route;
use sidecar_core::model::{Action, CgroupId, Means, Outcome, Report, RunState, SandboxRef};
use tracing::Instrument;

use super::paused::Paused;
use crate::engine::{self, Engine, carry_out};
use crate::panics;
use crate::registry::Sandbox;
use crate::sandbox::{Cgroup, Hierarchy};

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

/// An action that is over.
pub enum Finished {
    /// On the watched sandbox in this cgroup.
    Watched(CgroupId, Report),
    /// On the dormant sandbox with this id. There is no report if it had no cgroup.
    Dormant(String, Order, Option<Report>),
}

/// Carries out actions side by side, so that a slow engine holds up nothing else.
pub struct Actions {
    engines: Vec<Engine>,
    under_way: FuturesUnordered<LocalBoxFuture<'static, Finished>>,
    /// The dormant sandboxes that are being resumed or killed.
    freeing: HashSet<String>,
}

impl Actions {
    /// Actions will use the connections of `engines`.
    pub fn new(engines: Vec<Engine>) -> Self {
        Self { engines, under_way: FuturesUnordered::new(), freeing: HashSet::new() }
    }

    /// Begins `action` on a watched sandbox, once its alert has been `written`.
    pub fn begin(
        &mut self,
        id: CgroupId,
        sandbox: Option<&Sandbox>,
        (action, paused_by): (Action, Option<Means>),
        written: impl Future<Output = ()> + 'static,
    ) {
        let Some((sandbox, cgroup)) = sandbox.and_then(|one| Some((one, one.cgroup.clone()?)))
        else {
            let finished = Finished::Watched(id, too_late(action));
            return self.under_way.push(std::future::ready(finished).boxed_local());
        };
        let route = Route::to(&sandbox.description, sandbox.profile());
        let target = SandboxRef::to(&sandbox.description, &sandbox.profile().name);
        let executor = engine::executor(&route, &target, &cgroup, action, self.engines.iter());
        let task = async move {
            let _ = tokio::time::timeout(TIME_TO_WRITE, written).await;
            let usual = async {
                panics::if_a_test_asks("executor");
                carry_out(&*executor, &target.id, &cgroup, action, paused_by).await
            };
            let report = match AssertUnwindSafe(usual).catch_unwind().await {
                Ok(report) => report,
                Err(_) => carry_out(&cgroup, &target.id, &cgroup, action, paused_by).await,
            };
            tracing::debug!("{action}: {}, and it is {}", report.outcome, report.state);
            Finished::Watched(id, report)
        };
        self.under_way.push(task.instrument(sandbox.span.clone()).boxed_local());
    }

    /// Begins `order` on the dormant sandbox `id`, whose cgroup is searched for unless it is `known`.
    pub fn free(
        &mut self,
        id: String,
        order: Order,
        paused: Option<Paused>,
        known: Option<Cgroup>,
        hierarchy: Hierarchy,
    ) {
        self.freeing.insert(id.clone());
        let action = order.action;
        let report = async move {
            let paused = paused?;
            let cgroup =
                known.or_else(|| hierarchy.with_paths(|path| paused.runs_at(path)).pop())?;
            Some(paused.carry_out(action, &cgroup, paused.means).await)
        };
        self.under_way
            .push(report.map(|report| Finished::Dormant(id, order, report)).boxed_local());
    }

    /// Whether the dormant sandbox `id` is being resumed or killed.
    pub fn is_freeing(&self, id: &str) -> bool {
        self.freeing.contains(id)
    }

    /// The next action to finish, or `None` at once if none is under way. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Finished> {
        let finished = self.under_way.next().await?;
        if let Finished::Dormant(id, ..) = &finished {
            self.freeing.remove(id);
        }
        Some(finished)
    }
}
