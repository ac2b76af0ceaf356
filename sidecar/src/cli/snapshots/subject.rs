//! The sandbox, the snapshot and the paths that `diff` and `undo` are about.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde_json::{Value, json};
use sidecar_core::model::text::span;
use sidecar_core::model::{RunState, SandboxRef};
use sidecar_snapshot::{Host, Reason, Snapshot};

use super::daemons::Daemons;
use super::paths;
use crate::cli::common::{print_error, warn};
use crate::cli::{Common, Usage};
use crate::output::journal::read::{Authors, Filter, Query, Record, Which};
use crate::sandbox::Hierarchy;
use crate::snapshot::{Catalog, cgroup_of, describe_paths, host_of, state_dirs};

const POLL: Duration = Duration::from_millis(25);
/// After how many polls the wait is explained.
const QUIET_POLLS: u32 = 40;

#[derive(clap::Args)]
pub struct Target {
    /// A name, or the start of an id
    sandbox: String,
    /// Only these files and folders, by their paths on the host, in the sandbox, or from a mount's top
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The snapshot to go by: `first`, or an id from `sidecar snapshot --list` [default: the latest]
    #[arg(long, value_name = "ID")]
    snapshot: Option<String>,
}

pub struct Subject {
    pub catalog: Catalog,
    pub snapshot: Snapshot,
    pub sandbox: SandboxRef,
    pub host: Host,
    /// The host's paths that were asked for. None means all.
    pub paths: Vec<PathBuf>,
    pub hierarchy: Hierarchy,
    /// The state folder whose log has the sandbox.
    pub log_dir: PathBuf,
}

impl Subject {
    pub fn find(target: Target, common: &Common) -> anyhow::Result<Self> {
        let hierarchy = Hierarchy::find()?;
        let (catalog, id, daemons) = settled(&target.sandbox, &common.state_dir, &hierarchy)?;
        let snapshot = choose(&catalog, &id, target.snapshot.as_deref())?.clone();
        let current = std::env::current_dir().unwrap_or_else(|_| "/".into());
        let mut paths = Vec::new();
        for given in &target.paths {
            paths.extend(paths::on_host(given, &snapshot.mounts, &current)?);
        }
        let logged = state_dirs(&common.state_dir).into_iter().find_map(|folder| {
            let sandbox = records(&folder, &id).next()?.sandbox?;
            Some((folder, sandbox))
        });
        let unlogged = || SandboxRef { id: id.clone(), ..SandboxRef::default() };
        let (log_dir, sandbox) = logged.unwrap_or_else(|| (common.state_dir.clone(), unlogged()));
        let sandbox = SandboxRef { name: snapshot.owner.name.clone(), ..sandbox };
        let host = host_of(&snapshot.mounts);
        let subject = Self { catalog, snapshot, sandbox, host, paths, hierarchy, log_dir };
        if subject.snapshot.unsaved.count > 0 {
            warn(&format!("the snapshot lacks {}", describe_paths(&subject.snapshot.unsaved)));
        }
        subject.mark_unseen_stop(&daemons)?;
        Ok(subject)
    }

    /// If no daemon saw the sandbox stop, only what it did until its last record is taken for its own.
    fn mark_unseen_stop(&self, daemons: &Daemons) -> anyhow::Result<()> {
        let (id, store) = (&self.sandbox.id, &self.catalog.store);
        let latest = self.catalog.latest(id).unwrap_or(&self.snapshot);
        let cgroup = cgroup_of(latest, &self.hierarchy);
        let has_processes = cgroup.is_some_and(|cgroup| cgroup.state() != RunState::Stopped);
        let is_marked = store.stopped_at(id)?.is_some_and(|time| time >= latest.time);
        if has_processes || daemons.find(id).is_some() || is_marked || self.ended_while_paused()? {
            return Ok(());
        }
        let own = records(&self.log_dir, id).filter(|record| record.kind != "undo");
        let last = own.filter_map(|record| SystemTime::try_from(record.time).ok()).max();
        let time = last.unwrap_or(latest.time).max(latest.time);
        warn(&format!(
            "no daemon saw {} end, so what changed after its last record, at {:.0}, counts as someone else's",
            self.sandbox.name,
            Timestamp::try_from(time)?
        ));
        Ok(store.mark_stop(id, time, &self.host)?)
    }

    /// Whether it has a mark from before its latest snapshot, which was then taken while it stood still.
    fn ended_while_paused(&self) -> anyhow::Result<bool> {
        let (id, store) = (&self.sandbox.id, &self.catalog.store);
        let is_asked_for = self.catalog.latest(id).is_some_and(|it| it.reason == Reason::Request);
        Ok(is_asked_for && store.stopped_at(id)?.is_some())
    }

    /// Who changed its files. A log that cannot be read costs only that.
    pub fn authors(&self) -> Authors {
        let since = Timestamp::try_from(self.snapshot.time).unwrap_or_default();
        let gathered = Authors::gather(&self.log_dir, &self.sandbox.id, since);
        gathered
            .inspect_err(|why| warn(&format!("no commands are named: {why}")))
            .unwrap_or_default()
    }

    /// Such as `the snapshot of agent-7 at its start, 4m ago`.
    pub fn describe(&self) -> String {
        let occasion = match self.snapshot.reason {
            Reason::Start => "at its start",
            Reason::Request => "that was asked for",
            Reason::Undo => "from before an undo",
        };
        let age =
            Duration::from_secs(self.snapshot.time.elapsed().unwrap_or_default().as_secs().max(1));
        format!("the snapshot of {} {occasion}, {} ago", self.sandbox.name, span(age))
    }

    /// Where else the user's files may be.
    pub fn others(&self) -> Option<String> {
        let (name, id) = (&self.sandbox.name, &self.sandbox.id);
        let earlier = self.catalog.all.iter().filter(|it| {
            it.time < self.snapshot.time && it.reason != Reason::Undo && it.owner.name == *name
        });
        let (own, namesakes): (Vec<_>, Vec<_>) = earlier.partition(|it| it.owner.id == *id);
        match (own.is_empty(), namesakes.last()) {
            (false, _) => {
                Some("It has earlier snapshots: `--snapshot first` goes by its first.".into())
            }
            (true, Some(other)) => Some(format!(
                "An earlier sandbox of this name has the id {:.12}; `sidecar snapshot --list` shows all.",
                other.owner.id
            )),
            (true, None) => None,
        }
    }

    /// The start of a command's JSON.
    pub fn json(&self) -> Value {
        json!({ "sandbox": self.sandbox, "snapshot": super::listing::snapshot_json(&self.snapshot) })
    }
}

fn records(state_dir: &Path, id: &str) -> impl Iterator<Item = Record> + use<> {
    let filter = Filter { sandbox: Some(Which::Id(id.into())), ..Filter::default() };
    let mut query = Query::new(state_dir, filter).ok();
    std::iter::from_fn(move || query.as_mut()?.next_record().ok()?)
}

/// The store, and the id of the sandbox that `text` names, once the store has all that the daemon knows of it.
fn settled(
    text: &str,
    state_dir: &Path,
    hierarchy: &Hierarchy,
) -> anyhow::Result<(Catalog, String, Daemons)> {
    // This fails first, and more clearly, for a user who is not root.
    Catalog::open(state_dir)?;
    let mut polls = 0;
    loop {
        let (daemons, catalog) = (Daemons::ask(state_dir, hierarchy)?, Catalog::open(state_dir)?);
        let live = daemons.writers.iter().map(|(_, it)| it).find(|it| it.name == text);
        let stored = catalog.as_ref().map(|it| it.identify(text)).transpose().map_err(Usage)?;
        let id = live.map(|it| it.id.as_str()).or(stored.flatten()).map(String::from);
        if !daemons.unsettled.iter().any(|busy| id.as_ref().is_none_or(|id| id == busy)) {
            catalog.iter().flat_map(|it| &it.damage).for_each(|damage| warn(damage));
            return match catalog.zip(id).filter(|(it, id)| it.of(id).next().is_some()) {
                Some((catalog, id)) => Ok((catalog, id, daemons)),
                None => Err(no_snapshot(text, state_dir).into()),
            };
        }
        polls += 1;
        if polls == QUIET_POLLS {
            print_error("sidecar: waiting for the daemon, which is still going through the files");
        }
        std::thread::sleep(POLL);
    }
}

pub fn no_snapshot(text: &str, state_dir: &Path) -> Usage {
    Usage(format!(
        "{} has no snapshot of a sandbox with the name or id {text:?}; `sidecar snapshot --list` shows what there is, \
         and `snapshot = true` in a profile saves its sandboxes' folders from their next start",
        state_dir.display()
    ))
}

fn choose<'a>(
    catalog: &'a Catalog,
    id: &'a str,
    wanted: Option<&str>,
) -> Result<&'a Snapshot, Usage> {
    let found = match wanted {
        None => catalog.latest(id),
        Some("first") => catalog.of(id).find(|it| it.reason != Reason::Undo),
        Some(wanted) => catalog.of(id).find(|it| it.id == wanted),
    };
    found.ok_or_else(|| {
        let ids: Vec<_> = catalog.of(id).rev().take(10).map(|it| it.id.as_str()).collect();
        Usage(format!("it has no such snapshot; give --snapshot one of {}", ids.join(", ")))
    })
}
