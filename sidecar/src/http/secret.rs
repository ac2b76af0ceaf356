//! Reads a secret for a request from its file or its variable.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;

use sidecar_core::config::SecretSource;

/// The most bytes in a file of secrets.
const MAX_FILE_BYTES: u64 = 64 << 10;

/// Why a secret cannot be used. It names where the secret is kept, and never quotes its contents.
#[derive(Debug, thiserror::Error)]
#[error("{place} {fault}")]
pub struct SecretError {
    place: SecretSource,
    fault: String,
}

impl SecretError {
    /// `fault` continues a sentence that begins with `place`.
    pub fn new(place: &SecretSource, fault: impl Into<String>) -> Self {
        Self { place: place.clone(), fault: fault.into() }
    }
}

/// The secret, without what an editor or `echo` puts around it.
pub fn read(place: &SecretSource) -> Result<String, SecretError> {
    let fault = |fault: &str| SecretError::new(place, fault);
    let text = match place {
        SecretSource::Variable(name) => std::env::var(name)
            .map_err(|_| fault("is not set; set it for the daemon, and restart it"))?,
        SecretSource::File(path) => {
            // Opening a FIFO that has no writer would block for ever.
            let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
            let mut bytes = Vec::new();
            file.and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
                .map_err(|error| fault(&format!("cannot be read: {error}")))?;
            if bytes.len() as u64 > MAX_FILE_BYTES {
                return Err(fault("is larger than 64 KiB; check that it is the right file"));
            }
            match encoding_rs::UTF_8.decode(&bytes) {
                (text, _, false) => text.into_owned(),
                _ => return Err(fault("is not text; save the secret as UTF-8")),
            }
        }
    };
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(fault("is empty; put the secret in it")),
        text => Ok(text.into()),
    }
}

/// The entries of a secret that has one to a line.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.is_empty())
}
