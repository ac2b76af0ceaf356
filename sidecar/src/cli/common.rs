//! What every command shares: its flags, and how it ends.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use sidecar_core::config::{Config, ConfigError, ImageGlob, LabelGlob, Match, NameGlob, Selection};
use sidecar_core::model::text::printable;

pub const DEFAULT_STATE_DIR: &str = "/var/lib/sidecar";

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
        default_value = DEFAULT_STATE_DIR
    )]
    pub state_dir: PathBuf,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

impl Common {
    /// The config, or the default one if no file is named.
    pub fn read_config(&self) -> Result<Config, ConfigError> {
        self.config.as_deref().map_or_else(|| Ok(Config::default()), Config::load)
    }

    /// The same, with its warnings printed to standard error.
    pub fn load_config(&self) -> Result<Config, ConfigError> {
        let config = self.read_config()?;
        config.warnings.iter().for_each(|warning| warn(&warning.to_string()));
        Ok(config)
    }
}

/// The flags that choose containers. Any one of them is enough.
#[derive(clap::Args)]
pub struct Selectors {
    /// Every container
    #[arg(long)]
    all: bool,
    /// Containers by name
    #[arg(long = "name", value_name = "GLOB")]
    names: Vec<NameGlob>,
    /// Containers by image
    #[arg(long = "image", value_name = "GLOB")]
    images: Vec<ImageGlob>,
    /// Containers by label
    #[arg(long = "label", value_name = "K=V")]
    labels: Vec<LabelGlob>,
}

impl From<Selectors> for Selection {
    fn from(Selectors { all, names, images, labels }: Selectors) -> Self {
        Self { all, globs: Match { names, images, labels, ..Match::default() } }
    }
}

/// Prints a warning to standard error.
pub fn warn(text: &str) {
    print_error(&format!("sidecar: warning: {}", printable(text)));
}

/// Prints a line to standard error. Unlike `eprintln!`, it does not panic when the reader has gone.
pub fn print_error(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// Whether `stream` may be coloured.
pub fn has_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal()
        && !is_dumb()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Whether the terminal says that it takes no escape sequences.
pub fn is_dumb() -> bool {
    std::env::var_os("TERM").is_some_and(|name| name == "dumb")
}

/// Runs `work` on this thread.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A thread that reads standard input would keep the process from ending.
    runtime.shutdown_background();
    result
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
