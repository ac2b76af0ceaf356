//! The engines side by side, and the choice of an executor for one action.

use std::path::{Path, PathBuf};

use sidecar_core::config::{EngineSettings, Route};
use sidecar_core::model::{Action, EngineKind, SandboxRef};

use super::cri::{Cri, PodKiller};
use super::docker::Docker;
use super::firecracker::{Firecracker, Monitor};
use super::halting::Halting;
use super::webhook::Service;
use super::{Discovery, Executor};
use crate::sandbox::{self, Cgroup, Hierarchy};

/// Any engine that finds its own sandboxes. Cheap to clone.
#[derive(Clone)]
pub enum Engine {
    /// Docker or Podman.
    Docker(Docker),
    /// A Kubernetes node's runtime.
    Cri(Cri),
    /// Firecracker's microVMs.
    Firecracker(Firecracker),
}

impl Engine {
    /// The engine that `settings` name, which need not be up.
    pub fn new(settings: &EngineSettings, hierarchy: &Hierarchy) -> Result<Self, sandbox::Error> {
        let host = |socket: &Path| format!("unix://{}", socket.display());
        Ok(match settings {
            EngineSettings::Docker(None) => Self::Docker(Docker::from_env()),
            EngineSettings::Docker(Some(socket)) => {
                Self::Docker(Docker::named(EngineKind::Docker, &host(socket)))
            }
            EngineSettings::Podman(socket) => {
                Self::Docker(Docker::named(EngineKind::Podman, &host(socket)))
            }
            EngineSettings::Cri(socket) => Self::Cri(Cri::at(socket)),
            EngineSettings::FirecrackerSockets(glob) => {
                Self::Firecracker(Firecracker::by_socket(hierarchy, glob))
            }
            EngineSettings::FirecrackerCgroups(glob) => {
                Self::Firecracker(Firecracker::by_cgroup(hierarchy, glob.as_str())?)
            }
        })
    }

    /// The engine's [`Discovery`].
    pub fn discovery(&self) -> &dyn Discovery {
        match self {
            Self::Docker(engine) => engine,
            Self::Cri(engine) => engine,
            Self::Firecracker(engine) => engine,
        }
    }

    /// Makes the engine's first events reach this far into the past, if it keeps them.
    pub fn look_back(&self, span: std::time::Duration) {
        if let Self::Docker(docker) = self {
            docker.look_back(span);
        }
    }

    /// The folder in which the engine keeps its sandboxes' files, once its discovery has found one.
    pub fn root(&self) -> Option<PathBuf> {
        if let Self::Docker(docker) = self { docker.root() } else { None }
    }

    /// Adds the engine's address to `trouble`. With several engines, each message must say which it is about.
    pub fn own(&self, trouble: String) -> String {
        let address = self.address();
        if trouble.contains(address) { trouble } else { format!("{address}: {trouble}") }
    }

    /// Whether `route` leads to this engine. Firecracker matches by kind, since each microVM has its own socket.
    pub fn is_end_of(&self, route: &Route) -> bool {
        match self {
            Self::Firecracker(_) => route.engine == EngineKind::Firecracker,
            _ => route.address.as_deref() == Some(self.address()),
        }
    }

    /// The engine's address, or Firecracker's glob.
    pub fn address(&self) -> &str {
        match self {
            Self::Docker(engine) => engine.address(),
            Self::Cri(engine) => engine.address(),
            Self::Firecracker(engine) => engine.address(),
        }
    }
}

/// What carries out `action` on `sandbox`. A connection to one of `engines` is used again.
pub fn executor<'a>(
    route: &Route,
    sandbox: &SandboxRef,
    cgroup: &Cgroup,
    action: Action,
    mut engines: impl Iterator<Item = &'a Engine>,
) -> Box<dyn Executor> {
    let outer: Box<dyn Executor> = match (&route.webhook, route.engine, route.address.as_deref()) {
        (Some(webhook), ..) => Box::new(Service::new(webhook, sandbox, cgroup.path())),
        (_, kind @ (EngineKind::Docker | EngineKind::Podman), address) => {
            let connected = engines.find_map(|engine| match engine {
                Engine::Docker(docker) if address.is_none_or(|at| at == docker.address()) => {
                    Some(docker.clone())
                }
                _ => None,
            });
            let fresh = || address.map_or_else(Docker::from_env, |at| Docker::named(kind, at));
            Box::new(connected.unwrap_or_else(fresh))
        }
        (_, EngineKind::Cri, Some(socket)) => match Cri::at(Path::new(socket)) {
            cri if route.runtime.is_some() && action == Action::Kill => {
                Box::new(PodKiller { cri, cgroup: cgroup.clone() })
            }
            cri => Box::new(cri),
        },
        // Firecracker's API has no kill.
        (_, EngineKind::Firecracker, Some(socket)) if action != Action::Kill => {
            Box::new(Monitor { socket: socket.into(), cgroup: cgroup.clone() })
        }
        _ => return Box::new(cgroup.clone()),
    };
    match route.runtime {
        Some(runtime) => Box::new(Halting { outer, runtime, cgroup: cgroup.clone() }),
        None => outer,
    }
}
