//! Checks the log against its signed checkpoints, and against copies kept elsewhere.

mod fault;
mod outcome;
mod seals;
mod walk;

use std::path::Path;

pub use fault::{Fault, Torn};
pub use outcome::{Verdict, Verification};
pub(super) use seals::Seals;
pub(super) use walk::Walk;

use super::checkpoint::Checkpoint;
use super::error::Error;
use super::keys::PublicKey;
use super::layout::{self, Layout};

/// How often a check is made anew because the daemon rotated or pruned the log under it.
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
    for _ in 1..ATTEMPTS {
        let before = layout.list()?;
        let result = check(&layout, outside);
        let sound = result.as_ref().is_ok_and(|found| found.verdict != Verdict::Tampered);
        if sound || layout.list()? == before {
            return result;
        }
    }
    check(&layout, outside)
}

fn check(layout: &Layout, outside: &Outside) -> Result<Verification, Error> {
    if outside.checkpoints.is_empty() {
        layout.list_existing()?;
    }
    let key = match &outside.key {
        Some(key) => Some(key.clone()),
        None => layout::read_small(&layout.public_key())?.and_then(|text| PublicKey::parse(&text)),
    };
    let seals = Seals::load(layout, key.as_ref())?;
    let listing = layout.list()?;
    let mut walk = Walk::new(layout, &seals, &outside.checkpoints);
    walk.whole_log(&listing)?;
    Ok(Verification::new(walk, &seals, key, outside))
}
