//! What stops a whole operation. What stops a single path is a [`Why`](crate::Why).

use std::io;
use std::path::{Path, PathBuf};

/// The result of an operation on the store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed. Messages quote and escape their paths.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say what each field is")]
pub enum Error {
    #[error("cannot {action} {path:?}: {error}")]
    Io { action: &'static str, path: PathBuf, error: io::Error },
    #[error(
        "the snapshot store {path:?} has version {found}, and this sidecar reads version {known}; \
         upgrade sidecar, or move the store away"
    )]
    Version { path: PathBuf, found: u32, known: u32 },
    #[error("{path:?} is damaged and cannot be used; check the disk that holds it")]
    Damaged { path: PathBuf },
    #[error("snapshot {id:?} is not in the store; it may have been pruned")]
    Missing { id: String },
    #[error("the disk of the snapshot store {path:?} has too little room; free some space on it")]
    NoRoom { path: PathBuf },
    #[error("another undo is at work in {path:?}; try again when it has ended")]
    Busy { path: PathBuf },
    #[error("{path:?} is not in a mount that the snapshot covers; give a full host path in one")]
    Outside { path: PathBuf },
    #[error("a snapshot exclusion is not a valid pattern: {0}")]
    Pattern(String),
}

/// Adds what was being done to an I/O error.
pub(crate) trait Context<T> {
    /// `action` completes "cannot …", and `path` follows it.
    fn context(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|error| {
            let (error, path): (io::Error, _) = (error.into(), path.to_owned());
            match error.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Error::NoRoom { path },
                _ => Error::Io { action, path, error },
            }
        })
    }
}
