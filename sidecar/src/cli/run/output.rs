//! This process's standard output and error during a run. A reader that stalls or leaves holds up nothing else.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use sidecar_core::model::text::printable;
use tokio::sync::watch;

use super::capture::Stream;
use crate::cli::signals::{INTERRUPTS, Signals};

/// The most bytes that wait for each stream. It holds the largest result, and all that an engine buffers.
const MAX_QUEUED: usize = 32 << 20;
/// A message is dropped while this many bytes wait. The log has its record.
const MAX_QUEUED_FOR_MESSAGES: usize = 1 << 20;
/// How long a reader may take nothing before the rest is dropped, once the run has no time left.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
/// The stall timeout for a stream that has carried only sidecar's messages, however much time is left.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(1);

/// Both streams, each written by a thread of its own.
pub struct Output {
    writers: [Writer; 2],
    /// Whether the command has ended or is being killed, so that there is no use in slowing it down.
    is_over: watch::Sender<bool>,
    /// Until when a reader that stalls is waited for. `None` is for ever.
    deadline: Cell<Option<Instant>>,
}

impl Output {
    /// Starts the threads.
    pub fn start() -> io::Result<Self> {
        Ok(Self {
            writers: [Writer::start(io::stdout())?, Writer::start(io::stderr())?],
            is_over: watch::Sender::new(false),
            deadline: Cell::new(Some(Instant::now())),
        })
    }

    /// Queues a line of sidecar's own for standard error.
    pub fn message(&self, line: &str) {
        let line = format!("{line}\n").into_bytes();
        self.writers[Stream::Stderr as usize].push(line, MAX_QUEUED_FOR_MESSAGES);
    }

    /// Queues a warning.
    pub fn warn(&self, text: &str) {
        self.message(&format!("sidecar: warning: {}", printable(text)));
    }

    /// Queues the command's output, or the result.
    pub fn write(&self, stream: Stream, bytes: Vec<u8>) {
        let writer = &self.writers[stream as usize];
        writer.has_data.set(true);
        writer.push(bytes, MAX_QUEUED);
    }

    /// Waits for the reader to take what is queued, unless the command is over.
    pub(super) async fn keep_pace(&self, stream: Stream) {
        let mut queued = self.writers[stream as usize].queued.subscribe();
        let mut is_over = self.is_over.subscribe();
        tokio::select! {
            _ = queued.wait_for(|&bytes| bytes == 0) => {}
            _ = is_over.wait_for(|&is_over| is_over) => {}
        }
    }

    /// Ends all waiting in [`Self::keep_pace`]. An engine cannot finish with a container whose output is not taken.
    pub(super) fn stop_pacing(&self) {
        self.is_over.send_replace(true);
    }

    /// Has [`Self::finish`] wait for a stalled reader until `deadline`, or with none for ever.
    pub(super) fn wait_until(&self, deadline: Option<Instant>) {
        self.deadline.set(deadline);
    }

    /// Whether the command's output or the result could not be written, though its reader had not left.
    pub fn has_failed(&self) -> bool {
        self.writers.iter().any(|writer| writer.has_data.get() && writer.failure.get().is_some())
    }

    /// Waits for what is queued to be read, as long as that goes forward or there is time left, or until a signal.
    pub async fn finish(&self) {
        let [stdout, stderr] = &self.writers;
        let flush = async {
            let unread = stdout.flush(self.deadline.get()).await;
            if unread > 0 {
                self.warn(&format!("nothing read standard output, so {unread} bytes were dropped"));
            }
            if let Some(error) = stdout.failure.get() {
                self.warn(&format!("cannot write to standard output, so output was lost: {error}"));
            }
            stderr.flush(self.deadline.get()).await;
        };
        match Signals::listen(&INTERRUPTS) {
            Ok(mut interrupts) => tokio::select! {
                () = flush => {}
                _ = interrupts.next() => {}
            },
            Err(_) => flush.await,
        }
    }
}

struct Writer {
    queue: mpsc::Sender<Vec<u8>>,
    /// The bytes that are not yet written.
    queued: watch::Sender<usize>,
    has_data: Cell<bool>,
    /// The first error that does not mean that the reader has gone.
    failure: Arc<OnceLock<io::Error>>,
}

impl Writer {
    fn start(stream: impl AsFd) -> io::Result<Self> {
        // A descriptor of its own, so that a blocked write holds none of the standard library's locks.
        let file = File::from(stream.as_fd().try_clone_to_owned()?);
        let (queue, pieces) = mpsc::channel::<Vec<u8>>();
        let queued = watch::Sender::new(0);
        let left = queued.clone();
        let failure = Arc::new(OnceLock::new());
        let (failed, is_terminal) = (Arc::clone(&failure), file.is_terminal());
        std::thread::Builder::new().name("output".into()).spawn(move || {
            for piece in pieces {
                // A page at a time, so that a slow reader is told from one that has stalled.
                for page in piece.chunks(4096) {
                    // Once the reader has gone, output is dropped and the command runs on.
                    if let Err(error) = write_all(&file, page)
                        && !is_terminal
                        && !matches!(
                            error.kind(),
                            ErrorKind::BrokenPipe | ErrorKind::ConnectionReset
                        )
                    {
                        let _ = failed.set(error);
                    }
                    left.send_modify(|bytes| *bytes -= page.len());
                }
            }
        })?;
        Ok(Self { queue, queued, has_data: Cell::new(false), failure })
    }

    fn push(&self, piece: Vec<u8>, max_queued: usize) {
        if *self.queued.borrow() < max_queued {
            self.queued.send_modify(|bytes| *bytes += piece.len());
            // The thread outlives the queue.
            let _ = self.queue.send(piece);
        }
    }

    /// Gives the number of bytes that were left unwritten.
    async fn flush(&self, deadline: Option<Instant>) -> usize {
        let (timeout, deadline) = match self.has_data.get() {
            true => (STALL_TIMEOUT, deadline),
            false => (MESSAGE_TIMEOUT, Some(Instant::now())),
        };
        let mut queued = self.queued.subscribe();
        while *queued.borrow_and_update() > 0 {
            let has_stalled = tokio::time::timeout(timeout, queued.changed()).await.is_err();
            if has_stalled && deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                break;
            }
        }
        *self.queued.borrow()
    }
}

/// Also waits on a descriptor that the parent, such as Node.js, has made non-blocking.
fn write_all(mut file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(length) => bytes = &bytes[length..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let _ = poll(&mut [PollFd::new(file, PollFlags::OUT)], None);
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
