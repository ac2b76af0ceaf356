//! Why a request got no response.

use std::io;

/// A failed request. It never quotes a URL or a header, since either may be a secret.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The server was too slow.
    #[error("timed out")]
    TimedOut,
    /// The server sent something other than an HTTP response.
    #[error("the server does not speak HTTP")]
    NotHttp,
    /// There was no connection, or it broke.
    #[error("{0}")]
    Connection(String),
}

impl Error {
    /// Keeps only the root cause of `error`. The rest names the layers of hyper that it came through.
    pub(super) fn from_cause(error: &(dyn std::error::Error + 'static)) -> Self {
        let cause = root_cause(error);
        if cause.downcast_ref().is_some_and(hyper::Error::is_parse) {
            Self::NotHttp
        } else if cause.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::TimedOut) {
            Self::TimedOut
        } else {
            Self::Connection(cause.to_string())
        }
    }
}

/// The last error in a chain of sources.
pub fn root_cause<'a>(
    mut error: &'a (dyn std::error::Error + 'static),
) -> &'a (dyn std::error::Error + 'static) {
    while let Some(source) = error.source() {
        error = source;
    }
    error
}
