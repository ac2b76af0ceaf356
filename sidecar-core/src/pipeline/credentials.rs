//! Tells a client using its own credential from a general-purpose tool reading one, and alerts on exfiltration.

use std::time::Duration;

use super::{Turn, wording};
use crate::config::Rule;
use crate::model::{
    Cause, Event, Evidence, FilePath, Finding, Level, Moment, Process, Subject, text,
};
use crate::policy::Reader;

/// The name of the finding.
pub const EXFILTRATION: &str = "credential-exfiltration";
/// How long a sending tool is assumed to hold a credential: one that it read, and one that its sibling or parent read.
const HOLD_TIME: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(2));

/// User-space credential tracking, for when the probes do none: in gVisor, and before they have the rules.
#[derive(Default)]
pub struct Credentials {
    last_read: Option<Read>,
    /// The pid last reported for sending a credential.
    last_sender: Option<u32>,
}

struct Read {
    time: Moment,
    file: FilePath,
    process: Process,
    is_critical: bool,
}

impl Turn<'_> {
    /// Notes a successful read that hit `rule`, and returns the level of its alert.
    pub fn level_of_read(&mut self, rule: &Rule, event: &Event) -> Level {
        let (Subject::File { file, .. }, Some(process)) = (&event.subject, &event.process) else {
            return rule.level;
        };
        if !self.sandbox.profile.follows(rule) {
            return rule.level;
        }
        let reader = self.shared.rulebook.reader(event);
        if reader == Reader::Client {
            return if rule.is_default { Level::Info } else { rule.level };
        }
        let is_critical = reader == Reader::Sender || rule.scope != crate::config::Scope::Work;
        let read =
            Read { time: self.now, file: file.clone(), process: process.clone(), is_critical };
        self.sandbox.history.credentials.last_read = Some(read);
        rule.level
    }

    /// Checks an outbound connection that the probes did not evaluate for credential exfiltration.
    pub fn check_sender(&mut self, event: &Event) {
        let (Some(read), Some(sender)) =
            (&self.sandbox.history.credentials.last_read, &event.process)
        else {
            return;
        };
        let age = self.now.since(read.time);
        // A gVisor trace shows no pipes, so commands of the same shell are assumed to be piped together.
        let is_piped = !self.sandbox.coverage.is_in_kernel()
            && (read.process.ppid == sender.ppid || Some(read.process.pid) == sender.ppid)
            && age <= HOLD_TIME.1;
        let has_it = is_piped || read.process.pid == sender.pid && age <= HOLD_TIME.0;
        if has_it && read.time <= self.now && self.shared.rulebook.is_sender(sender) {
            self.exfiltrated(event, read.file.clone(), read.is_critical);
        }
    }

    /// Raises the alert for a general tool that sends the credential in `file` to the destination of `event`.
    pub fn exfiltrated(&mut self, event: &Event, file: FilePath, is_critical: bool) {
        let (Subject::Destination { endpoint, .. }, Some(sender)) =
            (&event.subject, &event.process)
        else {
            return;
        };
        let is_told =
            self.sandbox.history.credentials.last_sender.replace(sender.pid) == Some(sender.pid);
        if is_told || !self.sandbox.profile.default_rules {
            return;
        }
        let finding = Finding {
            level: if is_critical { Level::Critical } else { Level::Warning },
            cause: Cause::rule(EXFILTRATION),
            seen: format!(
                "handed {} to {}, for {endpoint}",
                wording::path(&file),
                text::abridged(&sender.exe, wording::MAX_QUOTED_CHARS)
            ),
            expected: "expected a credential to be used by its own client, and never sent by a general tool"
                .into(),
            evidence: Evidence { file: Some(file), ..wording::evidence(event) },
        };
        self.raise_repeatable(finding, 1);
    }
}
