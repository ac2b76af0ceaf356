//! The executor of a runtime that pauses its workload inside itself, and must run in order to answer.

use std::time::Duration;

use sidecar_core::model::{Means, RunState, Runtime};

use super::{Error, Executor, Reply};
use crate::sandbox::Cgroup;

/// How long to wait for an engine to refuse a kill. It cannot complete one while runsc is frozen.
const TIME_TO_REFUSE: Duration = Duration::from_millis(100);

pub struct Halting {
    pub outer: Box<dyn Executor>,
    pub runtime: Runtime,
    pub cgroup: Cgroup,
}

impl Executor for Halting {
    fn means(&self) -> Means {
        self.outer.means()
    }

    fn pause(&self, id: &str) -> Reply<()> {
        let (pause, runtime, cgroup) = (self.outer.pause(id), self.runtime, self.cgroup.clone());
        Box::pin(async move { pause.await.map(|()| cgroup.set_halted(Some(runtime))) })
    }

    fn resume(&self, id: &str) -> Reply<()> {
        let (resume, state) = (self.outer.resume(id), self.outer.state(id));
        let (cgroup, is_gvisors) = (self.cgroup.clone(), self.runtime == Runtime::Gvisor);
        Box::pin(async move {
            cgroup.thaw()?;
            let mut answer = resume.await;
            if let Err(Error::Refused { message, .. }) = &mut answer
                && is_gvisors
                && message.contains("in state running")
            {
                *message += "; runsc was resumed behind the engine's back, so run `runsc pause`, then have the engine unpause it";
            }
            if answer.is_ok() || matches!(state.await, Ok(RunState::Running)) {
                cgroup.set_halted(None);
            }
            answer
        })
    }

    fn kill(&self, id: &str) -> Reply<()> {
        let (resume, mut kill, cgroup) =
            (self.outer.resume(id), self.outer.kill(id), self.cgroup.clone());
        let means = self.means();
        Box::pin(async move {
            // An engine cannot clean up after a runsc that dies while it is paused.
            if means != Means::Webhook && cgroup.is_said_to_be_halted() && cgroup.thaw().is_ok() {
                let _ = resume.await;
                let _ = cgroup.freeze();
            }
            if means != Means::Engine {
                return kill.await;
            }
            // The request cancels a restart policy. The workload stays frozen, so the cgroup must do the killing.
            tokio::time::timeout(TIME_TO_REFUSE, &mut kill).await.unwrap_or_else(|_| {
                tokio::spawn(kill);
                Ok(())
            })
        })
    }

    fn state(&self, id: &str) -> Reply<RunState> {
        let (state, cgroup) = (self.outer.state(id), self.cgroup.clone());
        Box::pin(async move {
            if !cgroup.is_said_to_be_halted() {
                return state.await;
            }
            match cgroup.state_in_kernel() {
                // A frozen runtime could not answer.
                RunState::Paused => Ok(RunState::Paused),
                _ => state.await.or(Ok(RunState::Paused)),
            }
        })
    }
}
