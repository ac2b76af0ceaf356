//! What the pipeline is told about a sandbox. A recording is a list of these.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::syscall::Syscall;
use super::text::base_name;
use super::{
    Coverage, Description, DnsRecord, Endpoint, Enforcement, FileOp, FilePath, FlowRecord,
    GapRecord, Process, ProcessEvent, Resources, RunState, Signal,
};

/// One input to the pipeline about a sandbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Observation {
    /// Monitoring of the sandbox began.
    Started(Box<Arrival>),
    /// The sandbox's name or labels changed.
    Renamed(Box<Description>),
    /// New metadata on the sandbox's folders and resolvers.
    Placed(Metadata),
    /// The sandbox's coverage changed.
    Covered(Coverage),
    /// An event in the sandbox.
    Did {
        /// The event.
        #[serde(rename = "deed")]
        event: Event,
        /// Whether the probes had its rules at the time. If not, the pipeline evaluates the event.
        #[serde(rename = "judged")]
        evaluated: bool,
    },
    /// A process began, ended or changed a file.
    Process(ProcessEvent),
    /// The probes or the gateway matched an event against rules.
    Hit {
        /// The event.
        #[serde(rename = "deed")]
        event: Event,
        /// The rules' names, as the probes found them.
        rules: Vec<String>,
        /// What was done about it.
        enforcement: Enforcement,
    },
    /// The probes counted hits on a rule without sending them.
    #[serde(rename = "folded")]
    UnsentHits {
        /// The rule's name.
        rule: String,
        /// How many.
        count: u32,
    },
    /// The probes found that the sandbox exceeded its task or byte limit.
    Passed {
        /// `tasks` or `bytes_out`.
        signal: Signal,
        /// The amount that it reached.
        value: u64,
        /// The process that exceeded the limit.
        process: Option<Process>,
    },
    /// The probes found a general-purpose tool, such as curl, sending a credential.
    Exfiltrated {
        /// The sending process and its destination.
        #[serde(rename = "deed")]
        event: Box<Event>,
        /// The credential.
        file: FilePath,
        /// Whether the credential lay outside the work folders, or the tool was given the file itself.
        critical: bool,
    },
    /// A flow is long-lived enough to log, or has ended.
    Flow(Box<FlowRecord>),
    /// New traffic with the sandbox's busiest hosts, over both open and closed flows.
    Carried(Vec<super::HostTraffic>),
    /// A call through the gateway is over.
    Request(Box<super::RequestRecord>),
    /// The gateway found something worth an alert.
    Gateway(Box<super::GatewayEvent>),
    /// A snapshot has begun, is late, or is over.
    Snapshot(Box<super::SnapshotRecord>),
    /// A DNS lookup finished.
    Lookup(Box<DnsRecord>),
    /// The sandbox's once-a-second sample.
    Sampled(Box<Sample>),
    /// The engine reports that the sandbox is being stopped.
    Stopping,
    /// The sandbox was seen to be running, paused or empty.
    Found(RunState),
    /// A gap in the monitoring of the sandbox.
    Gap(GapRecord),
    /// The sandbox's cgroup is gone, or it is no longer monitored. Carries its final sample.
    Ended(Box<Sample>),
}

/// A sandbox at the moment that monitoring begins.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arrival {
    /// The engine's description of the sandbox.
    pub description: Description,
    /// How long it had run by then.
    pub age: Duration,
    /// For each event type, how well it is monitored and enforced.
    pub coverage: Coverage,
}

/// What rules need to know of how a sandbox is set up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    /// Its working directory.
    pub work_folder: Option<String>,
    /// The git repositories that count as work folders too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repositories: Vec<String>,
    /// Where it has the host's folders mounted.
    pub host_mounts: Vec<String>,
    /// Whether no engine has given it a filesystem of its own, so that every file is on the host.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_on_host: bool,
    /// The folder in which `sidecar run` started it on the host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_folder: Option<String>,
    /// The resolvers that its engine gave it.
    pub resolvers: Vec<IpAddr>,
    /// The DNS search domains that its engine gave it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub search: Vec<String>,
    /// What its engine runs in it to see that it is well.
    #[serde(default, skip_serializing_if = "HealthChecks::is_none")]
    pub health_checks: HealthChecks,
}

/// The commands that an engine runs in a sandbox to see that it is well.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HealthChecks {
    /// There are none.
    #[default]
    None,
    /// The command with this line.
    Line(String),
    /// There may be some, as in a pod, and the engine does not know them.
    Unlisted,
}

impl HealthChecks {
    fn is_none(&self) -> bool {
        *self == Self::None
    }
}

impl Metadata {
    /// Whether traffic to `endpoint` is a lookup at one of its own resolvers.
    pub fn is_resolver(&self, endpoint: &Endpoint) -> bool {
        endpoint.is_dns() && self.resolvers.contains(&endpoint.address)
    }

    /// Whether `path` lies in one of the repositories that count as work folders.
    pub fn is_in_repository(&self, path: &Path) -> bool {
        self.repositories.iter().any(|folder| path.starts_with(folder))
    }
}

/// An operation in a sandbox, and the process that performed it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// The process, if known.
    pub process: Option<Process>,
    /// The operation and its target.
    pub subject: Subject,
}

impl Event {
    /// The file that it reads, if that is a `.env` file.
    pub fn env_file(&self) -> Option<&Path> {
        let Subject::File { op: FileOp::Read | FileOp::Update, file, .. } = &self.subject else {
            return None;
        };
        base_name(&file.path).starts_with(".env").then(|| Path::new(&file.path))
    }
}

/// The target of an event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    /// A file or a program.
    File {
        /// What was done to it.
        #[serde(rename = "touch")]
        op: FileOp,
        /// Its path, which is empty if it was too deep to find.
        file: FilePath,
        /// How many bytes of the path are the process's current folder, if the file lies in that.
        current_folder: u16,
        /// An id for the file that is the same under any of its names, or 0 if unknown.
        #[serde(default, skip_serializing_if = "is_zero")]
        identity: u64,
    },
    /// A syscall.
    Syscall(Syscall),
    /// The far end of a flow that the sandbox began.
    Destination {
        /// The remote endpoint.
        endpoint: Endpoint,
        /// Every name that resolved to this address in the sandbox's lookups.
        names: Vec<String>,
        /// The sandbox whose address it is.
        peer: Option<String>,
        /// That sandbox's profile.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        peer_profile: Option<String>,
        /// Whether this is the gateway's check of a flow's TLS name, which is then the endpoint's `domain`.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_tls_name: bool,
    },
    /// A request that the gateway read.
    Request(Box<super::Request>),
    /// A lookup: the resolver, with the name as its `domain`.
    Name(Endpoint),
    /// A listener.
    Listener(Endpoint),
}

impl Subject {
    /// A connect to `endpoint`, which `names` resolved to and no other sandbox has.
    pub fn destination(endpoint: Endpoint, names: Vec<String>) -> Self {
        Self::Destination { endpoint, names, peer: None, peer_profile: None, is_tls_name: false }
    }

    /// Whether the gateway saw it, and not the probes.
    pub fn is_from_gateway(&self) -> bool {
        matches!(self, Self::Request(_) | Self::Destination { is_tls_name: true, .. })
    }
}

/// What a sandbox did since its last sample.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// The time covered.
    pub span: Duration,
    /// How much each signal that the probes count has grown. One that is not listed could not be counted.
    pub counts: BTreeMap<Signal, u64>,
    /// How often each syscall was made.
    pub calls: Vec<(Syscall, u32)>,
    /// What its cgroup says now.
    pub resources: Resources,
    /// How many of its opens the probes sent.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub opens_seen: u64,
    /// How many were of files not seen lately, and came too fast to be sent.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub opens_dropped: u64,
    /// Whether its network is cut.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}
