//! The sandbox, the snapshot and the paths that `diff` and `undo` are about.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use serde_json::{Value, json};
use sidecar_core::model::text::span;
use sidecar_core::model::{RunState, SandboxRef};
use sidecar_snapshot::{Diff, Host, Mount, Reason, Snapshot};

use super::daemons::Daemons;
use super::lookup::{readable, settled};
use super::paths;
use crate::cli::common::warn;
use crate::cli::{Common, Usage};
use crate::output::journal::read::{Authors, Filter, Record, Which};
use crate::sandbox::Hierarchy;
use crate::snapshot::{Catalog, cgroup_of, host_of, path_text, record_of, state_dirs};

/// The most other sandboxes that a warning names.
const MAX_NAMED: usize = 10;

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
    /// Each path as it was given, and those that it stands for.
    asked: Vec<(PathBuf, Vec<PathBuf>)>,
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
        let find = |given: PathBuf| {
            paths::on_host(&given, &snapshot.mounts, &current).map(|found| (given, found))
        };
        let asked: Vec<_> = target.paths.into_iter().map(find).collect::<Result<_, _>>()?;
        let paths = asked.iter().flat_map(|(_, found)| found.clone()).collect();
        let logged = state_dirs(&common.state_dir).into_iter().find_map(|folder| {
            let sandbox = records(&folder, &id).next()?.sandbox?;
            Some((folder, sandbox))
        });
        let unlogged = || SandboxRef { id: id.clone(), ..SandboxRef::default() };
        let (log_dir, sandbox) = logged.unwrap_or_else(|| (common.state_dir.clone(), unlogged()));
        let sandbox = SandboxRef { name: snapshot.owner.name.clone(), ..sandbox };
        let host = host_of(&snapshot.mounts);
        let subject = Self { catalog, snapshot, sandbox, host, paths, asked, hierarchy, log_dir };
        let record = record_of(&subject.snapshot, None);
        if !record.is_sound() {
            warn(&format!("the snapshot {}", record.describe()));
        }
        subject.warn_of_neighbours()?;
        subject.mark_unseen_stop(&daemons)?;
        Ok(subject)
    }

    /// Names the other sandboxes that worked in its folders while it ran. Their changes pass for its own.
    fn warn_of_neighbours(&self) -> anyhow::Result<()> {
        let (store, own) = (&self.catalog.store, &self.snapshot);
        let (until, mut names) = (store.stopped_at(&own.owner.id)?, BTreeSet::new());
        for other in &self.catalog.all {
            let is_shared =
                |its: &Mount| own.mounts.iter().any(|it| paths::overlap(&it.host, &its.host));
            if other.owner.id != own.owner.id
                && other.reason != Reason::Undo
                && other.mounts.iter().any(is_shared)
                && until.is_none_or(|until| other.time < until)
                && store.stopped_at(&other.owner.id)?.is_none_or(|stop| stop > own.time)
            {
                names.insert(other.owner.name.as_str());
            }
        }
        if !names.is_empty() {
            let names = Vec::from_iter(names.into_iter().take(MAX_NAMED)).join(", ");
            warn(&format!(
                "what {names} changed in the same folders meanwhile counts as {}'s",
                self.sandbox.name
            ));
        }
        Ok(())
    }

    /// Fails for a path that was asked for, and is neither in the snapshot nor there now.
    pub fn check_paths(&self, diff: &Diff) -> Result<(), Usage> {
        match self.asked.iter().find(|(_, paths)| !paths.iter().any(|path| diff.knows(path))) {
            Some((given, _)) => {
                Err(Usage(format!("{} is neither in the snapshot nor there now", path_text(given))))
            }
            None => Ok(()),
        }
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
            Reason::Found => "from when it was found running",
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
    readable(state_dir, Filter { sandbox: Some(Which::Id(id.into())), ..Filter::default() })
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
