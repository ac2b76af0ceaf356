//! Serves `/metrics`, `/healthz` and `/readyz`. Nothing can be changed through it.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use hyper::{Method, Response, StatusCode, header};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc};

use super::Metrics;
use crate::daemon::control::{self, Call, Reply, Request};

const MOST_CONNECTIONS: usize = 32;
const TIME_FOR_A_CONNECTION: Duration = Duration::from_secs(10);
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
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    tokio::spawn(async move {
        while let Ok(permit) = room.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (daemon, metrics) = (daemon.clone(), metrics.clone());
            tokio::spawn(async move {
                let service = hyper::service::service_fn(|request: hyper::Request<_>| {
                    let (method, path) =
                        (request.method().clone(), request.uri().path().to_owned());
                    let (daemon, metrics) = (&daemon, &metrics);
                    async move { Ok::<_, Infallible>(respond(&method, &path, daemon, metrics).await) }
                });
                let mut server = hyper::server::conn::http1::Builder::new();
                let connection = server
                    .keep_alive(false)
                    .timer(TokioTimer::new())
                    .serve_connection(TokioIo::new(stream), service);
                drop((tokio::time::timeout(TIME_FOR_A_CONNECTION, connection).await, permit));
            });
        }
    });
    Ok(bound)
}

async fn respond(
    method: &Method,
    path: &str,
    daemon: &mpsc::Sender<Call>,
    metrics: &Metrics,
) -> Response<String> {
    let request = match path {
        _ if method != Method::GET && method != Method::HEAD => {
            return text(StatusCode::METHOD_NOT_ALLOWED, "only GET is served\n".into());
        }
        "/metrics" => Request::Status,
        "/healthz" | "/readyz" => Request::Health,
        _ => return text(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".into()),
    };
    match tokio::time::timeout(TIME_TO_ANSWER, control::call(daemon, request, "http".into(), None))
        .await
    {
        Ok(Some(Reply::Status(status))) => text(StatusCode::OK, metrics.render(&status)),
        Ok(Some(Reply::Health(problems))) if path == "/readyz" && !problems.is_empty() => text(
            StatusCode::SERVICE_UNAVAILABLE,
            problems
                .iter()
                .map(|problem| format!("{}\n", crate::model::text::printable(problem)))
                .collect(),
        ),
        Ok(Some(_)) => text(StatusCode::OK, "ok\n".into()),
        _ => text(
            StatusCode::SERVICE_UNAVAILABLE,
            "the daemon is starting, stopping or stuck\n".into(),
        ),
    }
}

fn text(status: StatusCode, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(
        header::CONTENT_TYPE,
        header::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"),
    );
    response
}
