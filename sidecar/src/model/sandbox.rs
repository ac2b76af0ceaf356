//! Who a sandbox is.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The kernel's id of a v2 cgroup, which is its folder's inode number. It names one run of a sandbox: a
/// container that restarts keeps its id and gets a new cgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CgroupId(pub u64);

super::named! {
    /// What runs a sandbox.
    pub enum EngineKind {
        /// A Docker engine.
        Docker = "docker",
        /// Nothing but the kernel: a plain cgroup.
        Cgroup = "cgroup",
    }
}

/// What an engine tells of a sandbox, and profiles are matched against.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    /// What runs it.
    pub engine: EngineKind,
    /// The engine's id: for a container, 64 hex digits.
    pub id: String,
    /// The name that people know it by.
    pub name: String,
    /// The image as it was asked for. Empty for a plain cgroup.
    pub image: String,
    /// The engine's labels.
    pub labels: BTreeMap<String, String>,
    /// Its cgroup's path from the root of the v2 tree, such as `/docker/ID`, once that is known.
    pub cgroup: Option<PathBuf>,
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
