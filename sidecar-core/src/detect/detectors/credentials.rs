//! Finds a general-purpose tool that sends a credential.
//!
//! The probes follow credentials themselves. This follows them in the events that the probes did not evaluate: those
//! from a guest kernel's trace, and those from before the probes had the rules.

use std::time::Duration;

use crate::config::Scope;
use crate::detect::detector::{Context, Detector};
use crate::detect::input::{Hit, Input};
use crate::model::{
    Enforcement, Event, Evidence, FilePath, Finding, HostTraffic, Level, Moment, Process, Subject,
    text,
};
use crate::policy::CredentialReader;
use crate::wording;

/// The name of the finding.
pub const EXFILTRATION: &str = "credential-exfiltration";
/// How long a sending tool is assumed to hold a credential that it read.
const OWN_READ_LASTS: Duration = Duration::from_secs(60);
/// The same for one that its sibling or parent read.
const PIPED_READ_LASTS: Duration = Duration::from_secs(2);

/// For this long, sending the same file of the work folder to the same host again is only `info`.
const WARNING_LASTS: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct CredentialFlow {
    last_read: Option<CredentialRead>,
    /// The pid last reported for sending a credential.
    last_sender: Option<u32>,
    /// The file and the host of the last warning, and when that was.
    last_warning: Option<((String, String), Moment)>,
}

struct CredentialRead {
    time: Moment,
    file: FilePath,
    process: Process,
    is_critical: bool,
}

impl Detector for CredentialFlow {
    fn observe(&mut self, input: Input<'_>, context: &mut Context<'_>) -> Vec<Finding> {
        let finding = match input {
            Input::Hit(hit) if hit.enforcement == Enforcement::Reported => {
                self.note_read(hit, context);
                None
            }
            Input::Event { event, evaluated: false } => self.check_connect(event, context),
            Input::Exfiltrated { event, file, critical } => {
                self.report(event, file.clone(), critical, context)
            }
            _ => None,
        };
        Vec::from_iter(finding)
    }

    fn resumed(&mut self) {
        *self = Self::default();
    }
}

impl CredentialFlow {
    /// Remembers the read of a credential by any program but its own client.
    fn note_read(&mut self, hit: &Hit<'_>, context: &Context<'_>) {
        let (Subject::File { file, .. }, Some(process)) = (&hit.event.subject, &hit.event.process)
        else {
            return;
        };
        let Some(rule) = hit.rules().filter(|rule| context.profile.follows(rule)).last() else {
            return;
        };
        let is_critical = match context.rulebook.reader(hit.event) {
            CredentialReader::Client => return,
            CredentialReader::Sender => true,
            CredentialReader::Other => rule.scope != Scope::Work,
        };
        let (file, process) = (file.clone(), process.clone());
        self.last_read = Some(CredentialRead { time: context.now, file, process, is_critical });
    }

    /// Reports a connect by a sending tool that may hold the credential last read.
    fn check_connect(&mut self, event: &Event, context: &Context<'_>) -> Option<Finding> {
        let Subject::Destination { endpoint, .. } = &event.subject else { return None };
        if context.metadata.is_resolver(endpoint) || endpoint.address.is_loopback() {
            return None;
        }
        let (read, sender) = (self.last_read.as_ref()?, event.process.as_ref()?);
        let age = context.now.since(read.time);
        // A trace shows no pipes, so commands of the same shell are assumed to be piped together.
        let is_piped = !context.coverage.is_in_kernel()
            && (read.process.ppid == sender.ppid || Some(read.process.pid) == sender.ppid)
            && age <= PIPED_READ_LASTS;
        let has_it = is_piped || read.process.pid == sender.pid && age <= OWN_READ_LASTS;
        if !has_it || read.time > context.now || !context.rulebook.is_sender(sender) {
            return None;
        }
        self.report(event, read.file.clone(), read.is_critical, context)
    }

    /// The finding for a tool that sends the credential in `file` to the destination of `event`.
    fn report(
        &mut self,
        event: &Event,
        file: FilePath,
        is_critical: bool,
        context: &Context<'_>,
    ) -> Option<Finding> {
        let Subject::Destination { endpoint, .. } = &event.subject else { return None };
        let sender = event.process.as_ref()?;
        let is_reported = self.last_sender.replace(sender.pid) == Some(sender.pid);
        if is_reported || !context.profile.default_rules {
            return None;
        }
        let what = (file.path.clone(), HostTraffic::host_of(endpoint));
        let level = match &self.last_warning {
            _ if is_critical => Level::Critical,
            Some((last, time)) if *last == what && context.now.since(*time) < WARNING_LASTS => {
                Level::Info
            }
            _ => {
                self.last_warning = Some((what, context.now));
                Level::Warning
            }
        };
        let tool = text::abridged(&sender.exe, wording::MAX_QUOTED_CHARS);
        let seen = format!("handed {} to {tool}, for {endpoint}", wording::path(&file));
        let expected =
            "expected a credential to be used by its own client, and never sent by a general tool";
        let evidence = Evidence { file: Some(file), ..wording::evidence(event) };
        Some(Finding { evidence, ..Finding::new(level, EXFILTRATION, seen, expected) })
    }
}
