//! Builds, tests and benchmarks sidecar.

mod arch;
mod build;
mod debian;
mod dist;
mod ebpf;
mod fuzz;
mod guest;
mod impls;
mod imports;
mod launch;
mod lint;
mod paths;
mod rustc;
mod setup;
mod shell;
mod sources;
mod test;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

use crate::arch::Arch;
use crate::guest::Kernel;
use crate::test::{Part, Selection};

/// Builds, tests and benchmarks sidecar. Each task installs what it lacks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Builds sidecar, and runs its demo as root.
    Demo {
        /// Arguments for `sidecar demo`.
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Runs every check and every test.
    Test {
        /// Runs only these parts.
        #[arg(long, value_delimiter = ',', value_name = "PARTS")]
        only: Vec<Part>,
        /// Leaves out these parts.
        #[arg(long, value_delimiter = ',', value_name = "PARTS")]
        skip: Vec<Part>,
        #[command(flatten)]
        selection: Selection,
    },
    /// Runs the kernel tests in QEMU guests.
    Guest {
        /// The guests' architecture. Another than this machine's is cross-compiled and emulated.
        #[arg(long, value_enum, default_value_t = Arch::HOST)]
        arch: Arch,
        /// Boots only this kernel.
        #[arg(long)]
        kernel: Option<Kernel>,
        #[command(flatten)]
        selection: Selection,
    },
    /// Installs the package in a Debian 13 guest, and tests it with that one's Docker and Podman.
    Debian {
        /// A filter, and other arguments for the test binary.
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Runs a benchmark against a release build, as root.
    Bench {
        /// The benchmark in tests/src/bin/bench_NAME.
        name: String,
        /// Its arguments.
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Builds a static binary, a .deb and a container image, in target/dist.
    Dist {
        /// Their architecture. Those for another than this machine's go to target/dist-ARCH.
        #[arg(long, value_enum, default_value_t = Arch::HOST)]
        arch: Arch,
    },
    /// Fuzzes the parsers.
    Fuzz {
        /// Only this one.
        #[arg(value_parser = fuzz::TARGETS)]
        target: Option<String>,
        /// For how long.
        #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
        seconds: u32,
    },
    /// Looks for leaks in a release build under churn and load, as root.
    Soak {
        /// For how long.
        #[arg(default_value_t = 30, value_parser = clap::value_parser!(u32).range(2..=1440))]
        minutes: u32,
        /// Stands still while another process has an exclusive flock on this file.
        #[arg(long, value_name = "FILE")]
        yield_to: Option<OsString>,
    },
    /// Installs what the tests need, and prints the PATH for running them with plain cargo.
    Setup,
    /// Rebuilds the probes' committed objects, one for each architecture.
    Ebpf {
        /// Writes nothing, and fails if a committed object differs from a fresh build.
        #[arg(long)]
        check: bool,
        /// Runs clippy on the probes instead.
        #[arg(long, conflicts_with = "check")]
        clippy: bool,
    },
}

fn perform(task: Task) -> Result<()> {
    match task {
        Task::Demo { arguments } => launch::demo(&arguments),
        Task::Test { only, skip, selection } => test::all(&only, &skip, &selection),
        Task::Guest { arch, kernel, selection } => {
            let kernels = kernel.as_ref().map_or(Kernel::all(arch), std::slice::from_ref);
            ensure!(guest::test(arch, kernels, &selection)? > 0, "no test matches");
            Ok(())
        }
        Task::Debian { arguments } => debian::test(&arguments),
        Task::Bench { name, arguments } => launch::bench(&name, &arguments),
        Task::Dist { arch } => dist::release(arch),
        Task::Fuzz { target, seconds } => fuzz::run(target.as_deref(), seconds),
        Task::Soak { minutes, yield_to } => {
            let mut arguments = vec![minutes.to_string().into()];
            arguments.extend(yield_to.into_iter().flat_map(|file| ["--yield-to".into(), file]));
            launch::bench("soak", &arguments)
        }
        Task::Setup => {
            println!("export PATH='{}'", setup::test_components()?.display());
            Ok(())
        }
        Task::Ebpf { check: true, .. } => ebpf::check(),
        Task::Ebpf { clippy: true, .. } => ebpf::clippy(),
        Task::Ebpf { .. } => ebpf::update(),
    }
}

fn main() -> ExitCode {
    let outcome = match () {
        () if rustc::is_wanted() => rustc::exec(),
        () if fuzz::wraps_rustc() => fuzz::exec_rustc(),
        () => perform(Task::parse()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
