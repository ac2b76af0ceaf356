//! The answers that the gateway gives itself. Models read them, so each says why, and whether to try again.

use std::time::Duration;

use hyper::header::{CONTENT_TYPE, RETRY_AFTER};
use hyper::{Response, StatusCode};
use serde_json::json;
use sidecar_core::model::Fault;

/// Why a request was not forwarded, or its answer not passed on. It quotes nothing from a header or a body.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{why}")]
pub struct Refusal {
    pub fault: Fault,
    pub status: StatusCode,
    why: String,
    retry_after: Option<Duration>,
}

impl Refusal {
    pub fn new(fault: Fault, why: impl Into<String>) -> Self {
        let status = match fault {
            Fault::Rule | Fault::Secret | Fault::Name | Fault::Untrusted => StatusCode::FORBIDDEN,
            Fault::Rate | Fault::Tokens | Fault::Cost => StatusCode::TOO_MANY_REQUESTS,
            Fault::Upstream => StatusCode::BAD_GATEWAY,
            Fault::Input => StatusCode::BAD_REQUEST,
        };
        Self { fault, status, why: why.into(), retry_after: None }
    }

    /// For a request that cannot be read.
    pub fn input(status: StatusCode, why: impl Into<String>) -> Self {
        Self { status, ..Self::new(Fault::Input, why) }
    }

    /// For a call to a model, once `limit` is spent.
    pub fn used_up(limit: Fault) -> Self {
        Self::new(limit, format!("this sandbox's budget is used up (its {limit} limit)"))
    }

    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    /// The answer. Its body has the shape of the model providers' errors, which their clients show.
    pub fn answer(&self) -> Response<String> {
        let is_final = self.retry_after.is_none() && self.fault != Fault::Upstream;
        let advice = match self.fault {
            Fault::Upstream | Fault::Input | Fault::Rate => "",
            _ => " This is a policy, so do not retry it or work around it.",
        };
        let message = format!("sidecar: {}.{advice}", self.why);
        let error = json!({ "type": format!("sidecar_{}", self.fault), "message": message });
        let mut head = Response::builder()
            .status(self.status)
            .header(CONTENT_TYPE, "application/json")
            .header("x-sidecar-refused", self.fault.name());
        if let Some(wait) = self.retry_after {
            head = head.header(RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).max(1));
        }
        if is_final {
            head = head.header("x-should-retry", "false");
        }
        head.body(format!("{}\n", json!({ "error": error }))).expect("the headers are constants")
    }
}
