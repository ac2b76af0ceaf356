//! Files in the state folder. They survive a crash, and the umask has no say in who reads them.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

/// A device and inode number, which tell a file from another that has replaced it at its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId(u64, u64);

impl FileId {
    /// The id of the file now at `path`, if there is one.
    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().map(|found| Self::from(&found))
    }

    /// Whether `file` is still the one at `path`.
    pub fn is_at(file: &File, path: &Path) -> bool {
        file.metadata().is_ok_and(|open| Some(Self::from(&open)) == Self::at(path))
    }
}

impl From<&Metadata> for FileId {
    fn from(about: &Metadata) -> Self {
        Self(about.dev(), about.ino())
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Gives `file` the group of `folder`, and those of its permissions that are in `mask`.
fn inherit(file: &File, folder: &Metadata, mask: u32) -> io::Result<()> {
    let has_group =
        file.metadata()?.gid() == folder.gid() || fchown(file, None, Some(folder.gid())).is_ok();
    let mask = if has_group { mask } else { mask & !0o070 };
    file.set_permissions(Permissions::from_mode((folder.mode() | 0o700) & mask))
}

/// Makes `file`, which is at `path`, readable by whoever may read its folder.
pub fn share(file: &File, path: &Path) -> io::Result<()> {
    inherit(file, &parent(path).metadata()?, 0o644)
}

/// Creates a folder if it is missing. It gets its parent's group access, or is owner-only if the parent is open to all.
pub fn make_folder(path: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(_) if path.is_dir() => return Ok(()),
        made => made?,
    }
    let above = parent(path).metadata()?;
    if above.mode() & 0o007 == 0 { inherit(&File::open(path)?, &above, 0o750) } else { Ok(()) }
}

/// Replaces the file at `path`, so that a crash leaves either the old bytes or the new. Only its owner may read it.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    replace(path, bytes, |file| file.set_permissions(Permissions::from_mode(0o600)))
}

/// Like [`write_atomically`], but readable by whoever may read the folder.
pub fn write_shared(path: &Path, bytes: &[u8]) -> io::Result<()> {
    replace(path, bytes, |file| share(file, path))
}

fn replace(path: &Path, bytes: &[u8], permit: impl Fn(&File) -> io::Result<()>) -> io::Result<()> {
    let draft = path.with_added_extension("draft");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    permit(&file)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    File::open(parent(path))?.sync_all()
}

/// Reads a JSON file whose `v` must be `version`. `None` if there is no such file.
pub fn read_versioned<T: DeserializeOwned>(path: &Path, version: u32) -> anyhow::Result<Option<T>> {
    #[derive(Deserialize)]
    struct Versioned {
        v: u32,
    }
    let json = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        json => json?,
    };
    let Versioned { v } = serde_json::from_slice(&json)?;
    anyhow::ensure!(v == version, "it is of version {v}, which this sidecar does not know");
    Ok(Some(serde_json::from_slice(&json)?))
}
