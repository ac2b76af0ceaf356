//! Just enough of an HTTP client to ask the daemon and the engine.

use std::io::{self, Read, Write};

/// An HTTP response.
#[derive(Debug)]
pub struct Response {
    /// Its status code.
    pub status: u16,
    /// Its status line and headers.
    pub head: String,
    /// Its body.
    pub body: String,
}

/// Asks in HTTP/1.0, whose answers are never chunked and end with the connection.
pub(crate) fn get(mut stream: impl Read + Write, host: &str, path: &str) -> io::Result<Response> {
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {host}\r\n\r\n").as_bytes())?;
    let mut text = String::new();
    stream.read_to_string(&mut text)?;
    let parse = || {
        let (head, body) = text.split_once("\r\n\r\n")?;
        let status = head.split(' ').nth(1)?.parse().ok()?;
        Some(Response { status, head: head.to_owned(), body: body.to_owned() })
    };
    parse().ok_or_else(|| io::Error::other(format!("not an HTTP response: {text:?}")))
}
