//! The tools that build the probes. Their versions decide the bytes of the committed object.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::archive::{Archive, BOOKWORM};
use super::{apt, conda, needs};
use crate::arch::Arch;
use crate::paths::cached;
use crate::shell::{announce, path_with, probe, read, run};

/// The version of Rust that builds the probes, and builds for another architecture.
pub const RUST: &str = "1.95.0";
const LINKER: &str = "0.13.0";
/// Where `core`'s source is, under a sysroot or a conda environment.
const LIBRARY: &str = "lib/rustlib/src/rust/library";
const LLVM_PROGRAMS: &str = "usr/lib/llvm-22/bin";

/// Where each tool is.
pub struct Tools {
    /// The source of Rust's standard library.
    pub library: PathBuf,
    rust: PathBuf,
    llvm: PathBuf,
    linker: PathBuf,
}

impl Tools {
    /// Finds the tools, and installs those that are missing.
    pub fn install() -> Result<Self> {
        apt::install(needs::BUILD)?;
        let rust = rust()?;
        let library = library(&rust)?;
        let mut tools = Self { rust, library, llvm: llvm()?, linker: PathBuf::new() };
        tools.linker = cached(&format!("bpf-linker-{LINKER}"), "bin/bpf-linker", |folder| {
            run(tools
                .command("cargo")?
                .args(["install", &format!("bpf-linker@{LINKER}")])
                .args(["--no-default-features", "--features", "llvm-22", "--root"])
                .arg(folder))
        })?;
        Ok(tools)
    }

    /// A command for one of the tools, which in turn finds the others.
    pub fn command(&self, program: &str) -> Result<Command> {
        let folders =
            [self.rust.join("bin"), self.llvm.join(LLVM_PROGRAMS), self.linker.join("bin")];
        let mut command = Command::new(program);
        command
            .env("PATH", path_with(folders.into_iter().filter(|folder| folder.is_absolute()))?)
            .env("RUSTC", self.rust.join("bin/rustc"))
            .env("RUSTUP_TOOLCHAIN", &self.rust)
            .env(
                "LD_LIBRARY_PATH",
                self.llvm.join(format!("usr/lib/{}-linux-gnu", Arch::HOST.cpu())),
            );
        Ok(command)
    }
}

/// The sysroot of Rust [`RUST`].
pub fn rust() -> Result<PathBuf> {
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

/// The source of the standard library of the toolchain at `rust`.
pub fn library(rust: &Path) -> Result<PathBuf> {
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

/// The root under which LLVM 22 is: the machine's, or on a release that lacks it, a copy of
/// Debian 12's.
fn llvm() -> Result<PathBuf> {
    let unpack = |folder: &Path| {
        if apt::offers(needs::LLVM)? {
            return apt::install(needs::LLVM);
        }
        let packages = needs::LLVM.iter().map(|need| need.package);
        let packages: Vec<_> = packages.chain(needs::LLVM_LIBRARIES.iter().copied()).collect();
        Archive::open(BOOKWORM)?.unpack(&packages, folder)
    };
    let copy = cached("llvm-22", LLVM_PROGRAMS, unpack)?;
    Ok(if copy.exists() { copy } else { "/".into() })
}
