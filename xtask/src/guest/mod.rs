//! Runs the kernel tests in QEMU guests, which have what a host may lack: other kernels, BPF LSM,
//! and pure cgroup v2.

mod console;
mod initramfs;
mod kernel;
mod qemu;

use std::thread;

use anyhow::{Result, ensure};

pub use self::kernel::Kernel;
pub use self::qemu::accelerator;
use crate::arch::Arch;
use crate::build::{Build, Executable};
use crate::setup::{apt, needs};
use crate::shell::announce;
use crate::test::Selection;

/// The integration tests that run in a guest, with the arguments that leave out what cannot.
const TESTS: [(&str, &[&str]); 2] = [("harness", &["--skip", "engine::"]), ("kernel", &[])];

/// A test binary or a benchmark, and its arguments.
struct GuestTest<'a> {
    test: &'a Executable,
    arguments: Vec<String>,
}

/// Runs the selected tests on each of `kernels`, and returns how many there are.
pub fn test(arch: Arch, kernels: &[Kernel], selection: &Selection) -> Result<usize> {
    let names = TESTS.map(|(name, _)| name).into_iter();
    let names = names.filter(|name| selection.target.as_ref().is_none_or(|target| target == name));
    let names: Vec<&str> = names.collect();
    if names.is_empty() {
        return Ok(0);
    }
    let build = Build::with_tests_for(arch, &names)?;
    let (mut jobs, mut total) = (Vec::new(), 0);
    for test in build.tests() {
        let Some((_, fixed)) = TESTS.iter().find(|(name, _)| *name == test.name) else { continue };
        let mut arguments = selection.arguments();
        arguments.extend(fixed.iter().map(|&word| word.to_owned()));
        let count = test.count(arch, &arguments)?;
        if count > 0 {
            total += count;
            jobs.push(GuestTest { test, arguments });
        }
    }
    if jobs.is_empty() {
        return Ok(0);
    }

    run(arch, kernels, &build, &jobs).map(|()| total)
}

/// Runs the benchmark `name` of `build` on the newer kernel.
pub fn bench(build: &Build, name: &str, arguments: Vec<String>) -> Result<()> {
    let job = GuestTest { test: build.executable(name)?, arguments };
    run(Arch::HOST, &[Kernel::V6_12], build, &[job])
}

fn run(arch: Arch, kernels: &[Kernel], build: &Build, jobs: &[GuestTest]) -> Result<()> {
    // Two guests must not install packages at once.
    apt::install(needs::GUESTS)?;
    apt::install(needs::KEYRING)?;
    apt::install(if arch == Arch::Arm64 { needs::ARM64_GUESTS } else { needs::AMD64_GUESTS })?;
    let boot = |kernel: Kernel| {
        let files = kernel.install(arch)?;
        let folder = tempfile::tempdir()?;
        let initramfs = initramfs::pack(arch, folder.path(), &files, build, jobs)?;
        announce("Booting", &format!("Linux {} on {}", kernel.version(), arch.name()));
        let label =
            if kernels.len() > 1 { format!("{:>8} | ", kernel.version()) } else { String::new() };
        qemu::boot(arch, folder.path(), &files.join(kernel::IMAGE), &initramfs, &label)
    };
    let mut failures = Vec::new();
    // An emulated guest takes one core.
    for batch in kernels.chunks(thread::available_parallelism()?.get()) {
        thread::scope(|scope| {
            let guests = Vec::from_iter(batch.iter().map(|&it| scope.spawn(move || boot(it))));
            for (kernel, guest) in batch.iter().zip(guests) {
                if let Err(error) = guest.join().expect("booting does not panic") {
                    failures.push(format!("on Linux {}, {error:#}", kernel.version()));
                }
            }
        });
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
