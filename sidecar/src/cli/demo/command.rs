//! `sidecar demo`.

use crate::cli::common::{DEFAULT_STATE_DIR, block_on, has_colour};
use crate::cli::demo::{self, Style};
use crate::cli::{Common, Exit};

#[derive(clap::Args)]
pub struct Args {
    /// Be one of the demo's sample agents, opening this file
    #[arg(long, hide = true)]
    agent: Option<std::path::PathBuf>,
    /// Be the agent that wipes the demo's project, in this folder
    #[arg(long, hide = true)]
    wipe: Option<std::path::PathBuf>,
}

pub fn run(args: Args, common: &Common) -> anyhow::Result<Exit> {
    if let Some(file) = args.agent {
        return demo::work(&file).map(|()| Exit::DONE);
    }
    if let Some(folder) = args.wipe {
        return demo::empty(&folder).map(|()| Exit::DONE);
    }
    let style = match common.json {
        true => Style::Json,
        false if has_colour(&std::io::stdout()) => Style::Colour,
        false => Style::Plain,
    };
    // The demo's records have no place in a real daemon's log.
    let state_dir = Some(common.state_dir.clone()).filter(|folder| folder != DEFAULT_STATE_DIR);
    block_on(demo::run(state_dir, style)).map(|()| Exit::DONE)
}
