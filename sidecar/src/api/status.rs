//! What a daemon reports of itself, as `status --json` prints it.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use sidecar_core::config::SinkKind;
use sidecar_core::pipeline::{BaselineStatus, SandboxStatus};

use crate::kernel::Tier;

/// A daemon's present state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// Its version.
    pub version: String,
    /// Whether a sandbox started now is watched from its first instruction.
    pub ready: bool,
    /// What keeps it from being ready.
    pub problems: Vec<String>,
    /// How much its probes can refuse.
    pub tier: Tier,
    /// Whether it only says what it would deny and pause.
    pub dry_run: bool,
    /// The engines that it is connected to, in words.
    pub engine: Option<String>,
    /// Every engine that it looks for.
    #[serde(default)]
    pub engines: Vec<EngineStatus>,
    /// Where its probes are pinned. Without pins they end with it.
    #[serde(default)]
    pub pins: Option<std::path::PathBuf>,
    /// Its config file.
    #[serde(default)]
    pub config: Option<std::path::PathBuf>,
    /// Where it serves metrics and health checks.
    pub listen: Option<SocketAddr>,
    /// The sandboxes that it watches, and any others that are contained.
    pub sandboxes: Vec<SandboxStatus>,
    /// The sandboxes that it should watch, and cannot.
    pub unwatched: Vec<Unwatched>,
    /// The running containers that no profile matches, and that are left alone.
    #[serde(default)]
    pub unmatched: Vec<Unmatched>,
    /// Its baselines.
    pub baselines: Vec<BaselineStatus>,
    /// Its sinks.
    #[serde(default)]
    pub sinks: Vec<SinkStatus>,
    /// What has stalled or been lost, and leaves it ready.
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// A sandbox that should be watched, and is not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unwatched {
    /// Its id.
    pub id: String,
    /// Its name.
    pub name: String,
    /// Why not.
    pub reason: String,
    /// Its cgroup, if it has one.
    #[serde(skip)]
    pub cgroup: Option<std::path::PathBuf>,
}

/// A running container that no profile matches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unmatched {
    /// Its id.
    pub id: String,
    /// Its name.
    pub name: String,
    /// Its image.
    pub image: String,
}

/// The state of the connection to one engine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EngineStatus {
    /// Where it is looked for.
    pub address: String,
    /// Its name, version and address, while it answers.
    pub name: Option<String>,
    /// Why it does not.
    pub error: Option<String>,
}

/// How a sink is doing. Counts are since it was started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SinkStatus {
    /// Its name.
    pub name: String,
    /// Its protocol.
    pub kind: SinkKind,
    /// Messages that it has accepted.
    pub sent: u64,
    /// Requests that failed.
    pub failures: u64,
    /// Messages that it refused for good, and records that were pruned before it had them.
    pub dropped: u64,
    /// Messages that wait for it, and records of the log not yet looked at.
    pub backlog: u64,
    /// Why it is stuck, or why its last request, read or save failed, unless one has worked since. It holds no secret.
    pub last_error: Option<String>,
}

impl SinkStatus {
    /// What is wrong with it, if it is failing.
    pub fn trouble(&self) -> Option<String> {
        let why = self.last_error.as_ref()?;
        Some(format!(
            "the sink {} is failing, with a backlog of {}: {why}",
            self.name, self.backlog
        ))
    }
}
