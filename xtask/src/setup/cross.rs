//! The tools that build for another architecture than this machine's.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::probes::{self, RUST};
use super::{apt, needs};
use crate::arch::Arch;
use crate::paths::cached;
use crate::shell::{announce, run};

/// Has `cargo`, whose verb is already given, build for `arch`.
pub fn aim(cargo: &mut Command, arch: Arch) -> Result<()> {
    if !arch.is_foreign() {
        return Ok(());
    }
    ensure!(arch == Arch::Arm64, "{0} can only be built on an {0} machine", arch.name());
    apt::install(needs::CROSS)?;
    let (rust, target) = (probes::rust()?, arch.target());
    let setting = |name| format!("CARGO_TARGET_{}_{name}", target.to_uppercase().replace('-', "_"));
    cargo.args(["--target", &target]).env(setting("LINKER"), arch.tool("gcc"));
    cargo.env("RUSTUP_TOOLCHAIN", &rust);
    if !rust.join(libraries(arch)).exists() {
        // Flags from these variables would replace the target's own.
        cargo.env_remove("RUSTFLAGS").env_remove("CARGO_ENCODED_RUSTFLAGS");
        cargo.env(setting("RUSTFLAGS"), format!("--sysroot={}", sysroot(&rust, arch)?.display()));
    }
    Ok(())
}

/// Where a sysroot holds the standard library.
fn libraries(arch: Arch) -> String {
    format!("lib/rustlib/{}/lib", arch.target())
}

/// Builds the standard library from its source, once.
fn sysroot(rust: &Path, arch: Arch) -> Result<PathBuf> {
    cached(&format!("rust-std-{RUST}-{}", arch.name()), &libraries(arch), |folder| {
        announce("Building", &format!("Rust's standard library for {}", arch.name()));
        let package = tempfile::tempdir()?;
        let manifest =
            "[package]\nname = 'empty'\nedition = '2024'\n[lib]\npath = 'lib.rs'\n[workspace]\n";
        fs::write(package.path().join("Cargo.toml"), manifest)?;
        fs::write(package.path().join("lib.rs"), "")?;
        run(Command::new(rust.join("bin/cargo"))
            .args(["build", "--release", "--target", &arch.target(), "--target-dir", "target"])
            .arg("-Zbuild-std=std,test")
            .env("RUSTC", rust.join("bin/rustc"))
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", probes::library(rust)?)
            // A release build optimises across the standard library too.
            .env("CARGO_ENCODED_RUSTFLAGS", "-Cembed-bitcode=yes")
            .current_dir(&package))?;
        let to = folder.join(libraries(arch));
        fs::create_dir_all(&to)?;
        for file in
            fs::read_dir(package.path().join("target").join(arch.target()).join("release/deps"))?
        {
            let file = file?;
            if file.path().extension().is_some_and(|it| it == "rlib" || it == "rmeta") {
                fs::copy(file.path(), to.join(file.file_name()))?;
            }
        }
        Ok(())
    })
}
