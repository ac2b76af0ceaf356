//! Baselines on disk, a file each under `STATE/baselines/`, and the inbox through which a running daemon is told to
//! change them.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::write_atomically;
use crate::detect::learned::{Baseline, BaselineKey, Stored, StoredError};

/// More than any baseline's file holds.
const LARGEST_FILE: u64 = 4 << 20;

/// What went wrong with a file of baselines.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file or folder could not be used.
    #[error("cannot {verb} {path}: {cause}")]
    Io {
        /// What was tried.
        verb: &'static str,
        /// On what.
        path: PathBuf,
        /// Why it failed.
        cause: io::Error,
    },
    /// A file's contents could not be used.
    #[error("{0} is {1}")]
    Unusable(PathBuf, StoredError),
    /// A file's contents could not be used, and it has been moved out of the way.
    #[error("{0} is {1}; it was set aside as {2}, and what it held will be learned afresh")]
    SetAside(PathBuf, StoredError, PathBuf),
}

fn failed(verb: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { verb, path: path.into(), cause }
}

/// The baselines of a state folder.
#[derive(Debug, Default)]
pub struct Loaded {
    /// Those that could be read.
    pub baselines: BTreeMap<BaselineKey, Baseline>,
    /// What to tell the user about the rest.
    pub problems: Vec<Error>,
}

/// Reads every baseline, and sets damaged files aside. The caller holds the state folder's lock.
pub fn load_all(state_dir: &Path) -> Result<Loaded, Error> {
    let mut loaded = read_all(state_dir)?;
    loaded.problems = loaded.problems.into_iter().map(set_aside).collect();
    Ok(loaded)
}

/// Reads every baseline, and changes nothing.
pub fn read_all(state_dir: &Path) -> Result<Loaded, Error> {
    let mut loaded = Loaded::default();
    for path in json_files(&folder(state_dir))? {
        match read(&path, |json| Stored::from_json(json)?.restore()) {
            Ok((key, baseline)) => drop(loaded.baselines.insert(key, baseline)),
            Err(problem) => loaded.problems.push(problem),
        }
    }
    Ok(loaded)
}

/// Writes one baseline, so that a crash leaves the old one or the new.
pub fn save(state_dir: &Path, stored: &Stored) -> Result<(), Error> {
    write(&file(state_dir, stored.key()), stored.to_json())
}

/// Deletes one baseline's file, if it has one.
pub fn remove(state_dir: &Path, key: &BaselineKey) -> Result<(), Error> {
    let path = file(state_dir, key);
    match fs::remove_file(&path) {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
            Err(failed("delete", &path)(cause))
        }
        _ => Ok(()),
    }
}

/// A change to one baseline that a user has asked for.
#[derive(Debug)]
pub enum Change {
    /// Forget it.
    Reset(BaselineKey),
    /// Add to it what another has learned.
    Merge(BaselineKey, Box<Baseline>),
}

impl Change {
    /// The baseline that it changes.
    pub fn key(&self) -> &BaselineKey {
        let (Self::Reset(key) | Self::Merge(key, _)) = self;
        key
    }

    /// Makes the change to the baseline of [`Self::key`] in memory, and then on disk.
    pub fn apply(&self, state_dir: &Path, baseline: &mut Baseline) -> Result<(), Error> {
        match self {
            Self::Reset(key) => {
                *baseline = Baseline::new();
                remove(state_dir, key)
            }
            Self::Merge(key, other) => {
                baseline.merge(other);
                save(state_dir, &Stored::of(key, baseline))
            }
        }
    }
}

/// A change as it waits in the inbox.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Letter {
    ResetV1(BaselineKey),
    MergeV1(Stored),
}

/// Leaves a change for the daemon, and returns the file that will vanish when it has been taken.
pub fn queue(state_dir: &Path, change: &Change) -> Result<PathBuf, Error> {
    let letter = match change {
        Change::Reset(key) => Letter::ResetV1(key.clone()),
        Change::Merge(key, baseline) => Letter::MergeV1(Stored::of(key, baseline)),
    };
    let name =
        format!("{:020}-{}.json", jiff::Timestamp::now().as_nanosecond(), std::process::id());
    let path = inbox(state_dir).join(name);
    let json =
        serde_json::to_string(&letter).map_err(|cause| failed("write", &path)(cause.into()))?;
    write(&path, json)?;
    Ok(path)
}

/// Hands each waiting change to `apply`, oldest first, and returns what went wrong. The daemon calls this each second.
///
/// `apply` is to call [`Change::apply`]. A change that fails is set aside, and so is never made twice.
pub fn take_inbox(
    state_dir: &Path,
    mut apply: impl FnMut(Change) -> Result<(), Error>,
) -> Vec<Error> {
    let open = |json: &[u8]| match serde_json::from_slice(json)? {
        Letter::ResetV1(key) => Ok(Change::Reset(key)),
        Letter::MergeV1(stored) => {
            stored.restore().map(|(key, more)| Change::Merge(key, more.into()))
        }
    };
    let mut take = |path: PathBuf| {
        let outcome = read(&path, open).and_then(&mut apply);
        let cleared = match outcome {
            Ok(()) => fs::remove_file(&path),
            Err(_) => fs::rename(&path, refusal(&path)),
        };
        outcome.and(cleared.map_err(failed("clear away", &path))).err()
    };
    match json_files(&inbox(state_dir)) {
        Ok(paths) => paths.into_iter().filter_map(&mut take).collect(),
        Err(error) => vec![error],
    }
}

/// Where a queued change goes if the daemon cannot make it.
pub fn refusal(queued: &Path) -> PathBuf {
    queued.with_added_extension("failed")
}

fn folder(state_dir: &Path) -> PathBuf {
    state_dir.join("baselines")
}

fn inbox(state_dir: &Path) -> PathBuf {
    folder(state_dir).join("inbox")
}

/// A name that a person can place, made unique by a hash, since keys hold any text.
fn file(state_dir: &Path, key: &BaselineKey) -> PathBuf {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '-' };
    let name: String = key.to_string().chars().map(plain).take(80).collect();
    let hash = Sha256::digest(format!("{}:{}{}", key.profile.len(), key.profile, key.image));
    let hash: String = hash[..8].iter().map(|byte| format!("{byte:02x}")).collect();
    folder(state_dir).join(format!("{name}-{hash}.json"))
}

fn json_files(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries = match fs::read_dir(folder) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(failed("read", folder))?,
    };
    let paths: io::Result<Vec<_>> = entries.map(|entry| Ok(entry?.path())).collect();
    let mut paths = paths.map_err(failed("read", folder))?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
    paths.sort();
    Ok(paths)
}

fn read<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T, StoredError>) -> Result<T, Error> {
    let mut json = Vec::new();
    let opened = File::open(path).and_then(|file| file.take(LARGEST_FILE).read_to_end(&mut json));
    opened.map_err(failed("read", path))?;
    parse(&json).map_err(|cause| Error::Unusable(path.into(), cause))
}

fn write(path: &Path, json: String) -> Result<(), Error> {
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| write_atomically(path, (json + "\n").as_bytes()))
        .map_err(failed("write", path))
}

fn set_aside(problem: Error) -> Error {
    let Error::Unusable(path, cause) = problem else { return problem };
    let aside = path.with_added_extension("unusable");
    match fs::rename(&path, &aside) {
        Ok(()) => Error::SetAside(path, cause, aside),
        Err(_) => Error::Unusable(path, cause),
    }
}
