//! Finds the command that a finding is about.

use std::time::Duration;

use crate::breaker::TrippedCommand;
use crate::commands::{Blamed, Commands, line};
use crate::config::{Limit, Measure};
use crate::detect::budget::Guard;
use crate::model::{Cause, FileOp, Finding, Moment, Signal};

/// Programs whose whole job is to destroy files. A rule can stop one before it has begun.
const DESTROYERS: [&str; 4] = ["rm", "rmdir", "shred", "truncate"];

/// The command that is to blame for `finding`, if one is, and it is still there.
pub fn blame(finding: &Finding, commands: &Commands, now: Moment) -> Option<Blamed> {
    let process = finding.evidence.process.as_ref();
    let by_process = process.and_then(|process| commands.of_process(process.pid, now));
    by_process.or_else(|| match &finding.cause {
        Cause::Signal { signal: Signal::Deletes, .. } => commands.destroying(now),
        Cause::Signal { .. } => {
            // The departure's first second may have begun before the command did.
            let span = Duration::try_from_secs_f64(finding.seconds / 2.0).unwrap_or_default();
            commands.only_running(span, now)
        }
        Cause::Rule { rule } if is_about_the_present(rule) => {
            commands.only_running(Duration::ZERO, now)
        }
        Cause::Rule { .. } => None,
    })
}

/// Whether `rule` is a guard, or a limit on what is in use now. All of a sandbox's commands add to a total.
fn is_about_the_present(rule: &str) -> bool {
    let measure = Limit::named(rule).map(|limit| limit.row().measure);
    matches!(measure, Some(Measure::Memory | Measure::Tasks | Measure::Bandwidth))
        || rule.parse::<Guard>().is_ok()
}

/// What a breaker that `finding` trips keeps of its command.
pub fn tripped_command(finding: &Finding, blamed: Option<&Blamed>) -> Option<TrippedCommand> {
    let (evidence, record) = (&finding.evidence, finding.evidence.command.as_ref()?);
    let destroys = |op| !matches!(op, FileOp::Create | FileOp::MakeFolder | FileOp::LinkFrom);
    let is_destroyer = |argv: &[String]| DESTROYERS.contains(&line::name_and_arguments(argv).0);
    let destructive = evidence.change.is_some_and(destroys)
        || evidence.process.as_ref().is_some_and(|process| is_destroyer(&process.argv))
        || blamed.is_some_and(|blamed| blamed.was_destroying);
    let mut pids: Vec<u32> =
        evidence.process.iter().chain([&record.process]).map(|it| it.pid).collect();
    pids.dedup();
    Some(TrippedCommand { line: record.line.clone(), pids, destructive })
}
