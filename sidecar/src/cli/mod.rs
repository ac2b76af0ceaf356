//! The command line: one file per command, and no logic.

mod audit;
mod backtest;
mod baseline;
mod common;
mod log;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use common::{Common, Exit, Usage};

use crate::model::text::printable;

/// Watches AI agents' sandboxes with eBPF, and pauses the one that runs away
#[derive(Parser)]
#[command(version, propagate_version = false)]
struct Cli {
    #[command(flatten)]
    common: Common,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Read and verify the log
    Log(log::Args),
    /// Say how well each sandbox is locked down, and how to mend the rest
    Audit(audit::Args),
    /// Show, reset, export and merge baselines
    Baseline(baseline::Args),
    /// Score a CSV of metrics with the live detector
    Backtest(backtest::Args),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let Cli { common, command } = Cli::parse();
    let result = match command {
        Command::Log(args) => log::run(args, &common),
        Command::Audit(args) => audit::run(args, &common),
        Command::Baseline(args) => baseline::run(args, &common),
        Command::Backtest(args) => backtest::run(args, &common),
    };
    result.unwrap_or_else(|error| report(&error)).into()
}

fn report(error: &anyhow::Error) -> Exit {
    let reader_left = |cause: &std::io::Error| cause.kind() == std::io::ErrorKind::BrokenPipe;
    if error.downcast_ref().is_some_and(reader_left) {
        return Exit::DONE;
    }
    for (number, line) in format!("{error:#}").lines().enumerate() {
        eprintln!("{} {}", if number == 0 { "sidecar:" } else { "        " }, printable(line));
    }
    if error.is::<Usage>() { Exit::USAGE } else { Exit::FAILED }
}
