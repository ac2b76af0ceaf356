//! Keeps the start of a command's output.

use std::cell::RefCell;
use std::rc::Rc;

/// The most bytes that are kept of each stream.
const MAX_BYTES: usize = 1 << 20;

/// One of a command's two outputs.
#[derive(Clone, Copy)]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// Both streams, and whether either was cut short. Clones share them.
#[derive(Clone, Default)]
pub struct Capture(Rc<RefCell<([Vec<u8>; 2], bool)>>);

impl Capture {
    pub fn add(&self, stream: Stream, bytes: &[u8]) {
        let (streams, truncated) = &mut *self.0.borrow_mut();
        let kept = &mut streams[stream as usize];
        let room = MAX_BYTES - kept.len();
        *truncated |= bytes.len() > room;
        kept.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }

    pub fn take(&self) -> (String, String, bool) {
        let (streams, truncated) = self.0.take();
        let [stdout, stderr] = streams.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        (stdout, stderr, truncated)
    }
}
