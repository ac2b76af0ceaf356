//! `sidecar top`.

use std::io::{IsTerminal, Write, stdin, stdout};

use crate::cli::common::{block_on, has_colour, is_dumb};
use crate::cli::control::status;
use crate::cli::top;
use crate::cli::{Common, Exit, Usage};

#[derive(clap::Args)]
#[command(after_help = "With --json it needs no terminal, and prints what `status --json` does.")]
pub struct Args {
    /// With --json, go on printing a line a second
    #[arg(long, short)]
    follow: bool,
}

pub fn run(args: Args, common: &Common) -> anyhow::Result<Exit> {
    if common.json {
        loop {
            writeln!(stdout(), "{}", serde_json::to_string(&status(&common.state_dir)?)?)?;
            if !args.follow {
                return Ok(Exit::DONE);
            }
            std::thread::sleep(top::INTERVAL);
        }
    }
    if !stdin().is_terminal() || !stdout().is_terminal() || is_dumb() {
        let why = "top needs a terminal, such as `ssh -t` or `docker exec -it` gives; \
            without one, use `sidecar status` or `sidecar top --json --follow`";
        return Err(Usage(why.into()).into());
    }
    let signal =
        block_on(top::run(&common.state_dir, status(&common.state_dir)?, has_colour(&stdout())))?;
    Ok(signal.map_or(Exit::DONE, |signal| Exit(128 + signal as u8)))
}
