//! The socket to a server, which sends nothing while its sandbox is contained.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::watch;

/// The kernel cuts the sandbox off from the gateway. This holds back what the gateway had already been sent.
pub struct Gate {
    stream: TcpStream,
    cut: watch::Receiver<bool>,
    opening: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
}

impl Gate {
    pub fn new(stream: TcpStream, cut: watch::Receiver<bool>) -> Self {
        Self { stream, cut, opening: None }
    }

    /// Waits for the connect that the daemon began.
    pub async fn connected(&self) -> io::Result<()> {
        self.stream.writable().await?;
        self.stream.take_error()?.map_or(Ok(()), Err)
    }

    /// Waits until the server has sent something, or has closed or failed.
    pub async fn spoken(&self) -> io::Result<()> {
        self.stream.peek(&mut [0]).await.map(drop)
    }

    fn poll_open(&mut self, context: &mut Context<'_>) -> Poll<Pin<&mut TcpStream>> {
        if self.opening.is_none() && *self.cut.borrow() {
            let mut cut = self.cut.clone();
            self.opening = Some(Box::pin(async move { drop(cut.wait_for(|cut| !cut).await) }));
        }
        if let Some(opening) = &mut self.opening {
            ready!(opening.poll_unpin(context));
            self.opening = None;
        }
        Poll::Ready(Pin::new(&mut self.stream))
    }
}

impl AsyncRead for Gate {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Gate {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_open(context)).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_open(context)).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
