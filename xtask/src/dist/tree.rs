//! A temporary folder in which a package's files are laid out.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::paths;
use crate::shell::run;

/// Removed when it is dropped.
pub struct Tree(tempfile::TempDir);

impl Tree {
    pub fn new() -> Result<Self> {
        Ok(Self(tempfile::tempdir_in(paths::target())?))
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    /// The path of `name`, with the folders above it made.
    pub fn place(&self, name: &str) -> Result<PathBuf> {
        let path = self.root().join(name);
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        Ok(path)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        Ok(fs::write(self.place(name)?, content)?)
    }

    /// Copies a file or a folder, which is looked for in the checkout unless its path is whole.
    pub fn copy(&self, from: impl AsRef<Path>, name: &str) -> Result<()> {
        run(Command::new("cp").arg("-RT").arg(paths::workspace().join(from)).arg(self.place(name)?))
    }

    /// Makes the modes the same whatever the umask.
    pub fn settle_modes(&self) -> Result<()> {
        run(Command::new("chmod").args(["-R", "u=rwX,go=rX,a-s"]).arg(self.root()))
    }

    pub fn set_mode(&self, name: &str, mode: u32) -> Result<()> {
        fs::set_permissions(self.root().join(name), Permissions::from_mode(mode))
            .with_context(|| format!("cannot set the mode of {name}"))
    }
}
