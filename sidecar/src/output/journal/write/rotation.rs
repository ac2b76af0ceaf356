//! Replaces the signing key.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use sidecar_core::config::LogSettings;
use sidecar_core::config::units::{Size, Span};

use super::{Journal, Shared};
use crate::output::journal::error::{At, Error};
use crate::output::journal::keys::{PrivateKey, PublicKey};
use crate::output::journal::layout::{self, Layout};
use crate::store::{Lock, LockError};

/// How long a running daemon has to rotate the key. It checks for the request once in each `checkpoint_every`.
const ROTATION_TIMEOUT: Duration = Duration::from_secs(70);

/// Opens the log without its daemon's settings, so nothing is pruned.
pub fn open_as_found(state_dir: &Path) -> Result<Journal, Error> {
    let (max_size, max_age) = (Size(u64::MAX), Span(Duration::from_secs(36_500 * 86_400)));
    Journal::open(state_dir, &LogSettings { max_size, max_age, ..LogSettings::default() })
}

/// Hands the log in `state_dir` over to a new key, and returns that. A running daemon is asked to do it.
pub fn rotate_key(state_dir: &Path) -> Result<PublicKey, Error> {
    let layout = Layout::new(state_dir);
    layout.list_existing()?;
    let request = layout.rotation_request();
    fs::write(&request, "").at("write", &request)?;
    let own = match Lock::take(state_dir) {
        Ok(lock) => Some((open_as_found(state_dir)?, lock)),
        Err(LockError::Held(_)) => None,
        Err(error) => return Err(Error::Refused(error.to_string())),
    };
    let deadline = Instant::now() + ROTATION_TIMEOUT;
    while request.exists() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(20));
    }
    if let Some((journal, _lock)) = own {
        journal.close()?;
    }
    if request.exists() {
        let message = format!(
            "the daemon has not rotated the key yet; it will while {} exists",
            request.display()
        );
        return Err(Error::Refused(message));
    }
    PublicKey::read(&layout.public_key())
}

pub(super) fn is_due(shared: &Shared) -> bool {
    let age = || shared.layout.private_key().metadata().ok()?.modified().ok()?.elapsed().ok();
    shared.layout.rotation_request().exists()
        || shared.settings.rotate_key_after.is_some_and(|most| age() >= Some(most.0))
}

/// Replaces the old key with the one that a handover names, leaving no copy of the old private key.
pub(super) fn install(layout: &Layout, key: &PrivateKey) -> Result<(), Error> {
    if let Some(old) =
        PrivateKey::read(&layout.private_key())?.filter(|old| old.public != key.public)
    {
        retire(layout, &old.public)?;
    }
    fs::rename(layout.next_key(), layout.private_key()).at("replace", &layout.private_key())?;
    publish(layout, &key.public)?;
    layout::remove(&layout.rotation_request())
}

pub(super) fn publish(layout: &Layout, key: &PublicKey) -> Result<(), Error> {
    layout::replace(&layout.public_key(), &format!("{key}\n"))
}

/// Keeps a public key that a bundle or an old copy of the log may need.
pub(super) fn retire(layout: &Layout, key: &PublicKey) -> Result<(), Error> {
    layout::replace(&layout.keys.join(format!("retired-{}.pub", key.id())), &format!("{key}\n"))
}
