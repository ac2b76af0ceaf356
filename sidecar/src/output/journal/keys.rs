//! Ed25519 keys, written as signed notes have them.

use std::fmt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use signed_note::{StandardSigner, StandardVerifier, Verifier};

use super::error::{At, Error};
use super::layout::{self, Layout};

/// The byte that marks an Ed25519 key in a signed note's key.
const ED25519: u8 = 1;

/// A key that checks checkpoints: `ORIGIN+ID+BASE64`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey(String);

impl PublicKey {
    /// Reads a key from its text, with any white space round it.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        StandardVerifier::new(text).ok().map(|_| Self(text.into()))
    }

    /// Reads a key from a file that the user named.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let wrong =
            |why| Error::Input(format!("{} {why}; give a copy of keys/log.pub", path.display()));
        let text = layout::read_small(path)?.ok_or_else(|| wrong("does not exist"))?;
        Self::parse(&text).ok_or_else(|| wrong("is not a public key"))
    }

    /// The key that lies beside the log, if there is a sound one.
    pub(super) fn published(layout: &Layout) -> Result<Option<Self>, Error> {
        Ok(layout::read_small(&layout.public_key())?.and_then(|text| Self::parse(&text)))
    }

    /// The name of the log that the key belongs to.
    pub fn origin(&self) -> &str {
        self.0.split('+').next().unwrap_or_default()
    }

    /// Eight hex digits that tell it from the log's other keys.
    pub fn id(&self) -> &str {
        self.0.split('+').nth(1).unwrap_or_default()
    }

    pub(super) fn verifier(&self) -> Box<dyn Verifier> {
        Box::new(StandardVerifier::new(&self.0).expect("parsed once already"))
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A key that signs checkpoints.
#[derive(Clone)]
pub struct PrivateKey {
    text: String,
    pub signer: StandardSigner,
    pub public: PublicKey,
}

impl PrivateKey {
    /// A new key for the log called `origin`.
    pub fn generate(origin: &str) -> Result<Self, Error> {
        let seed: [u8; 32] = random()?;
        let id = public_of(origin, &seed).id().to_owned();
        let secret = BASE64_STANDARD.encode([&[ED25519], &seed[..]].concat());
        Self::parse(&format!("PRIVATE+KEY+{origin}+{id}+{secret}"))
            .ok_or_else(|| Error::Refused(format!("{origin:?} cannot name a log")))
    }

    /// A new key for a new log, whose name no other log has.
    pub fn for_new_log() -> Result<Self, Error> {
        let system = rustix::system::uname();
        let mut host = system.nodename().to_string_lossy().into_owned();
        host.retain(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.');
        Self::generate(&format!("sidecar/{host}-{:016x}", u64::from_le_bytes(random()?)))
    }

    /// Reads the key at `path`, if there is a sound one.
    pub fn read(path: &Path) -> Result<Option<Self>, Error> {
        Ok(layout::read_small(path)?.and_then(|text| Self::parse(text.trim())))
    }

    pub fn save(&self, path: &Path) -> Result<(), Error> {
        crate::store::write_atomically(path, format!("{}\n", self.text).as_bytes())
            .at("write", path)
    }

    fn parse(text: &str) -> Option<Self> {
        let signer = StandardSigner::new(text).ok()?;
        let fields: Vec<&str> = text.splitn(5, '+').collect();
        let seed = BASE64_STANDARD.decode(fields[4]).ok()?[1..].try_into().ok()?;
        Some(Self { text: text.into(), signer, public: public_of(fields[2], &seed) })
    }
}

fn public_of(origin: &str, seed: &[u8; 32]) -> PublicKey {
    let key = ed25519_dalek::SigningKey::from_bytes(seed).verifying_key();
    PublicKey(signed_note::new_ed25519_verifier_key(origin, &key))
}

fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| std::io::Error::other(error.to_string()))
        .at("read", Path::new("the kernel's random numbers"))?;
    Ok(bytes)
}
