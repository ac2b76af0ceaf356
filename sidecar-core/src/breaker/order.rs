//! A request to pause, resume or kill a sandbox.

use crate::model::{Action, AlertId, Means, Moment, Outcome, ResponseRecord};

/// A requested action, and who requested it.
#[derive(Clone, Debug, PartialEq)]
pub struct Order {
    /// What to do.
    pub action: Action,
    /// Who asked.
    pub by: String,
    /// Why.
    pub reason: Option<String>,
    /// The alert that it answers.
    pub alert: Option<AlertId>,
    /// When its cause happened.
    pub since: Moment,
    /// The request that waits for its outcome.
    pub request: Option<u64>,
}

impl Order {
    /// An action that the daemon takes by itself.
    pub fn own(
        action: Action,
        reason: impl Into<String>,
        alert: Option<AlertId>,
        since: Moment,
    ) -> Self {
        Self {
            action,
            by: "sidecar".into(),
            reason: Some(reason.into()),
            alert,
            since,
            request: None,
        }
    }

    /// The response record for this action, which ended at `now`.
    pub fn response(
        self,
        now: Moment,
        outcome: Outcome,
        means: Option<Means>,
        error: Option<String>,
    ) -> ResponseRecord {
        let Self { action, by, reason, alert, since, .. } = self;
        ResponseRecord {
            action,
            outcome,
            answers: alert,
            alert: None,
            means,
            by,
            reason,
            error,
            duration: now.since(since).as_secs_f64(),
        }
    }
}
