//! Unpacks packages of one Debian release into a folder, on any release of Debian or Ubuntu. apt checks
//! their signatures, but works on lists of its own: the machine's sources stay as they are.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::{apt, needs};
use crate::arch::Arch;
use crate::shell::{announce, read, run};

const SOURCES: &str = "\
deb [arch=ARCH signed-by=KEYRING] http://deb.debian.org/debian RELEASE main
deb [arch=ARCH signed-by=KEYRING] http://deb.debian.org/debian-security RELEASE-security main
";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Debian 12.
pub const BOOKWORM: &str = "bookworm";
/// Debian 13.
pub const TRIXIE: &str = "trixie";

/// One release's archive.
pub struct Archive(TempDir, Arch);

impl Archive {
    /// Fetches its lists for this machine's architecture.
    pub fn open(release: &str) -> Result<Self> {
        Self::open_for(release, Arch::HOST)
    }

    /// Fetches its lists for `arch`.
    pub fn open_for(release: &str, arch: Arch) -> Result<Self> {
        apt::install(needs::KEYRING)?;
        let archive = Self(tempfile::tempdir()?, arch);
        let state = archive.0.path();
        fs::create_dir_all(state.join("lists/partial"))?;
        fs::create_dir(state.join("empty"))?;
        fs::write(state.join("status"), "")?;
        fs::write(
            state.join("sources.list"),
            SOURCES
                .replace("ARCH", arch.name())
                .replace("KEYRING", KEYRING)
                .replace("RELEASE", release),
        )?;
        run(archive.apt("apt-get").args(["-qq", "update"]))?;
        Ok(archive)
    }

    /// The package that `metapackage` stands for today.
    pub fn behind(&self, metapackage: &str) -> Result<String> {
        let text = read(self.apt("apt-cache").args(["depends", metapackage]))?;
        let name = text.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
        name.map(str::to_owned).with_context(|| format!("{metapackage} depends on nothing"))
    }

    /// Downloads `packages`, and unpacks them into `folder`.
    pub fn unpack(&self, packages: &[&str], folder: &Path) -> Result<()> {
        announce("Downloading", &packages.join(" "));
        let downloads = tempfile::tempdir()?;
        run(self.apt("apt-get").args(["-qq", "download"]).args(packages).current_dir(&downloads))?;
        for package in fs::read_dir(&downloads)? {
            run(Command::new("dpkg-deb").arg("--extract").arg(package?.path()).arg(folder))?;
        }
        Ok(())
    }

    fn apt(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        for (option, name) in [
            ("Dir::State::Lists", "lists"),
            ("Dir::State::status", "status"),
            ("Dir::Cache", "."),
            ("Dir::Etc::SourceList", "sources.list"),
            ("Dir::Etc::SourceParts", "empty"),
        ] {
            command.arg(format!("-o{option}={}", self.0.path().join(name).display()));
        }
        for option in ["APT::Architecture", "APT::Architectures"] {
            command.arg(format!("-o{option}={}", self.1.name()));
        }
        // As root, apt would download as a user who may not write to our folders.
        command.args(["-oAPT::Sandbox::User=root", "-oAcquire::Languages=none"]);
        command
    }
}
