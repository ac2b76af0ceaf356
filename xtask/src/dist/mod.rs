//! The packages: a static binary, a `.deb` and a container image.

mod deb;
mod image;
mod tree;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::build::{Build, cargo};
use crate::paths;
use crate::setup::cross;
use crate::shell::{announce, probe, read, run};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const BINARY: &str = "sidecar";
/// Given to the last crate alone, this links the C library in, and rebuilds no dependency.
const STATIC: &str = "-Ctarget-feature=+crt-static";

/// Packages a release build for `arch` in `target/dist`, or if that is not this machine's, in `target/dist-ARCH`.
pub fn release(arch: Arch) -> Result<()> {
    let mut cargo = cargo("rustc");
    cross::aim(&mut cargo, arch)?;
    let build =
        Build::by(cargo, &["--release", "--package", BINARY, "--bin", BINARY, "--", STATIC])?;
    let folder = if arch.is_foreign() { format!("dist-{}", arch.name()) } else { "dist".into() };
    let out = emptied(paths::target().join(folder))?;
    fs::copy(build.program(BINARY)?, out.join(BINARY))?;
    let files = package(arch, &out, "xz")?;
    let sums = read(Command::new("sha256sum").args(&files).current_dir(&out))?;
    fs::write(out.join("SHA256SUMS"), sums + "\n")?;
    files.iter().for_each(|file| announce("Packaged", &out.join(file).to_string_lossy()));
    Ok(())
}

/// Packages the tests' own build in `target/debug/dist`.
///
/// `cargo rustc` takes one package, whose dependencies it would build again with fewer features. So rustc is called directly.
pub fn debug(build: &Build) -> Result<()> {
    let library = build.library()?;
    let out = emptied(paths::target().join("debug/dist"))?;
    run(Command::new(std::env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args([
            "--edition=2024",
            "--crate-name",
            BINARY,
            "sidecar/src/main.rs",
            STATIC,
            "-Cstrip=symbols",
        ])
        .arg(format!("--extern={BINARY}={}", library.display()))
        .arg(format!("-Ldependency={}", paths::target().join("debug/deps").display()))
        .arg("-o")
        .arg(out.join(BINARY))
        .current_dir(paths::workspace()))?;
    package(Arch::HOST, &out, "none").map(drop)
}

/// Packages the binary in `out`, and returns the names of the files there.
fn package(arch: Arch, out: &Path, compression: &str) -> Result<[String; 3]> {
    let (deb, image) =
        (format!("sidecar_{VERSION}_{}.deb", arch.name()), format!("sidecar_{VERSION}_image.tar"));
    let (binary, time) = (out.join(BINARY), source_time());
    deb::build(arch, &binary, &out.join(&deb), compression, &time)
        .context("cannot make the .deb")?;
    image::build(arch, &binary, &out.join(&image), &time).context("cannot make the image")?;
    Ok([BINARY.into(), deb, image])
}

/// The time that packaged files bear, in Unix seconds, so that one binary always gives the same packages.
fn source_time() -> String {
    let commit = || {
        probe(
            Command::new("git").args(["log", "-1", "--format=%ct"]).current_dir(paths::workspace()),
        )
    };
    std::env::var("SOURCE_DATE_EPOCH").ok().or_else(commit).unwrap_or("0".into())
}

fn emptied(folder: PathBuf) -> Result<PathBuf> {
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir_all(&folder)?;
    Ok(folder)
}
