//! `sidecar audit`: how well containers are locked down, and how to mend the rest.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use futures_util::stream::{self, StreamExt, TryStreamExt};
use serde::Serialize;
use sidecar_core::config::Selection;
use sidecar_core::model::text::printable;
use sidecar_core::model::{Description, RunState};
use sidecar_snapshot::Snapshot;

use super::common::{Selectors, block_on};
use super::{Common, Exit, Usage};
use crate::engine::docker::Docker;
use crate::engine::lockdown::{Lockdown, Weakness};
use crate::engine::{Bind, Error};
use crate::sandbox::{Hierarchy, container_id};
use crate::snapshot::Catalog;

const AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// A container's name or id prefix [default: the running containers that the config or the flags select, or all]
    #[arg(conflicts_with_all = ["all", "names", "images", "labels"])]
    sandbox: Option<String>,
    #[command(flatten)]
    selectors: Selectors,
}

#[derive(Serialize)]
struct Audited {
    id: String,
    name: String,
    image: String,
    /// Worst first.
    findings: Vec<Weakness>,
}

pub fn run(args: Args, common: &Common) -> anyhow::Result<Exit> {
    let config = common.load_config()?;
    let Args { sandbox, selectors } = args;
    let mut selection = Selection::from(selectors);
    selection.all |= selection.is_empty() && common.config.is_none();
    let watched = |sandbox: &Description| selection.profile_for(&config, sandbox).is_some();

    let audits = block_on(async {
        let docker = Docker::from_env();
        let all = docker.list().await?;
        let chosen = match &sandbox {
            Some(given) => vec![named(all, given)?],
            None => running(all).filter(watched).collect(),
        };
        let wants_snapshot = |sandbox: &Description| {
            selection.profile_for(&config, sandbox).is_some_and(|it| it.snapshot.is_some())
        };
        // Only root can read the store. Without it, the config says what will be saved.
        let catalog = Catalog::open(&common.state_dir).ok().flatten();
        let saved = |sandbox: &Description, binds: &[Bind]| {
            let sources = binds.iter().map(|bind| bind.source.clone());
            match catalog.as_ref().and_then(|catalog| catalog.latest(&sandbox.id)) {
                Some(snapshot) => sources.filter(|source| is_saved(source, snapshot)).collect(),
                None if catalog.is_some() && sandbox.cgroup.is_some() => Vec::new(),
                None => sources.filter(|_| wants_snapshot(sandbox)).collect(),
            }
        };
        Ok(audit(&docker, chosen, &saved).await?)
    })?;
    let mut stdout = io::stdout().lock();
    if common.json {
        writeln!(stdout, "{}", serde_json::json!({ "sandboxes": audits }))?;
    } else {
        write_text(&mut stdout, &audits)?;
    }
    Ok(if audits.iter().all(|audit| audit.findings.is_empty()) { Exit::DONE } else { Exit::FAILED })
}

/// The container with this name or id prefix, running or not.
fn named(all: Vec<(Description, RunState)>, given: &str) -> Result<Description, Usage> {
    let all = all.into_iter().map(|(container, _)| container);
    let (mut found, others): (Vec<_>, Vec<_>) =
        all.partition(|it| it.name == given.trim_start_matches('/'));
    if found.is_empty() && !given.is_empty() {
        found.extend(others.into_iter().filter(|it| it.id.starts_with(given)));
    }
    match found.len() {
        0 => Err(Usage(format!(
            "no container has the name or id {given:?}; `docker ps --all` lists them"
        ))),
        1 => Ok(found.remove(0)),
        count => Err(Usage(format!(
            "{count} containers' ids begin with {given:?}; give more of the id, or the name"
        ))),
    }
}

/// The running and paused containers. A profile may match by cgroup, which the engine does not report, so that is added.
fn running(all: Vec<(Description, RunState)>) -> impl Iterator<Item = Description> {
    let cgroups =
        Hierarchy::find().map(|hierarchy| hierarchy.containers().paths).unwrap_or_default();
    all.into_iter().filter(|(_, state)| *state != RunState::Stopped).map(move |(it, _)| {
        let cgroup = cgroups.iter().find(|path| container_id(path) == Some(&it.id)).cloned();
        Description { cgroup, ..it }
    })
}

/// Whether `snapshot` has all of the host's `source`.
fn is_saved(source: &Path, snapshot: &Snapshot) -> bool {
    let source = source.canonicalize().unwrap_or_else(|_| source.into());
    snapshot.mounts.iter().any(|mount| mount.host == source)
        && !snapshot.unsaved.first.iter().any(|unsaved| unsaved.path.starts_with(&source))
}

/// Audits those of `containers` that still exist, in the order of their names.
async fn audit(
    docker: &Docker,
    mut containers: Vec<Description>,
    saved: &impl Fn(&Description, &[Bind]) -> Vec<PathBuf>,
) -> Result<Vec<Audited>, Error> {
    containers.sort_by(|a, b| a.name.cmp(&b.name));
    let filtered = docker.filters_syscalls().await?;
    let audits = stream::iter(containers).map(|container| async move {
        let lockdown = docker.lockdown(&container.id, filtered).await?;
        let lockdown = lockdown.map(|it| Lockdown { saved: saved(&container, &it.binds), ..it });
        let Description { id, name, image, .. } = container;
        Ok(lockdown.map(|lockdown| Audited { id, name, image, findings: lockdown.weaknesses() }))
    });
    audits.buffered(AT_ONCE).filter_map(|audit| async { audit.transpose() }).try_collect().await
}

fn write_text(out: &mut impl Write, audits: &[Audited]) -> io::Result<()> {
    if audits.is_empty() {
        return writeln!(out, "No running container to audit.");
    }
    for Audited { name, image, findings, .. } in audits {
        let verdict = if findings.is_empty() {
            "locked down".into()
        } else {
            format!("{} to mend", findings.len())
        };
        writeln!(out, "{} ({}): {verdict}", printable(name), printable(image))?;
        let width = findings.iter().map(|finding| finding.check.name().len()).max().unwrap_or(0);
        for Weakness { check, message, fix } in findings {
            writeln!(
                out,
                "  {check:width$}  {}\n  {:width$}  fix: {}",
                printable(message),
                "",
                printable(fix)
            )?;
        }
        writeln!(out)?;
    }
    let sound = audits.iter().filter(|audit| audit.findings.is_empty()).count();
    writeln!(out, "{sound} of {} locked down.", audits.len())
}
