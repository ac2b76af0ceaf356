//! Files made of sections, each of which is its length, its BLAKE3 hash and its bytes.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::layout::{self, Layout};
use crate::error::{Context, Error, Result};

const PREFIX: u64 = 8 + 32;

pub fn encode(value: &impl Serialize, path: &Path) -> Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(std::io::Error::other).context("encode", path)
}

/// Writes `sections` to `draft` and renames that to `path`, unless it would leave less than `keep_free` on the disk.
pub fn write(
    layout: &Layout,
    (draft, path): (&Path, &Path),
    sections: &[Vec<u8>],
    keep_free: u64,
) -> Result<()> {
    let size: u64 = sections.iter().map(|bytes| PREFIX + bytes.len() as u64).sum();
    if layout.free()? < keep_free.saturating_add(size.next_multiple_of(4096)) {
        return Err(Error::NoRoom { path: layout.path.clone() });
    }
    let mut file = layout::private().truncate(true).open(draft).context("make", draft)?;
    for bytes in sections {
        let (length, hash) = ((bytes.len() as u64).to_le_bytes(), blake3::hash(bytes));
        let parts = [&length[..], hash.as_bytes(), bytes];
        parts.iter().try_for_each(|part| file.write_all(part)).context("write", draft)?;
    }
    layout::publish(&file, draft, path)
}

/// The checked bytes of section number `index`.
pub fn read(file: &File, path: &Path, index: usize) -> Result<Vec<u8>> {
    let damaged = || Error::Damaged { path: path.into() };
    let fill = |buffer: &mut [u8], offset| match file.read_exact_at(buffer, offset) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(damaged()),
        result => result.context("read", path),
    };
    let size = file.metadata().context("read", path)?.len();
    let (mut start, mut end) = (0, 0);
    for _ in 0..=index {
        let mut length = [0; 8];
        fill(&mut length, end)?;
        start = end + PREFIX;
        end = start.saturating_add(u64::from_le_bytes(length));
        if end > size {
            return Err(damaged());
        }
    }
    let (mut hash, mut bytes) = ([0; 32], vec![0; (end - start) as usize]);
    fill(&mut hash, start - 32)?;
    fill(&mut bytes, start)?;
    if blake3::hash(&bytes) == hash { Ok(bytes) } else { Err(damaged()) }
}

pub fn decode<T: DeserializeOwned>(file: &File, path: &Path, index: usize) -> Result<T> {
    postcard::from_bytes(&read(file, path, index)?)
        .map_err(|_| Error::Damaged { path: path.into() })
}
