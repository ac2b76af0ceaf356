//! Posts to a sink, and decides from its protocol whether to retry a failure.

use std::time::Duration;

use hyper::{Request, Uri, header};
use jiff::Timestamp;
use sidecar_core::config::{SinkKind, SinkSettings};
use sidecar_core::model::text::printable;

use super::secrets::Secrets;
use crate::http::{self, Response, Timeout};

/// How long a request may take in all.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// The most that is read of an answer, and the most characters of it in an error.
const MAX_ANSWER_BYTES: usize = 64 << 10;
const MAX_QUOTED_CHARS: usize = 200;
/// The longest that `Retry-After` is obeyed.
const MAX_WAIT: Duration = Duration::from_secs(3600);
/// How long an OTLP sink waits when the fault is in its set-up.
const SET_UP_WAIT: Duration = Duration::from_secs(60);
/// How often a webhook may refuse a message before the next one has its turn.
const WEBHOOK_TRIES: u32 = 10;

/// A request that did not work.
#[derive(Debug, PartialEq)]
pub struct Failure {
    /// Why, without any secret.
    pub message: String,
    /// After how many such failures the message is dropped. `None` means never.
    pub tries: Option<u32>,
    /// The least time until the next try.
    pub wait: Duration,
}

impl Failure {
    /// A failure for which no message is ever dropped.
    fn transient(message: impl ToString) -> Self {
        Self { message: message.to_string(), tries: None, wait: Duration::ZERO }
    }
}

/// One sink's connection.
#[derive(Default)]
pub struct Client {
    http: Option<http::Client>,
}

impl Client {
    /// Posts `body`, and gives the answer. A webhook is signed as the message `id`.
    pub async fn post(
        &mut self,
        settings: &SinkSettings,
        id: &str,
        body: &[u8],
    ) -> Result<Vec<u8>, Failure> {
        let secrets = Secrets::read(settings).map_err(Failure::transient)?;
        let request = request(settings.kind, &secrets, id, body).map_err(Failure::transient)?;
        // A failure drops the client, so that the next try reads the certificates afresh.
        let client = match self.http.take() {
            Some(client) => client,
            None => http::Client::new(settings.ca_file.as_deref(), Timeout::Total(REQUEST_TIMEOUT))
                .map_err(Failure::transient)?,
        };
        let mut response =
            client.send(request).await.map_err(|error| unreachable(&secrets, &error))?;
        let answer = response.read(MAX_ANSWER_BYTES).await;
        if !response.status.is_success() {
            return Err(refused(settings.kind, &secrets, &response, &answer));
        }
        self.http = Some(client);
        Ok(answer)
    }
}

fn request(
    kind: SinkKind,
    secrets: &Secrets,
    id: &str,
    body: &[u8],
) -> hyper::http::Result<Request<http::Body>> {
    let content_type =
        if kind == SinkKind::Otlp { "application/x-protobuf" } else { "application/json" };
    let mut request =
        Request::post(endpoint(kind, &secrets.url)).header(header::CONTENT_TYPE, content_type);
    for (name, value) in &secrets.headers {
        request = request.header(name, value);
    }
    if kind == SinkKind::Webhook {
        for (name, value) in secrets.signer.headers(id, Timestamp::now(), body) {
            request = request.header(name, value);
        }
    }
    request.body(http::body(body.to_vec()))
}

fn unreachable(secrets: &Secrets, error: &http::Error) -> Failure {
    let host = secrets.url.host().unwrap_or_default();
    let why = secrets.scrub(&error.to_string());
    let fix = if why.contains("UnknownIssuer") { "; name its CA in ca_file" } else { "" };
    Failure::transient(format!("cannot post to {host}: {why}{fix}"))
}

fn refused(kind: SinkKind, secrets: &Secrets, response: &Response, answer: &[u8]) -> Failure {
    let (host, status) = (secrets.url.host().unwrap_or_default(), response.status);
    let said = secrets.scrub(String::from_utf8_lossy(answer).trim());
    let said: String = said.chars().take(MAX_QUOTED_CHARS).collect();
    let said = if said.is_empty() { said } else { format!(": {}", printable(&said)) };
    let fix = match status.as_u16() {
        401 | 403 => "; check the sink's credentials",
        300..=399 | 404 | 405 | 410 => "; check the sink's URL",
        _ => "",
    };
    let asked = response.headers.get(header::RETRY_AFTER);
    let asked = asked.and_then(|value| retry_after(value.to_str().ok()?, Timestamp::now()));
    let (tries, wait) = retries(kind, status.as_u16());
    Failure {
        message: format!("{host} answered {status}{said}{fix}"),
        tries,
        wait: asked.unwrap_or(wait),
    }
}

/// The URL with its protocol's path, whether or not the config spelt that out.
pub fn endpoint(kind: SinkKind, url: &Uri) -> String {
    let whole = url.to_string();
    let path = match kind {
        SinkKind::Alertmanager => "/api/v2/alerts",
        SinkKind::Otlp => "/v1/logs",
        SinkKind::Webhook => return whole,
    };
    let (base, query) = whole.split_at(whole.find('?').unwrap_or(whole.len()));
    format!("{}{path}{query}", base.trim_end_matches('/').trim_end_matches(path))
}

/// How often a message that got `status` is tried, and the least wait in between.
fn retries(kind: SinkKind, status: u16) -> (Option<u32>, Duration) {
    match (kind, status) {
        (SinkKind::Otlp, 429 | 502..=504) => (None, Duration::ZERO),
        // These never reached a collector, and any other message would fail too until someone fixes the set-up.
        (SinkKind::Otlp, 300..=399 | 401 | 403..=405 | 407) => (None, SET_UP_WAIT),
        // Alertmanager keeps the good alerts of a request that it answers with 400.
        (SinkKind::Otlp, _) | (SinkKind::Alertmanager, 400 | 413 | 422) => {
            (Some(1), Duration::ZERO)
        }
        (SinkKind::Webhook, 400 | 413 | 422) => (Some(WEBHOOK_TRIES), Duration::ZERO),
        _ => (None, Duration::ZERO),
    }
}

/// Reads `Retry-After`, which is seconds or a date.
pub fn retry_after(text: &str, now: Timestamp) -> Option<Duration> {
    let wait = text.trim().parse().map(Duration::from_secs).ok().or_else(|| {
        let time = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        time.duration_since(now).try_into().ok()
    });
    wait.map(|wait| wait.min(MAX_WAIT))
}
