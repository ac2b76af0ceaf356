//! Resets and merges, which go through an inbox so that a running daemon does not overwrite them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use sidecar_core::detect::learned::{Baseline, BaselineKey, Stored};

use super::{
    Error, MAX_FILE_BYTES, failed, folder, json_files, load_all, read, remove, save, write,
};
use crate::store::{Lock, LockError};

/// How long a daemon, which looks each second, is given to take a change.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(15);

/// A change to one baseline that a user has asked for.
#[derive(Debug)]
pub enum Change {
    /// Delete the baseline.
    Reset(BaselineKey),
    /// Merge another baseline into it.
    Merge(BaselineKey, Box<Baseline>),
}

impl Change {
    /// The baseline that it changes.
    pub fn key(&self) -> &BaselineKey {
        let (Self::Reset(key) | Self::Merge(key, _)) = self;
        key
    }

    /// Makes the change to the baseline of [`Self::key`].
    pub fn apply_in_memory(&self, baseline: &mut Baseline) {
        match self {
            Self::Reset(_) => *baseline = Baseline::default(),
            Self::Merge(_, other) => baseline.merge(other),
        }
    }

    /// Like [`Self::apply_in_memory`], and then saves the result to disk.
    pub fn apply(&self, state_dir: &Path, baseline: &mut Baseline) -> Result<(), Error> {
        self.apply_in_memory(baseline);
        match self {
            Self::Reset(key) => remove(state_dir, key),
            Self::Merge(key, _) => save(state_dir, &Stored::of(key, baseline)),
        }
    }
}

/// A change as it waits in the inbox.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredChange {
    ResetV1(BaselineKey),
    MergeV1(Box<Stored>),
}

/// Leaves a change for the daemon, and returns the file that will vanish when it has been taken.
fn queue(state_dir: &Path, change: &Change) -> Result<PathBuf, Error> {
    let letter = match change {
        Change::Reset(key) => StoredChange::ResetV1(key.clone()),
        Change::Merge(key, baseline) => StoredChange::MergeV1(Box::new(Stored::of(key, baseline))),
    };
    let name =
        format!("{:020}-{}.json", jiff::Timestamp::now().as_nanosecond(), std::process::id());
    let path = inbox(state_dir).join(name);
    let json =
        serde_json::to_string(&letter).map_err(|cause| failed("write", &path)(cause.into()))?;
    write(state_dir, &path, json)?;
    Ok(path)
}

/// The files of the changes that wait, oldest first.
pub fn list_inbox(state_dir: &Path) -> Result<Vec<PathBuf>, Error> {
    json_files(&inbox(state_dir))
}

/// Reads one change from the inbox. An unreadable file is set aside, unless the cause was a lack of file descriptors.
pub fn read_change(path: &Path) -> Result<Change, Error> {
    let open = |json: &[u8]| match serde_json::from_slice(json)? {
        StoredChange::ResetV1(key) => Ok(Change::Reset(key)),
        StoredChange::MergeV1(stored) => {
            stored.restore().map(|(key, more)| Change::Merge(key, more.into()))
        }
    };
    read(path, open).inspect_err(|error| {
        if !error.lacks_descriptors() {
            let _ = fs::rename(path, refusal(path));
        }
    })
}

/// Hands each waiting change to `apply`, oldest first, and returns what went wrong. The caller holds the folder's lock.
///
/// `apply` is to call [`Change::apply`]. A change that fails is set aside, and so is never made twice.
pub fn take_inbox(
    state_dir: &Path,
    mut apply: impl FnMut(Change) -> Result<(), Error>,
) -> Vec<Error> {
    let mut take = |path: PathBuf| {
        let outcome = read_change(&path).and_then(&mut apply);
        let cleared = match outcome {
            Ok(()) => fs::remove_file(&path),
            Err(_) => fs::rename(&path, refusal(&path)),
        };
        outcome.and(cleared.map_err(failed("clear away", &path))).err()
    };
    match list_inbox(state_dir) {
        Ok(paths) => paths.into_iter().filter_map(&mut take).collect(),
        Err(error) => vec![error],
    }
}

/// Where a queued change goes if the daemon cannot make it.
fn refusal(queued: &Path) -> PathBuf {
    queued.with_added_extension("failed")
}

fn inbox(state_dir: &Path) -> PathBuf {
    folder(state_dir).join("inbox")
}

/// Has the changes made: by the daemon if one holds the state folder, and otherwise here.
pub fn submit(state_dir: &Path, changes: &[Change]) -> Result<(), Error> {
    let queued =
        changes.iter().map(|change| queue(state_dir, change)).collect::<Result<Vec<_>, _>>()?;
    let deadline = Instant::now() + CHANGE_TIMEOUT;
    while queued.iter().any(|path| path.exists()) {
        match Lock::take(state_dir) {
            Ok(_lock) => {
                let mut loaded = load_all(state_dir)?;
                let apply = |change: Change| {
                    change
                        .apply(state_dir, loaded.baselines.entry(change.key().clone()).or_default())
                };
                if let Some(problem) = take_inbox(state_dir, apply).pop() {
                    return Err(problem);
                }
            }
            Err(LockError::Held(_)) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(50))
            }
            Err(LockError::Held(_)) => return Err(Error::Waiting(inbox(state_dir))),
            Err(unusable) => return Err(unusable.into()),
        }
    }
    queued
        .iter()
        .map(|path| refusal(path))
        .find(|path| path.exists())
        .map_or(Ok(()), |path| Err(Error::Refused(path)))
}

/// Reads a file that `sidecar baseline export` wrote, as a merge for each of its baselines.
pub fn read_export(path: &Path) -> Result<Vec<Change>, Error> {
    let mut reader = BufReader::new(File::open(path).map_err(failed("read", path))?);
    let (mut changes, mut json) = (Vec::new(), Vec::new());
    loop {
        let room = MAX_FILE_BYTES.saturating_sub(json.len() as u64);
        let start = json.len();
        let more = reader
            .by_ref()
            .take(room)
            .read_until(b'\n', &mut json)
            .map_err(failed("read", path))?
            > 0;
        let text = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&json).trim_ascii();
        // A baseline ends at the left margin, whether it is on one line or has been laid out for reading.
        let whole = !json[start..].starts_with(b" ")
            && !json[start..].starts_with(b"\t")
            && text.ends_with(b"}");
        if whole || (!more && (!text.is_empty() || changes.is_empty())) {
            let stored = Stored::from_json(text).and_then(Stored::restore);
            let (key, baseline) = stored.map_err(|cause| Error::Unusable(path.into(), cause))?;
            changes.push(Change::Merge(key, baseline.into()));
            json.clear();
        }
        if !more {
            return Ok(changes);
        }
    }
}
