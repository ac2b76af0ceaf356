//! Signed statements of what the log holds, in the C2SP checkpoint format.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use signed_note::{Note, Signer, VerifierList};
use tlog_tiles::Hash;

use super::error::Error;
use super::keys::{PrivateKey, PublicKey};
use super::layout::{self, Layout};
use super::tree::Tree;

/// A checkpoint. Reading one does not check its signature.
#[derive(Clone, Debug, PartialEq)]
pub struct Checkpoint {
    /// The log's name.
    pub origin: String,
    /// When it was signed.
    pub time: Timestamp,
    /// The oldest record that retention has kept.
    pub first: u64,
    /// The signed note, as stored.
    pub text: String,
    pub(super) tree: Tree,
    /// The key that retires here, and the one that takes over.
    pub(super) handover: Option<(PublicKey, PublicKey)>,
}

impl Checkpoint {
    /// How many records it seals.
    pub fn size(&self) -> u64 {
        self.tree.size
    }

    /// The newest checkpoint of the log in `state_dir`, if it has a readable one.
    pub fn newest(state_dir: &Path) -> Result<Option<Self>, Error> {
        Self::stored(&Layout::new(state_dir).head())
    }

    pub(super) fn stored(path: &Path) -> Result<Option<Self>, Error> {
        Ok(layout::read_small(path)?.and_then(|text| Self::parse(&text)))
    }

    /// Reads a copy that the user kept, whatever an editor did to its line ends.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let wrong =
            |why| Error::Input(format!("{} {why}; give a copy of log/checkpoint", path.display()));
        let text = layout::read_small(path)?.ok_or_else(|| wrong("does not exist"))?;
        let lines = text.trim_start_matches('\u{feff}').trim().lines();
        let text: String = lines.flat_map(|line| [line.trim(), "\n"]).collect();
        Self::parse(&text).ok_or_else(|| wrong("is not a signed checkpoint"))
    }

    /// Reads a signed note. Extension lines that it does not know are passed over.
    pub fn parse(text: &str) -> Option<Self> {
        Note::from_bytes(text.as_bytes()).ok()?;
        let mut lines = text.rsplit_once("\n\n")?.0.lines();
        let (origin, size, root) = (lines.next()?, lines.next()?.parse().ok()?, lines.next()?);
        let field = |name| {
            let mut all = lines.clone().map(|line| line.split_once(' ').unwrap_or((line, "")));
            all.find_map(|(key, value)| (key == name).then_some(value))
        };
        let tree = Tree {
            size,
            peaks: field("peaks")?.split_whitespace().map(decode).collect::<Option<_>>()?,
            last: decode(field("last")?)?,
        };
        if tree.peaks.len() != size.count_ones() as usize || tree.root() != decode(root)? {
            return None;
        }
        let handover = match field("handover").map(|keys| keys.split_once(' ')) {
            Some(keys) => Some((PublicKey::parse(keys?.0)?, PublicKey::parse(keys?.1)?)),
            None => None,
        };
        let (time, first) = (field("time")?.parse().ok()?, field("first")?.parse().ok()?);
        Some(Self { origin: origin.into(), time, first, text: text.into(), tree, handover })
    }

    /// Signs `tree`. With a `successor`, both keys sign, and the checkpoint hands the log over to it.
    pub(super) fn sign(
        tree: &Tree,
        first: u64,
        key: &PrivateKey,
        successor: Option<&PrivateKey>,
    ) -> Self {
        let peaks: String = tree.peaks.iter().map(|peak| format!(" {}", encode(peak))).collect();
        let mut body = format!(
            "{}\n{}\n{}\ntime {:.6}\nfirst {first}\nlast {}\npeaks{peaks}\n",
            key.public.origin(),
            tree.size,
            encode(&tree.root()),
            Timestamp::now(),
            encode(&tree.last),
        );
        let mut signers: Vec<&dyn Signer> = vec![&key.signer];
        if let Some(successor) = successor {
            body += &format!("handover {} {}\n", key.public, successor.public);
            signers.push(&successor.signer);
        }
        let mut note = Note::new(body.as_bytes(), &[]).expect("the body is plain lines");
        note.add_sigs(&signers).expect("Ed25519 signs any text");
        Self::parse(&String::from_utf8_lossy(&note.to_bytes())).expect("written just above")
    }

    /// Whether `key` signed it.
    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        let known = VerifierList::new(vec![key.verifier()]);
        self.origin == key.origin()
            && Note::from_bytes(self.text.as_bytes()).is_ok_and(|note| note.verify(&known).is_ok())
    }
}

pub(super) fn encode(hash: &Hash) -> String {
    BASE64_STANDARD.encode(hash.0)
}

pub(super) fn decode(text: &str) -> Option<Hash> {
    BASE64_STANDARD.decode(text).ok()?.try_into().ok().map(Hash)
}
