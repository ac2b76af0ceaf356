//! Packs everything that a guest runs.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::GuestTest;
use super::kernel::MODULES;
use crate::arch::Arch;
use crate::build::Build;
use crate::paths::cached;
use crate::setup::archive::{Archive, BOOKWORM};
use crate::shell::{read, run};

/// Writes an initramfs into `folder`, and returns its path.
pub fn pack(
    arch: Arch,
    folder: &Path,
    kernel: &Path,
    build: &Build,
    jobs: &[GuestTest],
) -> Result<PathBuf> {
    let root = folder.join("root");
    for name in ["bin", "modules", "tests"] {
        fs::create_dir_all(root.join(name))?;
    }
    fs::write(root.join("init"), include_str!("init.sh"))?;
    fs::set_permissions(root.join("init"), Permissions::from_mode(0o755))?;
    copy(&busybox(arch)?, &root.join("bin/busybox"))?;
    for name in ["workload", "workload32", "janitor"] {
        copy(&build.workloads()?.join(name), &root.join("bin").join(name))?;
    }
    add_program(arch, &root, build.program("sidecar")?, "bin/sidecar")?;
    for GuestTest { test, arguments } in jobs {
        add_program(arch, &root, &test.path, &format!("tests/{}.test", test.name))?;
        let lines: String = arguments.iter().flat_map(|word| [word, "\n"]).collect();
        fs::write(root.join(format!("tests/{}.test.arguments", test.name)), lines)?;
    }
    for (order, name) in MODULES.iter().enumerate() {
        let module = kernel.join(format!("{name}.ko"));
        if module.exists() {
            copy(&module, &root.join(format!("modules/{order:02}-{name}.ko")))?;
        }
    }

    let (list, archive) = (folder.join("list"), folder.join("initramfs"));
    fs::write(&list, read(Command::new("find").arg(".").current_dir(&root))? + "\n")?;
    run(Command::new("cpio")
        .args(["--create", "--format=newc", "--owner=0:0", "--quiet"])
        .current_dir(&root)
        .stdin(File::open(list)?)
        .stdout(File::create(&archive)?))?;
    Ok(archive)
}

fn busybox(arch: Arch) -> Result<PathBuf> {
    if !arch.is_foreign() {
        return Ok("/bin/busybox".into());
    }
    let unpack =
        |folder: &Path| Archive::open_for(BOOKWORM, arch)?.unpack(&["busybox-static"], folder);
    Ok(cached(&format!("busybox-{}", arch.name()), "bin/busybox", unpack)?.join("bin/busybox"))
}

/// Adds `program` as `name`, with the shared libraries that it needs.
fn add_program(arch: Arch, root: &Path, program: &Path, name: &str) -> Result<()> {
    run(Command::new(arch.tool("strip"))
        .args(["--strip-debug", "-o"])
        .arg(root.join(name))
        .arg(program))?;
    let (libraries, prefix) = if arch.is_foreign() {
        let mut loader = arch.command(program);
        (read(loader.env("QEMU_SET_ENV", "LD_TRACE_LOADED_OBJECTS=1"))?, arch.cross_root())
    } else {
        (read(Command::new("ldd").arg(program))?, String::new())
    };
    let mut paths = libraries.split_whitespace().filter(|word| word.starts_with('/'));
    paths.try_for_each(|library| {
        copy(Path::new(&format!("{prefix}{library}")), &root.join(&library[1..]))
    })
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().expect("it is inside the guest's root"))?;
    fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {}", from.display()))
}
