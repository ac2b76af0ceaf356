//! Checks the log against its signed checkpoints, and against copies kept elsewhere.

mod fault;
mod outcome;
mod seals;
mod walk;

use std::path::Path;

pub use fault::{Fault, Torn};
pub use outcome::{Verdict, Verification};
use seals::SealFiles;
pub(super) use seals::Seals;
pub(super) use walk::Walk;

use super::checkpoint::Checkpoint;
use super::error::Error;
use super::keys::PublicKey;
use super::layout::Layout;

/// How often a check is made, if the daemon rotates or prunes the log under it each time.
const ATTEMPTS: usize = 5;

/// What was kept off the host, out of an intruder's reach.
#[derive(Clone, Debug, Default)]
pub struct Outside {
    /// Any key that the log has had. Without it, the key beside the log is believed.
    pub key: Option<PublicKey>,
    /// Checkpoints that the log must still agree with.
    pub checkpoints: Vec<Checkpoint>,
}

/// Verifies the log in `state_dir` with the key beside it. The daemon may be writing meanwhile.
pub fn verify(state_dir: &Path) -> Result<Verification, Error> {
    verify_against(state_dir, &Outside::default())
}

/// Verifies the log in `state_dir`, and that it agrees with what was kept elsewhere.
pub fn verify_against(state_dir: &Path, outside: &Outside) -> Result<Verification, Error> {
    let layout = Layout::new(state_dir);
    for _ in 0..ATTEMPTS {
        if let Some(found) = check(&layout, outside)? {
            return Ok(found);
        }
    }
    Err(Error::Refused(format!(
        "the log in {} kept changing while it was read; try again, or verify a copy",
        state_dir.display()
    )))
}

/// Gives `None` if the check failed in a way that a rotation or a pruning during it would explain.
fn check(layout: &Layout, outside: &Outside) -> Result<Option<Verification>, Error> {
    // The files are read or opened before any slow work, so that they show the log at one moment.
    let before =
        if outside.checkpoints.is_empty() { layout.list_existing()? } else { layout.list()? };
    let key = match &outside.key {
        Some(key) => Some(key.clone()),
        None => PublicKey::published(layout)?,
    };
    let files = SealFiles::read(layout)?;
    let listing = layout.list()?;
    let opened = walk::open_oldest(layout, &listing);

    let seals = Seals::new(files, key.as_ref());
    let mut walk = Walk::new(layout, &seals, &outside.checkpoints);
    match walk.whole_log(&listing, opened) {
        Err(error) if error.is_missing_file() && layout.list()? != listing => return Ok(None),
        walked => walked?,
    }
    let found = Verification::new(walk, &seals, key, outside);
    if found.verdict == Verdict::Tampered && listing != before {
        return Ok(None);
    }
    Ok(Some(found))
}
