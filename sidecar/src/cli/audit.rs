//! `sidecar audit`.

use std::io::Write;

use super::{Common, Exit, Usage};
use crate::config::{Config, ImageGlob, LabelGlob, NameGlob, Selection};
use crate::engine::audit::{self, Error, Scope};
use crate::engine::docker::Docker;
use crate::model::Description;

#[derive(clap::Args)]
pub struct Args {
    /// A container's name or id prefix [default: the running containers that the config or the flags select, or all]
    #[arg(conflicts_with_all = ["all", "names", "images", "labels"])]
    sandbox: Option<String>,
    /// Audit every running container, whatever the config matches
    #[arg(long)]
    all: bool,
    /// Audit containers by name
    #[arg(long = "name", value_name = "GLOB")]
    names: Vec<NameGlob>,
    /// Audit containers by image
    #[arg(long = "image", value_name = "GLOB")]
    images: Vec<ImageGlob>,
    /// Audit containers by label
    #[arg(long = "label", value_name = "K=V")]
    labels: Vec<LabelGlob>,
}

pub fn run(args: Args, common: &Common) -> anyhow::Result<Exit> {
    let config = common.config.as_deref().map(Config::load).transpose();
    let config = config.map_err(|error| Usage(error.to_string()))?;
    let Args { sandbox, all, names, images, labels } = args;
    let mut selection = Selection { all, names, images, labels, cgroups: Vec::new() };
    selection.all |= selection.is_empty() && config.is_none();
    let config = config.unwrap_or_default();
    let watched = |sandbox: &Description| selection.profile_for(&config, sandbox).is_some();
    let scope = sandbox.as_deref().map_or(Scope::Running(&watched), Scope::One);

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let audits = match runtime.block_on(audit::audit(&Docker::from_env(), scope)) {
        Err(error @ (Error::Unknown(_) | Error::Ambiguous { .. })) => {
            Err(Usage(error.to_string()))?
        }
        audits => audits?,
    };
    let mut stdout = std::io::stdout().lock();
    if common.json {
        writeln!(stdout, "{}", serde_json::json!({ "sandboxes": audits }))?;
    } else {
        audit::write_text(&mut stdout, &audits)?;
    }
    Ok(if audits.iter().all(|audit| audit.findings.is_empty()) { Exit::DONE } else { Exit::FAILED })
}
