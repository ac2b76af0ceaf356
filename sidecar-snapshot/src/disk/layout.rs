//! The store's folder: its version, the names in it, its size and its locks.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result};
use crate::tree::PackId;

const VERSION: u32 = 1;

/// A folder of the store.
#[derive(Clone, Copy)]
pub enum Area {
    /// A manifest for each snapshot.
    Snapshots,
    /// Files' contents.
    Packs,
    /// An empty file for each pack that was found to be corrupt.
    Corrupt,
    /// Each sandbox's stop mark, stop listing and undo journal.
    Stops,
    /// The claims and unfinished files of operations under way.
    Work,
}

const AREAS: [Area; 5] = [Area::Snapshots, Area::Packs, Area::Corrupt, Area::Stops, Area::Work];

#[derive(Clone, Debug)]
pub struct Layout {
    pub path: PathBuf,
    pub inode: (u64, u64),
}

impl Layout {
    pub fn open(path: &Path) -> Result<Self> {
        let make = |path: &Path| {
            DirBuilder::new().recursive(true).mode(0o700).create(path).context("make", path)
        };
        make(path)?;
        let metadata = fs::metadata(path).context("read", path)?;
        let path = std::path::absolute(path).context("find", path)?;
        let layout = Self { path, inode: (metadata.dev(), metadata.ino()) };
        layout.check_version()?;
        if metadata.mode() & 0o077 != 0 {
            let private = Permissions::from_mode(0o700);
            fs::set_permissions(&layout.path, private).context("set the mode of", &layout.path)?;
        }
        AREAS.iter().try_for_each(|&area| make(&layout.area(area)))?;
        Ok(layout)
    }

    fn check_version(&self) -> Result<()> {
        let _lock = self.lock_claims()?;
        let path = self.path.join("version");
        let text = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let draft = self.path.join("version.new");
                let mut file = private().truncate(true).open(&draft).context("make", &draft)?;
                writeln!(file, "{VERSION}").context("write", &draft)?;
                return publish(&file, &draft, &path);
            }
            result => result.context("read", &path)?,
        };
        match String::from_utf8_lossy(&text).trim().parse() {
            Ok(VERSION) => Ok(()),
            Ok(found) => Err(Error::Version { path: self.path.clone(), found, known: VERSION }),
            Err(_) => Err(Error::Damaged { path }),
        }
    }

    pub fn area(&self, area: Area) -> PathBuf {
        self.path.join(match area {
            Area::Snapshots => "snapshots",
            Area::Packs => "packs",
            Area::Corrupt => "corrupt",
            Area::Stops => "stops",
            Area::Work => "work",
        })
    }

    pub fn file(&self, area: Area, name: &str) -> PathBuf {
        self.area(area).join(name)
    }

    pub fn names(&self, area: Area) -> Result<Vec<String>> {
        let path = self.area(area);
        let entries = fs::read_dir(&path).context("list", &path)?;
        let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
        names.collect::<io::Result<_>>().context("list", &path)
    }

    /// The room that the store's files take. A reflink counts in full.
    pub fn size(&self) -> Result<u64> {
        let mut total = 0;
        for area in AREAS {
            for name in self.names(area)? {
                let metadata = fs::symlink_metadata(self.file(area, &name));
                total += metadata.map_or(0, |metadata| metadata.blocks() * 512);
            }
        }
        Ok(total)
    }

    /// The room on the store's disk, without what is reserved for root.
    pub fn free(&self) -> Result<u64> {
        let disk = rustix::fs::statvfs(&self.path).context("measure the disk of", &self.path)?;
        Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    /// Held for a moment, to read or change the set of claims.
    pub fn lock_claims(&self) -> Result<File> {
        lock(&self.path)
    }

    /// Held throughout a prune, which alone deletes manifests and published packs.
    pub fn lock_pruning(&self) -> Result<File> {
        lock(&self.area(Area::Packs))
    }
}

fn lock(folder: &Path) -> Result<File> {
    let file = File::open(folder).context("open", folder)?;
    uninterrupted(|| file.lock()).context("lock", folder)?;
    Ok(file)
}

/// Repeats a wait for a lock that a signal cut short.
pub fn uninterrupted(wait: impl Fn() -> io::Result<()>) -> io::Result<()> {
    loop {
        match wait() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            result => return result,
        }
    }
}

/// Options that make a file which only its owner can read.
pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).mode(0o600);
    options
}

/// Gives the finished file at `draft` its name, so that a crash leaves all of it or none.
pub fn publish(file: &File, draft: &Path, path: &Path) -> Result<()> {
    file.sync_all().context("write", draft)?;
    fs::rename(draft, path).context("write", path)?;
    path.parent().map_or(Ok(()), sync)
}

pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).context("write", path)
}

/// Deletes a file, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.context("delete", path),
    }
}

pub fn id_name(id: u64) -> String {
    format!("{id:012x}")
}

/// The id that a file's name starts with.
pub fn id_of(name: &str) -> Option<u64> {
    u64::from_str_radix(name.get(..12)?, 16).ok()
}

pub fn pack_name(pack: PackId) -> String {
    format!("{}.{}", id_name(pack.snapshot), pack.number)
}

pub fn pack_of(name: &str) -> Option<PackId> {
    Some(PackId { snapshot: id_of(name)?, number: name.get(13..)?.parse().ok()? })
}

/// Stands for a sandbox's id, which may be any text, in the names of files.
pub fn owner_key(owner_id: &str) -> String {
    blake3::hash(owner_id.as_bytes()).to_hex()[..32].into()
}
