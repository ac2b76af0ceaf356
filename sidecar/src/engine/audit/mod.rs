//! Audits how well sandboxes are locked down, and suggests fixes.

mod checks;

use std::io::{self, Write};

pub use checks::{Check, Lockdown, Network, Weakness};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use serde::Serialize;
use sidecar_core::model::text::printable;
use sidecar_core::model::{Description, RunState};

use super::docker::Docker;
use crate::sandbox::{Hierarchy, container_id};

const AT_ONCE: usize = 8;

/// Which sandboxes to audit.
pub enum Scope<'a> {
    /// The sandbox with this name or id prefix, running or not.
    One(&'a str),
    /// The running and paused sandboxes that match this predicate.
    Running(&'a dyn Fn(&Description) -> bool),
}

/// One sandbox and its weaknesses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Audited {
    /// The container's id.
    pub id: String,
    /// The container's name.
    pub name: String,
    /// The container's image.
    pub image: String,
    /// What is wrong, worst first.
    pub findings: Vec<Weakness>,
}

/// Why an audit failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No container matches the name.
    #[error("no container has the name or id {0:?}; `docker ps --all` lists them")]
    Unknown(String),
    /// The prefix matches several ids.
    #[error("{count} containers' ids begin with {prefix:?}; give more of the id, or the name")]
    Ambiguous {
        /// The prefix as given.
        prefix: String,
        /// How many ids match.
        count: usize,
    },
    /// The engine failed.
    #[error(transparent)]
    Engine(#[from] super::Error),
}

/// Audits the containers in `scope`, in the order of their names.
pub async fn audit(docker: &Docker, scope: Scope<'_>) -> Result<Vec<Audited>, Error> {
    let mut chosen = choose(docker.list().await?, scope)?;
    chosen.sort_by(|a, b| a.name.cmp(&b.name));
    let filtered = docker.filters_syscalls().await?;
    let audits = stream::iter(chosen).map(|Description { id, name, image, .. }| async move {
        let lockdown = docker.lockdown(&id, filtered).await?;
        Ok(lockdown.map(|lockdown| Audited { id, name, image, findings: lockdown.weaknesses() }))
    });
    audits.buffered(AT_ONCE).filter_map(|audit| async { audit.transpose() }).try_collect().await
}

fn choose(all: Vec<(Description, RunState)>, scope: Scope<'_>) -> Result<Vec<Description>, Error> {
    match scope {
        Scope::Running(wanted) => {
            // A profile may match by cgroup, which the engine does not report.
            let cgroups =
                Hierarchy::find().map(|hierarchy| hierarchy.containers().paths).unwrap_or_default();
            let running =
                all.into_iter().filter(|(_, state)| *state != RunState::Stopped).map(|(it, _)| {
                    let cgroup =
                        cgroups.iter().find(|path| container_id(path) == Some(&it.id)).cloned();
                    Description { cgroup, ..it }
                });
            Ok(running.filter(wanted).collect())
        }
        Scope::One(given) => {
            let all = all.into_iter().map(|(description, _)| description);
            let (named, others): (Vec<_>, Vec<_>) =
                all.partition(|it| it.name == given.trim_start_matches('/'));
            let by_id = || {
                others
                    .into_iter()
                    .filter(|it| !given.is_empty() && it.id.starts_with(given))
                    .collect()
            };
            let found: Vec<_> = if named.is_empty() { by_id() } else { named };
            match found.len() {
                0 => Err(Error::Unknown(given.into())),
                1 => Ok(found),
                count => Err(Error::Ambiguous { prefix: given.into(), count }),
            }
        }
    }
}

/// Writes audits for people to read.
pub fn write_text(out: &mut impl Write, audits: &[Audited]) -> io::Result<()> {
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
