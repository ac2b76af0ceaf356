//! `sidecar pause`, `resume`, `kill` and `reload`.

use std::io::Write;

use anyhow::{anyhow, bail};
use serde_json::json;

use super::common::warn;
use super::{Common, Exit, Usage};
use crate::breaker::Position;
use crate::config::units::Span;
use crate::daemon::Status;
use crate::daemon::control::{self, Reply, Request};
use crate::model::text::printable;
use crate::model::{Action, Outcome, SandboxRef, Signal};
use crate::pipeline::Pardon;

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

fn ask(common: &Common, request: Request) -> anyhow::Result<Reply> {
    match control::ask(&common.state_dir, request)? {
        Reply::Invalid(why) => Err(Usage(why).into()),
        Reply::Refused(why) => Err(anyhow!(why)),
        reply => Ok(reply),
    }
}

const OTHER_VERSION: &str =
    "the daemon gave the answer to another question; it may be of another version";

pub fn status(common: &Common) -> anyhow::Result<Status> {
    let Reply::Status(status) = ask(common, Request::Status)? else { bail!(OTHER_VERSION) };
    Ok(*status)
}

pub fn act(
    action: Action,
    Target { sandbox, reason }: Target,
    common: &Common,
) -> anyhow::Result<Exit> {
    send(
        common,
        &sandbox,
        Request::Act { action, sandbox: sandbox.clone(), reason, pardon: Pardon::default() },
    )
}

fn send(common: &Common, name: &str, request: Request) -> anyhow::Result<Exit> {
    let Reply::Acted(response) = ask(common, request)? else { bail!(OTHER_VERSION) };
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
    let pardon = Pardon { accept: args.accept, mute: args.mute.map(|span| span.0) };
    let request = |sandbox| Request::Act {
        action: Action::Resume,
        sandbox,
        reason: args.reason.clone(),
        pardon,
    };
    if args.accept {
        warn_of_unlearnable(common, args.sandbox.as_deref())?;
    }
    if let Some(sandbox) = &args.sandbox {
        return send(common, sandbox, request(sandbox.clone()));
    }
    let mut open = status(common)?.sandboxes;
    open.retain(|one| one.breaker == Position::Open);
    if open.is_empty() && !common.json {
        writeln!(std::io::stdout(), "No sandbox is contained.")?;
    }
    let resume_one = |exit, one: crate::pipeline::SandboxStatus| match send(
        common,
        &one.sandbox.name,
        request(one.sandbox.id),
    ) {
        Ok(Exit::DONE) => exit,
        result => {
            result.err().inspect(|error| warn(&error.to_string()));
            Exit::FAILED
        }
    };
    Ok(open.into_iter().fold(Exit::DONE, resume_one))
}

/// A baseline can accept rates and destinations, and has no say over rules and limits.
fn warn_of_unlearnable(common: &Common, only: Option<&str>) -> anyhow::Result<()> {
    for one in status(common)?.sandboxes {
        let SandboxRef { id, name, .. } = &one.sandbox;
        let is_learned =
            |cause: &String| cause.parse::<Signal>().is_ok() || cause == "credential-exfiltration";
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
    let Reply::Reloaded(warnings) = ask(common, Request::Reload)? else { bail!(OTHER_VERSION) };
    if common.json {
        writeln!(std::io::stdout(), "{}", json!({ "outcome": "done", "warnings": warnings }))?;
    } else {
        warnings.iter().for_each(|warning| warn(warning));
        writeln!(std::io::stdout(), "reloaded the config")?;
    }
    Ok(Exit::DONE)
}
