//! `sidecar log`.

mod bursts;
mod export;
mod held;
mod output;
mod report;
mod requests;
mod rotate_key;
mod show;
mod timeline;
mod verify;
mod when;

use super::{Common, Exit, Usage};
use crate::output::journal;
use crate::store;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print the log as a timeline
    Show(show::Args),
    /// Check that the log, or an exported bundle, is unchanged
    Verify(verify::Args),
    /// Write one HTML page on why a sandbox tripped, and what it did before
    Report(report::Args),
    /// Write one sandbox's records as a bundle that verifies on its own
    Export(export::Args),
    /// Replace the key that signs the log
    RotateKey,
}

pub fn run(args: Args, common: &Common) -> anyhow::Result<Exit> {
    let reads_state = match &args.command {
        Command::Verify(verify) => verify.bundle.is_none(),
        _ => true,
    };
    if reads_state && let Err(refusal) = store::check_readable(&common.state_dir, "log") {
        let is_verify = matches!(args.command, Command::Verify(_));
        return Err(if is_verify { Usage(refusal).into() } else { anyhow::anyhow!(refusal) });
    }
    let result = match args.command {
        Command::Show(args) => show::run(args, common),
        // For `verify`, 1 means tampering and nothing else.
        Command::Verify(args) => {
            verify::run(args, common).map_err(|error| Usage(format!("{error:#}")).into())
        }
        Command::Report(args) => report::run(args, common),
        Command::Export(args) => export::run(args, common),
        Command::RotateKey => rotate_key::run(common),
    };

    result.map_err(|error| match error.downcast_ref() {
        Some(journal::Error::Input(_) | journal::Error::NoLog(_)) => {
            Usage(error.to_string()).into()
        }
        _ => error,
    })
}
