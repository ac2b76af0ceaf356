//! What the journal stores.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Action, Cause, CommandRecord, Coverage, Endpoint, Enforcement, Evidence, FilePath, History,
    Level, Means, Outcome, Process, SandboxRef,
};

/// A record, before the journal appends it to the hash chain.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    /// When it happened.
    pub time: jiff::Timestamp,
    /// The sandbox that it is about.
    pub sandbox: Option<Arc<SandboxRef>>,
    /// What happened.
    pub body: Body,
}

/// What a record says. The variant is its `kind`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Body {
    /// A sandbox started or ended.
    Sandbox(SandboxRecord),
    /// A program started.
    Exec(FileRecord),
    /// A command ended.
    Command(Box<CommandRecord>),
    /// A file was opened shortly before an alert.
    Open(FileRecord),
    /// A flow began or ended.
    Connect(FlowRecord),
    /// A call through the gateway ended.
    Request(Box<super::RequestRecord>),
    /// A name was looked up.
    Dns(DnsRecord),
    /// A socket began to listen.
    Listen(ListenRecord),
    /// An alert was raised.
    Alert(Box<AlertRecord>),
    /// Something was done to a sandbox.
    Response(ResponseRecord),
    /// A sandbox's host folders were saved, or could not be.
    Snapshot(Box<super::SnapshotRecord>),
    /// A sandbox's changes to those folders were undone.
    Undo(Box<super::UndoRecord>),
    /// Something was not seen, or not kept.
    Gap(GapRecord),
    /// An event of the daemon itself, such as a start or a reload.
    Daemon(DaemonRecord),
}

super::named! {
    /// The two ends of a sandbox's or a flow's life.
    pub enum Phase {
        /// It began.
        Started = "started",
        /// It is over.
        Ended = "ended",
    }
}

/// A sandbox started or ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SandboxRecord {
    /// Whether the sandbox started or ended.
    pub event: Phase,
    /// For each event type, how well it is monitored and enforced.
    #[serde(default, skip_serializing_if = "Coverage::is_empty")]
    pub coverage: Coverage,
    /// At the end: each signal summed over the sandbox's life, or for a gauge its peak.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub totals: BTreeMap<String, serde_json::Number>,
    /// At the end: how often each syscall was made.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub syscalls: BTreeMap<String, u64>,
    /// At the end: how many of its opens reached the daemon.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opens: Option<Opens>,
    /// At the end: its requests through the gateway, if it made any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spend: Option<Box<super::SpendTally>>,
}

/// How many of a sandbox's opens reached the daemon. All were counted, and evaluated against its rules.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Opens {
    /// Opens that the daemon received as events.
    pub seen: u64,
    /// Deduplicated opens of recently seen files, and opens of files with no name.
    pub folded: u64,
    /// Opens that came too fast to be sent as events.
    pub dropped: u64,
}

/// An exec or an open.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileRecord {
    /// The process responsible.
    pub process: Process,
    /// The file.
    #[serde(flatten)]
    pub file: FilePath,
    /// Whether it was opened for writing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub write: bool,
}

/// A flow. One that is over within about a second has only its `ended` record. One that is open when its sandbox
/// trips gets a further `started` record, with what it has carried so far.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FlowRecord {
    /// Whether it began or ended.
    pub event: Phase,
    /// The far end.
    #[serde(flatten)]
    pub endpoint: Endpoint,
    /// Whether the far end began it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inbound: bool,
    /// The name of the sandbox at the far end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<String>,
    /// The process that opened the flow, or listened for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<Process>,
    /// The flow's traffic up to its end, or up to a breaker trip.
    #[serde(flatten)]
    pub traffic: Option<Traffic>,
}

impl FlowRecord {
    /// Whether the sandbox began the flow, and it has ended without an answer.
    pub fn has_failed(&self) -> bool {
        // A stream that took bytes was accepted, whether or not anything came back.
        let is_unanswered = |traffic: Traffic| {
            traffic.bytes_in == 0
                && (traffic.bytes_out == 0 || self.endpoint.protocol != super::Protocol::Tcp)
        };
        self.event == Phase::Ended && !self.inbound && self.traffic.is_some_and(is_unanswered)
    }
}

/// What a flow carried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    /// Payload bytes sent.
    pub bytes_out: u64,
    /// Payload bytes received.
    pub bytes_in: u64,
    /// Times that the sandbox started sending: at first, or after receiving a reply.
    pub requests: u64,
    /// Seconds from its start to its last packet.
    pub duration: f64,
    /// The socket's cookie, if the flow was open at a trip. It links records that count the same traffic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub socket: Option<u64>,
}

/// What a sandbox's flows with one host, or to one port of it, carried in some stretch of time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostTraffic {
    /// The remote endpoint of one of the busiest flows.
    pub endpoint: Endpoint,
    /// Times that the sandbox started sending on an outbound flow: at first, or after receiving a reply.
    pub requests: u64,
    /// Payload bytes sent.
    pub bytes_out: u64,
    /// Payload bytes received.
    pub bytes_in: u64,
    /// Whether the far end began the flows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inbound: bool,
    /// The process behind one of the busiest flows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<Process>,
}

impl HostTraffic {
    /// The key that groups endpoints by host: the domain, or else the address.
    pub fn host_of(endpoint: &Endpoint) -> String {
        endpoint.domain.clone().unwrap_or_else(|| endpoint.address.to_string())
    }
}

/// A lookup.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DnsRecord {
    /// The resolver that was asked, with the name asked for as `domain`.
    #[serde(flatten)]
    pub resolver: Endpoint,
    /// The addresses in the answer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub answers: Vec<IpAddr>,
    /// The process that made the query.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub process: Option<Process>,
    /// What the kernel did, if a rule denied the name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enforcement: Option<Enforcement>,
}

/// A listener.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListenRecord {
    /// Where it listens.
    #[serde(flatten)]
    pub endpoint: Endpoint,
    /// The listening process.
    pub process: Process,
}

/// Names an alert until the journal has given it a `seq`. Unique within one run of the daemon.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AlertId(pub u64);

/// An alert.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AlertRecord {
    /// How responses refer to it. Not stored.
    #[serde(skip)]
    pub id: AlertId,
    /// How bad it is.
    pub level: Level,
    /// The rule or signal that raised it.
    #[serde(flatten)]
    pub cause: Cause,
    /// The details of the event behind it.
    #[serde(flatten)]
    pub evidence: Evidence,
    /// How many equal findings it stands for.
    pub count: u64,
    /// What was seen, what was expected and what was done, in one sentence.
    pub message: String,
    /// For a signal: how it ran up to the alert.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<History>,
    /// The command to blame, as it stood then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<CommandRecord>,
}

/// An action on a sandbox, and how it ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResponseRecord {
    /// What was done.
    pub action: Action,
    /// How it ended.
    pub outcome: Outcome,
    /// The alert that it answers, which the journal turns into `alert`. Not stored.
    #[serde(skip)]
    pub answers: Option<AlertId>,
    /// The `seq` of that alert's record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alert: Option<u64>,
    /// What carried it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub means: Option<Means>,
    /// Who asked: `sidecar`, or a user.
    pub by: String,
    /// Why the action was requested.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What went wrong on the way, also where another means then worked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Seconds from the cause to the checked result.
    pub duration: f64,
}

impl ResponseRecord {
    /// What became of the sandbox `name`, such as `paused agent-7 in 15ms`.
    pub fn describe(&self, name: &str) -> String {
        let past = match self.action {
            Action::Pause => "paused",
            Action::Resume => "resumed",
            Action::Kill => "killed",
            Action::EndCommand => "ended a command in",
        };
        let time = super::text::span(
            std::time::Duration::try_from_secs_f64(self.duration).unwrap_or_default(),
        );
        match (self.outcome, &self.error) {
            (Outcome::Done, None) => format!("{past} {name} in {time}"),
            (Outcome::Done, Some(error)) => format!("{past} {name} in {time} ({error})"),
            (Outcome::Failed, error) => format!(
                "could not {} {name}: {}",
                if self.action == Action::EndCommand {
                    "end a command in"
                } else {
                    self.action.name()
                },
                error.as_deref().unwrap_or("it had no effect")
            ),
            (Outcome::DryRun, _) => format!("would have {past} {name}, but this is a dry run"),
        }
    }
}

/// Something that was not seen, or not kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GapRecord {
    /// What was lost, in a word: `events`, `network`, `engine`, `records`.
    pub lost: String,
    /// How many, where that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// Why, in a sentence.
    pub message: String,
}

/// Something that the daemon itself did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DaemonRecord {
    /// What, in a word: `start`, `stop`, `reload`, `retention`.
    pub event: String,
    /// A sentence that describes the event.
    pub message: String,
    /// Fields that belong to this event.
    #[serde(flatten)]
    pub details: serde_json::Map<String, serde_json::Value>,
}
