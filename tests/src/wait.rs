//! Waiting for conditions.

use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{fs, process, thread};

/// How long anything may take: a minute, or five in a guest, which may be emulated. It is generous,
/// since only a failing test waits it out.
pub fn wait_timeout() -> Duration {
    Duration::from_mins(if crate::in_guest() { 5 } else { 1 })
}

/// Polls until `probe` yields something. Panics after [`wait_timeout`], naming `what`.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    wait_within(wait_timeout(), what, probe)
}

/// Polls until `condition` holds. Panics after [`wait_timeout`], naming `what`.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// [`wait_for`] with a limit of the caller's.
#[track_caller]
pub fn wait_within<T>(limit: Duration, what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll(limit, probe) {
        Some(found) => found,
        None => panic!("waited {limit:?} in vain for {what}"),
    }
}

pub(crate) fn poll<T>(limit: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let waited = start.elapsed();
        match probe() {
            None if waited < limit => {}
            outcome => return outcome,
        }
        thread::sleep((waited / 10).clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}

/// The next connection to `listener`. Neither this nor a read from it waits beyond [`wait_timeout`].
#[track_caller]
pub fn accept(listener: &TcpListener) -> TcpStream {
    listener.set_nonblocking(true).expect("setting a listener's mode");
    let (stream, _) = wait_for("a connection", || listener.accept().ok());
    listener.set_nonblocking(false).expect("setting a listener's mode");
    stream.set_read_timeout(Some(wait_timeout())).expect("setting a timeout");
    stream
}

/// A TCP port that is free on 127.0.0.1. It is below the ephemeral range, so no outgoing
/// connection takes it before the caller does.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    wait_for("a free port", || {
        let offset = process::id().wrapping_mul(211) % 20_000;
        let port = 10_000 + ((offset + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000) as u16;
        (!in_use(port)).then_some(port)
    })
}

/// Reads the kernel's tables, since a trial bind could live on in a child that another thread is
/// just forking.
fn in_use(port: u16) -> bool {
    let suffix = format!(":{port:04X}");
    ["/proc/net/tcp", "/proc/net/tcp6"].iter().flat_map(fs::read_to_string).any(|table| {
        let mut locals = table.lines().filter_map(|line| line.split_whitespace().nth(1));
        locals.any(|local| local.ends_with(&suffix))
    })
}
