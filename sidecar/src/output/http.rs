//! Serves `/metrics`, `/healthz` and `/readyz`. Nothing can be changed through it.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use futures_util::FutureExt;
use hyper::header::{self, HeaderValue};
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use sidecar_core::model::text::printable;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::time::timeout;

use super::Metrics;
use crate::api::control::{self, Call, Reply, Request};

const MAX_CONNECTIONS: usize = 32;
const TIME_FOR_A_CONNECTION: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 16 << 10;
/// Silent connections are closed well within Prometheus's scrape timeout.
const TIME_TO_ASK: Duration = Duration::from_secs(2);
const TIME_TO_ANSWER: Duration = Duration::from_secs(3);

/// Listens on `address`, and gives the address that it got.
pub async fn serve(
    address: SocketAddr,
    daemon: mpsc::Sender<Call>,
    metrics: Metrics,
) -> anyhow::Result<SocketAddr> {
    let listener = TcpListener::bind(address).await;
    let listener = listener.map_err(|error| {
        anyhow!("cannot listen on {address}: {error}; choose another address with --listen")
    })?;
    let bound = listener.local_addr()?;
    let site = Arc::new(Site { daemon, metrics, turn: Mutex::new(()) });
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    tokio::spawn(async move {
        while let Ok(permit) = room.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let site = site.clone();
            tokio::spawn(async move {
                let service = hyper::service::service_fn(|request: hyper::Request<_>| {
                    site.respond(request.method().clone(), request.uri().path().into())
                        .map(Ok::<_, Infallible>)
                });
                let mut server = hyper::server::conn::http1::Builder::new();
                let connection = server
                    .keep_alive(false)
                    .timer(TokioTimer::new())
                    .header_read_timeout(TIME_TO_ASK)
                    .max_buf_size(MAX_REQUEST_BYTES)
                    .serve_connection(TokioIo::new(stream), service);
                drop((timeout(TIME_FOR_A_CONNECTION, connection).await, permit));
            });
        }
    });
    Ok(bound)
}

/// What the connections share.
struct Site {
    daemon: mpsc::Sender<Call>,
    metrics: Metrics,
    /// Scrapes take turns, so that a flood of them costs one thread, and the daemon's own very little.
    turn: Mutex<()>,
}

impl Site {
    async fn respond(&self, method: Method, path: String) -> Response<String> {
        if method != Method::GET && method != Method::HEAD {
            let mut response = text(StatusCode::METHOD_NOT_ALLOWED, "only GET is served\n".into());
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            return response;
        }
        let response = match path.as_str() {
            "/metrics" if method == Method::GET => self.scrape().await,
            // A HEAD response has no body, so it must not use up an ended sandbox's last scrape.
            "/metrics" | "/healthz" => self.problems().await.map(|_| readiness(&[], &[])),
            "/readyz" => {
                self.problems().await.map(|problems| readiness(&problems, &self.metrics.warnings()))
            }
            _ => Some(text(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".into())),
        };
        response.unwrap_or_else(|| {
            text(
                StatusCode::SERVICE_UNAVAILABLE,
                "the daemon is starting, stopping or stuck\n".into(),
            )
        })
    }

    /// What keeps the daemon from being ready. `None` if it does not answer.
    async fn problems(&self) -> Option<Vec<String>> {
        let call = control::call(&self.daemon, Request::Health, "http".into(), None);
        match timeout(TIME_TO_ANSWER, call).await {
            Ok(Some(Reply::Health(problems))) => Some(problems),
            _ => None,
        }
    }

    async fn scrape(&self) -> Option<Response<String>> {
        let _turn = self.turn.lock().await;
        let snapshot = self.metrics.ask();
        // The daemon delivers the snapshot at the end of a loop iteration, and any control call triggers one.
        self.problems().await?;
        let snapshot = timeout(TIME_TO_ANSWER, snapshot).await.ok()?.ok()?;
        Some(match tokio::task::spawn_blocking(|| snapshot.render()).await.ok()? {
            Ok(page) => text(StatusCode::OK, page),
            Err(error) => text(StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
        })
    }
}

fn readiness(problems: &[String], warnings: &[String]) -> Response<String> {
    let (status, first) = match problems {
        [] => (StatusCode::OK, "ok\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, ""),
    };
    let mut lines: Vec<_> = problems.iter().map(|one| format!("{}\n", printable(one))).collect();
    lines.dedup();
    lines.extend(warnings.iter().map(|one| format!("warning: {}\n", printable(one))));
    text(status, first.to_owned() + &lines.concat())
}

fn text(status: StatusCode, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
    );
    response
}
