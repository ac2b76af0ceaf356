//! The lock that gives one process a state folder.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::{Access, Debounce, FileId, make_folder};

const FILE: &str = "lock";

/// The right to write to a state folder. Clones share it, and it ends with the last, or with the process.
#[derive(Clone, Debug)]
pub struct Lock {
    state_dir: PathBuf,
    held: Arc<Mutex<Held>>,
}

#[derive(Debug)]
struct Held {
    file: File,
    access: Option<Access>,
    was_exposed: bool,
    missing: Debounce,
    /// How many times the lock has been reacquired.
    renewals: u64,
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

fn acquire(state_dir: &Path) -> Result<File, LockError> {
    let unusable = |error| LockError::Unusable(state_dir.into(), error);
    // Of the parent folders, only a state folder's `runs` is sidecar's to restrict.
    match state_dir.parent() {
        Some(runs) if runs.ends_with("runs") && runs.with_file_name(FILE).exists() => {
            make_folder(runs)
        }
        above => above.map_or(Ok(()), fs::create_dir_all),
    }
    .map_err(unusable)?;
    make_folder(state_dir).map_err(unusable)?;
    // Whoever can open the file can lock it, and so keep the daemon from starting.
    let file = File::options().create(true).append(true).mode(0o600).open(state_dir.join(FILE));
    let file = file.map_err(unusable)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(LockError::Held(state_dir.into())),
        Err(TryLockError::Error(error)) => Err(unusable(error)),
    }
}

impl Lock {
    /// Makes the folder if need be, and locks it.
    pub fn take(state_dir: &Path) -> Result<Self, LockError> {
        let file = acquire(state_dir)?;
        let held = Held {
            file,
            access: None,
            was_exposed: false,
            missing: Debounce::default(),
            renewals: 0,
        };
        Ok(Self { state_dir: state_dir.into(), held: Arc::new(Mutex::new(held)) })
    }

    /// The folder.
    pub fn state_dir(&self) -> &Path {
        &self.state_dir
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Restricts the folder to the readers that `access` allows, and returns any failure.
    pub fn restrict(&self, access: Access) -> Option<String> {
        let mut held = self.held();
        let log = self.state_dir.join("log").metadata();
        held.was_exposed |=
            access != Access::Everyone && log.is_ok_and(|log| log.mode() & 0o001 != 0);
        held.access = Some(access);
        access.apply(&self.state_dir).err()
    }

    /// Whether [`Self::restrict`] has restricted a world-readable log since the last call. Anyone who already has one
    /// of its files open can keep reading it.
    pub fn take_was_exposed(&self) -> bool {
        std::mem::take(&mut self.held().was_exposed)
    }

    /// Reapplies [`Self::restrict`] after a part of the folder was replaced, and creates any missing folders.
    pub fn restrict_again(&self) {
        let access = self.held().access;
        if let Some(Err(why)) = access.map(|access| access.apply(&self.state_dir)) {
            tracing::warn!("{why}");
        }
    }

    /// A part of the folder that has been opened to more people than [`Self::restrict`] allowed, and its mode.
    pub fn find_exposed(&self) -> Option<(PathBuf, u32)> {
        let access = self.held().access;
        access?.find_any_exposed(&self.state_dir)
    }

    /// Reapplies [`Self::restrict`] after permissions were widened, and returns any failure.
    pub fn close_again(&self) -> Option<String> {
        let access = self.held().access;
        self.restrict(access?)
    }

    /// Checks that the lock file is still in place, and reacquires it once it has been missing for `delay`.
    ///
    /// Nothing may be written to the folder while this fails. Returns how many times the lock has been reacquired.
    /// Blocks on the disk.
    pub fn renew(&self, delay: Duration) -> Result<u64, String> {
        let mut held = self.held();
        let is_missing = !FileId::is_at(&held.file, &self.state_dir.join(FILE));
        let is_due = held.missing.has_held(is_missing, delay);
        if !is_missing {
            return Ok(held.renewals);
        }
        let cause = format!(
            "the state folder {}, or its lock, was deleted, moved or replaced",
            self.state_dir.display()
        );
        if !is_due {
            return Err(cause);
        }
        held.file = acquire(&self.state_dir).map_err(|error| match error {
            LockError::Held(_) => format!("{cause}, and another sidecar is using it"),
            LockError::Unusable(_, error) => format!("{cause}, and cannot be made again: {error}"),
        })?;
        (held.renewals, held.missing) = (held.renewals + 1, Debounce::default());
        if let Some(Err(why)) = held.access.map(|access| access.apply(&self.state_dir)) {
            tracing::warn!("{why}");
        }
        Ok(held.renewals)
    }
}
