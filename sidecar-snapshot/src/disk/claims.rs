//! Claims: a locked file for each operation under way, which names the folders that it works in.
//!
//! The kernel drops the lock when a process dies, so a claim that can be locked is a dead one.

use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::layout::{self, Area, Layout, id_name, id_of, owner_key, uninterrupted};
use crate::error::{Context, Error, Result};

/// What a claim is for.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// Reading the folders. It waits for undos in them.
    Read,
    /// An undo for the sandbox with this id. It waits for readers, and fails if it meets another undo.
    Undo(&'a str),
}

/// While this lives, pruning leaves the packs and the draft that bear its id.
pub struct Claim {
    pub id: u64,
    /// A path for a file that is not finished yet.
    pub draft: PathBuf,
    path: PathBuf,
    _lock: File,
}

impl Claim {
    pub fn new(layout: &Layout, purpose: Purpose, folders: &[&Path]) -> Result<Self> {
        loop {
            let lock = layout.lock_claims()?;
            let Some((path, other)) = conflict(layout, purpose, folders)? else {
                return Self::register(layout, purpose, folders);
            };
            drop(lock);
            uninterrupted(|| other.lock_shared()).context("wait for", &path)?;
        }
    }

    fn register(layout: &Layout, purpose: Purpose, folders: &[&Path]) -> Result<Self> {
        let is_unused = |id: &u64| !layout.file(Area::Snapshots, &id_name(*id)).exists();
        let mut ids = std::iter::repeat_with(|| fastrand::u64(..1 << 48));
        let id = ids.find(is_unused).unwrap_or_default();
        let named = |suffix: &str| layout.file(Area::Work, &format!("{}{suffix}", id_name(id)));
        let path = match purpose {
            Purpose::Read => named(READ),
            Purpose::Undo(owner_id) => named(&undo_suffix(owner_id)),
        };
        let mut file = layout::private().create_new(true).open(&path).context("make", &path)?;
        uninterrupted(|| file.lock()).context("lock", &path)?;
        // Each folder ends with a NUL, and the list with another. On a full disk the list stays unfinished, and the
        // claim then covers every folder.
        let list = folders.iter().flat_map(|folder| [folder.as_os_str().as_bytes(), b"\0"]);
        _ = file.write_all(&list.chain([&b"\0"[..]]).collect::<Vec<_>>().concat());
        Ok(Self { id, draft: named(".draft"), path, _lock: file })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // The next prune deletes what this cannot.
        _ = layout::remove(&self.draft);
        _ = layout::remove(&self.path);
    }
}

const READ: &str = ".read";
const UNDO: &str = ".undo-";

fn undo_suffix(owner_id: &str) -> String {
    format!("{UNDO}{}", owner_key(owner_id))
}

/// The live claims whose names `matter`.
fn live(layout: &Layout, matter: impl Fn(&str) -> bool) -> Result<Vec<(String, File)>> {
    let mut claims = Vec::new();
    for name in layout.names(Area::Work)?.into_iter().filter(|name| matter(name)) {
        let path = layout.file(Area::Work, &name);
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            result => result.context("open", &path)?,
        };
        match file.try_lock_shared() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => claims.push((name, file)),
            Err(TryLockError::Error(error)) => return Err(error).context("lock", &path),
        }
    }
    Ok(claims)
}

/// A claim that must end before a new one can be made.
fn conflict(
    layout: &Layout,
    purpose: Purpose,
    folders: &[&Path],
) -> Result<Option<(PathBuf, File)>> {
    let is_undo = matches!(purpose, Purpose::Undo(_));
    for (name, mut file) in live(layout, |name| is_undo || name.contains(UNDO))? {
        let (path, mut list) = (layout.file(Area::Work, &name), Vec::new());
        file.read_to_end(&mut list).context("read", &path)?;
        let list = if list == b"\0" || list.ends_with(b"\0\0") { &list[..] } else { b"/" };
        let theirs = list.split(|&byte| byte == 0).filter(|folder| !folder.is_empty());
        let theirs = theirs.map(|folder| Path::new(OsStr::from_bytes(folder)));
        let overlaps = |ours: &&&Path| {
            theirs.clone().any(|other| ours.starts_with(other) || other.starts_with(ours))
        };
        match folders.iter().find(overlaps) {
            Some(folder) if is_undo && name.contains(UNDO) => {
                return Err(Error::Busy { path: folder.into() });
            }
            Some(_) => return Ok(Some((path, file))),
            None => {}
        }
    }
    Ok(None)
}

pub fn is_undoing(layout: &Layout, owner_id: &str) -> Result<bool> {
    let suffix = undo_suffix(owner_id);
    Ok(!live(layout, |name| name.ends_with(&suffix))?.is_empty())
}

/// Deletes what dead operations left in the work folder, and returns the ids of the live ones.
pub fn sweep(layout: &Layout) -> Result<Vec<u64>> {
    let _lock = layout.lock_claims()?;
    let claims = live(layout, |_| true)?;
    let ids: Vec<u64> = claims.iter().filter_map(|(name, _)| id_of(name)).collect();
    for name in layout.names(Area::Work)? {
        if id_of(&name).is_some_and(|id| !ids.contains(&id)) {
            layout::remove(&layout.file(Area::Work, &name))?;
        }
    }
    Ok(ids)
}
