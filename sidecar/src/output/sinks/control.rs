//! What the daemon and a sink's worker tell each other.

use std::sync::Arc;

use sidecar_core::config::SinkSettings;
use sidecar_core::pipeline::Contained;

/// What the daemon wants of a worker.
#[derive(Clone)]
pub struct DesiredState {
    /// Each reload brings a new `Arc`, which ends the wait after a failure.
    pub settings: Arc<SinkSettings>,
    /// The open breakers, once the daemon has reported them.
    pub contained: Option<Arc<[Contained]>>,
    pub end: Option<End>,
}

/// Why a worker should end.
#[derive(Clone, Copy, PartialEq)]
pub enum End {
    /// The daemon is stopping, and the sink gets one last try.
    Stop,
    /// The config no longer has the sink.
    Removed,
}

/// What a worker reports to the daemon.
#[derive(Clone, Default)]
pub struct Progress {
    pub sent: u64,
    pub failures: u64,
    pub dropped: u64,
    pub waiting: u64,
    /// The first record that it has not read.
    pub next: u64,
    pub last_error: Option<String>,
}
