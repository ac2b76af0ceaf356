//! The state folder's lock, and files that survive a crash.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// The right to write to a state folder. It ends with the process.
#[derive(Debug)]
pub struct Lock {
    _file: File,
}

/// Why a state folder could not be locked.
#[derive(Debug, thiserror::Error)]
pub enum LockError {
    /// Another process has it.
    #[error(
        "another sidecar is using the state folder {0}; stop it, or give this one its own --state-dir"
    )]
    Held(PathBuf),
    /// It cannot be made or written to.
    #[error("cannot write to the state folder {0}: {1}; choose another with --state-dir")]
    Unusable(PathBuf, io::Error),
}

impl Lock {
    /// Makes the folder if need be, and locks it.
    pub fn take(state_dir: &Path) -> Result<Self, LockError> {
        let unusable = |error| LockError::Unusable(state_dir.into(), error);
        fs::create_dir_all(state_dir).map_err(unusable)?;
        // Whoever can open the file can lock it, and so keep the daemon from starting.
        let file = File::options()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(state_dir.join("lock"))
            .map_err(unusable)?;
        match file.try_lock() {
            Ok(()) => Ok(Self { _file: file }),
            Err(TryLockError::WouldBlock) => Err(LockError::Held(state_dir.into())),
            Err(TryLockError::Error(error)) => Err(unusable(error)),
        }
    }
}

/// Replaces the file at `path`, so that a crash leaves either the old bytes or the new.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("draft");
    let mut file = File::create(&draft)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    File::open(
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new(".")),
    )?
    .sync_all()
}
