//! `sidecar suggest`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;
use sidecar_core::config::Config;

use crate::api::control::{self, Reply, Request};
use crate::cli::common::warn;
use crate::cli::suggest::{self, Error};
use crate::cli::{Common, Exit, Usage};
use crate::store::{baselines, check_readable};

#[derive(clap::Args)]
pub struct Args {
    /// The baseline's profile, if there are several
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// The baseline's image, if there are several
    #[arg(long)]
    image: Option<String>,
    /// Also write a seccomp profile, for `docker run --security-opt seccomp=FILE`
    #[arg(long, value_name = "FILE")]
    seccomp: Option<PathBuf>,
    /// Make the rules deny even if the baseline is not warm
    #[arg(long)]
    deny: bool,
}

pub fn run(args: Args, common: &Common) -> anyhow::Result<Exit> {
    check_readable(&common.state_dir, "baselines").map_err(anyhow::Error::msg)?;
    let config = match common.config {
        Some(_) => common.load_config()?,
        None => daemons_config(&common.state_dir).unwrap_or_default(),
    };
    let stored = baselines::read_all(&common.state_dir)?;
    stored.problems.iter().for_each(|problem| warn(&problem.to_string()));
    let keys: Vec<_> = stored.baselines.keys().collect();
    let key = match suggest::choose(&keys, args.profile.as_deref(), args.image.as_deref()) {
        Err(error @ (Error::Several(_) | Error::NoMatch(_))) => Err(Usage(error.to_string()))?,
        chosen => chosen?,
    };
    let suggestion = suggest::suggest(key, &stored.baselines[key], &keys, &config, args.deny)?;
    if let Some(file) = &args.seccomp {
        std::fs::write(file, format!("{:#}\n", suggestion.seccomp))
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    let mut out = io::stdout().lock();
    if common.json {
        writeln!(out, "{}", serde_json::to_string(&suggestion)?)?;
    } else {
        suggestion.warnings.iter().for_each(|warning| warn(warning));
        write!(out, "{}", suggestion.config)?;
    }
    Ok(Exit::DONE)
}

/// The config of the daemon on `state_dir`, if one runs and its file can be read from here.
fn daemons_config(state_dir: &Path) -> Option<Config> {
    let Ok(Reply::Status(status)) = control::ask(state_dir, Request::Status) else { return None };
    Config::load(&status.config.filter(|file| file.is_file())?).ok()
}
