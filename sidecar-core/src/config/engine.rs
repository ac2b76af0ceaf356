//! The `[[engine]]` and `[profile.executor]` tables.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{CgroupGlob, SecretSource};

/// An engine in which to discover sandboxes.
#[derive(Clone, Debug, PartialEq)]
pub enum EngineSettings {
    /// Docker at this socket, or else where its client would look.
    Docker(Option<PathBuf>),
    /// Podman's service at this socket.
    Podman(PathBuf),
    /// A Kubernetes node's runtime at this socket.
    Cri(PathBuf),
    /// The microVMs whose API sockets match this glob.
    FirecrackerSockets(PathBuf),
    /// The microVMs whose cgroups match this glob.
    FirecrackerCgroups(CgroupGlob),
}

/// A service that pauses, resumes and kills a profile's sandboxes in place of their engine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Webhook {
    /// Where it listens.
    pub url: String,
    /// The keys that sign each request.
    pub secret: SecretSource,
    /// PEM certificates to trust in place of the public roots.
    pub ca_file: Option<PathBuf>,
}
