//! The client for other hosts: the sinks, the archive and the executor's webhook.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use futures_util::stream;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, Request, StatusCode};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::time::{Instant, timeout_at};

use super::connector::{Connector, USER_AGENT, connector};
use super::error::Error;
use super::proxy::Proxy;
use super::tls::{self, CaFileError};
use super::userinfo;

/// The most bytes in a response's head, and in one read of a file.
const BUFFER_BYTES: usize = 64 << 10;
/// How long an unused connection is kept for the next request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);

/// How long a request may take.
#[derive(Clone, Copy)]
pub enum Timeout {
    /// This long in all, from the name lookup to the end of the response.
    Total(Duration),
    /// Any time at all, unless the server is silent for this long.
    Silence(Duration),
}

/// An HTTP/1.1 client that uses the environment's proxy, and follows no redirect.
///
/// It reads files and does TLS on the calling thread, so keep it off the daemon's event loop.
pub struct Client {
    pool: legacy::Client<TimeoutConnector<Connector>, Body>,
    timeout: Timeout,
}

impl Client {
    /// A client that trusts `ca_file`, or else the public roots.
    pub fn new(ca_file: Option<&Path>, timeout: Timeout) -> Result<Self, CaFileError> {
        Self::with_proxy(ca_file, timeout, Proxy::find(|name| std::env::var(name).ok()))
    }

    pub(super) fn with_proxy(
        ca_file: Option<&Path>,
        timeout: Timeout,
        proxy: Option<Proxy>,
    ) -> Result<Self, CaFileError> {
        let (Timeout::Total(limit) | Timeout::Silence(limit)) = timeout;
        let mut connector =
            TimeoutConnector::new(connector(tls::client_config(ca_file)?, proxy, limit));
        connector.set_connect_timeout(Some(limit));
        connector.set_read_timeout(Some(limit));
        connector.set_write_timeout(Some(limit));
        // hyper waits for the response while it still sends, and a long upload is not silence.
        connector.set_reset_reader_on_write(true);
        let pool = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .http1_max_buf_size(BUFFER_BYTES)
            .build(connector);
        Ok(Self { pool, timeout })
    }

    /// Sends `request`, and waits for the head of the response.
    pub async fn send(&self, mut request: Request<Body>) -> Result<Response, Error> {
        let login = userinfo::take(request.uri_mut());
        let headers = request.headers_mut();
        headers.entry(header::USER_AGENT).or_insert(USER_AGENT);
        headers.entry(header::ACCEPT).or_insert(HeaderValue::from_static("*/*"));
        if let Some(login) = login {
            headers.entry(header::AUTHORIZATION).or_insert(userinfo::basic_auth(login.as_bytes()));
        }
        let deadline = match self.timeout {
            Timeout::Total(limit) => Some(Instant::now() + limit),
            Timeout::Silence(_) => None,
        };
        let response = before(deadline, self.pool.request(request)).await?;
        let (head, body) = response.map_err(|error| Error::from_cause(&error))?.into_parts();
        Ok(Response { status: head.status, headers: head.headers, body, deadline })
    }
}

async fn before<T>(deadline: Option<Instant>, work: impl Future<Output = T>) -> Result<T, Error> {
    match deadline {
        Some(deadline) => timeout_at(deadline, work).await.map_err(|_| Error::TimedOut),
        None => Ok(work.await),
    }
}

/// A response whose body has yet to be read.
pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    body: Incoming,
    deadline: Option<Instant>,
}

impl Response {
    /// The first `max_bytes` of the body, or as much as arrives. The status stands even if the body breaks off.
    pub async fn read(&mut self, max_bytes: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        while bytes.len() < max_bytes
            && let Ok(Some(Ok(frame))) = before(self.deadline, self.body.frame()).await
        {
            bytes.extend(frame.into_data().unwrap_or_default());
        }
        bytes.truncate(max_bytes);
        bytes
    }
}

/// The body of a request.
pub type Body = BoxBody<Bytes, io::Error>;

/// A body that is in memory.
pub fn body(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed()
}

/// The rest of `file`, read as it is sent. Give the request a `Content-Length`, or it is sent in chunks.
pub fn file_body(mut file: File) -> Body {
    let frames = std::iter::from_fn(move || {
        let mut buffer = vec![0; BUFFER_BYTES];
        match file.read(&mut buffer) {
            Ok(0) => None,
            Ok(length) => Some(Ok(Frame::data(Bytes::from(buffer).slice(..length)))),
            Err(error) => Some(Err(error)),
        }
    });
    StreamBody::new(stream::iter(frames)).boxed()
}
