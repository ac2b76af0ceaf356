//! The `[[engine]]` and `[profile.executor]` tables, and how actions reach a sandbox.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{CgroupGlob, Profile, SecretSource};
use crate::model::{Description, EngineKind, Runtime};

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

/// How actions reach one sandbox. It is stored with an open breaker, so that `unload` needs no config.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Route {
    /// What runs the sandbox.
    pub engine: EngineKind,
    /// The engine's address.
    pub address: Option<String>,
    /// The sandbox's guest-kernel runtime, if any.
    pub runtime: Option<Runtime>,
    /// The service that acts in the engine's place.
    pub webhook: Option<Webhook>,
    /// The sandbox's cgroup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<PathBuf>,
}

impl Route {
    /// The route to `sandbox` under `profile`.
    pub fn to(sandbox: &Description, profile: &Profile) -> Self {
        Self { webhook: profile.executor.clone(), ..Self::through_engine(sandbox) }
    }

    /// The route to `sandbox` when no service acts in its engine's place.
    pub fn through_engine(sandbox: &Description) -> Self {
        Self {
            engine: sandbox.engine,
            address: sandbox.address.clone(),
            runtime: sandbox.runtime,
            webhook: None,
            cgroup: sandbox.cgroup.clone(),
        }
    }
}
