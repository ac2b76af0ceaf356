//! Writes one sandbox's events and alerts, each alert after the opens that led up to it.

use std::collections::{BTreeMap, VecDeque};

use super::coverage;
use super::outbox::Outbox;
use super::sandbox::Sandbox;
use crate::dedup::Alert;
use crate::model::{
    AlertId, AlertRecord, Body, Event, FileOp, FileRecord, Finding, GapRecord, Level, ListenRecord,
    Moment, Process, Subject,
};
use crate::wording;

/// How many opens, and how many processes, are remembered for each sandbox.
const MAX_REMEMBERED: usize = 48;

struct RecentOpen {
    time: Moment,
    record: FileRecord,
    is_logged: bool,
}

#[derive(Default)]
pub struct SandboxLog {
    opens: VecDeque<RecentOpen>,
    processes: VecDeque<Process>,
    alert_counts: BTreeMap<Level, u64>,
    /// The last message about rules that cannot apply or cannot deny.
    shortfalls: String,
}

impl SandboxLog {
    /// Logs an exec or a listener. An open is kept until an alert needs it.
    pub fn event(&mut self, event: &Event, time: Moment, sandbox: &Sandbox, outbox: &mut Outbox) {
        let Some(process) = &event.process else { return };
        let body = match &event.subject {
            Subject::File { op: FileOp::Run, file, .. } => {
                push_bounded(&mut self.processes, process.clone());
                Body::Exec(FileRecord {
                    process: process.clone(),
                    file: file.clone(),
                    write: false,
                })
            }
            Subject::Listener(endpoint) => {
                Body::Listen(ListenRecord { endpoint: endpoint.clone(), process: process.clone() })
            }
            _ => return self.remember_open(event, time),
        };
        outbox.record(time, &sandbox.reference, body);
    }

    /// Keeps `event` for the next alert, if it is an open.
    pub fn remember_open(&mut self, event: &Event, time: Moment) {
        let (Subject::File { op, file, .. }, Some(process)) = (&event.subject, &event.process)
        else {
            return;
        };
        let write = match op {
            FileOp::Update | FileOp::Write | FileOp::Create | FileOp::MakeFolder => true,
            FileOp::Read | FileOp::Reach => false,
            _ => return,
        };
        let is_same = |RecentOpen { record, .. }: &RecentOpen| {
            record.process.pid == process.pid && record.write == write && record.file == *file
        };
        if !self.opens.iter().any(is_same) {
            let record = FileRecord { process: process.clone(), file: file.clone(), write };
            push_bounded(&mut self.opens, RecentOpen { time, record, is_logged: false });
        }
    }

    /// Gives `process` its arguments, if it lacks them.
    pub fn enrich(&self, process: &mut Option<Process>) {
        if let Some(process) = process {
            copy_arguments(&self.processes, process);
        }
    }

    /// Logs an alert. `response` is what was done about a critical one.
    pub fn alert(
        &mut self,
        alert: Alert,
        response: Option<&str>,
        sandbox: &Sandbox,
        outbox: &mut Outbox,
    ) -> AlertId {
        let Alert { finding, count, time } = alert;
        let mut user_defined = sandbox.profile.rules.iter().filter(|rule| !rule.is_default);
        if finding.level > Level::Info || user_defined.any(|rule| rule.name == finding.cause.name())
        {
            self.recent_opens(sandbox, outbox);
        }
        let reason = wording::reason(&sandbox.reference.name, &finding, count);
        let message = wording::sentence(&reason, &finding, response);
        let Finding { level, cause, mut evidence, history, .. } = finding;
        let command = evidence.command.take().map(|command| *command);
        let id = outbox.next_alert_id();
        *self.alert_counts.entry(level).or_default() += 1;
        let record = AlertRecord { id, level, cause, evidence, count, message, history, command };
        outbox.record(time, &sandbox.reference, Body::Alert(Box::new(record)));
        id
    }

    fn recent_opens(&mut self, sandbox: &Sandbox, outbox: &mut Outbox) {
        for open in self.opens.iter_mut().filter(|open| !open.is_logged) {
            open.is_logged = true;
            let mut record = open.record.clone();
            copy_arguments(&self.processes, &mut record.process);
            outbox.record(open.time, &sandbox.reference, Body::Open(record));
        }
    }

    /// Logs the user-defined rules that cannot apply or cannot deny, if that list has changed.
    pub fn shortfalls(&mut self, time: Moment, sandbox: &Sandbox, outbox: &mut Outbox) {
        let message = coverage::describe_shortfalls(&sandbox.profile, &sandbox.coverage);
        if message != self.shortfalls && !message.is_empty() {
            let gap = GapRecord { lost: "rules".into(), count: None, message: message.clone() };
            outbox.record(time, &sandbox.reference, Body::Gap(gap));
        }
        self.shortfalls = message;
    }

    pub fn alert_counts(&self) -> &BTreeMap<Level, u64> {
        &self.alert_counts
    }
}

fn push_bounded<T>(list: &mut VecDeque<T>, item: T) {
    if list.len() == MAX_REMEMBERED {
        list.pop_front();
    }
    list.push_back(item);
}

/// Open events carry no arguments, so copies them from the exec of the same process or of its parent.
fn copy_arguments(execs: &VecDeque<Process>, process: &mut Process) {
    let is_related = |known: &&Process| {
        known.exe == process.exe && (known.pid == process.pid || Some(known.pid) == process.ppid)
    };
    if process.argv.is_empty()
        && let Some(known) = execs.iter().rev().find(is_related)
    {
        process.argv.clone_from(&known.argv);
        process.argv_shortened = known.argv_shortened;
    }
}
