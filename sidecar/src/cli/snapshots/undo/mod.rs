//! `sidecar undo`.

mod guard;
mod screen;

use std::collections::BTreeSet;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use sidecar_core::config::Config;
use sidecar_core::model::text::abridged;
use sidecar_core::model::{Phase, UndoRecord};
use sidecar_snapshot::{Action, Limits, Named, Options, Outcome, Plan, Snapshot, Why};

use super::daemons::log_undo;
use super::subject::{Subject, Target};
use super::writers::Found;
use crate::api::control::caller;
use crate::cli::common::warn;
use crate::cli::{Common, Exit};
use crate::snapshot::{self, path_text};

/// The most paths in a record, and the most characters of each.
const MAX_LOGGED: usize = 16;
const MAX_CHARS: usize = 300;

#[derive(clap::Args)]
#[command(after_help = "Exits with 1 if it was refused, or if a file could not be put back.")]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Only show the whole plan
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Also undo what someone else changed after the sandbox ended or was paused
    #[arg(long)]
    include_later: bool,
    #[command(flatten)]
    guard: guard::Guard,
    /// Also replace and remove what there is no room to save first, which cannot then be brought back
    #[arg(long)]
    without_saving: bool,
}

pub fn run(args: Args, common: &Common) -> anyhow::Result<Exit> {
    let limits = limits(&common.load_config()?, &common.state_dir);
    let subject = Subject::find(args.target, common)?;
    match args.guard.check(&subject, common) {
        Err(why) if args.dry_run => warn(&format!("it would be refused: {why:#}")),
        checked => drop(checked?),
    }
    let options =
        Options { include_later: args.include_later, without_saving: args.without_saving };
    let plan =
        subject.catalog.store.plan(&subject.snapshot, &subject.host, &subject.paths, options)?;
    subject.check_paths(plan.diff())?;
    let mut json = common.json.then(|| screen::plan_json(&subject, &plan));
    if !common.json {
        screen::show_plan(&subject, &plan, args.dry_run, options)?;
    }
    let was_not_saved =
        |left: Named| !matches!(left.why, Why::Later | Why::HoldsKept | Why::OtherMount);
    let mut is_whole = plan.diff().refused.is_empty() && !screen::left(&plan).any(was_not_saved);
    if !args.dry_run && plan.is_empty() {
        args.guard.enforce(&subject, common)?;
    } else if !args.dry_run {
        if !args.yes {
            screen::confirm()?;
        }
        let paused = args.guard.enforce(&subject, common)?;
        let outcome = apply(&subject, plan, &limits, &paused, &common.state_dir)?;
        is_whole &= outcome.failed.count == 0;
        match &mut json {
            Some(json) => json["outcome"] = screen::outcome_json(&outcome),
            None => screen::show_outcome(&subject, &outcome)?,
        }
    }
    json.iter().try_for_each(|json| writeln!(stdout(), "{json}"))?;
    Ok(if is_whole || args.dry_run { Exit::DONE } else { Exit::FAILED })
}

/// What an undo may save of what it replaces. Only the log's room bounds that: pruning brings the store down again.
pub fn limits(config: &Config, state_dir: &Path) -> Limits {
    let home = snapshot::home(state_dir);
    Limits {
        max_size: u64::MAX,
        max_file_size: None,
        max_files: u64::MAX,
        max_store: u64::MAX,
        keep_free: snapshot::room_for_log(home, config.log.room()),
        exclude: Vec::new(),
        hide: vec![home.into()],
    }
}

/// Carries out `plan`, between two records in each log that it concerns.
fn apply(
    subject: &Subject,
    plan: Plan,
    limits: &Limits,
    paused: &[Found],
    state_dir: &Path,
) -> anyhow::Result<Outcome> {
    let mut logs = BTreeSet::from([subject.log_dir.as_path(), snapshot::home(state_dir)]);
    logs.extend(paused.iter().filter_map(|(state_dir, _)| state_dir.as_deref()));
    let log = |record: &UndoRecord| {
        let paused = paused.iter().filter(|_| record.event == Phase::Started);
        for state_dir in &logs {
            let ids = paused.clone().map(|(_, writer)| writer.id.clone()).collect();
            // The files matter more than the record, and a full disk may be why they are being put back.
            if let Err(why) = log_undo(state_dir, &subject.sandbox, record, ids) {
                warn(&format!("the undo cannot be logged: {why:#}"));
            }
        }
    };
    let planned = planned(&subject.snapshot, &subject.paths, &plan, caller());
    log(&planned);
    let outcome = plan.apply(limits, screen::progress_bar());
    log(&ended(planned, &outcome));
    outcome.map_err(|error| match error {
        sidecar_snapshot::Error::NoRoom { .. } => anyhow::anyhow!(
            "nothing was changed, as what the undo replaces cannot be saved first: {error}, or add --without-saving"
        ),
        error => error.into(),
    })
}

/// The record of an undo that `by` is about to carry out.
pub fn planned(snapshot: &Snapshot, paths: &[PathBuf], plan: &Plan, by: String) -> UndoRecord {
    let all = snapshot.mounts.iter().map(|mount| &mount.host).filter(|_| paths.is_empty());
    let paths = paths.iter().chain(all).take(MAX_LOGGED);
    let removed = plan.steps().filter(|step| step.action == Action::Remove).count() as u64;
    UndoRecord {
        event: Phase::Started,
        snapshot: snapshot.id.clone(),
        by,
        paths: paths.map(|path| abridged(&path_text(path), MAX_CHARS).into()).collect(),
        restored: plan.steps().count() as u64 - removed,
        removed,
        left: screen::left(plan).count() as u64,
        failed: 0,
        saved: None,
        error: None,
    }
}

/// The record of how the `planned` undo ended.
pub fn ended(planned: UndoRecord, outcome: &sidecar_snapshot::Result<Outcome>) -> UndoRecord {
    let nothing = UndoRecord { event: Phase::Ended, restored: 0, removed: 0, ..planned };
    match outcome {
        Ok(Outcome { saved, restored, removed, failed, .. }) => UndoRecord {
            restored: *restored,
            removed: *removed,
            failed: failed.count,
            saved: saved.as_ref().map(|saved| saved.id.clone()),
            ..nothing
        },
        Err(error) => UndoRecord {
            error: Some(abridged(&error.to_string(), 2 * MAX_CHARS).into()),
            ..nothing
        },
    }
}
