//! Asks a team's own service to pause, resume and kill, in requests that are signed as Standard Webhooks specifies.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hyper::Request;
use jiff::Timestamp;
use serde_json::json;
use sidecar_core::config::{Webhook, sink_url};
use sidecar_core::model::text::abridged;
use sidecar_core::model::{Action, Means, RunState, SandboxRef};
use tokio::sync::oneshot;

use super::{Error, Executor, Reply};
use crate::http::webhook::Signer;
use crate::http::{self, Client, Runtime, Timeout, secret};

/// The most that is read of a refusal.
const MAX_ANSWER_BYTES: usize = 1024;
/// How long a request may go on after the freezer has stepped in.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// One service, and the sandbox that it is asked about.
#[derive(Clone)]
pub struct Service {
    webhook: Webhook,
    sandbox: SandboxRef,
    cgroup: PathBuf,
}

impl Service {
    pub fn new(webhook: &Webhook, sandbox: &SandboxRef, cgroup: &Path) -> Self {
        Self { webhook: webhook.clone(), sandbox: sandbox.clone(), cgroup: cgroup.into() }
    }

    fn ask(&self, action: Action) -> Reply<()> {
        let service = self.clone();
        Box::pin(async move {
            let (answer, answered) = oneshot::channel();
            // Tokio would wait for a `spawn_blocking` task before the daemon could stop.
            let thread = std::thread::Builder::new().name("executor".into());
            thread.spawn(move || answer.send(service.post(action))).map_err(not_asked)?;
            answered.await.unwrap_or_else(|_| Err(Error::Webhook("was not asked".into())))
        })
    }

    /// Blocks until the service has answered.
    fn post(&self, action: Action) -> Result<(), Error> {
        let request = self.request(action).map_err(not_asked)?;
        let client = Client::new(self.webhook.ca_file.as_deref(), Timeout::Total(REQUEST_TIMEOUT))
            .map_err(not_asked)?;
        let runtime = Runtime::new().map_err(not_asked)?;
        let mut response = runtime
            .block_on(client.send(request))
            .map_err(|error| Error::Webhook(format!("cannot be reached: {error}")))?;
        if response.status.is_success() {
            return Ok(());
        }
        let said = runtime.block_on(response.read(MAX_ANSWER_BYTES));
        let said = String::from_utf8_lossy(&said);
        let answer = format!("answered {}: {}", response.status, abridged(said.trim(), 200));
        Err(Error::Webhook(answer.trim_end_matches([':', ' ']).into()))
    }

    fn request(&self, action: Action) -> anyhow::Result<Request<http::Body>> {
        let signer = Signer::parse(&self.webhook.secret, &secret::read(&self.webhook.secret)?)?;
        let url = sink_url(&self.webhook.url).map_err(anyhow::Error::msg)?;
        let (id, now) = (format!("{:032x}", fastrand::u128(..)), Timestamp::now());
        let body = json!({
            "v": 1,
            "id": id,
            "type": action,
            "timestamp": now,
            "host": rustix::system::uname().nodename().to_string_lossy(),
            "sandbox": self.sandbox,
            "cgroup": self.cgroup.to_string_lossy(),
        });
        let body = body.to_string();
        let mut request = Request::post(url).header("content-type", "application/json");
        for (name, value) in signer.headers(&id, now, body.as_bytes()) {
            request = request.header(name, value);
        }
        Ok(request.body(http::body(body))?)
    }
}

fn not_asked(why: impl std::fmt::Display) -> Error {
    Error::Webhook(format!("was not asked: {why}"))
}

impl Executor for Service {
    fn means(&self) -> Means {
        Means::Webhook
    }

    fn pause(&self, _: &str) -> Reply<()> {
        self.ask(Action::Pause)
    }

    fn resume(&self, _: &str) -> Reply<()> {
        self.ask(Action::Resume)
    }

    fn kill(&self, _: &str) -> Reply<()> {
        self.ask(Action::Kill)
    }

    /// The service cannot be queried, and may have carried out a pause that it did not answer. So
    /// it is sent every resume.
    fn state(&self, _: &str) -> Reply<RunState> {
        Box::pin(async { Ok(RunState::Paused) })
    }
}
