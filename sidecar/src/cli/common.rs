//! What every command shares: its flags, and how it ends.

use std::path::PathBuf;

/// The flags that every command takes.
#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// The config file
    #[arg(long, global = true, env = "SIDECAR_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The folder for the log, keys, baselines and control socket
    #[arg(
        long,
        global = true,
        env = "SIDECAR_STATE_DIR",
        value_name = "DIR",
        default_value = "/var/lib/sidecar"
    )]
    pub state_dir: PathBuf,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

/// A command's exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit(pub u8);

impl Exit {
    /// It did what was asked.
    pub const DONE: Self = Self(0);
    /// A check failed, or the command could not be carried out.
    pub const FAILED: Self = Self(1);
    /// The arguments or the config are wrong.
    pub const USAGE: Self = Self(2);
}

impl From<Exit> for std::process::ExitCode {
    fn from(exit: Exit) -> Self {
        exit.0.into()
    }
}

/// An error in what the user gave, which ends the command with [`Exit::USAGE`].
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);
