//! What the pipeline wants done, and the queue in which that waits for its caller.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::model::{Action, AlertId, Body, CgroupId, Means, Moment, ResponseRecord, SandboxRef};

/// What the pipeline wants done.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Add a record to the journal.
    Record {
        /// When it happened.
        time: Moment,
        /// The sandbox that it is about.
        sandbox: Option<Arc<SandboxRef>>,
        /// What it says.
        body: Body,
    },
    /// Cut a sandbox's network.
    Cut(CgroupId),
    /// Restore a sandbox's network, continue the processes that the probes stopped, and reset its rule counters.
    Release(CgroupId),
    /// Carry out an action, and tell `Pipeline::finish` how it went.
    Act {
        /// The sandbox to act on.
        cgroup: CgroupId,
        /// The action.
        action: Action,
        /// What paused the sandbox, if sidecar paused it.
        paused_by: Option<Means>,
    },
    /// Kill these processes and their descendants, and tell `Pipeline::command_ended` how it went.
    EndCommand {
        /// Their sandbox.
        cgroup: CgroupId,
        /// The processes, oldest first.
        pids: Vec<u32>,
        /// The line that they first get on their standard error.
        notice: Option<String>,
    },
    /// Answer a person's request.
    Reply(u64, Result<ResponseRecord, String>),
}

/// The effects that the caller has not taken yet.
#[derive(Default)]
pub struct Outbox {
    effects: Vec<Effect>,
    /// The sandboxes whose open flows should be logged.
    pub tripped: BTreeSet<CgroupId>,
    last_alert: AlertId,
}

impl Outbox {
    pub fn push(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    pub fn record(&mut self, time: Moment, sandbox: &Arc<SandboxRef>, body: Body) {
        self.push(Effect::Record { time, sandbox: Some(sandbox.clone()), body });
    }

    /// Logs the response to an action, and answers the request that waits for it.
    pub fn respond(
        &mut self,
        time: Moment,
        sandbox: &Arc<SandboxRef>,
        response: ResponseRecord,
        request: Option<u64>,
    ) {
        self.record(time, sandbox, Body::Response(response.clone()));
        if let Some(request) = request {
            self.push(Effect::Reply(request, Ok(response)));
        }
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    pub fn next_alert_id(&mut self) -> AlertId {
        self.last_alert.0 += 1;
        self.last_alert
    }
}
