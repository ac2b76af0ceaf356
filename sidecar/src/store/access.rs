//! Who may read the state folder: root, and one group.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, openat, statat};
use sidecar_core::config::{Group, LogSettings, Readers};

use super::make_folder;

const DEFAULT_GROUP: &str = "sidecar";
const GROUP_FILE: &str = "/etc/group";
/// The folders that the permitted readers may read.
const SHARED: [&str; 3] = ["log", "keys", "baselines"];
/// All that sidecar puts at the top of a state folder, by its name up to the first dot.
const OWN: [&str; 11] = [
    "names",
    "log",
    "keys",
    "baselines",
    "runs",
    "sinks",
    "breakers",
    "lock",
    "control",
    "authority",
    SNAPSHOTS,
];
/// The name prefixes of the files and folders that only the owner may read.
const PRIVATE: [&str; 7] =
    ["authority.json", "names.json", "log.key", "sinks", "breakers.json", "lock", SNAPSHOTS];
/// The folders and files whose modes decide who reads the rest.
const GATES: [&str; 11] = [
    SNAPSHOTS,
    "keys/log.key",
    "authority.json",
    "log",
    "keys",
    "baselines",
    "runs",
    "sinks",
    "breakers.json",
    "names.json",
    "lock",
];
/// The folder that the manual names for recordings.
pub const RECORDINGS: &str = "recordings";
/// The store of snapshots. It has users' files, so the log's other readers are kept out.
pub const SNAPSHOTS: &str = "snapshots";
/// Deeper than anything that sidecar makes.
const MAX_DEPTH: u32 = 6;

/// Who may read a state folder, besides its owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Nobody.
    Owner,
    /// The members of the group with this id.
    Group(u32),
    /// Every user.
    Everyone,
}

/// The name and id of each group in a file like `/etc/group`.
fn groups(text: &str) -> impl Iterator<Item = (&str, u32)> {
    text.lines().filter_map(|line| {
        let mut fields = line.split(':');
        Some((fields.next()?, fields.nth(1)?.parse().ok()?))
    })
}

fn group_file() -> String {
    String::from_utf8_lossy(&fs::read(GROUP_FILE).unwrap_or_default()).into_owned()
}

/// The state folder in whose `runs` this one lies, if it does.
pub fn outer_folder(state_dir: &Path) -> Option<&Path> {
    let outer = state_dir.parent().filter(|runs| runs.ends_with("runs"))?.parent()?;
    outer.join("lock").exists().then_some(outer)
}

impl Access {
    /// The access that `settings` ask for. A group that does not exist gives [`Self::Owner`], with a warning.
    ///
    /// If they ask for nothing, a daemon that `owns` the folder sets the default, and a run keeps the existing access.
    pub fn of(settings: &LogSettings, state_dir: &Path, owns: bool) -> (Self, Option<String>) {
        let named = |wanted: &str| {
            groups(&group_file()).find(|(name, _)| *name == wanted).map(|(_, id)| Self::Group(id))
        };
        let usual = || named(DEFAULT_GROUP).unwrap_or(Self::Owner);
        let access = match (settings.readers, &settings.group) {
            (Some(Readers::Everyone), _) => Self::Everyone,
            (Some(Readers::Owner), _) => Self::Owner,
            (_, Some(Group::Id(id))) => Self::Group(*id),
            (_, Some(Group::Name(name))) => match named(name) {
                Some(access) => access,
                None => {
                    let warning = format!(
                        "{GROUP_FILE} has no group {name:?}, so only root may read the state folder; make the group, or give log.group its id"
                    );
                    return (Self::Owner, Some(warning));
                }
            },
            (Some(Readers::Group), None) => match state_dir.join("log").metadata() {
                Ok(log) if log.gid() != 0 => Self::Group(log.gid()),
                _ => usual(),
            },
            (None, None) => Self::of_outer_folder(state_dir)
                .or_else(|| {
                    Self::found(state_dir).filter(|&found| !owns && found != Self::Group(0))
                })
                .unwrap_or_else(usual),
        };
        (access, None)
    }

    /// A run that finds the state folder in use works in `runs/N` there, for the same readers.
    fn of_outer_folder(state_dir: &Path) -> Option<Self> {
        Self::found(outer_folder(state_dir)?)
    }

    /// The existing access of a state folder whose permissions have already been restricted.
    fn found(state_dir: &Path) -> Option<Self> {
        let log = state_dir.join("log").metadata().ok().filter(|_| state_dir.join("lock").exists());
        let log = log.filter(|log| log.mode() & 0o007 == 0)?;
        Some(if log.mode() & 0o040 == 0 { Self::Owner } else { Self::Group(log.gid()) })
    }

    /// The first folder or file in `state_dir` whose mode is more permissive than this access, and that mode.
    pub fn find_exposed(self, state_dir: &Path) -> Option<(PathBuf, u32)> {
        GATES.iter().find_map(|gate| {
            let path = state_dir.join(gate);
            let access = if is_private(path.file_name()?) { Self::Owner } else { self };
            // Symlinks are skipped, as their targets may not be sidecar's to restrict.
            let found = path.symlink_metadata().ok().filter(|found| !found.is_symlink())?;
            let mode = found.mode() & 0o777;
            (mode & !access.mode() != 0).then_some((path, mode))
        })
    }

    /// Like [`Self::find_exposed`], but also checks `state_dir` itself, unless it has other uses.
    pub(super) fn find_any_exposed(self, state_dir: &Path) -> Option<(PathBuf, u32)> {
        self.find_exposed(state_dir).or_else(|| {
            let mode = state_dir.metadata().ok()?.mode() & 0o777;
            (mode & !self.mode() != 0 && !has_other_uses(state_dir).ok()?)
                .then(|| (state_dir.into(), mode))
        })
    }

    /// The mode of a folder.
    fn mode(self) -> u32 {
        match self {
            Self::Everyone => 0o755,
            Self::Group(_) => 0o750,
            Self::Owner => 0o700,
        }
    }

    /// Sets the group and mode of all that sidecar keeps in `state_dir`, and of the folder itself unless it has other
    /// uses.
    ///
    /// Continues past failures, and returns the first.
    pub(super) fn apply(self, state_dir: &Path) -> Result<(), String> {
        let mut failures = Vec::new();
        // If a folder cannot be made, whatever writes there reports it.
        SHARED.iter().for_each(|name| drop(make_folder(&state_dir.join(name))));
        let result = File::open(state_dir).and_then(|top| {
            let own = if has_other_uses(state_dir)? { Ok(()) } else { self.set(&top) };
            self.apply_within(&top, state_dir, 0, &mut failures).and(own)
        });
        failures.extend(result.err().map(|error| failure(state_dir, &error)));
        failures.into_iter().next().map_or(Ok(()), Err)
    }

    /// Goes by descriptor and follows no other user's link, so that whoever can write here cannot steer it elsewhere.
    fn apply_within(
        self,
        folder: &File,
        path: &Path,
        depth: u32,
        failures: &mut Vec<String>,
    ) -> io::Result<()> {
        for entry in Dir::read_from(folder)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            let is_foreign = depth == 0 && !is_own(name);
            if is_foreign && (!is_for_recordings(&path.join(name)) || has_other_uses(path)?) {
                continue;
            }
            let is_private = is_foreign || is_private(name);
            let (access, path) = (if is_private { Self::Owner } else { self }, path.join(name));
            let result = open_entry(folder, name, depth == 0).and_then(|file| {
                let Some(file) = file else { return Ok(()) };
                let own = access.set(&file);
                // The store has any number of files, and they are reached only through its folder.
                if depth < MAX_DEPTH && name != SNAPSHOTS && file.metadata()?.is_dir() {
                    access.apply_within(&file, &path, depth + 1, failures)?;
                }
                own
            });
            let error = result.err().filter(|error| error.kind() != io::ErrorKind::NotFound);
            failures.extend(error.map(|error| failure(&path, &error)));
        }
        Ok(())
    }

    /// If the group cannot be set, it leaves the file to its owner alone.
    fn set(self, file: &File) -> io::Result<()> {
        let found = file.metadata()?;
        let grouped = match self {
            Self::Group(id) if id != found.gid() => fchown(file, None, Some(id)),
            _ => Ok(()),
        };
        let mode = if grouped.is_ok() { self } else { Self::Owner }.mode();
        let mode = if found.is_dir() { mode } else { mode & 0o666 };
        if found.mode() & 0o777 != mode {
            file.set_permissions(Permissions::from_mode(mode))?;
        }
        grouped.map_err(|error| {
            io::Error::new(error.kind(), format!("{error}; giving it to a group takes CAP_CHOWN"))
        })
    }
}

fn failure(path: &Path, error: &io::Error) -> String {
    format!("cannot set who may read {}: {error}", path.display())
}

fn is_private(name: &OsStr) -> bool {
    PRIVATE.iter().any(|one| name.as_bytes().starts_with(one.as_bytes()))
}

/// Whether it is a recording, the usual folder for them, or a folder that holds only recordings.
fn is_for_recordings(path: &Path) -> bool {
    let is_recording = |path: &Path| path.extension().is_some_and(|ending| ending == "rec");
    let mut entries = fs::read_dir(path).into_iter().flatten().flatten().peekable();
    path.ends_with(RECORDINGS)
        || is_recording(path)
        || entries.peek().is_some() && entries.all(|entry| is_recording(&entry.path()))
}

fn is_own(name: &OsStr) -> bool {
    let stem = name.as_bytes().split(|&byte| byte == b'.').next().unwrap_or_default();
    OWN.iter().any(|own| own.as_bytes() == stem)
}

/// Whether the folder is shared, like `/tmp` or a home, so that restricting it would harm the host.
fn has_other_uses(state_dir: &Path) -> io::Result<bool> {
    let me = rustix::process::geteuid().as_raw();
    let is_anothers = |entry: fs::DirEntry| {
        let name = entry.file_name();
        !is_own(&name)
            && name != "lost+found"
            && entry.metadata().is_ok_and(|found| {
                found.uid() != me || found.is_dir() && !is_for_recordings(&entry.path())
            })
    };
    let is_named_for_it = state_dir.ends_with("sidecar") && state_dir.starts_with("/var/lib");
    let is_sticky = state_dir.metadata()?.mode() & 0o1000 != 0;
    Ok(!is_named_for_it && (is_sticky || fs::read_dir(state_dir)?.flatten().any(is_anothers)))
}

/// Opens a file or a folder. With `may_follow`, also a folder behind a link of this user's, as when `log` is on another disk.
fn open_entry(folder: &File, name: &OsStr, may_follow: bool) -> io::Result<Option<File>> {
    let found = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
    let is_mine = found.st_uid == rustix::process::geteuid().as_raw();
    let flags = match FileType::from_raw_mode(found.st_mode) {
        FileType::Directory | FileType::RegularFile => OFlags::NOFOLLOW,
        FileType::Symlink if may_follow && is_mine && SHARED.iter().any(|one| name == *one) => {
            OFlags::DIRECTORY
        }
        _ => return Ok(None),
    };
    let flags = flags | OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(Some(openat(folder, name, flags, Mode::empty())?.into()))
}

/// Fails with what to do about it if this user may not read the folder `within` of the state folder.
pub fn check_readable(state_dir: &Path, within: &str) -> Result<(), String> {
    let path = state_dir.join(within);
    if !fs::read_dir(&path).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
        return Ok(());
    }
    let closed = path.metadata().or_else(|_| state_dir.metadata()).ok();
    let group = closed.filter(|folder| folder.mode() & 0o050 == 0o050 && folder.gid() != 0);
    let shown = state_dir.display();
    Err(match group.map(|folder| folder.gid()) {
        Some(id) => {
            let all = group_file();
            let name = groups(&all).find(|&(_, other)| other == id).map(|(name, _)| name.into());
            let name: String = name.unwrap_or_else(|| id.to_string());
            format!(
                "permission denied: only root and the group {name} may read {shown}; run this with sudo, or join the group with `sudo usermod -aG {name} $USER` and log in again"
            )
        }
        None => format!("permission denied: only root may read {shown}; run this with sudo"),
    })
}
