//! Opens the connections of a client: TCP, then any proxy's tunnel, then TLS.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper::Uri;
use hyper::header::{self, HeaderValue};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower_service::Service;

use super::error::Error;
use super::proxy::Proxy;

pub type Connector = HttpsConnector<Route>;

/// A connector that divides `timeout` among a host's addresses. It looks names up on another thread, through the C library.
pub fn connector(tls: ClientConfig, proxy: Option<Proxy>, timeout: Duration) -> Connector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(timeout));
    let tls = Arc::new(tls);
    HttpsConnector::from((Route { tcp, proxy, tls: tls.clone() }, tls))
}

/// Connects to a server directly, or through the proxy.
#[derive(Clone)]
pub struct Route {
    tcp: HttpConnector,
    proxy: Option<Proxy>,
    /// For a proxy whose own URL is `https`.
    tls: Arc<ClientConfig>,
}

pub const USER_AGENT: HeaderValue =
    HeaderValue::from_static(concat!("sidecar/", env!("CARGO_PKG_VERSION")));

type Stream = MaybeHttpsStream<TokioIo<TcpStream>>;

impl Route {
    async fn connect(mut self, server: Uri) -> Result<Stream, Error> {
        let host = server.host().unwrap_or_default();
        let Some(proxy) = self.proxy.filter(|proxy| proxy.serves(host)) else {
            let stream = self.tcp.call(server).await.map_err(|error| Error::from_cause(&error))?;
            return Ok(MaybeHttpsStream::Http(stream));
        };
        let mut tunnel = Tunnel::new(proxy.url, HttpsConnector::from((self.tcp, self.tls)))
            .with_headers([(header::USER_AGENT, USER_AGENT)].into_iter().collect());
        if let Some(login) = proxy.login {
            tunnel = tunnel.with_auth(login);
        }
        tunnel.call(server).await.map_err(|error| {
            Error::Connection(format!("the proxy failed: {}", Error::from_cause(&error)))
        })
    }
}

impl Service<Uri> for Route {
    type Response = Stream;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Stream, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, server: Uri) -> Self::Future {
        Box::pin(self.clone().connect(server))
    }
}
