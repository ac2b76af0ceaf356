//! The tools that build the probes. Their versions decide the bytes of the committed object.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{apt, conda, needs};
use crate::paths::cached;
use crate::shell::{announce, path_with, probe, read, run};

const RUST: &str = "1.95.0";
const LINKER: &str = "0.13.0";
/// Where `core`'s source is, under a sysroot or a conda environment.
const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// Where each tool is.
pub struct Tools {
    /// The sysroot of the pinned Rust.
    pub rust: PathBuf,
    /// The source of its standard library.
    pub library: PathBuf,
    /// The folder of LLVM's programs.
    pub llvm: PathBuf,
    /// The folder of bpf-linker.
    pub linker: PathBuf,
}

impl Tools {
    /// Finds the tools, and installs those that are missing.
    pub fn install() -> Result<Self> {
        apt::install(needs::BUILD)?;
        let rust = rust()?;
        let library = library(&rust)?;
        let llvm = llvm()?;
        let linker = linker(&llvm)?;
        Ok(Self { rust, library, llvm, linker })
    }
}

fn rust() -> Result<PathBuf> {
    let sysroot = ["--print", "sysroot"];
    if read(Command::new("rustc").arg("--version"))?.starts_with(&format!("rustc {RUST} ")) {
        return Ok(read(Command::new("rustc").args(sysroot))?.into());
    }
    let pinned = || probe(Command::new("rustup").args(["run", RUST, "rustc"]).args(sysroot));
    if pinned().is_none() {
        announce("Installing", &format!("Rust {RUST}, for the probes"));
        run(Command::new("rustup")
            .args(["toolchain", "install", RUST, "--no-self-update"])
            .args(["--profile", "minimal", "--component", "clippy"]))
        .with_context(|| format!("the probes need Rust {RUST}; install it with rustup"))?;
    }
    Ok(pinned().with_context(|| format!("rustup cannot run Rust {RUST}"))?.into())
}

fn library(rust: &Path) -> Result<PathBuf> {
    let name = format!("rust-src-{RUST}");
    let own = rust.join(LIBRARY);
    if own.exists() {
        return Ok(own);
    }
    let fetched = cached(&name, LIBRARY, |folder| {
        let toolchain = rust.file_name().unwrap_or_default();
        probe(
            Command::new("rustup")
                .args(["component", "add", "rust-src", "--toolchain"])
                .arg(toolchain),
        );
        if own.exists() {
            return Ok(());
        }
        conda::install(folder, &format!("rust-src={RUST}"), &["--no-deps"])
            .context("`rustup component add rust-src` failed, and so did the other way to get it")
    })?;
    Ok(if own.exists() { own } else { fetched.join(LIBRARY) })
}

fn llvm() -> Result<PathBuf> {
    ensure!(
        apt::offers(needs::LLVM)?,
        "the probes need LLVM 22, which this release lacks; add its packages' source as \
         https://apt.llvm.org describes, and run this again"
    );
    apt::install(needs::LLVM)?;
    Ok("/usr/lib/llvm-22/bin".into())
}

fn linker(llvm: &Path) -> Result<PathBuf> {
    let folder = cached(&format!("bpf-linker-{LINKER}"), "bin/bpf-linker", |folder| {
        run(Command::new("cargo")
            .args(["install", &format!("bpf-linker@{LINKER}")])
            .args(["--no-default-features", "--features", "llvm-22", "--root"])
            .arg(folder)
            .env("PATH", path_with([llvm.to_owned(), folder.join("bin")])?))
    })?;
    Ok(folder.join("bin"))
}
