//! The guests' kernels: Debian 12's cloud builds, and Debian 13's build with large pages.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::arch::Arch;
use crate::paths::cached;
use crate::setup::archive::{Archive, BOOKWORM, TRIXIE};
use crate::shell::{read, run};

/// The name of the kernel in its folder.
pub const IMAGE: &str = "vmlinuz";

/// The modules that a guest loads, each after those that it needs. Any may be built in instead.
pub const MODULES: &[&str] = &[
    "crc16",
    "crc32c_generic",
    "mbcache",
    "jbd2",
    "ext4",
    "overlay",
    "virtio_ring",
    "virtio",
    "virtio_pci_legacy_dev",
    "virtio_pci_modern_dev",
    "virtio_pci",
    "virtio_blk",
];

/// A kernel to test on.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Kernel {
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
    /// With pages of 16 KiB, on arm64 alone
    #[value(name = "6.12-16k")]
    V6_12LargePages,
}

impl Kernel {
    /// Those that `arch` has.
    pub fn all(arch: Arch) -> &'static [Self] {
        match arch {
            Arch::Amd64 => &[Self::V6_1, Self::V6_12],
            Arch::Arm64 => &[Self::V6_1, Self::V6_12, Self::V6_12LargePages],
        }
    }

    /// Its version, as the command line has it.
    pub fn version(self) -> &'static str {
        match self {
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
            Self::V6_12LargePages => "6.12-16k",
        }
    }

    /// Its release of Debian, and the package that stands for it there.
    fn source(self, arch: Arch) -> (&'static str, String) {
        match self {
            Self::V6_1 => (BOOKWORM, format!("linux-image-cloud-{}", arch.name())),
            Self::V6_12 => (BOOKWORM, format!("linux-image-6.12-cloud-{}", arch.name())),
            Self::V6_12LargePages => (TRIXIE, "linux-image-arm64-16k".into()),
        }
    }

    /// A folder that holds its [`IMAGE`] and its [`MODULES`], as `NAME.ko`.
    pub fn install(self, arch: Arch) -> Result<PathBuf> {
        let version = self.version();
        ensure!(
            Self::all(arch).contains(&self),
            "{} has no kernel {version}; add `--arch arm64`",
            arch.name()
        );
        let suffix = if arch.is_foreign() { format!("-{}", arch.name()) } else { String::new() };
        cached(&format!("linux-{version}{suffix}"), IMAGE, |folder| {
            let (release, metapackage) = self.source(arch);
            let archive = Archive::open_for(release, arch)?;
            let package = tempfile::tempdir()?;
            archive.unpack(&[&archive.behind(&metapackage)?], package.path())?;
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
