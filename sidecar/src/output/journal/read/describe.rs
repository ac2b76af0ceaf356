//! Says in words what a record holds.

use std::fmt::Write;

use sidecar_core::model::text::{bytes, number, printable};
use sidecar_core::model::{
    Body, DnsRecord, FilePath, FlowRecord, Outcome, Phase, Process, ResponseRecord, SandboxRecord,
};

use super::Record;
use crate::output::commands::{seconds, sentence};
use crate::output::requests;

impl Record {
    /// One line that tells what happened. It is safe to print, whatever the sandbox put in the record.
    pub fn summary(&self) -> String {
        let text = match self.body() {
            Some(Body::Sandbox(life)) => self.life(&life),
            Some(Body::Exec(exec)) => {
                format!(
                    "{} [{}, pid {}]",
                    command_line(&exec.process),
                    path(&exec.file),
                    exec.process.pid
                )
            }
            Some(Body::Command(command)) => sentence(&command),
            Some(Body::Open(open)) => {
                let mode = if open.write { " for writing" } else { "" };
                format!("{}{mode}{}", path(&open.file), by(Some(&open.process)))
            }
            Some(Body::Connect(record)) => flow(&record),
            Some(Body::Request(record)) => {
                requests::sentence(&record) + &by(record.process.as_ref())
            }
            Some(Body::Dns(record)) => lookup(&record),
            Some(Body::Listen(listen)) => {
                format!("on {}{}", listen.endpoint, by(Some(&listen.process)))
            }
            Some(Body::Response(record)) => response(&record),
            Some(Body::Snapshot(record)) => format!("it {}", record.describe()),
            Some(Body::Undo(record)) => record.describe(),
            _ => match self.text("message") {
                Some(message) => message.into(),
                None => serde_json::Value::from(self.fields.clone()).to_string(),
            },
        };
        printable(&text).into_owned()
    }

    fn life(&self, life: &SandboxRecord) -> String {
        let mut facts = Vec::new();
        if life.event == Phase::Started
            && let Some(sandbox) = &self.sandbox
        {
            let id = sandbox.id.chars().take(12).collect();
            let named = [("id", &id), ("image", &sandbox.image), ("profile", &sandbox.profile)];
            let given = named.iter().filter(|(_, value)| !value.is_empty());
            facts.extend(given.map(|(name, value)| format!("{name} {value}")));
        }
        for name in ["syscalls", "opens", "execs", "connects"] {
            let total = life.totals.get(name).and_then(serde_json::Number::as_f64);
            facts.extend(total.map(|total| format!("{name} {}", number(total))));
        }
        let spend = life.spend.as_ref().map(|spend| format!("; {}", requests::totals(spend)));
        let colon = if facts.is_empty() { "" } else { ": " };
        format!("{}{colon}{}{}", life.event, facts.join(", "), spend.unwrap_or_default())
    }
}

/// A process's arguments, quoted where their bounds would not show. It is not yet safe to print.
pub fn command_line(process: &Process) -> String {
    let plain = |c: char| c.is_alphanumeric() || "-_./:=@%+,*".contains(c);
    let quoted = |argument: &String| {
        if !argument.is_empty() && argument.chars().all(plain) {
            argument.clone()
        } else {
            format!("'{}'", argument.replace('\'', r"'\''"))
        }
    };
    let mut words: Vec<String> = process.argv.iter().map(quoted).collect();
    if words.is_empty() {
        words.push(quoted(&process.exe));
    }
    words.extend(process.argv_shortened.then(|| "…".into()));
    words.join(" ")
}

fn path(file: &FilePath) -> String {
    let cut = if file.shortened { "…" } else { "" };
    format!("{}{cut}{}", file.path, if file.resolved { "" } else { " (unresolved)" })
}

fn by(process: Option<&Process>) -> String {
    process.map(|process| format!(" [{}, pid {}]", process.exe, process.pid)).unwrap_or_default()
}

fn flow(flow: &FlowRecord) -> String {
    let mut text = format!("{} {}", if flow.inbound { "from" } else { "to" }, flow.endpoint);
    if let Some(peer) = &flow.peer {
        let _ = write!(text, ", sandbox {peer}");
    }
    if let Some(traffic) = flow.traffic {
        let (sent, received) = (bytes(traffic.bytes_out as f64), bytes(traffic.bytes_in as f64));
        let _ = write!(text, ": sent {sent}, received {received} in {}", seconds(traffic.duration));
        text += if flow.event == Phase::Started { ", still open" } else { "" };
    }
    text + &by(flow.process.as_ref())
}

fn lookup(lookup: &DnsRecord) -> String {
    let addresses: Vec<String> = lookup.answers.iter().map(ToString::to_string).collect();
    let answer = match lookup.enforcement {
        Some(enforcement) if addresses.is_empty() => enforcement.to_string(),
        _ if addresses.is_empty() => "no address".into(),
        _ => addresses.join(", "),
    };
    let name = lookup.resolver.domain.as_deref().unwrap_or("an unreadable name");
    format!("{name}: {answer}{}", by(lookup.process.as_ref()))
}

fn response(response: &ResponseRecord) -> String {
    let mut text = match response.outcome {
        Outcome::Done => format!("{} done in {}", response.action, seconds(response.duration)),
        Outcome::Failed => {
            format!("{} FAILED after {}", response.action, seconds(response.duration))
        }
        Outcome::DryRun => format!("{} left undone (dry run)", response.action),
    };
    if let Some(means) = response.means {
        let _ = write!(text, " through the {means}");
    }
    let _ = write!(text, ", asked by {}", response.by);
    if let Some(alert) = response.alert {
        let _ = write!(text, " for alert {alert}");
    }
    if let Some(reason) = &response.reason {
        let _ = write!(text, ": {reason}");
    }
    if let Some(error) = &response.error {
        let _ = write!(text, " ({error})");
    }
    text
}
