//! Sandboxes as cgroups: where they are, what they use, and how they are frozen.

mod cgroup;
mod commands;
mod disks;
pub(crate) mod files;
mod freezer;
mod fresh;
mod gather;
mod halt;
mod held;
mod hierarchy;
mod host;
mod members;
pub mod mounts;
mod names;
mod notice;
mod processes;
mod quota;
mod sampler;
mod search;
mod stats;
mod trees;
mod twin;

use std::io;
use std::path::PathBuf;

pub use cgroup::Cgroup;
pub use commands::{end_tree, list_processes};
pub use files::raise_file_limit;
pub use fresh::{Caps, FreshCgroup};
pub use hierarchy::Hierarchy;
pub use host::Host;
pub use names::{container_id, siblings_root};
pub use processes::cgroup_of;
pub use rustix::process::Signal;
pub use sampler::Sampler;
pub use search::{Found, Pattern, sort_paths};
pub(crate) use stats::ProcessStat;

/// Why a cgroup could not be found or used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The host has only cgroup v1, or no cgroups.
    #[error(
        "no cgroup v2 tree is mounted; boot with systemd.unified_cgroup_hierarchy=1, or mount one beside v1 \
         (`mkdir /sys/fs/cgroup/unified; mount -t cgroup2 none /sys/fs/cgroup/unified`) and restart the engine"
    )]
    NoTree,
    /// The tree cannot be written.
    #[error(
        "the cgroup v2 tree at {0} is read-only, so nothing could be paused; mount it writable \
         (in a container: `-v /sys/fs/cgroup:/sys/fs/cgroup:rw`; under systemd: ProtectControlGroups=no)"
    )]
    ReadOnly(PathBuf),
    /// Paths here differ from those that the probes report.
    #[error(
        "this process is in a cgroup namespace of its own, which hides the sandboxes' cgroups; \
         run it in the host's (in a container: `--cgroupns=host`)"
    )]
    Namespace,
    /// Only a part of the tree is mounted.
    #[error(
        "{0} shows only a part of the cgroup v2 tree; mount the whole tree \
         (in a container: `-v /sys/fs/cgroup:/sys/fs/cgroup:rw`)"
    )]
    Subtree(PathBuf),
    /// There is no such cgroup, or no longer.
    #[error("there is no cgroup {0} in the v2 tree")]
    Missing(PathBuf),
    /// The root cgroup is the whole host.
    #[error("{0} is the root cgroup, which holds the whole host; name a cgroup below it")]
    Root(PathBuf),
    /// This process is in the cgroup, and would freeze itself.
    #[error("the cgroup {0} holds sidecar itself; give the sandbox a cgroup of its own")]
    Own(PathBuf),
    /// A pattern for cgroups does not parse.
    #[error("{pattern:?} is not a pattern for cgroups: {why}")]
    Pattern {
        /// The pattern as given.
        pattern: String,
        /// What is wrong with it.
        why: String,
    },
    /// A cap was asked for that this host cannot set.
    #[error(
        "cannot set a {0} limit, as that controller is off; \
         turn it on with `echo +{0} > /sys/fs/cgroup/cgroup.subtree_control`"
    )]
    NoController(&'static str),
    /// The kernel refused.
    #[error("cannot {doing} {path}: {cause}")]
    Io {
        /// The operation that failed.
        doing: &'static str,
        /// The path on which it failed.
        path: PathBuf,
        /// The kernel's answer.
        cause: io::Error,
    },
}

impl Error {
    /// Whether the process or the host had run out of descriptors or memory, so that a later try may work.
    pub fn is_shortage(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if files::is_shortage(cause))
    }

    fn io<E: Into<io::Error>>(
        doing: &'static str,
        path: impl Into<PathBuf>,
    ) -> impl FnOnce(E) -> Self {
        move |cause| Self::Io { doing, path: path.into(), cause: cause.into() }
    }
}

#[cfg(test)]
mod tests;
