//! `sidecar watch`.

use std::net::SocketAddr;
use std::path::PathBuf;

use rustix::process::Signal;
use sidecar_core::config::{CgroupGlob, Selection, listen_address};
use sidecar_core::policy::Rulebook;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use super::common::{Selectors, block_on, has_colour, warn};
use super::signals::Signals;
use super::{Common, Exit, Usage};
use crate::daemon::{self, Service, Setup};
use crate::engine::docker::Docker;
use crate::recording::Target;
use crate::sandbox::{self, Hierarchy};
use crate::store::Lock;

#[derive(clap::Args)]
#[command(
    after_help = "With no selector and no config, it guards the containers labelled sidecar.profile, \
    and only observes those of the agent frameworks that it knows."
)]
pub struct Args {
    #[command(flatten)]
    selectors: Selectors,
    /// Plain cgroups, by their path or a glob
    #[arg(long = "cgroup", value_name = "PATH")]
    cgroups: Vec<CgroupGlob>,
    /// Deny and pause nothing; only log what would have been done
    #[arg(long)]
    dry_run: bool,
    /// Also write all that is seen to a new file, or a dated one in a folder, for `sidecar replay`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Where to serve /metrics, /healthz and /readyz [default: 127.0.0.1:9746]
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    listen: Option<SocketAddr>,
}

pub fn run(args: Args, common: &Common) -> anyhow::Result<Exit> {
    let mut selection = Selection::from(args.selectors);
    selection.globs.cgroups = args.cgroups;
    let rulebook = Rulebook::new(common.load_config()?, selection)?;
    rulebook.config.missing_files().iter().for_each(|missing| warn(missing));
    let hierarchy = daemon::check_host()?;
    check_cgroups(&hierarchy, &rulebook)?;
    let lock = Lock::take(&common.state_dir)?;
    let recording = args.record.map(|path| Target::create(&path, &common.state_dir)).transpose();
    let recording = recording.map_err(|error| Usage(error.to_string()))?;
    let record = recording.as_ref().map(|target| target.path.clone());
    let listen = args.listen.unwrap_or(rulebook.config.daemon.listen);
    let setup = Setup::new(hierarchy, lock, rulebook, Box::new(crate::output::narrate))
        .dry_run(args.dry_run)
        .docker(Some(Docker::from_env()))
        .service(Service { config_file: common.config.clone(), listen, recording });
    trace();
    crate::panics::collect();
    block_on(async {
        let mut signals = Signals::listen(&[Signal::INT, Signal::TERM, Signal::USR2, Signal::HUP])?;
        // An empty recording would stand in the way of the next try.
        let discard = |_: &_| drop(record.as_ref().map(std::fs::remove_file));
        let mut daemon = setup.start().await.inspect_err(discard)?;
        while !daemon.is_asked_to_unload() {
            tokio::select! {
                () = daemon.step() => {}
                signal = signals.next() => match signal {
                    Signal::HUP => daemon.reload("SIGHUP"),
                    Signal::USR2 => break,
                    _ => return daemon.stop().await.map(|()| Exit::DONE),
                },
            }
        }
        daemon.hand_over().await.map(|()| Exit::DONE)
    })
}

/// Refuses a cgroup that must never be watched, and warns of one that is not there.
fn check_cgroups(hierarchy: &Hierarchy, rulebook: &Rulebook) -> Result<(), Usage> {
    let patterns = rulebook.selection.cgroup_patterns(&rulebook.config);
    for pattern in patterns.into_iter().filter(|pattern| pattern.fixed_part() == pattern.as_str()) {
        match hierarchy.open(pattern.as_str()) {
            Err(error @ sandbox::Error::Missing(_)) => {
                warn(&format!("{error}; it will be watched once it is made"))
            }
            Err(error) => return Err(Usage(error.to_string())),
            Ok(_) => {}
        }
    }
    Ok(())
}

/// Sends the daemon's own messages to standard error. `SIDECAR_LOG` chooses which, such as `debug`.
fn trace() {
    let usual = || {
        Targets::new().with_default(LevelFilter::ERROR).with_target("sidecar", LevelFilter::INFO)
    };
    // The loader writes thousands of debug lines at once, which would overrun the console's queue.
    let chosen = std::env::var("SIDECAR_LOG").map(|text| format!("aya_obj=warn,{text}"));
    let filter = chosen.ok().and_then(|text| text.parse().ok()).unwrap_or_else(usual);
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_ansi(has_colour(&std::io::stderr()));
    tracing_subscriber::registry()
        .with(lines.with_writer(crate::output::Console::start()))
        .with(filter)
        .init();
}
