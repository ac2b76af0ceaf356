//! Reads and writes the kernel's small text files, and walks trees of cgroups.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Dir, FileType, Mode, OFlags, openat};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Enough for the pids of a cgroup that holds a million.
const MAX_BYTES: usize = 8 << 20;
/// The most cgroups that are visited below one sandbox.
const MAX_DESCENDANTS: usize = 4096;

/// Lifts the soft limit on open files to the hard one. Each sandbox needs one, and is sampled faster with five.
pub fn raise_file_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

fn open(at: impl AsFd, name: impl AsRef<Path>, flags: OFlags) -> io::Result<OwnedFd> {
    Ok(openat(at, name.as_ref(), flags | OFlags::CLOEXEC, Mode::empty())?)
}

pub fn open_folder(at: impl AsFd, name: impl AsRef<Path>) -> io::Result<OwnedFd> {
    open(at, name, OFlags::RDONLY | OFlags::DIRECTORY)
}

pub fn read_at(at: impl AsFd, name: impl AsRef<Path>) -> io::Result<String> {
    read_from_start(&open(at, name, OFlags::RDONLY)?)
}

pub fn read(path: impl AsRef<Path>) -> io::Result<String> {
    read_at(CWD, path)
}

pub fn write_at(at: impl AsFd, name: impl AsRef<Path>, text: &str) -> io::Result<()> {
    rustix::io::write(open(at, name, OFlags::WRONLY)?, text.as_bytes())?;
    Ok(())
}

pub fn write(path: impl AsRef<Path>, text: &str) -> io::Result<()> {
    write_at(CWD, path, text)
}

fn read_from_start(file: &OwnedFd) -> io::Result<String> {
    let mut bytes = Vec::new();
    let mut chunk = [0; 4096];
    while bytes.len() < MAX_BYTES {
        match rustix::io::pread(file, &mut chunk, bytes.len() as u64)? {
            0 => break,
            length => bytes.extend_from_slice(&chunk[..length]),
        }
    }
    Ok(String::from_utf8(bytes)
        .unwrap_or_else(|odd| String::from_utf8_lossy(odd.as_bytes()).into()))
}

/// Whether an error means that the cgroup has been removed.
pub fn is_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENODEV))
}

/// Whether an error means that descriptors or memory ran out.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

/// A file's text, which is empty if there is no such file. `None` if descriptors or memory ran out.
pub fn or_empty(read: io::Result<String>) -> Option<String> {
    read.map_or_else(|error| (!is_shortage(&error)).then(String::new), Some)
}

/// The names of the folders in a folder.
pub fn children(folder: impl AsFd) -> Vec<OsString> {
    // A folder without subfolders has two links, and most cgroups have none.
    if rustix::fs::fstat(&folder).is_ok_and(|stat| stat.st_nlink == 2) {
        return Vec::new();
    }
    let entries = Dir::read_from(folder).into_iter().flatten().map_while(Result::ok);
    entries
        .filter(|entry| entry.file_type() == FileType::Directory)
        .map(|entry| OsStr::from_bytes(entry.file_name().to_bytes()).to_owned())
        .filter(|name| name != "." && name != "..")
        .collect()
}

/// A cgroup (as `.`) and those below it, parents first.
pub fn subtree(top: BorrowedFd<'_>) -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::from(".")];
    paths.extend(children(top).into_iter().take(MAX_DESCENDANTS).map(PathBuf::from));
    let mut next = 1;
    while let Some(path) = paths.get(next).cloned() {
        let below = open_folder(top, &path).map(children).unwrap_or_default();
        let room = MAX_DESCENDANTS.saturating_sub(paths.len());
        paths.extend(below.iter().take(room).map(|name| path.join(name)));
        next += 1;
    }
    paths
}

/// The ids that `list` (`cgroup.procs` or `cgroup.threads`) holds in a whole subtree, sorted.
pub fn ids(top: BorrowedFd<'_>, list: &str) -> io::Result<Vec<u32>> {
    let mut ids = Vec::new();
    for (place, path) in subtree(top).iter().enumerate() {
        match read_at(top, path.join(list)) {
            Ok(text) => ids.extend(text.lines().filter_map(|line| line.parse::<u32>().ok())),
            Err(error) if place == 0 => return Err(error),
            // A child may have gone, or be threaded, in which case its processes are listed above it.
            Err(_) => {}
        }
    }
    // A process outside our pid namespace is listed as 0.
    ids.retain(|&id| id != 0);
    ids.sort_unstable();
    ids.dedup();
    Ok(ids)
}

/// A file that is read again and again. It stays open if under half of the limit on open files was in use; past
/// that, it is opened for each read.
pub struct Polled {
    name: PathBuf,
    kept: Option<OwnedFd>,
}

impl Polled {
    /// `None` if there is no such file. An absolute `name` ignores `at`.
    pub fn open(at: impl AsFd, name: impl Into<PathBuf>) -> Option<Self> {
        let name = name.into();
        let file = open(at, &name, OFlags::RDONLY).ok()?;
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        // The kernel hands out the lowest free descriptor.
        let has_room = (file.as_raw_fd() as u64) < limit / 2;
        Some(Self { name, kept: has_room.then_some(file) })
    }

    pub fn read(&self, at: impl AsFd) -> Option<String> {
        match &self.kept {
            // These files are a single record, which the kernel would generate again for a second read.
            Some(file) => {
                let mut chunk = [std::mem::MaybeUninit::uninit(); 4096];
                match rustix::io::pread(file, &mut chunk, 0).ok()? {
                    (_, rest) if rest.len() < 256 => read_from_start(file).ok(),
                    (text, _) => Some(String::from_utf8_lossy(text).into()),
                }
            }
            None => read_at(at, &self.name).ok(),
        }
    }
}
