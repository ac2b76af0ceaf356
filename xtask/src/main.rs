//! Builds, tests and benchmarks sidecar.

mod ebpf;
mod paths;
mod setup;
mod shell;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Builds, tests and benchmarks sidecar. Each task installs what it lacks.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuilds the probes' committed object.
    Ebpf {
        /// Writes nothing, and fails if the committed object differs from a fresh build.
        #[arg(long)]
        check: bool,
        /// Runs clippy on the probes instead.
        #[arg(long, conflicts_with = "check")]
        clippy: bool,
    },
}

fn perform(task: Task) -> Result<()> {
    match task {
        Task::Ebpf { check: true, .. } => ebpf::check(),
        Task::Ebpf { clippy: true, .. } => ebpf::clippy(),
        Task::Ebpf { .. } => ebpf::update(),
    }
}

fn main() -> ExitCode {
    match perform(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
