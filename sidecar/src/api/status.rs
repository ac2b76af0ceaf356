//! What a daemon reports of itself, as `status --json` prints it.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use sidecar_core::config::SinkKind;
use sidecar_core::pipeline::{BaselineStatus, SandboxStatus};

use crate::kernel::Tier;

/// A daemon's present state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// The daemon's version.
    pub version: String,
    /// Whether a sandbox started now is watched from its first instruction.
    pub ready: bool,
    /// The problems that keep the daemon from being ready.
    pub problems: Vec<String>,
    /// The enforcement tier that the probes were loaded on.
    pub tier: Tier,
    /// Whether denials and pauses are only reported.
    pub dry_run: bool,
    /// The connected engines, as text.
    pub engine: Option<String>,
    /// Every engine that the daemon tries to connect to.
    pub engines: Vec<EngineStatus>,
    /// The gateway, if a profile has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<GatewayStatus>,
    /// Where the probes are pinned. Unpinned probes are unloaded when the daemon exits.
    pub pins: Option<std::path::PathBuf>,
    /// The config file.
    pub config: Option<std::path::PathBuf>,
    /// The address that serves metrics and health checks.
    pub listen: Option<SocketAddr>,
    /// The watched sandboxes, and any others that are contained.
    pub sandboxes: Vec<SandboxStatus>,
    /// The sandboxes that should be watched, but cannot be.
    pub unwatched: Vec<Unwatched>,
    /// The running containers that no profile matches, and that are left alone.
    pub unmatched: Vec<Unmatched>,
    /// The state of each baseline.
    pub baselines: Vec<BaselineStatus>,
    /// The state of each sink.
    pub sinks: Vec<SinkStatus>,
    /// Stalls and losses that do not affect readiness.
    pub warnings: Vec<String>,
}

/// A sandbox that should be watched, and is not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unwatched {
    /// Its id.
    pub id: String,
    /// Its name.
    pub name: String,
    /// Why it is not watched.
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
    /// The engine's address.
    pub address: String,
    /// The engine's name, version and address, while it is connected.
    pub name: Option<String>,
    /// Why the connection is down.
    pub error: Option<String>,
}

/// The state of the gateway's process.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GatewayStatus {
    /// Whether it takes connections. While it does not, inspected hosts are refused.
    pub is_up: bool,
    /// How often this daemon has had to start it again.
    pub restarts: u64,
    /// The sandboxes' connections that it has open.
    pub connections: u64,
}

impl GatewayStatus {
    /// Its state, in a sentence with no full stop.
    pub fn describe(&self) -> String {
        let state = match (self.is_up, self.connections) {
            (false, _) => "DOWN, so inspected hosts are refused".into(),
            (true, 1) => "up, with 1 connection".into(),
            (true, count) => format!("up, with {count} connections"),
        };
        match self.restarts {
            0 => format!("the gateway is {state}"),
            1 => format!("the gateway is {state}; it has been restarted once"),
            count => format!("the gateway is {state}; it has been restarted {count} times"),
        }
    }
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
    /// Messages that the sink rejected permanently, and records that were pruned before they were sent.
    pub dropped: u64,
    /// Queued messages, plus log records not yet read.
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
