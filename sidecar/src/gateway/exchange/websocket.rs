//! Carries a WebSocket, message by message.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::{FutureExt, Sink, SinkExt, Stream, StreamExt};
use hyper::Response;
use hyper::body::Incoming;
use hyper::header::{HeaderValue, SEC_WEBSOCKET_EXTENSIONS, UPGRADE};
use hyper::http::request::Parts;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use sidecar_core::model::Fault;
use sidecar_scan::{Messages, Mode};
use tokio::sync::Semaphore;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::metered::Metered;
use super::session::Tunnel;
use super::tally::Tally;
use crate::gateway::refusal::Refusal;

const MAX_MESSAGE_BYTES: usize = 16 << 20;
const READ_BUFFER_BYTES: usize = 4 << 10;
/// After this much quiet, a message is sent although it could end in the start of a secret.
const QUIET_BEFORE_TAIL: Duration = Duration::from_secs(1);
/// How long one side has to close after the other has.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

fn is_websocket(upgrade: Option<&HeaderValue>) -> bool {
    upgrade.is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// Leaves a request asking for a WebSocket with no compression, or for no upgrade: nothing else could be scanned.
pub fn offer(head: &mut Parts) -> Option<OnUpgrade> {
    if !is_websocket(head.headers.get(UPGRADE)) {
        head.headers.remove(UPGRADE);
        return None;
    }
    head.headers.remove(SEC_WEBSOCKET_EXTENSIONS);
    head.extensions.remove()
}

/// What carries the connection after the server's 101.
pub fn accept(
    client: Option<OnUpgrade>,
    answer: &mut Response<Incoming>,
    tally: Arc<Tally>,
) -> Result<Tunnel, Refusal> {
    let Some(client) = client.filter(|_| is_websocket(answer.headers().get(UPGRADE))) else {
        return Err(Refusal::new(Fault::Upstream, "the server switched to an unknown protocol"));
    };
    Ok(carry(client, hyper::upgrade::on(answer), tally).map(drop).boxed())
}

/// What carries an upgraded connection to a site that is not inspected.
pub fn pass(client: OnUpgrade, server: OnUpgrade, tally: Arc<Tally>) -> Tunnel {
    let relay = async move {
        let _kept = tally;
        let (client, server) = (client.await.ok()?, server.await.ok()?);
        tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server))
            .await
            .ok()
    };
    relay.map(drop).boxed()
}

async fn open(
    upgraded: Upgraded,
    role: Role,
    share: Arc<Semaphore>,
) -> (impl Sink<Message, Error = Error> + Unpin, impl Stream<Item = Result<Message, Error>> + Unpin)
{
    let config = WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER_BYTES)
        .max_write_buffer_size(2 * MAX_MESSAGE_BYTES)
        .max_message_size(Some(MAX_MESSAGE_BYTES))
        .max_frame_size(Some(MAX_MESSAGE_BYTES));
    let ((reader, writer), partial) =
        (tokio::io::split(TokioIo::new(upgraded)), Arc::<AtomicUsize>::default());
    let stream = tokio::io::join(Metered::new(reader, partial.clone(), share), writer);
    let (sink, messages) =
        WebSocketStream::from_raw_socket(stream, role, Some(config)).await.split();
    let header = if role == Role::Server { 6 } else { 2 };
    let count = move |message: &Result<Message, Error>| match message {
        Ok(Message::Text(_) | Message::Binary(_)) => partial.store(0, Relaxed),
        // A ping or a pong can come between the frames of one message.
        Ok(control) => {
            partial.store(partial.load(Relaxed).saturating_sub(control.len() + header), Relaxed)
        }
        Err(_) => {}
    };
    (sink, messages.inspect(count))
}

async fn carry(client: OnUpgrade, server: OnUpgrade, tally: Arc<Tally>) -> hyper::Result<()> {
    let share = &tally.connection.sandbox.gathered;
    let (mut to_client, from_client) = open(client.await?, Role::Server, share.clone()).await;
    let (mut to_server, from_server) = open(server.await?, Role::Client, share.clone()).await;
    let (tally, scanners) = (&*tally, &tally.scanners);
    let out = Direction::new(scanners.requests.messages(tally.mode()), tally, true);
    let back = Direction::new(tally.answer_scanner().messages(Mode::Redact), tally, false);
    let ended = tokio::select! {
        ended = out.carry(from_client, &mut to_server) => ended,
        ended = back.carry(from_server, &mut to_client) => ended,
    };
    let close = match ended {
        End::Closed(frame) => frame,
        End::Lost => {
            tally.note(|record| record.aborted = true);
            return Ok(());
        }
        End::Refused(code, refusal) => {
            tally.refuse(&refusal);
            tally.note(|record| record.status = Some(101));
            let mut reason = format!("sidecar: {refusal}");
            reason.truncate(reason.floor_char_boundary(120));
            Some(CloseFrame { code, reason: reason.into() })
        }
    };
    let closing = async {
        let _ = to_client.send(Message::Close(close.clone())).await;
        let _ = to_server.send(Message::Close(close)).await;
        let _ = tokio::join!(to_client.close(), to_server.close());
    };
    let _ = tokio::time::timeout(CLOSE_TIMEOUT, closing).await;
    Ok(())
}

/// How a direction ended.
enum End {
    Closed(Option<CloseFrame>),
    Lost,
    Refused(CloseCode, Refusal),
}

/// The messages that go one way.
struct Direction<'a> {
    scan: Messages,
    /// For each message that the scanner holds, whether it is text.
    held: VecDeque<bool>,
    tally: &'a Tally,
    is_outbound: bool,
}

impl<'a> Direction<'a> {
    fn new(scan: Messages, tally: &'a Tally, is_outbound: bool) -> Self {
        Self { scan, held: VecDeque::new(), tally, is_outbound }
    }

    async fn carry(
        mut self,
        mut from: impl Stream<Item = Result<Message, Error>> + Unpin,
        to: &mut (impl Sink<Message> + Unpin),
    ) -> End {
        loop {
            if let Err(end) = self.step(&mut from, to).await {
                return end;
            }
        }
    }

    async fn step(
        &mut self,
        from: &mut (impl Stream<Item = Result<Message, Error>> + Unpin),
        to: &mut (impl Sink<Message> + Unpin),
    ) -> Result<(), End> {
        let next = match self.scan.is_holding() {
            true => tokio::time::timeout(QUIET_BEFORE_TAIL, from.next()).await.ok(),
            false => Some(from.next().await),
        };
        let mut end = None;
        let passed = match next {
            None => self.scan.flush(),
            Some(Some(Ok(message @ (Message::Text(_) | Message::Binary(_))))) => {
                let size = message.len() as u64;
                self.tally.note(|record| match self.is_outbound {
                    true => record.bytes_out += size,
                    false => record.bytes_in += size,
                });
                self.held.push_back(message.is_text());
                self.scan.push(message.into_data().into())
            }
            // Each side's pings are answered here. Passing them on keeps the other side's connection alive.
            Some(Some(Ok(Message::Ping(_)))) => {
                return to.send(Message::Ping(Default::default())).await.map_err(|_| End::Lost);
            }
            Some(Some(Ok(Message::Pong(_) | Message::Frame(_)))) => return Ok(()),
            Some(Some(Ok(Message::Close(frame)))) => {
                end = Some(End::Closed(frame.map(|frame| self.without_secrets(frame))));
                self.scan.flush()
            }
            Some(Some(Err(error))) => {
                end = Some(self.failed(&error));
                self.scan.flush()
            }
            Some(None) => return Err(End::Lost),
        };
        let found = self.scan.take_found();
        match self.is_outbound {
            true => self.tally.found(found).map_err(|why| End::Refused(CloseCode::Policy, why))?,
            false => self.tally.filtered(&found),
        }
        for bytes in passed {
            let message = match self.held.pop_front() {
                Some(true) => Message::text(String::from_utf8_lossy(&bytes).into_owned()),
                _ => Message::binary(bytes),
            };
            to.send(message).await.map_err(|_| End::Lost)?;
        }
        end.map_or(Ok(()), Err)
    }

    fn without_secrets(&self, frame: CloseFrame) -> CloseFrame {
        let scanner = match self.is_outbound {
            true => &self.tally.scanners.requests,
            false => self.tally.answer_scanner(),
        };
        let is_clean = scanner.find(frame.reason.as_bytes()).is_empty();
        if is_clean { frame } else { CloseFrame { reason: "".into(), ..frame } }
    }

    fn failed(&self, error: &Error) -> End {
        use tokio_tungstenite::tungstenite::error::ProtocolError::ResetWithoutClosingHandshake;
        let fault = if self.is_outbound { Fault::Input } else { Fault::Upstream };
        let (code, why) = match error {
            Error::Capacity(_) => (CloseCode::Size, "a WebSocket message is larger than 16 MiB"),
            Error::Io(error) if error.kind() == std::io::ErrorKind::OutOfMemory => {
                (CloseCode::Size, "this sandbox's WebSockets carry too many large messages")
            }
            Error::Protocol(ResetWithoutClosingHandshake) => return End::Lost,
            Error::Protocol(_) | Error::Utf8(_) => {
                (CloseCode::Protocol, "a WebSocket frame is broken")
            }
            _ => return End::Lost,
        };
        End::Refused(code, Refusal::new(fault, why))
    }
}
