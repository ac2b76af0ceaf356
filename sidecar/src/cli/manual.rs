//! `sidecar completions` and `sidecar man`.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Exit};

#[derive(clap::Args)]
pub struct Completions {
    /// The shell to complete in
    shell: Shell,
}

#[derive(clap::Args)]
pub struct Man {
    /// Write a page for each command to this folder
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
}

pub fn completions(args: Completions) -> anyhow::Result<Exit> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "sidecar", &mut script);
    stdout().write_all(&script)?;
    Ok(Exit::DONE)
}

pub fn man(args: Man) -> anyhow::Result<Exit> {
    let command = Cli::command().disable_help_subcommand(true);
    match args.folder {
        Some(folder) => std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(command, &folder))
            .with_context(|| format!("cannot write to {}", folder.display()))?,
        None => clap_mangen::Man::new(command).render(&mut stdout())?,
    }
    Ok(Exit::DONE)
}
