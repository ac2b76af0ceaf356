//! The process that the trial watches.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

/// How long `work` goes on, whatever becomes of the doctor.
const LIFETIME: Duration = Duration::from_secs(120);

/// Performs the operation `act` on `target`, and returns its errno.
pub fn act(act: &str, target: &str) -> u8 {
    let done = match act {
        "open" => std::fs::File::open(target).map(drop),
        "connect" => TcpStream::connect(target).and_then(|mut stream| stream.write_all(b"hello")),
        "listen" => TcpListener::bind(target).map(drop),
        "work" => work(target),
        _ => Err(io::ErrorKind::InvalidInput.into()),
    };
    done.map_or_else(|error| error.raw_os_error().unwrap_or(libc::EINVAL) as u8, |()| 0)
}

fn work(file: &str) -> io::Result<()> {
    let began = Instant::now();
    while began.elapsed() < LIFETIME {
        std::fs::metadata(file)?;
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}
