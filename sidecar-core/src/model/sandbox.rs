//! A sandbox's identity and description.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Runtime;

/// The kernel's id of a v2 cgroup, which is its folder's inode number. It names one run of a sandbox: a
/// container that restarts keeps its id and gets a new cgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CgroupId(pub u64);

super::named! {
    /// What runs a sandbox.
    #[derive(Default)]
    pub enum EngineKind {
        /// A Docker engine.
        Docker = "docker",
        /// Podman, through its Docker-compatible API.
        Podman = "podman",
        /// A Kubernetes node's runtime, such as containerd.
        Cri = "cri",
        /// A Firecracker process.
        Firecracker = "firecracker",
        /// Nothing but the kernel: a plain cgroup.
        #[default]
        Cgroup = "cgroup",
    }
}

/// A container's Kubernetes identity. It outlasts restarts, each of which gives the container a new id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pod {
    /// The pod's namespace.
    pub namespace: String,
    /// The pod's name.
    pub name: String,
    /// What tells it from a later pod of that name.
    pub uid: String,
    /// The container's name in it.
    pub container: String,
}

/// A sandbox as its engine describes it. Profiles are matched against this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    /// What runs it.
    pub engine: EngineKind,
    /// The engine's id: for a container, 64 hex digits.
    pub id: String,
    /// The name that people know it by.
    pub name: String,
    /// The image as it was asked for, or one of its names if that was by id. Empty for a plain cgroup.
    pub image: String,
    /// All of the image's names: its tags, then its digests, then its id.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_names: Vec<String>,
    /// The engine's labels.
    pub labels: BTreeMap<String, String>,
    /// Its cgroup's path from the root of the v2 tree, such as `/docker/ID`, once that is known.
    pub cgroup: Option<PathBuf>,
    /// Where its engine listens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// The guest-kernel runtime that it runs under, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime: Option<Runtime>,
    /// Its Kubernetes identity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<Pod>,
    /// For a container that ended before any engine named it: the profile whose rules the probes had for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
}

/// The most names of one image that count.
const MAX_IMAGE_NAMES: usize = 1024;

impl Description {
    /// Adds to [`Self::image_names`].
    pub fn add_image_names(&mut self, names: impl IntoIterator<Item = String>) {
        let all = &mut self.image_names;
        all.extend(names.into_iter().filter(|name| !name.is_empty() && !name.contains("<none>")));
        all.sort_by_cached_key(|it| (it.starts_with("sha256:"), it.contains('@'), it.clone()));
        all.dedup();
        if all.len() > MAX_IMAGE_NAMES {
            all.drain(MAX_IMAGE_NAMES - 1..all.len() - 1);
        }
    }

    /// The id of its image, if that is known.
    pub fn image_id(&self) -> Option<&String> {
        self.image_names.last().filter(|name| name.starts_with("sha256:"))
    }

    /// Whether [`Self::image`] is only that id, or the start of it.
    pub fn is_by_image_id(&self) -> bool {
        let digits = self.image.trim_start_matches("sha256:");
        self.image_id().is_some_and(|id| id.trim_start_matches("sha256:").starts_with(digits))
    }

    /// Whether it stands for all the containers of a pod, which share one gVisor and so one cgroup.
    pub fn is_whole_pod(&self) -> bool {
        self.engine == EngineKind::Cri && self.runtime == Some(Runtime::Gvisor)
    }
}

/// A sandbox as the log names it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SandboxRef {
    /// The engine's id.
    pub id: String,
    /// The name that people know it by.
    pub name: String,
    /// The image, or nothing for a plain cgroup.
    pub image: String,
    /// The profile that it matched.
    pub profile: String,
    /// Its Kubernetes identity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<Pod>,
}

impl SandboxRef {
    /// Names `sandbox` under the profile called `profile`.
    pub fn to(sandbox: &Description, profile: &str) -> Self {
        let Description { id, name, image, pod, .. } = sandbox.clone();
        Self { id, name, image, profile: profile.into(), pod }
    }

    /// Whether `other` is this sandbox, or another run of the same container of a pod.
    pub fn is(&self, other: &Description) -> bool {
        self.id == other.id || self.pod.is_some() && self.pod == other.pod
    }
}

super::named! {
    /// Whether a sandbox runs, as its engine or its cgroup tells it.
    pub enum RunState {
        /// Its processes run.
        Running = "running",
        /// Its processes are frozen.
        Paused = "paused",
        /// It has no processes: not yet started, ended or removed.
        Stopped = "stopped",
    }
}
