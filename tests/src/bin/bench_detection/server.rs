//! The only server that the sandboxes can reach. `/bytes/N` gives N bytes, and any other path a little JSON.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

/// How long it thinks about each request.
const LATENCY: Duration = Duration::from_millis(5);

/// Serves until the process ends.
pub fn serve(listener: TcpListener) {
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || converse(&stream));
        }
    });
}

fn converse(mut stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut input = BufReader::with_capacity(1 << 16, stream);
    loop {
        let lines = input.by_ref().lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let Some(request) = head.first() else { return Ok(()) };
        let header = |name: &str| {
            let mut fields = head.iter().filter_map(|line| line.split_once(": "));
            fields.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
        };
        if header("expect").is_some() {
            stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
        }
        let length = header("content-length").and_then(|length| length.parse().ok());
        io::copy(&mut input.by_ref().take(length.unwrap_or(0)), &mut io::sink())?;
        thread::sleep(LATENCY);

        let size = request.split(' ').nth(1).and_then(|path| path.strip_prefix("/bytes/"));
        let body = match size.and_then(|size| size.parse().ok()) {
            Some(size) => "x".repeat(size),
            None => format!(r#"{{"text":"{}"}}"#, "word ".repeat(200)),
        };
        let sent = if request.starts_with("HEAD") { "" } else { &body };
        let answer = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{sent}", body.len());
        stream.write_all(answer.as_bytes())?;
    }
}
