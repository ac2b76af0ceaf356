//! Carries out one action: asks the executor, checks the cgroup, and falls back on the kernel.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use sidecar_core::model::{Action, CgroupId, Means, Outcome, Report, RunState, text};
use tokio::time::{Instant, sleep, timeout};

use super::{Error, Executor, Reply, within};
use crate::sandbox::Cgroup;

/// How long an executor has to pause or kill before the cgroup is frozen or killed directly.
const EXECUTOR_TIMEOUT: Duration = Duration::from_secs(1);
/// Longer, since thawing the cgroup directly leaves the engine's state wrong, and a resume is not urgent.
const RESUME_TIMEOUT: Duration = Duration::from_secs(3);
/// How long the cgroup may lag behind an executor's "done".
const LAG: Duration = Duration::from_millis(250);
/// A process that waits for a disk neither freezes nor dies until that wait is over.
const TIME_TO_FREEZE: Duration = Duration::from_secs(3);
const TIME_TO_DIE: Duration = Duration::from_secs(10);

/// Applies `action` to the sandbox `id`, which runs in `cgroup`. `paused_by` is how we paused it, if we did.
///
/// Actions on one sandbox must not overlap. A resume undoes any pause, whoever made it.
pub async fn carry_out(
    executor: &dyn Executor,
    id: &str,
    cgroup: &Cgroup,
    action: Action,
    paused_by: Option<Means>,
) -> Report {
    if let Some(latest) = late_pauses().get_mut(&cgroup.id()) {
        latest.action = action;
    }
    let mut attempt = Attempt { executor, id, cgroup, means: None, troubles: Vec::new() };
    if action == Action::Pause && cgroup.is_said_to_be_halted() {
        attempt.check_halt().await;
    }
    let before = cgroup.state();
    match (action, before) {
        (Action::Pause, RunState::Running) => attempt.pause().await,
        (Action::Pause, RunState::Paused) => attempt.means = paused_by,
        (Action::Pause, RunState::Stopped) | (Action::EndCommand, _) => {}
        (Action::Resume, _) => attempt.resume(paused_by).await,
        (Action::Kill, _) => attempt.kill().await,
    }

    let Attempt { means, mut troubles, .. } = attempt;
    let known = cgroup.known_state();
    // A state that cannot be read must not count as success.
    let undone = if action == Action::Resume { RunState::Paused } else { RunState::Running };
    let state = known.unwrap_or(undone);
    let failure = match (action, state) {
        _ if known.is_none() => Some("its cgroup's state cannot be read"),
        (Action::Pause, RunState::Paused) | (Action::Resume, RunState::Running) => None,
        // A sandbox may finish its work as soon as it is thawed.
        (Action::Resume, RunState::Stopped) if before != RunState::Stopped => None,
        (Action::EndCommand, _) => Some("an executor acts only on a whole sandbox"),
        (Action::Kill, RunState::Stopped) => None,
        (Action::Kill, _) => Some("some of its processes have not ended"),
        (_, RunState::Stopped) => Some("the sandbox has ended"),
        (Action::Pause, _) => Some("some of its processes have not frozen"),
        (Action::Resume, _) => Some("it is still frozen, by its engine or with a cgroup above it"),
    };
    troubles.splice(..0, failure.map(String::from));
    troubles.dedup();
    Report {
        outcome: if failure.is_none() { Outcome::Done } else { Outcome::Failed },
        means,
        error: (!troubles.is_empty()).then(|| troubles.join("; ")),
        state,
        paused_by_other: action == Action::Pause
            && before == RunState::Paused
            && paused_by.is_none(),
    }
}

struct Attempt<'a> {
    executor: &'a dyn Executor,
    id: &'a str,
    cgroup: &'a Cgroup,
    means: Option<Means>,
    troubles: Vec<String>,
}

impl Attempt<'_> {
    /// Asks the executor again if only the runtime's earlier report says "paused". Someone may have
    /// resumed the sandbox since.
    async fn check_halt(&self) {
        if self.cgroup.state() == self.cgroup.state_in_kernel() {
            return;
        }
        match within(EXECUTOR_TIMEOUT, self.executor.state(self.id)).await {
            Ok(RunState::Paused) => {}
            Ok(_) => self.cgroup.set_halted(None),
            Err(_) => self.cgroup.doubt_halt(),
        }
    }

    async fn pause(&mut self) {
        self.means = Some(self.executor.means());
        let mut reply = self.executor.pause(self.id);
        let answer = timeout(EXECUTOR_TIMEOUT, &mut reply).await.unwrap_or_else(|_| {
            follow_late_pause(reply, self.executor.resume(self.id), self.cgroup.clone());
            Err(self.slow(EXECUTOR_TIMEOUT))
        });
        let claimed = self.note(answer).is_some();
        if self.leaves(RunState::Running, if claimed { LAG } else { Duration::ZERO }).await {
            return;
        }
        if let Some(means) = self.means.filter(|&means| claimed && means != Means::Cgroup) {
            self.troubles
                .push(format!("the {means} said that it had paused the sandbox, which ran on"));
        }
        self.means = Some(Means::Cgroup);
        if self.note(self.cgroup.freeze()).is_some() {
            self.leaves(RunState::Running, TIME_TO_FREEZE).await;
        }
    }

    async fn resume(&mut self, paused_by: Option<Means>) {
        let frozen = self.cgroup.state() == RunState::Paused;
        // A slow engine's pause may have taken effect after we froze the cgroup directly.
        let engine_holds = match paused_by {
            Some(Means::Engine) if frozen => true,
            _ => {
                self.note(within(EXECUTOR_TIMEOUT, self.executor.state(self.id)).await)
                    == Some(RunState::Paused)
            }
        };
        if !engine_holds && self.troubles.is_empty() {
            self.cgroup.set_halted(None);
        }
        // Once this cgroup is gone, the id may stand for a later run.
        if engine_holds && self.cgroup.populated() {
            self.means = Some(self.executor.means());
            let answer = timeout(RESUME_TIMEOUT, self.executor.resume(self.id)).await;
            let answer = answer.unwrap_or_else(|_| Err(self.slow(RESUME_TIMEOUT)));
            let is_down = matches!(answer, Err(Error::Unreachable { .. }));
            self.note(answer);
            // The engine would come back still believing the sandbox paused, and refuse both to exec and to unpause.
            if is_down && frozen && paused_by == Some(Means::Engine) {
                return self
                    .troubles
                    .push("its engine paused it, so resume it once that is back".into());
            }
        }
        if self.cgroup.state() == RunState::Paused {
            self.means = Some(Means::Cgroup);
        }
        // Thaw even if the cgroup is not frozen: a pending freeze would still take effect.
        if self.cgroup.exists() && self.note(self.cgroup.thaw()).is_some() {
            self.leaves(RunState::Paused, LAG).await;
        }
    }

    async fn kill(&mut self) {
        // Freeze first to stop the work now. The engine still does the killing, since that cancels a restart policy.
        let alive = self.cgroup.populated();
        if alive {
            self.means = Some(self.executor.means());
            let _ = self.cgroup.freeze();
        }
        let mut reply = self.executor.kill(self.id);
        let answer = timeout(EXECUTOR_TIMEOUT, &mut reply).await;
        let refused = matches!(answer, Ok(Err(_)));
        let answer = answer.unwrap_or_else(|_| {
            tokio::spawn(reply);
            Err(self.slow(EXECUTOR_TIMEOUT))
        });
        let claimed = alive && self.note(answer).is_some();
        let empty = || !self.cgroup.populated();
        if !until(if claimed { LAG } else { Duration::ZERO }, empty).await {
            self.means = Some(Means::Cgroup);
            if self.note(self.cgroup.kill()).is_some() {
                until(TIME_TO_DIE, || !self.cgroup.populated()).await;
            }
            if refused {
                // The engine sees this exit as a crash, and may be about to restart the sandbox.
                let _ = within(EXECUTOR_TIMEOUT, self.executor.kill(self.id)).await;
            }
        }
        if !self.cgroup.populated() {
            // A plain cgroup outlives its processes, and would freeze the next ones.
            let _ = self.cgroup.thaw();
        }
    }

    fn note<T>(&mut self, result: Result<T, impl ToString>) -> Option<T> {
        result.map_err(|error| self.troubles.push(error.to_string())).ok()
    }

    fn slow(&self, limit: Duration) -> Error {
        match self.executor.means() {
            Means::Webhook => {
                Error::Webhook(format!("did not answer within {}", text::span(limit)))
            }
            _ => Error::Slow(limit),
        }
    }

    async fn leaves(&self, state: RunState, limit: Duration) -> bool {
        until(limit, || self.cgroup.state() != state).await
    }
}

async fn until(limit: Duration, holds: impl Fn() -> bool) -> bool {
    let began = Instant::now();
    while !holds() {
        if began.elapsed() >= limit {
            return false;
        }
        sleep((began.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(50)))
            .await;
    }
    true
}

/// One cgroup's pause requests that an engine has not answered yet, and the latest action on that cgroup.
struct Late {
    unanswered: usize,
    action: Action,
}

fn late_pauses() -> MutexGuard<'static, BTreeMap<CgroupId, Late>> {
    static LATE: Mutex<BTreeMap<CgroupId, Late>> = Mutex::new(BTreeMap::new());
    LATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An engine carries out a request even if its client hangs up. So the answer is awaited, and the cgroup then put
/// back as the latest action left it.
fn follow_late_pause(pause: Reply<()>, undo: Reply<()>, cgroup: Cgroup) {
    late_pauses()
        .entry(cgroup.id())
        .or_insert(Late { unanswered: 0, action: Action::Pause })
        .unanswered += 1;
    tokio::spawn(async move {
        let answer = pause.await;
        let latest = {
            let mut all = late_pauses();
            let Some(late) = all.remove(&cgroup.id()) else { return };
            if late.unanswered > 1 {
                all.insert(cgroup.id(), Late { unanswered: late.unanswered - 1, ..late });
            }
            late.action
        };
        let mended = match latest {
            Action::Resume if answer.is_ok() => undo.await,
            // A runtime that fails to freeze a cgroup thaws it.
            Action::Pause if answer.is_err() && cgroup.populated() => {
                cgroup.freeze().map_err(Error::from)
            }
            _ => Ok(()),
        };
        if let Err(error) = mended {
            tracing::warn!("after the engine's late pause of {}: {error}", cgroup.path().display());
        }
    });
}
