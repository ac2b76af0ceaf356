//! Runs the `debian` tests in a Debian 13 guest, which has what users have: systemd as its first process, pure
//! cgroup v2, AppArmor, BPF LSM, and its own Docker and Podman.

mod image;
mod qemu;
mod share;

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::build::Build;
use crate::setup::{apt, needs};
use crate::shell::announce;

const SUITE: &str = "debian";

/// Runs the tests that `arguments` select.
pub fn test(arguments: &[String]) -> Result<()> {
    ensure!(Arch::HOST == Arch::Amd64, "the Debian 13 guest needs an x86-64 machine");
    let build = Build::with_tests(&[SUITE])?;
    let suite = build.tests().find(|test| test.name == SUITE).context("cargo built no tests")?;
    ensure!(suite.count(Arch::HOST, arguments)? > 0, "no test matches");

    [needs::GUESTS, needs::AMD64_GUESTS, needs::KEYRING, needs::DEBIAN_GUEST]
        .into_iter()
        .try_for_each(apt::install)?;
    let image = image::install()?;
    let folder = tempfile::tempdir()?;
    share::fill(folder.path(), &build, suite, arguments)?;
    announce("Booting", "Debian 13");
    qemu::boot(&image, folder.path())
}
