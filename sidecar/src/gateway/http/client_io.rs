//! An HTTP/1.1 client's connection, which must send each head promptly, and may rest between requests.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::header::CONNECTION;
use hyper::{Request, Version};
use sidecar_core::spend::Call;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::super::sandbox::Sandbox;

/// How long a request's head may take from its first byte. hyper's own limit would also close idle connections.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);

/// What the requests on a connection tell its reader.
#[derive(Default)]
pub struct Pace {
    begun: AtomicU64,
    ended: AtomicU64,
    may_half_close: AtomicBool,
}

/// Marks a request as under way, until it is dropped.
pub struct Busy(Arc<Pace>);

impl Pace {
    pub fn begin<B>(self: &Arc<Self>, request: &Request<B>) -> Busy {
        // Simple clients shut their side after a last request. After a call to a model, that means that they gave up.
        let closes =
            |value: &hyper::header::HeaderValue| value.as_bytes().eq_ignore_ascii_case(b"close");
        let is_last = request.version() == Version::HTTP_10
            || request.headers().get(CONNECTION).is_some_and(closes);
        let is_call = || Call::of(request.method().as_str(), request.uri().path()).is_some();
        self.may_half_close.store(is_last && !is_call(), Relaxed);
        self.begun.fetch_add(1, Relaxed);
        Busy(self.clone())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, Relaxed);
    }
}

pub struct ClientIo<T> {
    stream: T,
    pace: Arc<Pace>,
    sandbox: Arc<Sandbox>,
    /// While a head is being read: how many requests had begun before it, and its deadline.
    head: Option<(u64, BoxFuture<'static, ()>)>,
}

impl<T> ClientIo<T> {
    pub fn new(stream: T, pace: Arc<Pace>, sandbox: Arc<Sandbox>) -> Self {
        Self { stream, pace, sandbox, head: None }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for ClientIo<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, pace, sandbox, head } = self.get_mut();
        let (begun, before) = (pace.begun.load(Relaxed), buffer.filled().len());
        head.take_if(|(earlier, _)| *earlier != begun);
        if head.as_mut().is_some_and(|(_, deadline)| deadline.poll_unpin(context).is_ready()) {
            *head = None;
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        std::task::ready!(Pin::new(stream).poll_read(context, buffer))?;
        let is_resting = begun == pace.ended.load(Relaxed);
        if buffer.filled().len() == before {
            if !is_resting && pace.may_half_close.load(Relaxed) {
                return Poll::Pending;
            }
        } else if is_resting && head.is_none() {
            let sandbox = sandbox.clone();
            *head = Some((begun, async move { sandbox.run_for(HEAD_TIMEOUT).await }.boxed()));
        }
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for ClientIo<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
