//! What runs sandboxes: how they are found, and how they are paused, resumed and killed.

mod act;
pub mod cgroup;
pub mod cri;
pub mod docker;
pub mod firecracker;
mod halting;
mod links;
pub mod lockdown;
mod names;
mod route;
mod sender;
mod traits;
mod webhook;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use act::carry_out;
use futures_util::future::BoxFuture;
pub use links::{LinkState, Links, MAX_EVENTS};
pub use names::NameFiles;
pub use route::{Engine, executor};
use sidecar_core::model::{Description, HealthChecks, Means, Moment, RunState};
use tokio::sync::mpsc;
pub use traits::{Traits, likely_engine, unreported};

/// Decides whether a sandbox needs an [`EngineEvent::Detailed`].
pub type Wanted = Arc<dyn Fn(&Description) -> bool + Send + Sync>;

/// Finds an engine's sandboxes.
pub trait Discovery: Send + Sync {
    /// The task that sends events until their receiver is dropped. It waits when the channel is full, and keeps running
    /// while the engine is down.
    fn run(&self, events: mpsc::Sender<EngineEvent>, wanted: Wanted) -> BoxFuture<'static, ()>;

    /// Makes the task list the sandboxes again now, and re-evaluate which are wanted.
    fn refresh(&self);

    /// Makes the task look up a container whose cgroup has appeared, if its engine's events can be late.
    fn look_for(&self, _id: &str) {}

    /// The resolvers and host names that a sandbox was given. Quick, and does not ask the engine.
    ///
    /// A workload can rewrite these files, so one that has changed since it `began` counts as empty.
    /// Complete them with [`NameFiles::or_likely`].
    fn name_files(&self, id: &str, began: Option<Moment>) -> NameFiles;
}

/// An engine's future answer. No request is sent until it is polled.
pub type Reply<T> = BoxFuture<'static, Result<T, Error>>;

/// Acts on an engine's sandboxes. Its answers are not trusted: [`carry_out`] checks the cgroup.
pub trait Executor: Send + Sync {
    /// How the log names this executor.
    fn means(&self) -> Means {
        Means::Engine
    }

    /// Freezes every process.
    fn pause(&self, id: &str) -> Reply<()>;

    /// Undoes a pause.
    fn resume(&self, id: &str) -> Reply<()>;

    /// Ends every process, paused or not, and keeps the engine from restarting them.
    fn kill(&self, id: &str) -> Reply<()>;

    /// What the engine believes. A sandbox that it does not know is stopped.
    fn state(&self, id: &str) -> Reply<RunState>;
}

/// An event from a [`Discovery`]. For each sandbox, `Known` comes before every event but `Created`.
#[derive(Clone, Debug, PartialEq)]
pub enum EngineEvent {
    /// The engine answers. A listing follows.
    Up(About),
    /// The engine does not answer. Sent once for each reason.
    Down {
        /// What happened, and what to do.
        why: String,
    },
    /// A container has just been created. `Known` follows once its runtime and its image's names are known.
    Created {
        /// What is known of it so far.
        container: Description,
        /// Whether `container` includes its image's names.
        has_image_names: bool,
        /// The last known names of its image, which may be outdated.
        likely_image_names: Vec<String>,
    },
    /// A sandbox exists, or just did. Sent again when the description changes.
    Known(Description),
    /// `Known` and `Detailed` at once.
    Introduced(Description, Box<Details>),
    /// More about a wanted sandbox. Sent again when it starts or its networks change.
    Detailed {
        /// The sandbox.
        id: String,
        /// All that is known now.
        details: Box<Details>,
    },
    /// A sandbox started, was paused or resumed, or ended. This can lag behind its cgroup.
    State {
        /// The sandbox.
        id: String,
        /// Its new state.
        state: RunState,
    },
    /// Someone has asked the engine to stop a sandbox.
    Stopping {
        /// The sandbox.
        id: String,
    },
    /// A sandbox no longer exists.
    Removed {
        /// The sandbox.
        id: String,
    },
    /// `Known` has been sent for every sandbox that existed when the latest listing began.
    Listed,
}

/// An engine that answers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct About {
    /// Its name, version and address, for people.
    pub name: String,
    /// The cgroups below which it makes sandboxes unless told otherwise. They may not exist yet.
    pub parents: Vec<PathBuf>,
}

/// How a sandbox is set up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Details {
    /// The folder in which its command starts.
    pub working_dir: Option<String>,
    /// What its engine runs in it to see that it is well.
    pub health_checks: HealthChecks,
    /// The host's files and folders that it has mounted. Volumes and tmpfs are left out.
    pub binds: Vec<Bind>,
    /// Its own addresses, once it has started.
    pub addresses: Vec<IpAddr>,
    /// The resolvers that its settings make likely, and its extra hosts. The workload cannot change these.
    pub names: NameFiles,
    /// The id of the container whose network it has joined, and whose `resolv.conf` and `hosts` it shares.
    pub network_owner: Option<String>,
    /// Its runtime, such as `runc` or `runsc`.
    pub runtime: Option<String>,
    /// Its first process, while it runs.
    pub pid: Option<u32>,
    /// The host folders whose disks it can fill.
    pub disks: Vec<PathBuf>,
    /// The sandbox's parent cgroup, if the engine reports it.
    pub parent: Option<PathBuf>,
}

/// A host path mounted in a sandbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bind {
    /// Where the sandbox sees it.
    pub destination: String,
    /// Where it lies on the host.
    pub source: PathBuf,
    /// Whether the sandbox can change it.
    pub writable: bool,
}

/// Why an engine did not do as asked.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The settings name no engine that we can use.
    #[error("{0}")]
    Endpoint(String),
    /// There was no connection, or it broke.
    #[error("cannot reach the engine at {at}: {why}")]
    Unreachable {
        /// The engine's address.
        at: String,
        /// The cause, and what to do.
        why: String,
    },
    /// This process could not open a connection.
    #[error("cannot reach the engine, as too many files are open; raise the limit on open files")]
    NoDescriptors,
    /// The engine answered with an error.
    #[error("the engine answered {status}: {message}")]
    Refused {
        /// The HTTP or gRPC status.
        status: u16,
        /// The engine's message.
        message: String,
    },
    /// The engine did not answer in time.
    #[error("the engine did not answer within {}", sidecar_core::model::text::span(*.0))]
    Slow(Duration),
    /// The engine's answer was malformed.
    #[error("the engine's answer makes no sense: {0}")]
    Nonsense(String),
    /// The webhook that acts instead of the engine failed.
    #[error("the executor's webhook {0}")]
    Webhook(String),
    /// The engine lacks the image for a container.
    #[error("the engine has no image {0:?}, and sidecar pulls none; get it with `docker pull {0}`")]
    NoImage(String),
    /// The kernel refused.
    #[error(transparent)]
    Cgroup(#[from] crate::sandbox::Error),
}

/// How often a connection is tried while no descriptor is free.
const DESCRIPTOR_RETRY: Duration = Duration::from_millis(200);

/// Whether this process, or the host, has no descriptor left.
fn lacks_descriptors(error: &std::io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// Retries for as long as no file descriptor is free, which is not the engine's fault.
async fn retry_while_out_of_descriptors<T, F: Future<Output = Result<T, Error>>>(
    ask: impl Fn() -> F,
) -> Result<T, Error> {
    loop {
        match ask().await {
            Err(Error::NoDescriptors) => tokio::time::sleep(DESCRIPTOR_RETRY).await,
            answer => return answer,
        }
    }
}

/// Gives an engine `limit` to answer.
async fn within<T>(
    limit: Duration,
    reply: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    tokio::time::timeout(limit, reply).await.unwrap_or(Err(Error::Slow(limit)))
}
