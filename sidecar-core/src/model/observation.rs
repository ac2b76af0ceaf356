//! What the pipeline is told about a sandbox. A recording is a list of these.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
pub use sidecar_common::policy::FileOp;

use super::syscall::Syscall;
use super::{
    Description, DnsRecord, Endpoint, Enforcement, FilePath, FlowRecord, GapRecord, Process,
    Resources, RunState, Signal,
};

/// One piece of news about a sandbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Observation {
    /// It came under watch.
    Started(Box<Arrival>),
    /// Its name or its labels changed.
    Renamed(Box<Description>),
    /// More is known of its folders and resolvers.
    Placed(Metadata),
    /// More or less is seen of it than before.
    Covered(BTreeMap<String, String>),
    /// It did something.
    Did {
        /// What, and who.
        #[serde(rename = "deed")]
        event: Event,
        /// Whether the probes had its rules at the time. If not, the pipeline evaluates the event.
        #[serde(rename = "judged")]
        evaluated: bool,
    },
    /// The probes found that it hit rules.
    Hit {
        /// What, and who.
        #[serde(rename = "deed")]
        event: Event,
        /// The rules' names, as the probes found them.
        rules: Vec<String>,
        /// What the kernel did about it.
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
    /// The probes found that it passed a ceiling.
    Passed {
        /// `tasks` or `bytes_out`.
        signal: Signal,
        /// The amount that it reached.
        value: u64,
        /// Who took it there.
        process: Option<Process>,
    },
    /// The probes found that a general tool in it sends a credential.
    Exfiltrated {
        /// The tool, and where to.
        #[serde(rename = "deed")]
        event: Box<Event>,
        /// The credential.
        file: FilePath,
        /// Whether that lay outside the work folders, or the tool was given the file itself.
        critical: bool,
    },
    /// A flow has lasted, or ended.
    Flow(Box<FlowRecord>),
    /// Its flows, open or not, have carried this much more with its busiest hosts.
    Carried(Vec<super::HostTraffic>),
    /// A lookup is over.
    Lookup(Box<DnsRecord>),
    /// Another second has gone by.
    Sampled(Box<Sample>),
    /// Its engine says that it is being stopped.
    Stopping,
    /// It was seen to be running, paused or empty.
    Found(RunState),
    /// Something about it was not seen.
    Gap(GapRecord),
    /// Its cgroup is gone, or it is no longer watched. This is its last sample.
    Ended(Box<Sample>),
}

/// A sandbox as it comes under watch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arrival {
    /// Who it is.
    pub description: Description,
    /// How long it had run by then.
    pub age: Duration,
    /// For each kind of act, how well it is seen and can be denied.
    pub coverage: BTreeMap<String, String>,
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
    /// The resolvers that its engine gave it.
    pub resolvers: Vec<IpAddr>,
    /// The search domains that it gave it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub search: Vec<String>,
}

impl Metadata {
    /// Whether `path` lies in one of the repositories that count as work folders.
    pub fn is_in_repository(&self, path: &Path) -> bool {
        self.repositories.iter().any(|folder| path.starts_with(folder))
    }
}

/// An act, and who did it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// Who.
    pub process: Option<Process>,
    /// What.
    pub subject: Subject,
}

impl Event {
    /// The file that it reads, if that is a `.env` file.
    pub fn env_file(&self) -> Option<&Path> {
        let Subject::File { op: FileOp::Read | FileOp::Update, file, .. } = &self.subject else {
            return None;
        };
        file.path.rsplit('/').next()?.starts_with(".env").then(|| Path::new(&file.path))
    }
}

/// What an act was aimed at.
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
        /// What stands for the file under any name, or 0 if that is not known.
        #[serde(default, skip_serializing_if = "is_zero")]
        identity: u64,
    },
    /// A syscall.
    Syscall(Syscall),
    /// The far end of a flow that the sandbox began.
    Destination {
        /// Where.
        endpoint: Endpoint,
        /// Every name that the sandbox has looked up and got the address for.
        names: Vec<String>,
        /// The sandbox whose address it is.
        peer: Option<String>,
    },
    /// A lookup: the resolver, with the name as its `domain`.
    Name(Endpoint),
    /// A listener.
    Listener(Endpoint),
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
