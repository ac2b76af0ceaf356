//! Steers the Go server in `server/`, and reads what it has been sent.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use crate::{Engine, Process, Run, go_program, wait_for};

/// The server, on every address of an engine's network.
pub struct Server {
    folder: PathBuf,
    _process: Process,
}

/// A request as the server got it. It is kept once its body has ended, and before it is answered.
#[derive(Clone, Debug, Deserialize)]
pub struct Received {
    /// Its method.
    pub method: String,
    /// Its path and query, as they were sent.
    pub target: String,
    /// `HTTP/1.1` or `HTTP/2.0`.
    pub protocol: String,
    /// Its `Host` or `:authority`.
    pub host: String,
    /// The other headers but `Transfer-Encoding`, by their names in lower case.
    pub headers: BTreeMap<String, Vec<String>>,
    /// The same for its trailers.
    pub trailers: BTreeMap<String, Option<Vec<String>>>,
    /// Its body, as far as it came. It is not decompressed.
    #[serde(deserialize_with = "from_file")]
    pub body: Vec<u8>,
    /// Whether the body ended cleanly.
    pub is_whole: bool,
    /// For HTTP/1, its head and body as they were framed, up to about 1 MiB.
    #[serde(deserialize_with = "from_file")]
    pub wire: Vec<u8>,
    /// The name in the TLS handshake, which may be empty. `None` without TLS.
    pub tls_name: Option<String>,
    /// The number of its connection.
    pub connection: u64,
    /// Where it came from.
    pub client: SocketAddr,
    /// Where it arrived.
    pub server: SocketAddr,
}

fn from_file<'de, D: Deserializer<'de>>(path: D) -> Result<Vec<u8>, D::Error> {
    fs::read(PathBuf::deserialize(path)?).map_err(D::Error::custom)
}

impl Received {
    /// The first header of this lower-case name.
    pub fn header(&self, name: &str) -> Option<&str> {
        Some(self.headers.get(name)?.first()?)
    }

    /// Its body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }
}

/// A scripted answer. Each piece is flushed, and it has a `Content-Length` or a `Content-Type` only if it is given one.
#[derive(Clone, Debug, Serialize)]
#[must_use]
pub struct Answer {
    status: u16,
    headers: Vec<(String, String)>,
    steps: Vec<Value>,
}

impl Answer {
    /// One with no header and no body yet.
    pub fn new(status: u16) -> Self {
        Self { status, headers: Vec::new(), steps: Vec::new() }
    }

    /// The head of a stream of server-sent events.
    pub fn events() -> Self {
        Self::new(200).header("content-type", "text/event-stream")
    }

    /// Adds a header.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sends a piece of the body.
    pub fn send(self, bytes: impl AsRef<[u8]>) -> Self {
        self.then(json!({"send": bytes.as_ref()}))
    }

    /// Waits this long.
    pub fn pause(self, time: Duration) -> Self {
        self.then(json!({"pause": time.as_nanos() as u64}))
    }

    /// Waits for [`Server::release`] of `name`, or for a request to `/release/NAME`.
    pub fn hold(self, name: &str) -> Self {
        self.then(json!({"hold": name}))
    }

    /// Drops the connection, or for HTTP/2 resets the stream.
    pub fn break_off(self) -> Self {
        self.then(json!({"broken": true}))
    }

    fn then(mut self, step: Value) -> Self {
        self.steps.push(step);
        self
    }
}

/// How the mock providers answer.
#[derive(Clone, Debug, Serialize)]
pub struct Model {
    /// Tokens sent, cached ones among them. At first 100.
    pub tokens_in: u64,
    /// Tokens received. At first 20.
    pub tokens_out: u64,
    /// Tokens read from the cache.
    pub tokens_cached: u64,
    /// Whether answers leave their usage out. A chat stream has it only with `include_usage` anyway.
    pub omits_usage: bool,
    /// The wait before an answer's head.
    #[serde(skip)]
    pub delay: Duration,
    /// A name to wait for, as in [`Answer::hold`]: after a stream's first event, or before a plain answer.
    pub hold: Option<&'static str>,
}

impl Default for Model {
    fn default() -> Self {
        let (tokens_cached, omits_usage, delay, hold) = Default::default();
        Self { tokens_in: 100, tokens_out: 20, tokens_cached, omits_usage, delay, hold }
    }
}

impl Server {
    #[track_caller]
    pub(super) fn start(engine: &Engine, git_password: &str) -> Self {
        let folder = engine.files().path().join("server");
        let mut command = engine.command(go_program("src/gateway/server"));
        let process = command.arg(&folder).env("GIT_PASSWORD", git_password).start();
        process.wait_for_line("listening");
        let server = Self { folder, _process: process };
        server.set_model(Model::default());
        server
    }

    /// The path of its CA's certificate.
    pub fn ca_file(&self) -> String {
        format!("{}/ca.pem", self.folder.display())
    }

    /// Gives `answer` to every request for `path`, whatever its host and query.
    pub fn answer(&self, path: &str, answer: Answer) {
        let name: String = path.bytes().map(|byte| format!("{byte:02x}")).collect();
        self.write(&format!("answers/{name}"), &json!(answer));
    }

    /// Sets how the mock providers answer from now on.
    pub fn set_model(&self, model: Model) {
        let mut settings = json!(model);
        settings["delay"] = json!(model.delay.as_nanos() as u64);
        self.write("model", &settings);
    }

    /// Lets go the answers that are held for `name`, now and later.
    pub fn release(&self, name: &str) {
        self.write(&format!("released/{name}"), &Value::Null);
    }

    /// The requests so far whose target starts with `prefix`, in order.
    pub fn requests(&self, prefix: &str) -> Vec<Received> {
        let mut all: Vec<Received> = self.lines("requests");
        all.retain(|request| prefix.is_empty() || request.target.starts_with(prefix));
        all
    }

    /// Waits for such a request, and gives the latest.
    #[track_caller]
    pub fn request(&self, prefix: &str) -> Received {
        wait_for(&format!("a request for {prefix}"), || self.requests(prefix).pop())
    }

    /// The WebSocket messages so far.
    pub fn messages(&self) -> Vec<Vec<u8>> {
        let files = self.lines::<PathBuf>("messages").into_iter();
        files.map(|file| fs::read(file).expect("reading a message")).collect()
    }

    fn lines<T: DeserializeOwned>(&self, name: &str) -> Vec<T> {
        let text = fs::read_to_string(self.folder.join(name)).unwrap_or_default();
        let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str(line).expect("the server writes JSON")).collect()
    }

    fn write(&self, name: &str, value: &Value) {
        sidecar::store::write_atomically(&self.folder.join(name), value.to_string().as_bytes())
            .expect("writing to the server's folder");
    }
}
