//! Stands in for an inspected server in TLS, once the real one has been verified.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::server::Accepted;
use sidecar_core::model::Fault;
use tokio::net::TcpStream;
use tokio_rustls::StartHandshake;
use tokio_rustls::client::TlsStream;

use super::connection::Connection;
use super::gate::Gate;
use super::http::{self, CONNECT_TIMEOUT, Io};
use super::refusal::Refusal;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const H1: &[u8] = b"http/1.1";
const H2: &[u8] = b"h2";

/// Serves a client that has sent its hello for `name`, which may be empty. If the server is refused, or cannot be
/// reached or verified, each request is told why.
///
/// The server chooses among the client's protocols, so both sides speak the same one and nothing is translated.
pub async fn serve(
    connection: Arc<Connection>,
    (hello, client): (Accepted, TcpStream),
    server: Result<io::Result<Gate>, Refusal>,
    name: &str,
) {
    let offers = |wanted: &&[u8]| {
        hello.client_hello().alpn().is_some_and(|mut all| all.any(|one| one == *wanted))
    };
    let offered: Vec<&[u8]> = [H2, H1].into_iter().filter(offers).collect();
    let site = if name.is_empty() { connection.dialled.address.to_string() } else { name.into() };
    let server = match server {
        Ok(server) => Box::pin(verify(&connection, server, &site, &offered)).await,
        Err(refusal) => Err(refusal),
    };
    let chosen = server.as_ref().ok().and_then(|server| server.get_ref().1.alpn_protocol());
    let protocol = offered.iter().find(|&&it| Some(it) == chosen).or(offered.last()).copied();
    let Ok(config) = connection.inspection().stand_in(&site, protocol) else {
        let seen = "gave a TLS name for which no certificate can be made".into();
        return connection.report(Fault::Input, name, seen);
    };

    let handshake = Box::pin(StartHandshake::from_parts(hello, client).into_stream(config.into()));
    let client: Box<dyn Io> = match connection.sandbox.patiently(HANDSHAKE_TIMEOUT, handshake).await
    {
        Some(Ok(client)) => Box::new(client),
        Some(Err(error)) => return explain(&connection, &site, &error),
        None => {
            let seen = format!("did not finish its TLS handshake with {site} in time");
            return connection.report(Fault::Input, name, seen);
        }
    };
    connection.sandbox.state().note_trust(connection.program());
    let server = server.map(|server| Box::new(server) as Box<dyn Io>);
    http::serve(connection, client, server, Some(site), protocol == Some(H2)).await;
}

async fn verify(
    connection: &Connection,
    server: io::Result<Gate>,
    site: &str,
    protocols: &[&[u8]],
) -> Result<Box<TlsStream<Gate>>, Refusal> {
    let handshake = async {
        let server = server?;
        server.connected().await?;
        let name = ServerName::try_from(site.to_owned()).map_err(io::Error::other)?;
        let protocols = protocols.iter().map(|&protocol| protocol.into()).collect();
        connection.inspection().connector.with_alpn(protocols).connect(name, server).await
    };
    let done = connection.sandbox.patiently(CONNECT_TIMEOUT, handshake).await;
    done.unwrap_or(Err(io::ErrorKind::TimedOut.into())).map(Box::new).map_err(|error| {
        let Some(error) = tls_error(&error) else { return http::unreachable(site, &error) };
        let seen = format!("connected to {site}, which cannot be verified ({})", plain(error));
        connection.report(Fault::Upstream, site, seen);
        Refusal::new(Fault::Upstream, format!("{site} cannot be verified ({})", plain(error)))
    })
}

fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

/// Says what is wrong without quoting the server, which may be the sandbox's accomplice, and without the time.
fn plain(error: &rustls::Error) -> &'static str {
    use rustls::CertificateError::*;
    match error {
        rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
            "its certificate is from an unknown authority"
        }
        rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            "its certificate is for another name"
        }
        rustls::Error::InvalidCertificate(Expired | ExpiredContext { .. }) => {
            "its certificate has expired"
        }
        rustls::Error::InvalidCertificate(_) => "its certificate is not valid",
        _ => "its TLS handshake failed",
    }
}

/// Reports why a client's handshake failed.
fn explain(connection: &Connection, site: &str, error: &io::Error) {
    use rustls::Error::{AlertReceived, DecryptError};
    let distrusts = match tls_error(error) {
        // OpenSSL sends its alert before it has switched keys.
        Some(AlertReceived(_) | DecryptError) => true,
        Some(_) => false,
        // Node just hangs up, but so does a client that is killed.
        None if connection.sandbox.state().trusts(connection.program()) => return,
        None => true,
    };
    if distrusts {
        let seen = format!("refused the gateway's certificate for {site}");
        connection.report(Fault::Untrusted, site, seen);
    } else {
        connection.report(Fault::Input, site, format!("broke its TLS handshake with {site}"));
    }
}
