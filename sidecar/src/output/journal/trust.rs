//! Which keys may sign which part of the log, given one key that is trusted.

use std::ops::RangeInclusive;

use super::checkpoint::Checkpoint;
use super::keys::PublicKey;

/// The keys that handovers link to the trusted one, each with the sizes that it may sign.
pub struct Trust(Vec<(PublicKey, RangeInclusive<u64>)>);

impl Trust {
    /// Follows the handovers among `checkpoints`, which are in order of size, both ways from `trusted`.
    pub fn new<'a>(
        trusted: &PublicKey,
        checkpoints: impl IntoIterator<Item = &'a Checkpoint>,
    ) -> Self {
        let handovers: Vec<_> = checkpoints
            .into_iter()
            .filter_map(|checkpoint| {
                let (old, new) = checkpoint.handover.as_ref()?;
                let signed = checkpoint.is_signed_by(old) && checkpoint.is_signed_by(new);
                signed.then_some((old, new, checkpoint.size()))
            })
            .collect();
        let mut keys = vec![(trusted.clone(), 0..=u64::MAX)];
        for &(old, new, size) in handovers.iter().rev() {
            let (oldest, sizes) = &mut keys[0];
            if oldest == new {
                *sizes = size..=*sizes.end();
                keys.insert(0, (old.clone(), 0..=size));
            }
        }
        for &(old, new, size) in &handovers {
            if let Some((_, sizes)) = keys.last_mut().filter(|(newest, _)| newest == old) {
                *sizes = *sizes.start()..=size;
                keys.push((new.clone(), size..=u64::MAX));
            }
        }
        Self(keys)
    }

    /// Whether `checkpoint` is signed by a key that is valid for its size.
    pub fn accepts(&self, checkpoint: &Checkpoint) -> bool {
        self.0
            .iter()
            .any(|(key, sizes)| sizes.contains(&checkpoint.size()) && checkpoint.is_signed_by(key))
    }

    /// Whether `key` is the trusted key, or linked to it by handovers.
    pub fn knows(&self, key: &PublicKey) -> bool {
        self.0.iter().any(|(known, _)| known == key)
    }

    /// The key that signs now.
    pub fn newest(&self) -> &PublicKey {
        &self.0[self.0.len() - 1].0
    }
}
