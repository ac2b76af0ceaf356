//! What an undo shows: its plan, its question, its progress and its outcome.

use std::io::{self, BufWriter, IsTerminal, Write, stderr, stdin, stdout};

use anyhow::ensure;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};
use sidecar_core::model::text::{bytes, number, paths, printable};
use sidecar_snapshot::{Action, Named, Options, Outcome, Phase, Plan, Progress, Reason, Why};

use crate::cli::snapshots::listing::{named_json, write_change, write_named};
use crate::cli::snapshots::subject::Subject;
use crate::output::journal::read::ChangeRow;

/// How many lines of each kind are shown before the question.
const MAX_LINES: usize = 20;

fn verb(action: Action) -> &'static str {
    if action == Action::Remove { "remove" } else { "restore" }
}

/// What the plan leaves alone, other than on purpose.
pub fn left(plan: &Plan) -> impl Iterator<Item = Named> {
    plan.left().filter(|it| !it.why.is_on_purpose())
}

/// Shows the plan: `whole`, or the first steps of each kind.
pub fn show_plan(subject: &Subject, plan: &Plan, whole: bool, options: Options) -> io::Result<()> {
    let (mut out, authors) = (BufWriter::new(stdout().lock()), subject.authors());
    let (goal, most) = (subject.describe(), if whole { usize::MAX } else { MAX_LINES });
    match plan.is_empty() {
        true => writeln!(out, "There is nothing to undo since {}.", printable(&goal))?,
        false => writeln!(out, "To go back to {}:", printable(&goal))?,
    }
    let write_rest =
        |out: &mut dyn Write, verb: &str, count: usize| match count.saturating_sub(most) {
            0 => Ok(()),
            rest => writeln!(out, "  {verb:8} {} more, which --dry-run lists", number(rest as f64)),
        };
    let (mut counts, mut last_author) = ([0; 2], None);
    for (kind, count) in ["restore", "remove"].into_iter().zip(&mut counts) {
        for step in plan.steps().filter(|step| verb(step.action) == kind) {
            *count += 1;
            if *count <= most {
                let mut row = ChangeRow::new(&step.change, &authors);
                let author = row.command.as_ref().map(|command| command.number);
                row.command
                    .take_if(|_| std::mem::replace(&mut last_author, author) == author && !whole);
                write_change(&mut out, kind, &row)?;
            }
        }
        write_rest(&mut out, kind, *count)?;
    }
    left(plan).take(most).try_for_each(|named| write_named(&mut out, "leave", &named))?;
    write_rest(&mut out, "leave", left(plan).count())?;
    plan.diff().refused.iter().try_for_each(|named| write_named(&mut out, "FAILED", named))?;
    if !plan.is_empty() {
        let (restored, removed) = (paths(counts[0] as u64), number(counts[1] as f64));
        let room = if options.without_saving { ", if there is room" } else { "" };
        let size = bytes(plan.bytes() as f64);
        writeln!(
            out,
            "That restores {restored} ({size}) and removes {removed}. What it replaces is saved first{room}."
        )?;
    }
    if left(plan).any(|named| named.why == Why::Later) {
        writeln!(
            out,
            "What changed after the sandbox stopped is someone else's. --include-later undoes that too."
        )?;
    }
    subject.others().iter().try_for_each(|hint| writeln!(out, "{hint}"))?;
    out.flush()
}

pub fn plan_json(subject: &Subject, plan: &Plan) -> Value {
    let (mut value, authors) = (subject.json(), subject.authors());
    let steps = plan.steps().map(|step| {
        let mut row = json!(ChangeRow::new(&step.change, &authors));
        row["action"] = verb(step.action).into();
        row
    });
    value["plan"] = steps.collect();
    value["left"] =
        left(plan).chain(plan.diff().refused.clone()).map(|it| named_json(&it)).collect();
    value
}

/// Asks whether to go on, and fails if not.
pub fn confirm() -> anyhow::Result<()> {
    if stdin().is_terminal() {
        write!(stderr(), "Go ahead? [y/N] ")?;
    }
    let mut answer = String::new();
    if stdin().read_line(&mut answer)? == 0 {
        anyhow::bail!("nothing was changed, as there is nobody to ask; add --yes");
    }
    ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "nothing was changed");
    Ok(())
}

/// Draws on standard error, if that is a terminal, until it is dropped.
pub fn progress_bar() -> impl FnMut(Progress) {
    let style = ProgressStyle::with_template("{msg:9} {wide_bar} {human_pos}/{human_len}");
    let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
    let (bar, mut shown) = (bar.with_finish(ProgressFinish::AndLeave), None);
    move |Progress { phase, done, total }| {
        if shown.replace(phase) != Some(phase) {
            bar.set_message(match phase {
                Phase::Verifying => "Checking",
                Phase::Saving => "Saving",
                Phase::Restoring => "Restoring",
            });
        }
        bar.set_length(total);
        bar.set_position(done);
    }
}

pub fn show_outcome(subject: &Subject, outcome: &Outcome) -> io::Result<()> {
    let (mut out, Outcome { restored, removed, failed, .. }) = (stdout().lock(), outcome);
    writeln!(out, "Restored {} and removed {}.", paths(*restored), number(*removed as f64))?;
    failed.first.iter().try_for_each(|named| write_named(&mut out, "FAILED", named))?;
    if failed.count > 0 {
        writeln!(out, "{} could not be put back.", paths(failed.count))?;
    }
    if outcome.not_saved > 0 {
        writeln!(
            out,
            "Some were left as they could not be saved first. Make room, or add --without-saving."
        )?;
    }
    let mut earlier = subject.catalog.of(&subject.sandbox.id);
    if earlier.any(|it| it.reason == Reason::Undo && it.time > subject.snapshot.time) {
        writeln!(
            out,
            "What earlier undos replaced is in snapshots of their own: see `sidecar snapshot --list`."
        )?;
    }
    match &outcome.saved {
        Some(saved) => writeln!(
            out,
            "To take this back: sidecar undo {:.12} --snapshot {}",
            subject.sandbox.id, saved.id
        ),
        None => Ok(()),
    }
}

pub fn outcome_json(outcome: &Outcome) -> Value {
    json!({
        "restored": outcome.restored,
        "removed": outcome.removed,
        "failed": outcome.failed.count,
        "failures": outcome.failed.first.iter().map(named_json).collect::<Value>(),
        "saved": outcome.saved.as_ref().map(|saved| &saved.id),
    })
}
