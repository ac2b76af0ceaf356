//! Signs a webhook as Standard Webhooks specifies.

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, Mac};
use jiff::Timestamp;
use sha2::Sha256;
use sidecar_core::config::SecretSource;

use super::secret::{self, SecretError};

/// The keys that sign a webhook. With none, a message is only named and dated.
#[derive(Default)]
pub struct Signer {
    keys: Vec<Vec<u8>>,
}

impl Signer {
    /// Parses the `text` of the secret at `place`, which has one key to a line.
    pub fn parse(place: &SecretSource, text: &str) -> Result<Self, SecretError> {
        let mut keys = Vec::new();
        for line in secret::lines(text) {
            keys.push(match line.strip_prefix("whsec_") {
                Some(encoded) => BASE64_STANDARD.decode(encoded).map_err(|_| {
                    SecretError::new(place, "has no base64 after whsec_; copy the secret again")
                })?,
                None => line.into(),
            });
        }
        Ok(Self { keys })
    }

    /// The headers that name a message and sign it with each key.
    pub fn headers(&self, id: &str, now: Timestamp, body: &[u8]) -> Vec<(&'static str, String)> {
        let time = now.as_second().to_string();
        let sign = |key: &Vec<u8>| {
            let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
            let mac = mac.chain_update(format!("{id}.{time}.")).chain_update(body);
            format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
        };
        let signatures: Vec<_> = self.keys.iter().map(sign).collect();
        let mut headers = vec![("webhook-id", id.into()), ("webhook-timestamp", time)];
        if !signatures.is_empty() {
            headers.push(("webhook-signature", signatures.join(" ")));
        }
        headers
    }
}
