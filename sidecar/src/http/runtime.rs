//! The async runtime of a thread that makes requests.

use std::io;

/// Runs futures on the calling thread. Connections make progress only during [`block_on`](Self::block_on).
pub struct Runtime(Option<tokio::runtime::Runtime>);

impl Runtime {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Some(tokio::runtime::Builder::new_current_thread().enable_all().build()?)))
    }

    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.0.as_ref().expect("only `drop` takes the runtime").block_on(future)
    }
}

impl Drop for Runtime {
    /// A name lookup cannot be cancelled, and tokio's own `drop` would wait for one that has timed out.
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
