//! `sidecar gateway`.

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::common::warn;
use super::trust::{INSIDE, NO_HOST_ROOTS, Trust, VARIABLES};
use super::{Common, Exit, Usage};
use crate::gateway::authority::Authority;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print the certificate of the gateway's CA
    Ca,
    /// Print the host's public roots together with the gateway's CA
    Bundle,
    /// Print the flags with which `docker run` or `podman run` makes a container trust the gateway
    Flags {
        /// Write the bundle here, for an engine that cannot read the state folder
        #[arg(long, value_name = "FILE")]
        bundle: Option<PathBuf>,
    },
    /// Be the gateway of the daemon that starts this
    #[command(hide = true)]
    Serve,
}

pub fn run(args: Args, common: &Common) -> anyhow::Result<Exit> {
    match args.command {
        Command::Ca => {
            print_pem("certificate", Authority::open(&common.state_dir)?.certificate(), common)
        }
        Command::Serve => crate::gateway::serve().map(|()| Exit::DONE),
        Command::Bundle => print_pem("bundle", &trust(common)?.bundle(), common),
        Command::Flags { bundle } => print_flags(bundle.as_deref(), common),
    }
}

fn trust(common: &Common) -> anyhow::Result<Trust> {
    let trust = Trust::open(&common.state_dir)?;
    if !trust.has_host_roots() {
        warn(NO_HOST_ROOTS);
    }
    Ok(trust)
}

fn print_pem(field: &str, pem: &str, common: &Common) -> anyhow::Result<Exit> {
    match common.json {
        true => writeln!(stdout(), "{}", json!({ field: pem }))?,
        false => write!(stdout(), "{pem}")?,
    }
    Ok(Exit::DONE)
}

fn print_flags(bundle: Option<&Path>, common: &Common) -> anyhow::Result<Exit> {
    let bundle = trust(common)?.save(bundle)?;
    // What `$(...)` gives is split and expanded, and quotes in it mean nothing.
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+@=,%".contains(c);
    let source = bundle.to_str().filter(|path| path.chars().all(is_plain)).ok_or_else(|| {
        Usage(format!(
            "a shell or the engine would misread the path {}; choose a plainer one with --bundle",
            bundle.display()
        ))
    })?;
    // `z` lets containers read it under SELinux.
    let mut flags = vec![format!("--volume={source}:{INSIDE}:ro,z")];
    flags.extend(VARIABLES.map(|name| format!("--env={name}={INSIDE}")));
    let whole = json!({"flags": flags, "bundle": source, "inside": INSIDE, "variables": VARIABLES});
    writeln!(stdout(), "{}", if common.json { whole.to_string() } else { flags.join(" ") })?;
    Ok(Exit::DONE)
}
