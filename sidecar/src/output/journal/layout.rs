//! Where the journal's files lie in the state folder.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::error::{At, Error};

/// The most that is read of a checkpoint or a key.
const SMALL_FILE: u64 = 64 << 10;

/// The paths under one state folder.
#[derive(Clone, Debug)]
pub struct Layout {
    pub state: PathBuf,
    pub log: PathBuf,
    pub keys: PathBuf,
}

/// What the log's folder holds, each list in order.
#[derive(Debug, Default, PartialEq)]
pub struct Listing {
    /// Segments, by their first record.
    pub segments: Vec<u64>,
    /// Segments' checkpoints, by their size.
    pub checkpoints: Vec<u64>,
    /// Files that look like segments but lack a valid segment name.
    pub strays: Vec<String>,
}

impl Layout {
    pub fn new(state_dir: &Path) -> Self {
        Self { state: state_dir.into(), log: state_dir.join("log"), keys: state_dir.join("keys") }
    }

    pub fn segment(&self, first: u64) -> PathBuf {
        self.log.join(segment_name(first))
    }

    /// The checkpoint of everything before the segment that begins at `size`.
    pub fn boundary(&self, size: u64) -> PathBuf {
        self.log.join(boundary_name(size))
    }

    /// The newest checkpoint.
    pub fn head(&self) -> PathBuf {
        self.log.join("checkpoint")
    }

    pub fn public_key(&self) -> PathBuf {
        self.keys.join("log.pub")
    }

    pub fn private_key(&self) -> PathBuf {
        self.keys.join("log.key")
    }

    /// The private key that a rotation is about to put in place.
    pub fn next_key(&self) -> PathBuf {
        self.keys.join("log.key.next")
    }

    /// While this file exists, a running daemon is asked to rotate the key.
    pub fn rotation_request(&self) -> PathBuf {
        self.keys.join("rotate")
    }

    /// Lists the log's folder. One that does not exist is empty.
    pub fn list(&self) -> Result<Listing, Error> {
        let mut listing = Listing::default();
        let entries = match fs::read_dir(&self.log) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(listing),
            entries => entries.at("list", &self.log)?,
        };
        for entry in entries {
            let name = entry.at("list", &self.log)?.file_name().to_string_lossy().into_owned();
            let Some((stem, extension)) = name.rsplit_once('.') else { continue };
            let digits = stem.len() == 16 && stem.bytes().all(|byte| byte.is_ascii_digit());
            match (stem.parse().ok().filter(|_| digits), extension) {
                (Some(first), "jsonl") => listing.segments.push(first),
                (Some(size), "checkpoint") => listing.checkpoints.push(size),
                (None, "jsonl") if !name.starts_with('.') => listing.strays.push(name),
                _ => {}
            }
        }
        listing.segments.sort_unstable();
        listing.checkpoints.sort_unstable();
        listing.strays.sort_unstable();
        Ok(listing)
    }

    /// Lists the log's folder, and fails if no log was ever there.
    pub fn list_existing(&self) -> Result<Listing, Error> {
        let listing = self.list()?;
        if self.is_blank(&listing) && !self.public_key().exists() {
            return Err(Error::NoLog(self.state.clone()));
        }
        Ok(listing)
    }

    pub fn is_blank(&self, listing: &Listing) -> bool {
        listing.segments.is_empty() && listing.checkpoints.is_empty() && !self.head().exists()
    }
}

pub fn segment_name(first: u64) -> String {
    format!("{first:016}.jsonl")
}

pub fn boundary_name(size: u64) -> String {
    format!("{size:016}.checkpoint")
}

/// Reads a checkpoint or a key, or gives `None` if the file does not exist.
pub fn read_small(path: &Path) -> Result<Option<String>, Error> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(SMALL_FILE).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.at("read", path).map(|_| Some(String::from_utf8_lossy(&bytes).into_owned())),
    }
}

/// Replaces a file so that a crash leaves the old bytes or the new. Those who may read its folder may read it.
pub fn replace(path: &Path, text: &str) -> Result<(), Error> {
    crate::store::write_shared(path, text.as_bytes()).at("write", path)
}

pub fn sync_folder_of(path: &Path) -> Result<(), Error> {
    let folder = path.parent().unwrap_or(Path::new("."));
    File::open(folder).and_then(|folder| folder.sync_all()).at("sync", folder)
}

/// Removes a file, if it exists.
pub fn remove(path: &Path) -> Result<(), Error> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.at("remove", path),
    }
}
