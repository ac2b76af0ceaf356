//! What can go wrong with the journal.

use std::io;
use std::path::{Path, PathBuf};

/// Why the journal could not do what was asked. Tampering is a verdict, and not one of these.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file could not be read or written.
    #[error("cannot {verb} {path}: {cause}")]
    File {
        /// The operation that failed.
        verb: &'static str,
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The state folder holds no log.
    #[error("there is no log in {0}; name the daemon's state folder with --state-dir")]
    NoLog(PathBuf),
    /// A setting, an argument or a file that the user gave cannot be used.
    #[error("{0}")]
    Input(String),
    /// The log's state does not allow the operation.
    #[error("{0}")]
    Refused(String),
}

/// Names the file in an I/O error.
pub(super) trait At<T> {
    fn at(self, verb: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, verb: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::File { verb, path: path.into(), cause: cause.into() })
    }
}

impl Error {
    pub(super) fn is_missing_file(&self) -> bool {
        matches!(self, Self::File { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}
