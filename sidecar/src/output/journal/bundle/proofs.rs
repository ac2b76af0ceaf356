//! Inclusion proofs from one pass over the records, keeping only the hashes that they need.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;

use tlog_tiles::{Hash, HashReader, prove_record, record_hash, stored_hash_index};

use crate::output::journal::error::Error;
use crate::output::journal::read::Tail;
use crate::output::journal::tree::Tree;

pub struct Proofs {
    size: u64,
    /// Subtrees' hashes, by their index in `tlog`'s scheme. Asking for one that is not there adds it.
    hashes: RefCell<HashMap<u64, Hash>>,
}

impl Proofs {
    /// Reads the records from `start` to `signed`. Returns `None` unless they extend the first tree into the second.
    pub fn gather(
        state_dir: &Path,
        start: &Tree,
        signed: &Tree,
        seqs: &[u64],
    ) -> Result<Option<Self>, Error> {
        let mut proofs = Self { size: signed.size, hashes: RefCell::default() };
        // A dry run, which leaves a blank for each hash that a proof needs.
        seqs.iter().for_each(|&seq| _ = proofs.of(seq));
        let hashes = proofs.hashes.get_mut();
        let mut keep = |level, index, hash| {
            _ = hashes.get_mut(&stored_hash_index(level, index)).map(|blank| *blank = hash)
        };
        for (span, &peak) in start.spans().zip(&start.peaks) {
            let level = (span.end - span.start).trailing_zeros();
            keep(level as u8, span.start >> level, peak);
        }
        let (mut tree, mut tail) = (start.clone(), Tail::new(state_dir, start.size));
        while tree.size < signed.size
            && let Some(line) = tail.next_line()?
        {
            tree.push_and_tell(record_hash(line), &mut keep);
        }
        Ok((tree == *signed).then_some(proofs))
    }

    /// The audit path of the record `seq`, from its sibling upwards.
    pub fn of(&self, seq: u64) -> Vec<Hash> {
        prove_record(self.size, seq, self).unwrap_or_default()
    }
}

impl HashReader for Proofs {
    fn read_hashes(&self, indexes: &[u64]) -> Result<Vec<Hash>, tlog_tiles::Error> {
        let mut hashes = self.hashes.borrow_mut();
        Ok(indexes.iter().map(|&index| *hashes.entry(index).or_default()).collect())
    }
}
