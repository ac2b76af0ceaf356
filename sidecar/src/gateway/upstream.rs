//! The HTTP connection to a server.

use std::future::ready;
use std::io;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::{Body as _, Bytes, Incoming};
use hyper::client::conn::{http1, http2};
use hyper::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use hyper::http::response;
use hyper::{Request, Response, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use sidecar_core::model::Fault;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::refusal::Refusal;

/// The most bytes in the head of a request or an answer.
pub const MAX_HEAD_BYTES: usize = 64 << 10;
pub const MAX_HEADERS: usize = 200;
/// What is queued for one HTTP/2 stream.
pub const SEND_BUFFER_BYTES: usize = 64 << 10;

/// What an HTTP/2 peer may send ahead, which the gateway has to keep if the other side does not read.
#[derive(Clone, Copy)]
pub struct Windows {
    pub stream: u32,
    pub connection: u32,
}

impl Windows {
    pub const WIDE: Self = Self { stream: 2 << 20, connection: 4 << 20 };
    pub const NARROW: Self = Self { stream: 64 << 10, connection: 256 << 10 };
}

/// Why a stream or a connection is broken off. hyper finds an HTTP/2 reason among the causes, and passes it on.
#[derive(Debug, thiserror::Error)]
#[error("the exchange was broken off")]
pub enum Error {
    Http(#[from] hyper::Error),
    Http2(#[from] h2::Error),
    Io(#[from] io::Error),
    Refused(#[from] Refusal),
    Closed,
}

/// The body of a request or an answer that is passed on.
pub type Body = UnsyncBoxBody<Bytes, Error>;

pub struct Upstream {
    sender: Result<Sender, Refusal>,
    closing: CancellationToken,
}

enum Sender {
    H1(Mutex<http1::SendRequest<Body>>),
    H2(http2::SendRequest<Body>),
}

/// Why a request got no answer.
pub enum Failure {
    /// The server closed the connection before it took the request, which the client may safely send again.
    NotTaken,
    /// The server closed the connection after the request had been sent.
    Closed,
    /// Anything else.
    Refused(Refusal),
}

impl Upstream {
    /// Speaks HTTP/2 if given its `windows`. Also gives the future that drives the connection, and ends with it.
    pub async fn open(
        server: Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static, Refusal>,
        windows: Option<Windows>,
    ) -> (Self, BoxFuture<'static, ()>) {
        let handshake = |server| async move {
            Ok::<_, hyper::Error>(if let Some(windows) = windows {
                let (sender, driver) = http2::Builder::new(TokioExecutor::new())
                    .max_header_list_size(MAX_HEAD_BYTES as u32)
                    .initial_stream_window_size(windows.stream)
                    .initial_connection_window_size(windows.connection)
                    .max_send_buf_size(SEND_BUFFER_BYTES)
                    .handshake(TokioIo::new(server))
                    .await?;
                (Sender::H2(sender), driver.map(drop).boxed())
            } else {
                let (sender, driver) = http1::Builder::new()
                    .preserve_header_case(true)
                    .allow_obsolete_multiline_headers_in_responses(true)
                    .max_headers(MAX_HEADERS)
                    .max_buf_size(MAX_HEAD_BYTES)
                    .handshake(TokioIo::new(server))
                    .await?;
                (Sender::H1(sender.into()), driver.with_upgrades().map(drop).boxed())
            })
        };
        let opened = match server {
            Ok(server) => handshake(server).await.map_err(|error| unanswered(&error)),
            Err(refusal) => Err(refusal),
        };
        let (sender, driver) = match opened {
            Ok((sender, driver)) => (Ok(sender), driver),
            Err(refusal) => (Err(refusal), std::future::pending().boxed()),
        };
        (Self { sender, closing: CancellationToken::new() }, driver)
    }

    /// Why no request can be sent, if none can.
    pub fn refusal(&self) -> Option<&Refusal> {
        self.sender.as_ref().err()
    }

    /// Has the client's connection closed once its requests are over, so that it dials afresh.
    pub fn close(&self) {
        self.closing.cancel();
    }

    pub async fn closing(&self) {
        self.closing.cancelled().await;
    }

    pub async fn send(&self, request: Request<Body>) -> Result<Response<Incoming>, Failure> {
        let answer = match self.sender.as_ref().map_err(|it| Failure::Refused(it.clone()))? {
            Sender::H1(sender) => {
                let mut sender = sender.lock().await;
                sender.ready().await.map_err(|_| Failure::NotTaken)?;
                sender.try_send_request(request).await
            }
            Sender::H2(sender) => sender.clone().try_send_request(request).await,
        };
        answer.map_err(|mut failed| {
            let is_unsent = failed.take_message().is_some();
            let error = failed.into_error();
            let h2: Option<&h2::Error> =
                std::error::Error::source(&error).and_then(|it| it.downcast_ref());
            let is_turned_away = |error: &h2::Error| {
                error.is_remote()
                    && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
            };
            let is_reset = std::error::Error::source(&error).is_some_and(|it| it.is::<io::Error>());
            if is_unsent || h2.is_some_and(is_turned_away) {
                self.close();
                Failure::NotTaken
            } else if error.is_incomplete_message() || is_reset && !error.is_user() {
                Failure::Closed
            } else {
                Failure::Refused(unanswered(&error))
            }
        })
    }
}

/// An answer's body. If only the connection's end tells its length, that is so even with no TLS `close_notify`, which
/// many servers leave out and clients do without.
pub fn until_close(head: &response::Parts, body: Incoming) -> Body {
    let is_framed =
        [CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(|it| head.headers.contains_key(it));
    if is_framed || head.version == Version::HTTP_2 || body.is_end_stream() {
        return body.map_err(Into::into).boxed_unsync();
    }
    let is_bare_close = |error: &hyper::Error| {
        let cause = std::error::Error::source(error).and_then(|it| it.downcast_ref::<io::Error>());
        cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
    };
    let frames =
        BodyStream::new(body).take_while(move |it| ready(!it.as_ref().is_err_and(is_bare_close)));
    StreamBody::new(frames).map_err(Into::into).boxed_unsync()
}

fn unanswered(error: &hyper::Error) -> Refusal {
    Refusal::new(Fault::Upstream, format!("the server gave no valid answer: {error}"))
}
