//! Waits for any of several signals.

use std::future::poll_fn;
use std::io;
use std::task::Poll;

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

/// The signals that ask a command to stop.
pub const INTERRUPTS: [Signal; 3] = [Signal::INT, Signal::TERM, Signal::HUP];

pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    /// Catches `signals` from now on.
    pub fn listen(signals: &[Signal]) -> io::Result<Self> {
        let listen = |&one: &Signal| Ok((one, unix::signal(SignalKind::from_raw(one.as_raw()))?));
        signals.iter().map(listen).collect::<io::Result<_>>().map(Self)
    }

    /// The next signal. Of several that wait, the one listed first. None is lost if this is cancelled.
    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            for (signal, stream) in &mut self.0 {
                if stream.poll_recv(context).is_ready() {
                    return Poll::Ready(*signal);
                }
            }
            Poll::Pending
        })
        .await
    }
}
