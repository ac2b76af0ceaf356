//! `sidecar audit`.

use std::io::Write;

use sidecar_core::config::Selection;
use sidecar_core::model::Description;

use super::common::{Selectors, block_on};
use super::{Common, Exit, Usage};
use crate::engine::audit::{self, Error, Scope};
use crate::engine::docker::Docker;

#[derive(clap::Args)]
pub struct Args {
    /// A container's name or id prefix [default: the running containers that the config or the flags select, or all]
    #[arg(conflicts_with_all = ["all", "names", "images", "labels"])]
    sandbox: Option<String>,
    #[command(flatten)]
    selectors: Selectors,
}

pub fn run(args: Args, common: &Common) -> anyhow::Result<Exit> {
    let config = common.load_config()?;
    let Args { sandbox, selectors } = args;
    let mut selection = Selection::from(selectors);
    selection.all |= selection.is_empty() && common.config.is_none();
    let watched = |sandbox: &Description| selection.profile_for(&config, sandbox).is_some();
    let scope = sandbox.as_deref().map_or(Scope::Running(&watched), Scope::One);

    let audits = match block_on(async { Ok(audit::audit(&Docker::from_env(), scope).await) })? {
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
