//! How actions reach a sandbox.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Profile, Webhook};
use crate::model::{Description, EngineKind, Runtime};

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
