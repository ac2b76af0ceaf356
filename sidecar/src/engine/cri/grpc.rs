//! gRPC calls to a runtime's Unix socket, each on a connection of its own, with errors that say what to do.

use std::error::Error as _;
use std::io::{self, ErrorKind};

use prost::Message;
use sidecar_core::model::text::abridged;
use tonic::client::Grpc;
use tonic::metadata::MetadataValue;
use tonic::transport::Endpoint;
use tonic::{Code, Request, Status, Streaming};
use tonic_prost::ProstCodec;

use crate::engine::Error;
use crate::http::root_cause;

/// The kubelet's own limit.
const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// Where containerd keeps what it runs for Kubernetes.
pub const NAMESPACE: &str = "k8s.io";
pub const NOT_FOUND: u16 = Code::NotFound as u16;
pub const UNIMPLEMENTED: u16 = Code::Unimplemented as u16;

/// Calls a `method` that answers once.
pub async fn call<T: Message + Default + 'static>(
    socket: &str,
    method: &str,
    request: impl Message + 'static,
) -> Result<T, Error> {
    let answer = open(socket, method, request).await?.next().await?;
    answer.ok_or_else(|| Error::Nonsense(format!("{socket} gave nothing for {method}")))
}

/// Calls a `method` that answers any number of times.
pub async fn open<T: Message + Default + 'static>(
    socket: &str,
    method: &str,
    request: impl Message + 'static,
) -> Result<Answers<T>, Error> {
    let broken = |error: tonic::transport::Error| connection_error(socket, &error);
    let endpoint = Endpoint::from_shared(format!("unix://{socket}")).map_err(broken)?;
    let channel = endpoint.connect().await.map_err(broken)?;
    let mut grpc = Grpc::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
    grpc.ready().await.map_err(broken)?;

    let mut request = Request::new(request);
    request.metadata_mut().insert("containerd-namespace", MetadataValue::from_static(NAMESPACE));
    let path = format!("/{method}").parse().expect("the methods' names are plain");
    match grpc.server_streaming(request, path, ProstCodec::default()).await {
        Ok(response) => Ok(Answers { stream: response.into_inner(), socket: socket.into() }),
        Err(status) => Err(call_error(socket, &status)),
    }
}

/// The answers to one call.
pub struct Answers<T> {
    stream: Streaming<T>,
    socket: String,
}

impl<T> Answers<T> {
    /// The next answer, or `None` after the last. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Option<T>, Error> {
        self.stream.message().await.map_err(|status| match status.code() {
            // These are tonic's own codes for a message that it cannot decode, or that is too large.
            Code::Internal | Code::OutOfRange if status.source().is_none() => {
                let why = abridged(status.message(), 400);
                Error::Nonsense(format!("{} sent a broken message ({why})", self.socket))
            }
            _ => call_error(&self.socket, &status),
        })
    }
}

/// tonic reports a broken connection as a status too, but only that kind has a source.
fn call_error(socket: &str, status: &Status) -> Error {
    match status.source() {
        Some(source) => connection_error(socket, source),
        None => Error::Refused {
            status: status.code() as u16,
            message: abridged(status.message(), 400).into(),
        },
    }
}

fn connection_error(socket: &str, error: &(dyn std::error::Error + 'static)) -> Error {
    let cause = root_cause(error);
    if cause.downcast_ref().is_some_and(h2::Error::is_library) {
        return Error::Nonsense(format!(
            "{socket} does not speak gRPC ({cause}); check the socket"
        ));
    }
    let why = match cause.downcast_ref().map(io::Error::kind) {
        Some(ErrorKind::NotFound) => {
            "there is no such socket; start the runtime, or mend its [[engine]]".into()
        }
        Some(ErrorKind::ConnectionRefused) => "nothing listens there; start the runtime".into(),
        Some(ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) | None => {
            format!("the connection broke ({cause})")
        }
        Some(_) => cause.to_string(),
    };
    Error::Unreachable { at: socket.into(), why }
}
