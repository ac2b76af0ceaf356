//! A Kubernetes node's containers, through CRI. CRI has no pause, so that uses containerd's own API.

mod announcer;
mod describe;
mod discovery;
mod grpc;
mod messages;
mod pods;

use std::path::Path;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use messages::{Named, TASK_PAUSED, TASK_RUNNING, TaskAnswer};
use prost::Message;
use sidecar_core::model::{Means, Moment, RunState};
use tokio::sync::{Notify, mpsc};

use super::sender::run_until_closed;
use super::{Discovery, EngineEvent, Error, Executor, NameFiles, Reply, Wanted};
use crate::sandbox::Cgroup;

const RUNTIME: &str = "runtime.v1.RuntimeService";
const IMAGES: &str = "runtime.v1.ImageService";
const TASKS: &str = "containerd.services.tasks.v1.Tasks";

/// One runtime, which need not be up. Cheap to clone.
#[derive(Clone)]
pub struct Cri {
    socket: Arc<str>,
    refresh: Arc<Notify>,
}

impl Cri {
    /// The runtime that listens at `socket`.
    pub fn at(socket: &Path) -> Self {
        Self { socket: socket.to_string_lossy().into(), refresh: Arc::default() }
    }

    /// The path of the runtime's socket.
    pub fn address(&self) -> &str {
        &self.socket
    }

    /// containerd's events on `topics`. The reply comes only with the first of them.
    fn subscribe(&self, topics: &[&str]) -> Reply<grpc::Answers<messages::Envelope>> {
        let filter = |topic| format!("namespace=={:?},topic=={topic:?}", grpc::NAMESPACE);
        let request = messages::Subscription { filters: topics.iter().map(filter).collect() };
        let (socket, method) =
            (self.socket.clone(), "containerd.services.events.v1.Events/Subscribe");
        Box::pin(async move { grpc::open(&socket, method, request).await })
    }

    fn ask<T: Message + Default + 'static>(
        &self,
        service: &str,
        method: &str,
        request: impl Message + 'static,
    ) -> Reply<T> {
        let (socket, method) = (self.socket.clone(), format!("{service}/{method}"));
        Box::pin(async move { grpc::call(&socket, &method, request).await })
    }
}

impl Discovery for Cri {
    /// The image is known only from a container's details, so they are fetched for every container.
    fn run(&self, events: mpsc::Sender<EngineEvent>, wanted: Wanted) -> BoxFuture<'static, ()> {
        run_until_closed(events, |events| discovery::run(self.clone(), events, wanted))
    }

    fn refresh(&self) {
        self.refresh.notify_one();
    }

    fn look_for(&self, _: &str) {
        self.refresh();
    }

    /// Empty: a pod's files are shared, so an earlier container may have rewritten them. The
    /// details name the resolvers.
    fn name_files(&self, _: &str, _: Option<Moment>) -> NameFiles {
        NameFiles::default()
    }
}

impl Executor for Cri {
    fn pause(&self, id: &str) -> Reply<()> {
        self.ask(TASKS, "Pause", Named { id: id.into() })
    }

    fn resume(&self, id: &str) -> Reply<()> {
        self.ask(TASKS, "Resume", Named { id: id.into() })
    }

    /// A stop with a timeout of zero is a kill.
    fn kill(&self, id: &str) -> Reply<()> {
        self.ask(RUNTIME, "StopContainer", Named { id: id.into() })
    }

    fn state(&self, id: &str) -> Reply<RunState> {
        let answer = self.ask::<TaskAnswer>(TASKS, "Get", Named { id: id.into() });
        Box::pin(async move {
            match answer.await.map(|answer| answer.process.unwrap_or_default().status) {
                Ok(TASK_PAUSED) => Ok(RunState::Paused),
                // A runtime that cannot pause has paused nothing.
                Ok(TASK_RUNNING) | Err(Error::Refused { status: grpc::UNIMPLEMENTED, .. }) => {
                    Ok(RunState::Running)
                }
                Ok(_) | Err(Error::Refused { status: grpc::NOT_FOUND, .. }) => {
                    Ok(RunState::Stopped)
                }
                Err(error) => Err(error),
            }
        })
    }
}

/// Kills a whole pod through its cgroup, since CRI could stop it only one container at a time, and only while it runs.
pub struct PodKiller {
    /// The pod's runtime.
    pub cri: Cri,
    /// The pod's cgroup.
    pub cgroup: Cgroup,
}

impl Executor for PodKiller {
    fn means(&self) -> Means {
        Means::Cgroup
    }

    fn pause(&self, id: &str) -> Reply<()> {
        self.cri.pause(id)
    }

    fn resume(&self, id: &str) -> Reply<()> {
        self.cri.resume(id)
    }

    fn kill(&self, id: &str) -> Reply<()> {
        Executor::kill(&self.cgroup, id)
    }

    fn state(&self, id: &str) -> Reply<RunState> {
        self.cri.state(id)
    }
}
