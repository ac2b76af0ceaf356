//! Just enough of gRPC: one call for each connection to a Unix socket.

use std::io::ErrorKind;

use h2::RecvStream;
use hyper::http::{HeaderMap, Request};
use prost::Message;
use sidecar_core::model::text::abridged;
use tokio::net::UnixStream;

use crate::engine::Error;

/// The kubelet's own limit.
const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// A flag for compression, and the length.
const PREFIX: usize = 5;
/// Where containerd keeps what it runs for Kubernetes.
pub const NAMESPACE: &str = "k8s.io";
pub const NOT_FOUND: u16 = 5;
pub const UNIMPLEMENTED: u16 = 12;

/// The answers to one call.
pub struct Answers {
    body: RecvStream,
    buffer: Vec<u8>,
    socket: String,
}

fn broken(socket: &str, error: &h2::Error) -> Error {
    match error.is_library() {
        true => {
            Error::Nonsense(format!("{socket} does not speak gRPC ({error}); check the socket"))
        }
        false => {
            Error::Unreachable { at: socket.into(), why: format!("the connection broke ({error})") }
        }
    }
}

fn check_status(headers: &HeaderMap) -> Result<(), Error> {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    match text("grpc-status").map(|status| status.parse().unwrap_or(u16::MAX)) {
        None | Some(0) => Ok(()),
        Some(status) => {
            let message = abridged(text("grpc-message").unwrap_or_default(), 400).into();
            Err(Error::Refused { status, message })
        }
    }
}

/// Calls a `method` that answers once.
pub async fn call<T: Message + Default>(
    socket: &str,
    method: &str,
    request: impl Message,
) -> Result<T, Error> {
    let answer = open(socket, method, request).await?.next().await?;
    answer.ok_or_else(|| Error::Nonsense(format!("{socket} gave nothing for {method}")))
}

/// Calls a `method` that answers any number of times.
pub async fn open(socket: &str, method: &str, request: impl Message) -> Result<Answers, Error> {
    let stream = UnixStream::connect(socket).await.map_err(|error| {
        let why = match error.kind() {
            ErrorKind::NotFound => {
                "there is no such socket; start the runtime, or mend its [[engine]]".into()
            }
            ErrorKind::ConnectionRefused => "nothing listens there; start the runtime".into(),
            _ => error.to_string(),
        };
        Error::Unreachable { at: socket.into(), why }
    })?;
    let head = Request::post(format!("http://localhost/{method}"))
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .header("containerd-namespace", NAMESPACE)
        .body(())
        .expect("the methods' names are plain");
    let length = (request.encoded_len() as u32).to_be_bytes();
    let frame = [&[0][..], &length, &request.encode_to_vec()].concat();
    let exchange = async {
        let (client, connection) = h2::client::handshake(stream).await?;
        // The connection task ends once the call is dropped.
        tokio::spawn(connection);
        let (response, mut body) = client.ready().await?.send_request(head, false)?;
        // A server that refuses a call need not read the request, and its response says why.
        let _ = body.send_data(frame.into(), true);
        response.await
    };
    let (head, body) = exchange.await.map_err(|error| broken(socket, &error))?.into_parts();
    check_status(&head.headers)?;
    Ok(Answers { body, buffer: Vec::new(), socket: socket.into() })
}

impl Answers {
    /// The next answer, or `None` after the last. Dropping the future loses nothing.
    pub async fn next<T: Message + Default>(&mut self) -> Result<Option<T>, Error> {
        let nonsense = |what: &str| Error::Nonsense(format!("{} sent {what}", self.socket));
        loop {
            if let Some(([compressed, length @ ..], rest)) =
                self.buffer.split_first_chunk::<PREFIX>()
            {
                let length = u32::from_be_bytes(*length) as usize;
                if *compressed != 0 || length > MAX_MESSAGE_BYTES {
                    return Err(nonsense("a message that is compressed, or over 16 MiB"));
                }
                if let Some(message) = rest.get(..length) {
                    let message = T::decode(message).map_err(|_| nonsense("a broken message"));
                    self.buffer.drain(..PREFIX + length);
                    return message.map(Some);
                }
            }
            let broken = |error| broken(&self.socket, &error);
            let Some(piece) = self.body.data().await.transpose().map_err(broken)? else {
                let trailers = self.body.trailers().await.map_err(broken)?;
                return check_status(&trailers.unwrap_or_default()).map(|()| None);
            };
            self.body.flow_control().release_capacity(piece.len()).map_err(broken)?;
            self.buffer.extend_from_slice(&piece);
        }
    }
}
