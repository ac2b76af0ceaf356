//! `sidecar baseline`.

mod show;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use sidecar_core::detect::learned::{Baseline, BaselineKey, Stored};
use sidecar_core::model::text::printable;

use super::{Common, Exit, Usage};
use crate::store::baselines::{self, Change};
use crate::store::check_readable;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the baselines, or show what some have learned
    Show {
        /// PROFILE/IMAGE, or a profile for all of its baselines
        baseline: Option<String>,
    },
    /// Forget baselines, so that they warm up afresh
    Reset {
        /// PROFILE/IMAGE, or a profile for all of its baselines
        #[arg(required_unless_present = "all")]
        baseline: Option<String>,
        /// Forget every baseline
        #[arg(long, conflicts_with = "baseline")]
        all: bool,
    },
    /// Print baselines, a line of JSON each, for `merge` to read
    Export {
        /// PROFILE/IMAGE, or a profile for all of its baselines [default: every baseline]
        baseline: Option<String>,
    },
    /// Add exported baselines to those here
    Merge {
        /// What `export` printed
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Add only those that this host lacks, and pass over an empty or bad file, so that it can be run at every start
        #[arg(long)]
        missing: bool,
    },
}

pub fn run(args: Args, common: &Common) -> anyhow::Result<Exit> {
    check_readable(&common.state_dir, "baselines").map_err(anyhow::Error::msg)?;
    match args.command {
        Command::Show { baseline } => {
            let (chosen, exit) = choose(baseline.as_deref(), common)?;
            show::print(chosen, baseline.is_some(), common)?;
            Ok(exit)
        }
        Command::Export { baseline } => {
            let (chosen, exit) = choose(baseline.as_deref(), common)?;
            anyhow::ensure!(!chosen.is_empty(), "{}", none_yet(common));
            for (key, baseline) in &chosen {
                writeln!(io::stdout(), "{}", Stored::of(key, baseline).to_json())?;
            }
            Ok(exit)
        }
        Command::Reset { baseline, .. } => {
            let (chosen, _) = choose(baseline.as_deref(), common)?;
            anyhow::ensure!(!chosen.is_empty(), "{}", none_yet(common));
            change(chosen.into_keys().map(Change::Reset).collect(), "reset", common)
        }
        Command::Merge { files, missing } => {
            let mut changes = Vec::new();
            let is_empty = |file: &PathBuf| file.metadata().is_ok_and(|file| file.len() == 0);
            for file in files.into_iter().filter(|file| !(missing && is_empty(file))) {
                match baselines::read_export(&file) {
                    Ok(read) => changes.extend(read),
                    // A node that starts cold is better than one that does not start.
                    Err(error) if missing => super::common::warn(&error.to_string()),
                    Err(error) => return Err(Usage(error.to_string()).into()),
                }
            }
            if missing {
                let here = baselines::read_all(&common.state_dir)?.baselines;
                changes.retain(|change| !here.contains_key(change.key()));
            }
            change(changes, "merged", common)
        }
    }
}

fn none_yet(common: &Common) -> String {
    format!(
        "there are no baselines in {} yet; `sidecar watch` learns them",
        common.state_dir.display()
    )
}

/// The baselines that `name` stands for, and whether all the files could be read.
fn choose(
    name: Option<&str>,
    common: &Common,
) -> anyhow::Result<(BTreeMap<BaselineKey, Baseline>, Exit)> {
    let baselines::Loaded { mut baselines, problems } = baselines::read_all(&common.state_dir)?;
    for problem in &problems {
        writeln!(io::stderr(), "sidecar: {}", printable(&problem.to_string()))?;
    }
    if let Some(name) = name {
        let names: Vec<_> = baselines.keys().map(BaselineKey::to_string).collect();
        anyhow::ensure!(!names.is_empty(), "{}", none_yet(common));
        baselines.retain(|key, _| key.profile == name || key.to_string() == name);
        if baselines.is_empty() {
            return Err(Usage(format!(
                "no baseline is called {name:?}; there are: {}",
                names.join(", ")
            ))
            .into());
        }
    }
    Ok((baselines, if problems.is_empty() { Exit::DONE } else { Exit::FAILED }))
}

fn change(changes: Vec<Change>, done: &str, common: &Common) -> anyhow::Result<Exit> {
    baselines::submit(&common.state_dir, &changes)?;
    for key in changes.iter().map(Change::key) {
        if common.json {
            writeln!(
                io::stdout(),
                "{}",
                serde_json::json!({ "baseline": key.to_string(), "outcome": done })
            )?;
        } else {
            writeln!(io::stdout(), "{done} {}", printable(&key.to_string()))?;
        }
    }
    Ok(Exit::DONE)
}
