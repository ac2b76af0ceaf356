//! One request on a connection that the caller has opened, such as to an engine's Unix socket.

use http_body_util::{BodyExt, Limited};
use hyper::body::Bytes;
use hyper::client::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

use super::error::Error;

/// Sends `request`, and reads the whole response. A body of more than `max_bytes` is an error.
///
/// The request needs a `Host` header, and the caller sets the time limit.
pub async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<String>,
    max_bytes: usize,
) -> Result<Response<Bytes>, Error> {
    let failed = |error: hyper::Error| Error::from_cause(&error);
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(failed)?;
    let response = async move {
        let (head, body) = sender.send_request(request).await.map_err(failed)?.into_parts();
        let body = Limited::new(body, max_bytes).collect().await;
        let body = body.map_err(|error| Error::from_cause(&*error))?;
        Ok(Response::from_parts(head, body.to_bytes()))
    };
    // The connection ends when `sender` is dropped.
    tokio::join!(response, connection).0
}
