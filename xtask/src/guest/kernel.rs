//! The guests' kernels: Debian 12's cloud builds.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::paths::cached;
use crate::setup::archive::{Archive, BOOKWORM};
use crate::shell::{read, run};

/// The name of the kernel in its folder.
pub const IMAGE: &str = "vmlinuz";

/// The modules that a guest loads, each after those that it needs. Any may be built in instead.
pub const MODULES: &[&str] = &[
    "overlay",
    "virtio_ring",
    "virtio",
    "virtio_pci_legacy_dev",
    "virtio_pci_modern_dev",
    "virtio_pci",
    "virtio_blk",
];

/// A kernel to test on.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Kernel {
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
}

impl Kernel {
    /// Its version, as the command line has it.
    pub fn version(self) -> &'static str {
        match self {
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
        }
    }

    fn metapackage(self) -> &'static str {
        match self {
            Self::V6_1 => "linux-image-cloud-amd64",
            Self::V6_12 => "linux-image-6.12-cloud-amd64",
        }
    }

    /// A folder that holds its [`IMAGE`] and its [`MODULES`], as `NAME.ko`.
    pub fn install(self) -> Result<PathBuf> {
        cached(&format!("linux-{}", self.version()), IMAGE, |folder| {
            let archive = Archive::open(BOOKWORM)?;
            let package = tempfile::tempdir()?;
            archive.unpack(&[&archive.behind(self.metapackage())?], package.path())?;
            fs::create_dir(folder)?;
            let files = read(Command::new("find").arg(package.path()).args(["-type", "f"]))?;
            files.lines().try_for_each(|file| keep_if_wanted(Path::new(file), folder))
        })
    }
}

fn keep_if_wanted(file: &Path, folder: &Path) -> Result<()> {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    if name.starts_with("vmlinuz-") {
        fs::copy(file, folder.join(IMAGE))?;
    } else if name.split_once(".ko").is_some_and(|(module, _)| MODULES.contains(&module)) {
        let copy = folder.join(&*name);
        fs::copy(file, &copy)?;
        if name.ends_with(".xz") {
            run(Command::new("xz").arg("--decompress").arg(copy))?;
        }
    }
    Ok(())
}
