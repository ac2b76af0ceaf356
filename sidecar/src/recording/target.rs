//! Where a recording goes, and whether it may go on there.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use sidecar_core::model::text;

use super::Error;
use crate::store::{RECORDINGS, make_folder};

/// A recording leaves this much of its disk free, or a tenth of a smaller one.
const MAX_FLOOR: u64 = 1 << 30;

/// A new recording's file.
pub struct Target {
    /// The file, open for writing.
    pub file: File,
    /// Where it was made.
    pub path: PathBuf,
    /// The folder that was asked for, if the file is a dated one in that.
    pub folder: Option<PathBuf>,
}

impl Target {
    /// Makes the file `path`, or a dated one in it if it is a folder.
    ///
    /// A path that ends in a slash, and the state folder's `recordings`, are folders even while they are missing.
    pub fn create(path: &Path, state_dir: &Path) -> Result<Self, Error> {
        let is_in_state_dir = || {
            let above = std::path::absolute(path).ok()?.parent()?.canonicalize().ok()?;
            Some(above == state_dir.canonicalize().ok()?)
        };
        let is_folder = path.is_dir()
            || path.as_os_str().as_bytes().ends_with(b"/")
            || path.ends_with(RECORDINGS) && is_in_state_dir() == Some(true);
        if !is_folder {
            return Ok(Self { file: create_new(path)?, path: path.into(), folder: None });
        }
        path.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| make_folder(path))
            .map_err(|cause| Error::Create(path.into(), cause))?;
        let name = jiff::Timestamp::now().strftime("%Y-%m-%dT%H-%M-%S%.3fZ.rec").to_string();
        let dated = path.join(name);
        Ok(Self { file: create_new(&dated)?, path: dated, folder: Some(path.into()) })
    }
}

/// Only its owner may read a recording, since it holds paths and arguments.
fn create_new(path: &Path) -> Result<File, Error> {
    let created = File::options().write(true).create_new(true).mode(0o600).open(path);
    created.map_err(|cause| match cause.kind() {
        ErrorKind::AlreadyExists => Error::Exists(path.into()),
        _ => Error::Create(path.into(), cause),
    })
}

/// Why no more should be written to `file`, which was made at `path`. It waits for the disk.
pub fn reason_to_end(file: &File, path: &Path) -> Option<String> {
    let shown = path.display();
    if file.metadata().is_ok_and(|found| found.nlink() == 0) {
        return Some(format!("{shown} was deleted or replaced"));
    }
    let disk = rustix::fs::fstatvfs(file).ok()?;
    let [free, size] = [disk.f_bavail, disk.f_blocks].map(|n| n.saturating_mul(disk.f_frsize));
    let floor = MAX_FLOOR.min(size / 10);
    (free < floor).then(|| {
        format!("the disk of {shown} has less than {} of free space", text::bytes(floor as f64))
    })
}
