//! The daemon's side of the probes: loading them, their maps, and their events. The crate's only unsafe code is here.

#![expect(
    unsafe_code,
    reason = "maps are shared memory, a child is moved into its cgroup between fork and exec, and a parent is traced"
)]

mod arch;
pub mod btf;
mod event;
mod host;
mod load;
mod mapped;
mod memory;
mod namespaces;
mod network;
mod object;
mod ownership;
mod pins;
mod pipes;
mod ptrace;
#[cfg(target_env = "gnu")]
mod resolver;
pub mod rewind;
mod rings;
mod shares;
mod spawn;
mod tables;

use std::io;

pub use event::RawEvent;
pub use host::check_host;
pub use load::{Pinning, Probes, RunTime, best_tier};
pub use mapped::Mapped;
pub use memory::{release_code, release_memory};
pub use namespaces::{isolate, namespace_cookie};
pub use network::Network;
pub use ownership::OwnershipLock;
pub use pins::{Pins, Set};
pub use pipes::splice_now;
#[cfg(target_env = "gnu")]
pub use resolver::use_built_in_resolver;
pub use rings::Rings;
pub use shares::{FlowCounts, Flows};
use sidecar_core::config::Rule;
use sidecar_core::model::{Act, Enforcement, Moment};
pub use spawn::{enter_before_exec, ignore_terminal_stops, switch_user_before_exec};
pub use tables::{SandboxSlot, Tables};

sidecar_core::model::named! {
    /// How much the kernel lets the probes refuse.
    pub enum Tier {
        /// Tracepoints and cgroup programs: a denied file operation kills its process.
        Portable = "portable",
        /// LSM programs too: a denied file operation is refused.
        Lsm = "lsm",
    }
}

impl Tier {
    /// What the kernel does about a hit on `rule`. `None` if that depends on the tier, and it is not known.
    pub fn enforcement(tier: Option<Self>, rule: &Rule) -> Option<Enforcement> {
        Some(match rule.act {
            _ if !rule.deny => Enforcement::Reported,
            Act::Connect | Act::Resolve | Act::Listen | Act::Request => Enforcement::Refused,
            Act::Open | Act::Write | Act::Delete | Act::Overwrite | Act::Exec
                if tier? == Self::Lsm =>
            {
                Enforcement::Refused
            }
            _ => Enforcement::Killed,
        })
    }
}

/// Why the probes could not be loaded or used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The process may not load programs.
    #[error("loading eBPF probes needs root, and this process lacks {0}; run it with sudo")]
    NotRoot(&'static str),
    /// The kernel does not describe its own types.
    #[error("cannot read the kernel's BTF at {path}: {0}; sidecar needs a kernel built with CONFIG_DEBUG_INFO_BTF=y", path = btf::PATH)]
    NoBtf(io::Error),
    /// The kernel's BTF is not usable.
    #[error("cannot use the kernel's BTF at {path}: {0}", path = btf::PATH)]
    Btf(String),
    /// The probes cannot work here.
    #[error("{0}")]
    Host(String),
    /// The config asks for the LSM tier, which is not available.
    #[error(
        "the LSM tier is not to be had: {0}; set tier = \"auto\" in [daemon], or boot with \"bpf\" in the kernel's lsm= list"
    )]
    NoLsm(String),
    /// The kernel refused.
    #[error("cannot {doing}: {why}")]
    Refused {
        /// What was tried.
        doing: String,
        /// The kernel's answer.
        why: String,
    },
}

/// Turns a library's error, with its causes, into [`Error::Refused`].
fn refused<E: std::error::Error>(doing: impl Into<String>) -> impl FnOnce(E) -> Error {
    move |error| {
        let causes =
            std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let mut why = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
        // The verifier's log can run to megabytes, and gives its reason last, but for a line on each function.
        let is_tally = |line: &str| line.starts_with("subprog ") && line.contains(" insns_self ");
        let lines: Vec<&str> = why.lines().filter(|line| !is_tally(line)).collect();
        if lines.len() > 12 {
            tracing::debug!("{why}");
            why = lines[lines.len() - 12..].join("\n");
        }
        Error::Refused { doing: doing.into(), why }
    }
}

/// Makes the call that the probes answer with a canary event.
pub fn send_canary() {
    // SAFETY: the call takes no pointer.
    unsafe { libc::getpgid(0) };
}

/// The time on the clock that the probes stamp events with.
pub fn now() -> Moment {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    Moment(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
