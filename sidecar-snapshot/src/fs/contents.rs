//! Reads and hashes a file's contents, passing over its holes.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::stat::Stat;
use crate::why::Why;

pub type Hash = [u8; 32];

const BLOCK: u64 = 4096;
const CHUNK: u64 = 256 << 10;

/// A file with more runs of data than this has the rest read as one.
const MAX_EXTENTS: usize = 1 << 20;

/// Where a file has data. Each run starts on a block.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Extents {
    /// Everywhere, up to this size.
    Dense(u64),
    /// In these runs, in a file of this size.
    Sparse(Box<(Vec<Range<u64>>, u64)>),
}

impl Extents {
    pub fn of(file: &File, stat: &Stat) -> Result<Self, Why> {
        if !stat.sparse {
            return Ok(Self::Dense(stat.size));
        }
        let (mut runs, mut end) = (Vec::<Range<u64>>::new(), 0);
        while end < stat.size {
            let data = match seek(file, SeekFrom::Data(end)) {
                Ok(data) if data < stat.size => data,
                Ok(_) | Err(Errno::NXIO) => break,
                Err(Errno::INVAL | Errno::NOTSUP) => return Ok(Self::Dense(stat.size)),
                Err(errno) => return Err(errno.into()),
            };
            let is_last = runs.len() == MAX_EXTENTS;
            let hole = if is_last { stat.size } else { seek(file, SeekFrom::Hole(data))? };
            end = hole.max(data + 1).next_multiple_of(BLOCK).min(stat.size);
            runs.push(data - data % BLOCK..end);
        }
        Ok(Self::Sparse(Box::new((runs, stat.size))))
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::Dense(size) => *size,
            Self::Sparse(sparse) => sparse.1,
        }
    }

    pub fn runs(&self) -> impl Iterator<Item = Range<u64>> {
        let (whole, runs) = match self {
            Self::Dense(size) => (Some(0..*size), &[][..]),
            Self::Sparse(sparse) => (None, &sparse.0[..]),
        };
        whole.into_iter().chain(runs.iter().cloned())
    }

    /// How many bytes of data there are.
    pub fn bytes(&self) -> u64 {
        self.runs().map(|run| run.end - run.start).sum()
    }
}

/// Takes a piece of a file's data, and its offset in the file.
pub type Sink<'a> = &'a mut dyn FnMut(u64, &[u8]) -> Result<(), Why>;

/// A buffer to read through.
pub struct Reader(Vec<u8>);

impl Reader {
    pub fn new() -> Self {
        Self(vec![0; CHUNK as usize])
    }

    /// Hands each piece of data to `sink`, and returns the hash of the contents. The runs lie at their own offsets in
    /// `file`, or one after another from `packed_at`.
    pub fn read(
        &mut self,
        file: &File,
        extents: &Extents,
        mut packed_at: Option<u64>,
        sink: Sink,
    ) -> Result<Hash, Why> {
        let mut hasher = Hasher::default();
        for run in extents.runs() {
            for offset in run.clone().step_by(CHUNK as usize) {
                let piece = &mut self.0[..(run.end - offset).min(CHUNK) as usize];
                file.read_exact_at(piece, packed_at.unwrap_or(offset))?;
                packed_at = packed_at.map(|at| at + piece.len() as u64);
                hasher.add(offset, piece);
                sink(offset, piece)?;
            }
        }
        Ok(hasher.finish(extents.size()))
    }
}

/// The hash of a file that has no data.
pub fn hash_of_hole(size: u64) -> Hash {
    Hasher::default().finish(size)
}

/// Hashes the blocks that are not all zeros, and their numbers. So holes cost nothing, and hash as written zeros do.
#[derive(Default)]
struct Hasher {
    data: blake3::Hasher,
    numbers: blake3::Hasher,
}

impl Hasher {
    fn add(&mut self, offset: u64, piece: &[u8]) {
        static ZEROS: [u8; BLOCK as usize] = [0; BLOCK as usize];
        // BLAKE3 is several times faster on long inputs, so neighbouring blocks go in together.
        let mut pending = 0;
        for (index, block) in piece.chunks(ZEROS.len()).enumerate() {
            if block == &ZEROS[..block.len()] {
                let start = index * ZEROS.len();
                self.data.update(&piece[pending..start]);
                pending = start + block.len();
            } else {
                self.numbers.update(&(offset / BLOCK + index as u64).to_le_bytes());
            }
        }
        self.data.update(&piece[pending..]);
    }

    fn finish(mut self, size: u64) -> Hash {
        self.numbers.update(&size.to_le_bytes()).update(self.data.finalize().as_bytes());
        self.numbers.finalize().into()
    }
}
