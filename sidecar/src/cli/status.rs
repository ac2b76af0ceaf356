//! `sidecar status`.

use std::io::{self, Write};
use std::time::Duration;

use sidecar_core::model::text::{self, printable};
use sidecar_core::model::{Level, RunState, Signal};
use sidecar_core::pipeline::{BaselineStatus, SandboxStatus, Shortfall};

use super::control::{problems, status};
use super::{Common, Exit, Usage, spend, table};
use crate::api::Status;
use crate::output::commands;

#[derive(clap::Args)]
pub struct Args {
    /// Show this one in full: a name, or the start of an id
    sandbox: Option<String>,
    /// Only say whether the daemon is ready, and exit 1 if it is not
    #[arg(long, conflicts_with = "sandbox")]
    ready: bool,
}

pub fn run(args: Args, common: &Common) -> anyhow::Result<Exit> {
    if args.ready {
        return report_readiness(common);
    }
    let mut status = status(&common.state_dir)?;
    if let Some(wanted) = &args.sandbox {
        let is_name = status.sandboxes.iter().any(|one| one.sandbox.name == *wanted);
        status.sandboxes.retain(|one| {
            if is_name { one.sandbox.name == *wanted } else { one.sandbox.id.starts_with(wanted) }
        });
        let mut unmatched = status.unmatched.iter();
        if status.sandboxes.is_empty()
            && let Some(one) =
                unmatched.find(|one| one.name == *wanted || one.id.starts_with(wanted))
        {
            let (name, image) = (printable(&one.name), printable(&one.image));
            let why =
                format!("{name} is not watched, as no profile matches it; its image is {image}");
            return Err(Usage(why).into());
        }
        if status.sandboxes.is_empty() {
            return Err(Usage(format!(
                "no watched sandbox has the name or id {wanted:?}; `sidecar status` lists them"
            ))
            .into());
        }
    }
    let mut out = io::stdout().lock();
    if common.json {
        writeln!(out, "{}", serde_json::to_string(&status)?)?;
    } else {
        write_summary(&mut out, &status)?;
        match args.sandbox {
            Some(_) => {
                for sandbox in &status.sandboxes {
                    if let Some(snapshot) = sandbox.snapshot.as_ref().filter(|it| it.is_sound()) {
                        writeln!(out, "\nIts snapshot {}.", printable(&snapshot.describe()))?;
                    }
                    write_commands(&mut out, sandbox)?;
                    write_signals(&mut out, sandbox)?;
                }
            }
            None => {
                write_shortfall_hint(&mut out, &status)?;
                write_unmatched(&mut out, &status)?;
                write_baselines(&mut out, &status.baselines)?;
            }
        }
    }
    Ok(Exit::DONE)
}

fn report_readiness(common: &Common) -> anyhow::Result<Exit> {
    let problems = problems(&common.state_dir)?;
    let line = match (common.json, problems.is_empty()) {
        (true, ready) => serde_json::json!({ "ready": ready, "problems": problems }).to_string(),
        (false, true) => "ready".into(),
        (false, false) => format!("not ready: {}", printable(&problems.join("; "))),
    };
    writeln!(io::stdout(), "{line}")?;
    Ok(if problems.is_empty() { Exit::DONE } else { Exit::FAILED })
}

fn write_summary(out: &mut impl Write, status: &Status) -> io::Result<()> {
    let health = if status.ready { "ready" } else { "NOT READY" };
    let engine = status
        .engine
        .as_ref()
        .map_or(String::new(), |engine| format!(", with {}", printable(engine)));
    writeln!(
        out,
        "sidecar {} is {health}, on the {} tier{}{engine}",
        status.version,
        status.tier,
        if status.dry_run { ", as a dry run" } else { "" }
    )?;
    status.gateway.iter().try_for_each(|gateway| writeln!(out, "  {}", gateway.describe()))?;
    status.problems.iter().try_for_each(|problem| writeln!(out, "  {}", printable(problem)))?;
    status.unwatched.iter().try_for_each(|one| {
        writeln!(out, "  unwatched: {}: {}", printable(&one.name), printable(&one.reason))
    })?;
    status.warnings.iter().try_for_each(|one| writeln!(out, "  warning: {}", printable(one)))?;
    let mut troubles = status.sinks.iter().filter_map(|sink| sink.trouble());
    troubles.try_for_each(|trouble| writeln!(out, "  {}", printable(&trouble)))?;
    writeln!(out)?;
    if status.sandboxes.is_empty() {
        return writeln!(out, "No sandbox is being watched.");
    }
    let row = |one: &SandboxStatus| {
        let value = |signal, show: fn(f64) -> String| {
            one.signals.get(&signal).map_or("-".into(), |signal| show(signal.value))
        };
        let alerts = |level| one.alerts.get(&level).copied().unwrap_or(0).to_string();
        [
            one.sandbox.name.clone(),
            format!("{:.12}", one.sandbox.id),
            one.sandbox.profile.clone(),
            one.state.to_string(),
            one.breaker.to_string(),
            one.baseline.as_ref().map_or("-".into(), BaselineStatus::warmth),
            value(Signal::Syscalls, text::number),
            value(Signal::Cpu, |cores| format!("{:.0}%", cores * 100.0)),
            value(Signal::Memory, text::bytes),
            value(Signal::Tasks, text::number),
            alerts(Level::Warning),
            alerts(Level::Critical),
        ]
    };
    let head = [
        "SANDBOX",
        "ID",
        "PROFILE",
        "STATE",
        "BREAKER",
        "BASELINE",
        "SYSCALLS/S",
        "CPU",
        "MEMORY",
        "TASKS",
        "WARN",
        "CRIT",
    ];
    table::write(out, head, status.sandboxes.iter().map(row))?;
    spend::write(out, &status.sandboxes)?;
    for one in &status.sandboxes {
        let name = printable(&one.sandbox.name);
        if let Some(repeating) = &one.repeating {
            writeln!(out, "\n{name} has run {}.", printable(&commands::repetition(repeating)))?;
        }
        if let Some(snapshot) = one.snapshot.as_ref().filter(|snapshot| !snapshot.is_sound()) {
            writeln!(out, "\nThe snapshot of {name} {}.", printable(&snapshot.describe()))?;
        }
        let Some(reason) = &one.reason else { continue };
        writeln!(out, "\nThe breaker of {name} is open: {}.", printable(reason))?;
        if let Some(command) = &one.command {
            writeln!(out, "The command that tripped it: {}", printable(&command.line))?;
        }
        if one.coverage.is_empty() && one.state != RunState::Stopped {
            writeln!(out, "No profile matches it now, so it would run unwatched.")?;
        }
        if one.command.as_ref().is_some_and(|command| command.destructive) {
            writeln!(out, "That command was deleting or overwriting files.")?;
            writeln!(out, "To free it without the command: sidecar resume {name} --end-command")?;
            writeln!(out, "To let the command go on: sidecar resume {name} --continue")?;
            if one.snapshot.as_ref().is_some_and(|snapshot| snapshot.id.is_some()) {
                writeln!(out, "To put its files back first: sidecar undo {name} --end-command")?;
            }
        } else {
            writeln!(out, "To free it: sidecar resume {name}")?;
        }
    }
    Ok(())
}

fn write_shortfall_hint(out: &mut impl Write, status: &Status) -> io::Result<()> {
    let mut partial = status.sandboxes.iter().filter(|one| !one.shortfalls.is_empty());
    if let Some(first) = partial.next() {
        let (name, more) = (printable(&first.sandbox.name), partial.count());
        let more = if more == 0 { String::new() } else { format!(" and {more} more") };
        writeln!(
            out,
            "\nSome rules cannot apply or cannot deny in {name}{more}; `sidecar status {name}` lists them."
        )?;
    }
    Ok(())
}

fn write_unmatched(out: &mut impl Write, status: &Status) -> io::Result<()> {
    if status.unmatched.is_empty() {
        return Ok(());
    }
    writeln!(out, "\nNo profile matches these running containers, so they are left alone:")?;
    let rows = status.unmatched.iter();
    let rows = rows.map(|one| [one.name.clone(), format!("{:.12}", one.id), one.image.clone()]);
    table::write(out, ["CONTAINER", "ID", "IMAGE"], rows)
}

fn write_baselines(out: &mut impl Write, baselines: &[BaselineStatus]) -> io::Result<()> {
    if baselines.is_empty() {
        return Ok(());
    }
    let span = |seconds| text::span(Duration::from_secs(seconds as u64));
    let row = |one: &BaselineStatus| {
        [one.profile.clone(), one.image.clone(), one.warmth(), span(one.learned), span(one.warmup)]
    };
    writeln!(out)?;
    table::write(
        out,
        ["PROFILE", "IMAGE", "BASELINE", "LEARNED", "WARM-UP"],
        baselines.iter().map(row),
    )
}

fn write_commands(out: &mut impl Write, sandbox: &SandboxStatus) -> io::Result<()> {
    if sandbox.commands.latest.is_empty() {
        return Ok(());
    }
    let (name, totals) = (printable(&sandbox.sandbox.name), commands::totals(&sandbox.commands));
    writeln!(out, "\nThe latest commands of {name} ({totals}):")?;
    let mut sentences = sandbox.commands.latest.iter().map(commands::sentence);
    sentences.try_for_each(|sentence| writeln!(out, "  {}", printable(&sentence)))
}

fn write_signals(out: &mut impl Write, sandbox: &SandboxStatus) -> io::Result<()> {
    if sandbox.coverage.is_empty() {
        return Ok(());
    }
    writeln!(out, "\nIn {}:", printable(&sandbox.sandbox.name))?;
    for clause in sandbox.coverage.describe() {
        writeln!(out, "  {}", printable(&clause))?;
    }
    for (kind, words) in
        [(Shortfall::CannotApply, "cannot apply"), (Shortfall::CannotDeny, "cannot deny")]
    {
        let rules = sandbox.shortfalls.iter().filter(|&(_, &shortfall)| shortfall == kind);
        let rules: Vec<&str> = rules.map(|(rule, _)| rule.as_str()).collect();
        if !rules.is_empty() {
            writeln!(out, "Rules that {words} there: {}", printable(&rules.join(", ")))?;
        }
    }
    writeln!(out)?;
    let show = |value: Option<f64>| value.map_or("-".into(), text::number);
    let rows = sandbox.signals.iter().map(|(name, signal)| {
        let total = sandbox.totals.get(name.name()).and_then(serde_json::Number::as_f64);
        [
            name.to_string(),
            show(Some(signal.value)),
            show(signal.expected),
            show(signal.high),
            show(signal.score),
            show(total),
        ]
    });
    table::write(out, ["SIGNAL", "NOW", "USUAL", "USUAL MAX", "SCORE", "TOTAL OR PEAK"], rows)
}
