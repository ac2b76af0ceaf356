//! `sidecar pause`, `resume`, `kill` and `reload`, and the questions that other commands ask the daemon.

use std::io::Write;
use std::path::Path;

use anyhow::{anyhow, bail};
use serde_json::json;
use sidecar_core::breaker::Position;
use sidecar_core::config::units::Span;
use sidecar_core::model::text::printable;
use sidecar_core::model::{Action, Outcome, ResponseRecord, SandboxRef, Signal};
use sidecar_core::pipeline::{CommandChoice, ResumeOptions};

use super::common::warn;
use super::{Common, Exit, Usage};
use crate::api::Status;
use crate::api::control::{self, OTHER_VERSION, Reply, Request};

#[derive(clap::Args)]
pub struct Target {
    /// A name, or the start of an id
    sandbox: String,
    /// Why, for the log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(clap::Args)]
pub struct Resume {
    /// A name, or the start of an id
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    sandbox: Option<String>,
    /// Resume every contained sandbox
    #[arg(long)]
    all: bool,
    /// End the command that tripped it first
    #[arg(long, conflicts_with = "continue_command")]
    end_command: bool,
    /// Let that command go on, even if it was deleting or overwriting files
    #[arg(long = "continue")]
    continue_command: bool,
    /// Have the baseline take the behaviour that tripped it as normal
    #[arg(long)]
    accept: bool,
    /// Make the finding that tripped it only `info`, for this much running time
    #[arg(long, value_name = "DURATION")]
    mute: Option<Span>,
    /// Why, for the log
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

pub fn ask(state_dir: &Path, request: Request) -> anyhow::Result<Reply> {
    match control::ask(state_dir, request)? {
        Reply::Invalid(why) => Err(Usage(why).into()),
        Reply::Refused(why) => Err(anyhow!(why)),
        reply => Ok(reply),
    }
}

/// What keeps the daemon from being ready.
pub fn problems(state_dir: &Path) -> anyhow::Result<Vec<String>> {
    let Reply::Health(problems) = ask(state_dir, Request::Health)? else { bail!(OTHER_VERSION) };
    Ok(problems)
}

pub fn status(state_dir: &Path) -> anyhow::Result<Status> {
    let Reply::Status(status) = ask(state_dir, Request::Status)? else { bail!(OTHER_VERSION) };
    Ok(*status)
}

pub fn ask_to_act(state_dir: &Path, request: Request) -> anyhow::Result<ResponseRecord> {
    let Reply::Acted(response) = ask(state_dir, request)? else { bail!(OTHER_VERSION) };
    Ok(response)
}

pub fn act(
    action: Action,
    Target { sandbox, reason }: Target,
    common: &Common,
) -> anyhow::Result<Exit> {
    let options = ResumeOptions::default();
    send(common, &sandbox, Request::Act { action, sandbox: sandbox.clone(), reason, options })
}

fn send(common: &Common, name: &str, request: Request) -> anyhow::Result<Exit> {
    let response = ask_to_act(&common.state_dir, request)?;
    let failed = response.outcome == Outcome::Failed;
    if common.json {
        let mut json = json!(response);
        json["sandbox"] = name.into();
        writeln!(std::io::stdout(), "{json}")?;
    } else if failed {
        bail!(response.describe(name));
    } else {
        writeln!(std::io::stdout(), "{}", printable(&response.describe(name)))?;
    }
    Ok(if failed { Exit::FAILED } else { Exit::DONE })
}

pub fn resume(args: Resume, common: &Common) -> anyhow::Result<Exit> {
    let command = match (args.end_command, args.continue_command) {
        (true, _) => Some(CommandChoice::End),
        (_, true) => Some(CommandChoice::Continue),
        _ => None,
    };
    let options =
        ResumeOptions { accept: args.accept, mute: args.mute.map(|span| span.0), command };
    let request = |sandbox| Request::Act {
        action: Action::Resume,
        sandbox,
        reason: args.reason.clone(),
        options,
    };
    if args.accept {
        warn_of_unlearnable(common, args.sandbox.as_deref())?;
    }
    if let Some(sandbox) = &args.sandbox {
        return send(common, sandbox, request(sandbox.clone()));
    }
    let mut open = status(&common.state_dir)?.sandboxes;
    open.retain(|one| one.breaker == Position::Open);
    if open.is_empty() && !common.json {
        writeln!(std::io::stdout(), "No sandbox is contained.")?;
    }
    let mut exit = Exit::DONE;
    for one in open {
        let sent = send(common, &one.sandbox.name, request(one.sandbox.id));
        if sent.inspect_err(|error| warn(&error.to_string())).ok() != Some(Exit::DONE) {
            exit = Exit::FAILED;
        }
    }
    Ok(exit)
}

/// A baseline can accept rates, destinations and loops, and has no say over rules and limits.
fn warn_of_unlearnable(common: &Common, only: Option<&str>) -> anyhow::Result<()> {
    for one in status(&common.state_dir)?.sandboxes {
        let SandboxRef { id, name, .. } = &one.sandbox;
        let is_learned = |cause: &String| {
            cause.parse::<Signal>().is_ok()
                || ["credential-exfiltration", "loop"].contains(&cause.as_str())
        };
        if let Some(cause) = one.cause.as_ref().filter(|cause| !is_learned(cause))
            && only.is_none_or(|only| name == only || id.starts_with(only))
        {
            warn(&format!(
                "{name} tripped on {cause}, which --accept does not change; use --mute, or edit the config and reload"
            ));
        }
    }
    Ok(())
}

pub fn reload(common: &Common) -> anyhow::Result<Exit> {
    if let Some(named) = &common.config {
        check_is_daemons(named, status(&common.state_dir)?.config.as_deref())?;
    }
    let Reply::Reloaded(warnings) = ask(&common.state_dir, Request::Reload)? else {
        bail!(OTHER_VERSION)
    };
    if common.json {
        writeln!(std::io::stdout(), "{}", json!({ "outcome": "done", "warnings": warnings }))?;
    } else {
        warnings.iter().for_each(|warning| warn(warning));
        writeln!(std::io::stdout(), "reloaded the config")?;
    }
    Ok(Exit::DONE)
}

/// A daemon reads only the file that it was started with, and whoever names another expects that one to take effect.
fn check_is_daemons(named: &Path, its_own: Option<&Path>) -> Result<(), Usage> {
    let real = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    let (what, fix) = match its_own {
        Some(its_own) if real(its_own) == real(named) => return Ok(()),
        Some(its_own) => {
            (its_own.display().to_string(), "edit that file and reload with no --config, or ")
        }
        None => ("no config".into(), ""),
    };
    Err(Usage(format!(
        "the daemon was started with {what}, and a reload cannot switch it to {}; {fix}restart it with this file",
        named.display()
    )))
}
