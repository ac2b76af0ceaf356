//! Charges a WebSocket's messages to its sandbox's share of memory.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Messages up to this size are covered by the bound on connections.
const FREE_BYTES: usize = 64 << 10;

/// Reads messages. The buffers never shrink, so the largest message is charged until the connection ends.
pub struct Metered<T> {
    stream: T,
    /// The bytes read since the last whole message. Whoever takes that resets it.
    partial: Arc<AtomicUsize>,
    share: Arc<Semaphore>,
    charged: Option<OwnedSemaphorePermit>,
}

impl<T> Metered<T> {
    pub fn new(stream: T, partial: Arc<AtomicUsize>, share: Arc<Semaphore>) -> Self {
        Self { stream, partial, share, charged: None }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Metered<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (Self { stream, partial, share, charged }, before) =
            (self.get_mut(), buffer.filled().len());
        let paid = FREE_BYTES + charged.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        if let Some(owed) = partial.load(Relaxed).checked_sub(paid) {
            let more = share.clone().try_acquire_many_owned(owed as u32);
            let more = more.map_err(|_| io::ErrorKind::OutOfMemory)?;
            match charged {
                Some(charged) => charged.merge(more),
                None => *charged = Some(more),
            }
        }
        ready!(Pin::new(stream).poll_read(context, buffer))?;
        partial.fetch_add(buffer.filled().len() - before, Relaxed);
        Poll::Ready(Ok(()))
    }
}
