//! Serves HTTP/1.1 or HTTP/2 on one connection. It lasts as long as the server's does, so nothing is pooled or redialled.

mod client_io;

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use client_io::{ClientIo, Pace};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use sidecar_core::model::Fault;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::connection::Connection;
use super::exchange::{self, Session};
use super::gate::Gate;
use super::refusal::Refusal;
use super::upstream::{MAX_HEAD_BYTES, MAX_HEADERS, SEND_BUFFER_BYTES, Upstream, Windows};

/// How long a server has to accept a connection, and to finish its TLS handshake.
pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_STREAMS: u32 = 256;

/// A connection, in the clear or in TLS.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// The refusal for a server that could not be connected to.
pub fn unreachable(site: &str, error: &io::Error) -> Refusal {
    Refusal::new(Fault::Upstream, format!("{site} cannot be reached: {}", error.kind()))
}

/// Serves a client that does not speak TLS.
pub async fn serve_plain(
    connection: Arc<Connection>,
    client: TcpStream,
    server: io::Result<Gate>,
    is_h2: bool,
) {
    let connecting = async {
        let server = server?;
        tokio::time::timeout(CONNECT_TIMEOUT, server.connected()).await??;
        Ok(Box::new(server) as Box<dyn Io>)
    };
    let server = connecting.await.map_err(|error| unreachable(&connection.site(""), &error));
    serve(connection, Box::new(client), server, None, is_h2).await;
}

/// Serves `client`, whose TLS is for `tls_name`. If there is no `server`, each request is told why.
pub async fn serve(
    connection: Arc<Connection>,
    client: Box<dyn Io>,
    server: Result<Box<dyn Io>, Refusal>,
    tls_name: Option<String>,
    is_h2: bool,
) {
    let wide = is_h2.then(|| connection.sandbox.wide_connections.clone().try_acquire_owned());
    let windows = wide.as_ref().map(|it| if it.is_ok() { Windows::WIDE } else { Windows::NARROW });
    let (upstream, driver) = Upstream::open(server, windows).boxed().await;
    let session = Arc::new(Session::new(connection, upstream, tls_name));
    let served = match windows {
        Some(windows) => serve_h2(&session, client, driver, windows).boxed().await,
        None => serve_h1(&session, client, driver).boxed().await,
    };
    if let Some(fault) = served.err().and_then(|error| describe(&error)) {
        let name = session.tls_name.as_deref().unwrap_or_default();
        let seen = format!("sent {} {fault}", session.connection.site(name));
        session.connection.report(Fault::Input, name, seen);
    }
    if let Some(tunnel) = session.take_tunnel() {
        tunnel.await;
    }
}

/// What a client did wrong, if `error` is more than its leaving.
fn describe(error: &hyper::Error) -> Option<&'static str> {
    let cause = std::error::Error::source(error);
    let is_slow = |error: &io::Error| error.kind() == io::ErrorKind::TimedOut;
    let is_broken = |error: &h2::Error| error.is_library() && error.is_go_away();
    match () {
        () if error.is_parse_too_large() => Some("a request whose head is too large"),
        () if error.is_parse() => Some("something that is not valid HTTP"),
        () if error.is_user() => None,
        () if cause?.downcast_ref().is_some_and(is_slow) => Some("a request's head too slowly"),
        () => cause?.downcast_ref().is_some_and(is_broken).then_some("broken HTTP/2"),
    }
}

async fn serve_h1(
    session: &Arc<Session>,
    client: Box<dyn Io>,
    mut driver: BoxFuture<'static, ()>,
) -> hyper::Result<()> {
    let pace = Arc::new(Pace::default());
    let service = service_fn(|request| {
        let busy = pace.begin(&request);
        exchange::handle(session.clone(), request, Some(Box::new(busy))).boxed()
    });
    let client = ClientIo::new(client, pace.clone(), session.connection.sandbox.clone());
    let mut serving = pin!(
        http1::Builder::new()
            .preserve_header_case(true)
            .auto_date_header(false)
            .max_headers(MAX_HEADERS)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(client), service)
            .with_upgrades()
    );
    tokio::select! {
        served = &mut serving => return served,
        () = &mut driver => {}
    }
    // hyper would put `Connection: close` in place of a 101's `Connection: upgrade`.
    if !session.has_asked_to_upgrade() {
        serving.as_mut().graceful_shutdown();
    }
    serving.await
}

async fn serve_h2(
    session: &Arc<Session>,
    client: Box<dyn Io>,
    driver: BoxFuture<'static, ()>,
    windows: Windows,
) -> hyper::Result<()> {
    let service = service_fn(|request| exchange::handle(session.clone(), request, None).boxed());
    let mut serving = pin!(
        http2::Builder::new(TokioExecutor::new())
            .auto_date_header(false)
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEAD_BYTES as u32)
            .initial_stream_window_size(windows.stream)
            .initial_connection_window_size(windows.connection)
            .max_send_buf_size(SEND_BUFFER_BYTES)
            .serve_connection(TokioIo::new(client), service)
    );
    let mut driver = driver.fuse();
    tokio::select! {
        served = &mut serving => return served,
        () = &mut driver => {}
        () = session.upstream.closing() => {}
    }
    serving.as_mut().graceful_shutdown();
    loop {
        tokio::select! {
            served = &mut serving => return served,
            () = &mut driver => {}
        }
    }
}
