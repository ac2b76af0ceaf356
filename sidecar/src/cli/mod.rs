//! The command line: a file or a folder for each command.

mod audit;
pub mod backtest;
mod baseline;
mod check;
mod common;
mod control;
mod demo;
mod doctor;
mod gateway;
mod gvisor_config;
mod log;
mod manual;
pub mod replay;
mod run;
mod signals;
mod snapshots;
mod spend;
mod status;
mod suggest;
mod table;
mod top;
mod trust;
mod unload;
mod watch;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
use common::{Common, Exit, Usage};
use sidecar_core::config::ConfigError;
use sidecar_core::model::Action;
use sidecar_core::model::text::printable;

const MORE: &str = "\
Exit status: 0 done; 1 a check failed, or it could not be done; 2 bad usage or config.

DOCKER_HOST names the engine, NO_COLOR turns colour off, and SIDECAR_LOG=debug has the daemon say more.

Start with `sudo sidecar doctor` and `sudo sidecar demo`.";

/// Watches AI agents' sandboxes with eBPF, and pauses the one that runs away
#[derive(Parser)]
#[command(version, propagate_version = false, after_long_help = MORE)]
struct Cli {
    #[command(flatten)]
    common: Common,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// See it all work on sample sandboxes, in under a minute and with no engine
    Demo(demo::command::Args),
    /// Run the daemon
    Watch(watch::Args),
    /// Run one command under watch, in a fresh cgroup or a throw-away container
    Run(run::command::Args),
    /// Show sandboxes, baselines and breakers
    Status(status::Args),
    /// Watch sandboxes live, and inspect and resume them
    Top(top::command::Args),
    /// Cut a sandbox's network and pause it
    Pause(control::Target),
    /// Free a contained sandbox
    Resume(control::Resume),
    /// Kill a sandbox
    Kill(control::Target),
    /// List what a sandbox has created, changed and deleted since its snapshot
    Diff(snapshots::diff::Args),
    /// Put a sandbox's host folders back as its snapshot has them
    Undo(snapshots::undo::Args),
    /// Take another snapshot of a sandbox's host folders, or list or delete snapshots
    Snapshot(snapshots::manage::Args),
    /// Have the daemon read its config again
    Reload,
    /// Stop the daemon, unload its probes, and resume all that it contained
    Unload,
    /// Read and verify the log
    Log(log::Args),
    /// Check a config, and say what its rules can do on this host
    Check(check::Args),
    /// Try each hook, the engine and the state folder, and say how to mend what fails
    Doctor(doctor::command::Args),
    /// Say how well each sandbox is locked down, and how to mend the rest
    Audit(audit::Args),
    /// Show, reset, export and merge baselines
    Baseline(baseline::Args),
    /// Write a least-privilege profile and a seccomp profile from a baseline
    Suggest(suggest::command::Args),
    /// Tell what a config would have done to a recording
    Replay(replay::command::Args),
    /// Score a CSV of metrics with the live detector
    Backtest(backtest::command::Args),
    /// Have sandboxes trust the gateway, which reads their HTTPS requests
    Gateway(gateway::Args),
    /// Print the file that has runsc send its sandboxes' traces to the daemon
    GvisorConfig,
    /// Print a shell's completion script
    Completions(manual::Completions),
    /// Print the man page
    Man(manual::Man),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let Cli { common, command } = Cli::parse();
    let result = match command {
        Command::Demo(args) => demo::command::run(args, &common),
        Command::Watch(args) => watch::run(args, &common),
        Command::Run(args) => run::command::run(args, &common),
        Command::Status(args) => status::run(args, &common),
        Command::Top(args) => top::command::run(args, &common),
        Command::Pause(target) => control::act(Action::Pause, target, &common),
        Command::Resume(args) => control::resume(args, &common),
        Command::Kill(target) => control::act(Action::Kill, target, &common),
        Command::Diff(args) => snapshots::diff::run(args, &common),
        Command::Undo(args) => snapshots::undo::run(args, &common),
        Command::Snapshot(args) => snapshots::manage::run(args, &common),
        Command::Reload => control::reload(&common),
        Command::Unload => unload::run(&common),
        Command::Check(args) => check::run(args, &common),
        Command::Doctor(args) => doctor::command::run(args, &common),
        Command::Log(args) => log::run(args, &common),
        Command::Audit(args) => audit::run(args, &common),
        Command::Baseline(args) => baseline::run(args, &common),
        Command::Suggest(args) => suggest::command::run(args, &common),
        Command::Replay(args) => replay::command::run(args, &common),
        Command::Gateway(args) => gateway::run(args, &common),
        Command::GvisorConfig => gvisor_config::run(&common),
        Command::Backtest(args) => backtest::command::run(args, &common),
        Command::Completions(args) => manual::completions(args),
        Command::Man(args) => manual::man(args),
    };
    result.unwrap_or_else(|error| report(&error, common::print_error)).into()
}

/// Tells of `error` through `print`, a line at a time, and gives its exit status.
fn report(error: &anyhow::Error, print: impl Fn(&str)) -> Exit {
    let reader_left = |cause: &std::io::Error| cause.kind() == std::io::ErrorKind::BrokenPipe;
    if error.downcast_ref().is_some_and(reader_left) {
        return Exit::DONE;
    }
    for (number, line) in format!("{error:#}").lines().enumerate() {
        print(&format!(
            "{} {}",
            if number == 0 { "sidecar:" } else { "        " },
            printable(line)
        ));
    }
    if error.is::<Usage>() || error.is::<ConfigError>() { Exit::USAGE } else { Exit::FAILED }
}

#[cfg(test)]
mod tests;
