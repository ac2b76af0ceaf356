//! Baselines on disk, a file each under `STATE/baselines/`.

mod change;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub use change::{Change, list_inbox, read_change, read_export, submit, take_inbox};
use sha2::{Digest, Sha256};
use sidecar_core::detect::learned::{Baseline, BaselineKey, Stored, StoredError};

use super::{LockError, make_folder, write_shared};

/// More than any baseline's file holds.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// What went wrong with a file of baselines.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file or folder could not be used.
    #[error("cannot {verb} {path}: {cause}")]
    Io {
        /// The operation that failed.
        verb: &'static str,
        /// The file or folder.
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
    /// The daemon has not taken a change.
    #[error(
        "the sidecar that holds the state folder has not taken the change; it waits in {0} until a daemon does"
    )]
    Waiting(PathBuf),
    /// The daemon could not make a change.
    #[error(
        "the daemon could not make the change, and its output says why; the change is kept as {0}"
    )]
    Refused(PathBuf),
    /// The state folder cannot be locked.
    #[error(transparent)]
    Lock(#[from] LockError),
}

fn failed(verb: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { verb, path: path.into(), cause }
}

/// The baselines of a state folder.
#[derive(Debug, Default)]
pub struct Loaded {
    /// The baselines that could be read.
    pub baselines: BTreeMap<BaselineKey, Baseline>,
    /// The errors for the files that could not be read.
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
    write(state_dir, &file(state_dir, stored.key()), stored.to_json())
}

/// Deletes one baseline's file, if it has one.
pub fn remove(state_dir: &Path, key: &BaselineKey) -> Result<(), Error> {
    delete(&file(state_dir, key))
}

/// Deletes a file, if it exists.
pub fn delete(path: &Path) -> Result<(), Error> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(failed("delete", path)(cause)),
        _ => Ok(()),
    }
}

/// The folder that holds the baselines' files.
pub fn folder(state_dir: &Path) -> PathBuf {
    state_dir.join("baselines")
}

/// A baseline's path: a readable name, made unique by a hash, since keys can hold any text.
fn file(state_dir: &Path, key: &BaselineKey) -> PathBuf {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '-' };
    let name: String = key.to_string().chars().map(plain).take(80).collect();
    let hash = Sha256::digest(format!("{}:{}{}", key.profile.len(), key.profile, key.image));
    folder(state_dir).join(format!("{name}-{hash:.16x}.json"))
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

impl Error {
    /// Whether the error is that too many files were open, which says nothing about the file itself.
    pub fn lacks_descriptors(&self) -> bool {
        let Self::Io { cause, .. } = self else { return false };
        matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
    }
}

fn read<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T, StoredError>) -> Result<T, Error> {
    let mut json = Vec::new();
    let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
    let opened = opened.and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut json));
    opened.map_err(failed("read", path))?;
    parse(&json).map_err(|cause| Error::Unusable(path.into(), cause))
}

fn write(state_dir: &Path, path: &Path, json: String) -> Result<(), Error> {
    state_dir
        .parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| make_folder(state_dir))
        .and_then(|()| make_folder(&folder(state_dir)))
        .and_then(|()| path.parent().map_or(Ok(()), make_folder))
        .and_then(|()| write_shared(path, (json + "\n").as_bytes()))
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
