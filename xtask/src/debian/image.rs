//! The guest's disk, kernel and initramfs.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use anyhow::Result;

use crate::paths::cached;
use crate::shell::{announce, as_root, path_with, run};

const SCRIPT: &str = include_str!("image.sh");

/// The folder that holds `disk`, `vmlinuz` and `initramfs`. They are made afresh when the script changes.
pub fn install() -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    SCRIPT.hash(&mut hasher);
    cached(&format!("debian-13-{:08x}", hasher.finish() as u32), "disk", |folder| {
        announce("Installing", "Debian 13 on the guest's disk");
        let mut shell = as_root("sh", &[("PATH", path_with([])?)])?;
        run(shell.args(["-c", SCRIPT, "image.sh"]).arg(folder))
    })
}
