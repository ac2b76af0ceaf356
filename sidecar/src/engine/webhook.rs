//! Asks a team's own service to pause, resume and kill, in requests that are signed as Standard Webhooks specifies.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use sidecar_core::config::{Webhook, sink_url};
use sidecar_core::model::text::abridged;
use sidecar_core::model::{Action, Means, RunState, SandboxRef};
use tokio::sync::oneshot;

use super::{Error, Executor, Reply};
use crate::output::sinks::{agent, signature_headers, signing_keys};

/// The most that is read of a refusal.
const ANSWER_BYTES: u64 = 1024;
/// How long a request may go on after the freezer has stepped in.
const LAST_RESORT: Duration = Duration::from_secs(15);

/// One service, and the sandbox that it is asked about.
pub struct Service(Arc<(Webhook, SandboxRef, PathBuf)>);

impl Service {
    pub fn new(webhook: &Webhook, sandbox: &SandboxRef, cgroup: &Path) -> Self {
        Self(Arc::new((webhook.clone(), sandbox.clone(), cgroup.into())))
    }

    fn ask(&self, action: Action) -> Reply<()> {
        let service = Self(self.0.clone());
        Box::pin(async move {
            let (answer, answered) = oneshot::channel();
            // Tokio would wait for a `spawn_blocking` task before the daemon could stop.
            let thread = std::thread::Builder::new().name("executor".into());
            let posting = thread.spawn(move || answer.send(service.post(action)));
            posting.map_err(|error| Error::Webhook(format!("was not asked: {error}")))?;
            let answer = answered.await.unwrap_or_else(|_| Err("was not asked".into()));
            answer.map_err(Error::Webhook)
        })
    }

    fn post(&self, action: Action) -> Result<(), String> {
        let (webhook, sandbox, cgroup) = &*self.0;
        let unasked = |why: String| format!("was not asked: {why}");
        let keys = signing_keys(&webhook.secret).map_err(|error| unasked(error.to_string()))?;
        let url = sink_url(&webhook.url).map_err(unasked)?;
        let agent = agent(webhook.ca_file.as_deref(), &url, LAST_RESORT).map_err(unasked)?;
        let (id, now) = (format!("{:032x}", fastrand::u128(..)), Timestamp::now());
        let body = json!({
            "v": 1,
            "id": id,
            "type": action,
            "timestamp": now,
            "host": rustix::system::uname().nodename().to_string_lossy(),
            "sandbox": sandbox,
            "cgroup": cgroup.to_string_lossy(),
        });
        let body = body.to_string().into_bytes();
        let mut request = agent.post(url).content_type("application/json");
        for (name, value) in signature_headers(&id, now, &body, &keys) {
            request = request.header(name, value);
        }
        let mut response =
            request.send(&body[..]).map_err(|error| format!("cannot be reached: {error}"))?;
        if response.status().is_success() {
            return Ok(());
        }
        let mut said = Vec::new();
        let _ = response.body_mut().as_reader().take(ANSWER_BYTES).read_to_end(&mut said);
        let said = String::from_utf8_lossy(&said);
        let answer = format!("answered {}: {}", response.status(), abridged(said.trim(), 200));
        Err(answer.trim_end_matches([':', ' ']).into())
    }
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
