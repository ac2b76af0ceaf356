//! The log's own checkpoints, with their signatures checked.

use std::collections::BTreeMap;

use super::fault::Fault;
use crate::output::journal::checkpoint::Checkpoint;
use crate::output::journal::error::Error;
use crate::output::journal::keys::PublicKey;
use crate::output::journal::layout::{self, Layout, boundary_name};
use crate::output::journal::trust::Trust;

/// The text of the checkpoints' files, not yet checked.
pub struct SealFiles {
    head: Option<String>,
    /// Each with the size in its file's name.
    boundaries: Vec<(u64, String)>,
}

impl SealFiles {
    pub fn read(layout: &Layout) -> Result<Self, Error> {
        // The head is read first, so that whatever it relies on is on disk by the time of the listing.
        let head = layout::read_small(&layout.head())?;
        let mut boundaries = Vec::new();
        for size in layout.list()?.checkpoints {
            if let Some(text) = layout::read_small(&layout.boundary(size))? {
                boundaries.push((size, text));
            }
        }
        Ok(Self { head, boundaries })
    }
}

pub struct Seals {
    pub trust: Option<Trust>,
    /// The file `checkpoint`, if it is sound.
    pub head: Option<Checkpoint>,
    /// The sound checkpoints at which segments begin.
    pub boundaries: BTreeMap<u64, Checkpoint>,
    /// The faults of unsound checkpoints, by the size in the file's name, or `u64::MAX` for the head.
    pub faults: BTreeMap<u64, Fault>,
}

impl Seals {
    pub fn load(layout: &Layout, key: Option<&PublicKey>) -> Result<Self, Error> {
        Ok(Self::new(SealFiles::read(layout)?, key))
    }

    pub fn new(SealFiles { head, boundaries }: SealFiles, key: Option<&PublicKey>) -> Self {
        let mut files = Vec::new();
        for (size, text) in boundaries {
            files.push((size, Checkpoint::parse(&text).filter(|read| read.size() == size)));
        }
        let trust =
            key.map(|key| Trust::new(key, files.iter().filter_map(|(_, read)| read.as_ref())));
        let mut seals =
            Self { trust, head: None, boundaries: BTreeMap::new(), faults: BTreeMap::new() };
        let Some(key) = key else {
            let problem = "keys/log.pub is missing or is not a key, so no signature can be checked; give a copy with --key";
            seals.faults.insert(u64::MAX, Fault::in_file("keys/log.pub", problem));
            return seals;
        };
        for (size, read) in files {
            if let Some(sound) = seals.evaluate(size, &boundary_name(size), read, key) {
                seals.boundaries.insert(size, sound);
            }
        }
        if let Some(text) = head {
            seals.head = seals.evaluate(u64::MAX, "checkpoint", Checkpoint::parse(&text), key);
        } else {
            let fault = Fault::in_file("checkpoint", "the signed checkpoint is missing");
            seals.faults.insert(u64::MAX, fault);
        }
        seals
    }

    fn evaluate(
        &mut self,
        size: u64,
        file: &str,
        read: Option<Checkpoint>,
        key: &PublicKey,
    ) -> Option<Checkpoint> {
        let problem = match read {
            Some(checkpoint) if self.accept(&checkpoint) => return Some(checkpoint),
            Some(checkpoint) if checkpoint.origin != key.origin() => {
                format!(
                    "the checkpoint is of the log {}, and the key is of {}",
                    checkpoint.origin,
                    key.origin()
                )
            }
            Some(_) => format!(
                "the checkpoint has no valid signature by key {} or one linked to it",
                key.id()
            ),
            None => "the checkpoint is malformed, misnamed or has no signature".into(),
        };
        self.faults.insert(size, Fault::in_file(file, problem));
        None
    }

    pub fn accept(&self, checkpoint: &Checkpoint) -> bool {
        self.trust.as_ref().is_some_and(|trust| trust.accepts(checkpoint))
    }

    /// The sound checkpoint that seals the most.
    pub fn newest(&self) -> Option<&Checkpoint> {
        self.boundaries
            .values()
            .next_back()
            .into_iter()
            .chain(&self.head)
            .max_by_key(|seal| seal.size())
    }

    /// How many records are sealed.
    pub fn size(&self) -> u64 {
        self.newest().map_or(0, Checkpoint::size)
    }

    /// The oldest record that retention has kept.
    pub fn first(&self) -> u64 {
        self.newest().into_iter().chain(&self.head).map(|seal| seal.first).max().unwrap_or(0)
    }
}
