//! `sidecar snapshot`.

use std::io::{Write, stdout};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{bail, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use sidecar_core::model::SnapshotState;
use sidecar_core::model::text::{bytes, counted, number, printable};
use sidecar_snapshot::{Reason, Snapshot};

use super::listing::snapshot_json;
use super::lookup::no_snapshot;
use crate::api::control::{Absent, OTHER_VERSION, Reply, Request};
use crate::cli::common::warn;
use crate::cli::control::ask;
use crate::cli::{Common, Exit, Usage, table};
use crate::sandbox::Hierarchy;
use crate::snapshot::{Catalog, cgroup_of, record_of, state_dirs, worker};

#[derive(clap::Args)]
#[command(after_help = "Exits with 1 if the snapshot is partial, or has failed.")]
pub struct Args {
    /// A name, or the start of an id
    #[arg(required_unless_present_any = ["list", "work"])]
    sandbox: Option<String>,
    /// List the snapshots of sandboxes of that name, or of all
    #[arg(long, conflicts_with = "delete")]
    list: bool,
    /// Delete all the snapshots of that sandbox, which must have ended
    #[arg(long)]
    delete: bool,
    /// Be a daemon's worker
    #[arg(long, hide = true)]
    work: bool,
}

pub fn run(args: Args, common: &Common) -> anyhow::Result<Exit> {
    match args.sandbox.as_deref() {
        _ if args.work => worker::serve().map(|()| Exit::DONE),
        Some(sandbox) if args.delete => delete(sandbox, common),
        Some(sandbox) if !args.list => take(sandbox, common),
        sandbox => list(sandbox, common),
    }
}

/// Asks the daemon, and then each run, since any of them may watch `sandbox`.
fn ask_for_snapshot(sandbox: &str, state_dir: &Path) -> anyhow::Result<Reply> {
    let ask = |folder: &Path| ask(folder, Request::Snapshot(sandbox.into()));
    let is_elsewhere = |reply: &anyhow::Result<Reply>| {
        reply.as_ref().is_err_and(|error| error.is::<Usage>() || error.is::<Absent>())
    };
    let first = ask(state_dir);
    let others =
        state_dirs(state_dir).into_iter().filter(|it| is_elsewhere(&first) && it != state_dir);
    let other = others.map(|folder| ask(&folder)).find(|reply| !is_elsewhere(reply));
    other.unwrap_or(first)
}

fn take(sandbox: &str, common: &Common) -> anyhow::Result<Exit> {
    let Reply::Saved(record) = ask_for_snapshot(sandbox, &common.state_dir)? else {
        bail!(OTHER_VERSION)
    };
    let id = record.id.as_ref().map(|id| format!(" {id}")).unwrap_or_default();
    let line = match common.json {
        true => json!(record).to_string(),
        false => printable(&format!("The snapshot{id} of {sandbox} {}.", record.describe())).into(),
    };
    writeln!(stdout(), "{line}")?;
    Ok(if record.state == SnapshotState::Complete { Exit::DONE } else { Exit::FAILED })
}

fn list(sandbox: Option<&str>, common: &Common) -> anyhow::Result<Exit> {
    let catalog = Catalog::open(&common.state_dir)?;
    catalog.iter().flat_map(|it| &it.damage).for_each(|damage| warn(damage));
    let is_wanted = |it: &&Snapshot| {
        sandbox.is_none_or(|text| it.owner.name == text || it.owner.id.starts_with(text))
    };
    let all: Vec<_> = catalog.iter().flat_map(|it| &it.all).filter(is_wanted).collect();
    let (size, mut out) = (catalog.as_ref().map_or(Ok(0), |it| it.store.size())?, stdout().lock());
    if common.json {
        let snapshots: Value = all.into_iter().map(snapshot_json).collect();
        writeln!(out, "{}", json!({ "snapshots": snapshots, "store_bytes": size }))?;
    } else if all.is_empty() {
        writeln!(out, "There is no snapshot.")?;
    } else {
        let head =
            ["SNAPSHOT", "SANDBOX", "ID", "TAKEN", "FOR", "STATE", "FILES", "SIZE", "FOLDERS"];
        table::write(&mut out, head, all.into_iter().map(row))?;
        writeln!(out, "\nThe store takes {}.", bytes(size as f64))?;
    }
    Ok(Exit::DONE)
}

fn row(snapshot: &Snapshot) -> [String; 9] {
    let time = Timestamp::try_from(snapshot.time)
        .unwrap_or_default()
        .to_zoned_datetime(TimeZone::system());
    let record = record_of(snapshot, None);
    let reason = match snapshot.reason {
        Reason::Start => "start",
        Reason::Found => "late start",
        Reason::Request => "request",
        Reason::Undo => "undo",
    };
    [
        snapshot.id.clone(),
        snapshot.owner.name.clone(),
        format!("{:.12}", snapshot.owner.id),
        time.strftime("%Y-%m-%d %H:%M:%S").to_string(),
        reason.into(),
        record.state.to_string(),
        number(record.files as f64),
        bytes(record.bytes as f64),
        record.folders.join(", "),
    ]
}

fn delete(sandbox: &str, common: &Common) -> anyhow::Result<Exit> {
    let none = || no_snapshot(sandbox, &common.state_dir);
    let (catalog, hierarchy) =
        (Catalog::open(&common.state_dir)?.ok_or_else(none)?, Hierarchy::find()?);
    let id = catalog.identify(sandbox).map_err(Usage)?.ok_or_else(none)?;
    let has_processes = |it: &Snapshot| cgroup_of(it, &hierarchy).is_some_and(|it| it.populated());
    ensure!(!catalog.of(id).any(has_processes), "{sandbox} has not ended; stop it first");
    let is_others = |snapshot: &Snapshot| snapshot.owner.id != id;
    let pruned = catalog.store.prune(u64::MAX, Duration::ZERO, 0, SystemTime::now(), is_others)?;
    let line = match common.json {
        true => json!({ "deleted": pruned.dropped.len(), "freed": pruned.freed }).to_string(),
        false => {
            format!(
                "Deleted {}, and freed {}.",
                counted(pruned.dropped.len() as u64, "snapshot", "snapshots"),
                bytes(pruned.freed as f64)
            )
        }
    };
    writeln!(stdout(), "{line}")?;
    Ok(Exit::DONE)
}
