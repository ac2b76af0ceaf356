//! Builds the probes into the objects, one for each architecture, that are committed inside the `sidecar` crate.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::arch::Arch;
use crate::setup::probes::Tools;
use crate::shell::{announce, run};
use crate::{paths, rustc};

const TARGET: &str = "bpfel-unknown-none";

fn object(arch: Arch) -> String {
    format!("sidecar/src/kernel/arch/{}.o", arch.cpu())
}

/// Where cargo builds. In one folder, each architecture's build would replace the other's.
fn folder(arch: Arch) -> PathBuf {
    if arch.is_foreign() {
        paths::target().join(format!("ebpf-{}", arch.name()))
    } else {
        paths::target()
    }
}

/// Replaces the committed objects with fresh builds.
pub fn update() -> Result<()> {
    for arch in Arch::ALL {
        let (fresh, object) = (build(arch)?, object(arch));
        let path = paths::workspace().join(&object);
        // Writing the same bytes again would make cargo rebuild the daemon.
        if fs::read(&path).is_ok_and(|committed| committed == fresh) {
            announce("Unchanged", &object);
            continue;
        }
        fs::write(&path, &fresh).with_context(|| format!("cannot write {object}"))?;
        announce("Wrote", &format!("{object} ({} bytes)", fresh.len()));
    }
    Ok(())
}

/// Fails when a committed object differs from a fresh build.
pub fn check() -> Result<()> {
    for arch in Arch::ALL {
        let object = object(arch);
        let committed = fs::read(paths::workspace().join(&object))
            .with_context(|| format!("cannot read {object}; run `cargo xtask ebpf`"))?;
        ensure!(
            committed == build(arch)?,
            "{object} differs from a fresh build; run `cargo xtask ebpf` and commit it"
        );
        announce("Fresh", &object);
    }
    Ok(())
}

/// Runs clippy on the probes, for the BPF target.
pub fn clippy() -> Result<()> {
    let tools = Tools::install()?;
    Arch::ALL
        .into_iter()
        .try_for_each(|arch| run(cargo(&tools, "clippy", arch)?.args(["--", "-D", "warnings"])))
}

fn build(arch: Arch) -> Result<Vec<u8>> {
    let tools = Tools::install()?;
    run(&mut cargo(&tools, "build", arch)?)?;
    let built = folder(arch).join(TARGET).join("ebpf/libsidecar_ebpf.so");
    let stripped = tempfile::NamedTempFile::new()?;
    // DWARF is only the raw material of BTF, which stays.
    run(tools.command("llvm-strip")?.args(["-g", "-o"]).args([stripped.path(), &built]))?;
    Ok(fs::read(stripped.path())?)
}

fn cargo(tools: &Tools, verb: &str, arch: Arch) -> Result<Command> {
    let mut command = tools.command("cargo")?;
    command
        .current_dir(paths::workspace())
        .args([verb, "--locked", "--package", "sidecar-ebpf", "--profile", "ebpf"])
        .args(["--target", TARGET, "-Zbuild-std=core"])
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", &tools.library)
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_TARGET_DIR", folder(arch))
        .env("CARGO_ENCODED_RUSTFLAGS", flags(tools, arch)?.join("\x1f"));
    rustc::wrap(&mut command)?;
    Ok(command)
}

fn flags(tools: &Tools, arch: Arch) -> Result<Vec<String>> {
    let mut flags = [
        &format!(r#"--cfg=bpf_target_arch="{}""#, arch.cpu()),
        "-Cdebuginfo=2",
        "-Ctarget-cpu=v3",
        "-Clink-arg=--btf",
    ]
    .map(String::from)
    .to_vec();

    // BTF names source files. Of the prefixes that match, the last wins.
    let mut remap = |from: &Path, to: &str| {
        flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    };
    remap(&paths::workspace(), "/remapped/sidecar");
    remap(&folder(arch), "/remapped/target");
    // A registry's folder is named after its host, which differs behind a mirror.
    let registries = paths::configured("CARGO_HOME", ".cargo")?.join("registry/src");
    let mut registries: Vec<_> =
        fs::read_dir(registries).into_iter().flatten().flatten().map(|one| one.path()).collect();
    registries.sort();
    for registry in registries {
        remap(&registry, "/remapped/registry");
    }
    remap(&tools.library, "/remapped/library");
    Ok(flags)
}
