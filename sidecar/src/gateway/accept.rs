//! Finds out what a new connection speaks, and then relays it, reads it or refuses it.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use rustls::server::{Accepted, Acceptor};
use sidecar_core::model::Fault;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::connection::{Connection, Depth};
use super::gate::Gate;
use super::sandbox::MAX_CONNECTIONS;
use super::{decrypt, http};

/// How long a client has to send its TLS hello, or its first bytes to an inspected host.
const HELLO_TIMEOUT: Duration = Duration::from_secs(10);
const TLS_HANDSHAKE: u8 = 22;
/// A fatal TLS alert: access denied.
const ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];
const HTTP_PORT: u16 = 80;
const RELAY_BUFFER_BYTES: usize = 16 << 10;

fn stream(socket: OwnedFd) -> io::Result<TcpStream> {
    let stream = TcpStream::from_std(socket.into())?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Serves a connection to its end. `sockets` are the client's, and then the server's if it could be dialled.
pub async fn serve(connection: Arc<Connection>, sockets: Vec<OwnedFd>) {
    let sandbox = connection.sandbox.clone();
    let mut streams = sockets.into_iter().map(stream);
    let Some(Ok(client)) = streams.next() else { return };
    let Ok(_place) = sandbox.connections.try_acquire() else {
        let seen = format!("opened more than {MAX_CONNECTIONS} connections through the gateway");
        return connection.report(Fault::Input, "", seen);
    };
    let server = streams.next().unwrap_or(Err(io::ErrorKind::NetworkUnreachable.into()));
    let server = server.map(|server| Gate::new(server, sandbox.cut.subscribe()));
    tokio::select! {
        _ = sort(connection, client, server) => {}
        () = sandbox.over() => {}
    }
}

async fn sort(
    connection: Arc<Connection>,
    client: TcpStream,
    server: io::Result<Gate>,
) -> io::Result<()> {
    let reads_http = connection.may_be_inspected() || connection.dialled.port == HTTP_PORT;
    let mut first = [0; 4];
    let length = if reads_http {
        connection
            .sandbox
            .patiently(HELLO_TIMEOUT, client.peek(&mut first))
            .await
            .unwrap_or(Ok(0))?
    } else {
        // In SSH, SMTP and their like, the server speaks first, and nothing names it.
        let spoken = async { server.as_ref().ok()?.spoken().await.ok() };
        tokio::select! {
            biased;
            length = client.peek(&mut first) => length?,
            spoken = spoken => match spoken {
                Some(()) => 0,
                None => return client.set_zero_linger(),
            },
        }
    };
    // The large futures are boxed, so that a connection pays only for the one that it needs.
    match &first[..length] {
        [TLS_HANDSHAKE, ..] => tls(connection, client, server).boxed().await,
        [] if reads_http => Ok(()),
        start if reads_http => {
            http::serve_plain(connection, client, server, start == b"PRI ").boxed().await;
            Ok(())
        }
        _ => relay(client, server, &[]).await,
    }
}

async fn tls(
    connection: Arc<Connection>,
    mut client: TcpStream,
    server: io::Result<Gate>,
) -> io::Result<()> {
    let mut read = Vec::new();
    let hello = connection.sandbox.patiently(HELLO_TIMEOUT, hello(&mut client, &mut read)).await;
    let Some(Ok(hello)) = hello else {
        let fault = if hello.is_some() { "that cannot be read" } else { "too slowly" };
        let seen = format!("sent {} a TLS hello {fault}", connection.site(""));
        connection.report(Fault::Input, "", seen);
        return client.write_all(&ACCESS_DENIED).await;
    };
    let name = hello.client_hello().server_name().unwrap_or_default().to_ascii_lowercase();
    let name = name.trim_end_matches('.');
    match (connection.depth(name), connection.check_name(name)) {
        (Depth::Name, Ok(())) => relay(client, server, &read).await,
        (Depth::Name, Err(_)) => client.write_all(&ACCESS_DENIED).await,
        (Depth::Inspect, checked) => {
            drop(read);
            let server = checked.map(|()| server);
            decrypt::serve(connection, (hello, client), server, name).boxed().await;
            Ok(())
        }
    }
}

/// Reads the client's hello, which rustls bounds, and keeps its bytes in `read`.
async fn hello(client: &mut TcpStream, read: &mut Vec<u8>) -> io::Result<Accepted> {
    let mut acceptor = Acceptor::default();
    loop {
        let start = read.len();
        read.reserve(2048);
        if client.read_buf(read).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut new = &read[start..];
        while !new.is_empty() {
            acceptor.read_tls(&mut new)?;
        }
        if let Some(hello) = acceptor.accept().map_err(|(error, _)| io::Error::other(error))? {
            return Ok(hello);
        }
    }
}

/// Passes bytes both ways unread, starting with those that were `read` from the client.
async fn relay(mut client: TcpStream, server: io::Result<Gate>, read: &[u8]) -> io::Result<()> {
    let relayed = async {
        let mut server = server?;
        server.connected().await?;
        server.write_all(read).await?;
        let size = RELAY_BUFFER_BYTES;
        tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, size, size).await
    };
    // The client must not take a failure for the server's orderly close.
    relayed.await.map(drop).or_else(|_| client.set_zero_linger())
}
