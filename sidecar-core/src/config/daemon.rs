//! The `[daemon]` table.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

crate::model::named! {
    /// Which tier of probes to load.
    pub enum TierChoice {
        /// The LSM tier where it loads, and else the portable one.
        Auto = "auto",
        /// Only tracepoints and cgroup programs.
        Portable = "portable",
        /// The LSM tier. The daemon fails to start if it does not load.
        Lsm = "lsm",
    }
}

/// How the daemon runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DaemonSettings {
    /// Where metrics and health checks are served.
    pub listen: SocketAddr,
    /// How many sandboxes can be watched at once.
    pub max_sandboxes: usize,
    /// How many sandboxes have series of their own in a scrape.
    pub metrics_sandboxes: usize,
    /// Which tier of probes to load.
    pub tier: TierChoice,
    /// Whether the probes stay after a clean stop.
    pub keep_enforcing: bool,
    /// Where gVisor's sandboxes send their traces.
    pub gvisor_socket: Option<PathBuf>,
    /// The runsc command line for each engine, used to start tracing a gVisor sandbox that is already running.
    pub gvisor_command: Vec<Vec<String>>,
}

impl Default for DaemonSettings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 9746).into(),
            max_sandboxes: 1024,
            metrics_sandboxes: 100,
            tier: TierChoice::Auto,
            keep_enforcing: false,
            gvisor_socket: None,
            gvisor_command: Vec::new(),
        }
    }
}

/// Reads an address to listen on. A bare port is on loopback, and `:PORT` is on every address, as in Prometheus.
pub fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let text = text.trim();
    let full = match text.rsplit_once(':') {
        None => format!("127.0.0.1:{text}"),
        Some((host, port)) if host.eq_ignore_ascii_case("localhost") => format!("127.0.0.1:{port}"),
        Some(("" | "*", port)) => format!("0.0.0.0:{port}"),
        Some(_) => text.to_owned(),
    };
    full.parse().map_err(|_| {
        format!(
            "{} is not an address and a port; write it like \"127.0.0.1:9746\"",
            super::error::quoted(text)
        )
    })
}
