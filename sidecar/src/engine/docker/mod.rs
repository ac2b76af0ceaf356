//! Docker's engine and Podman, through Docker's API.

mod client;
mod describe;
mod discovery;
mod endpoint;
mod images;
mod leftovers;
mod lenient;
mod lockdown;
mod roster;
mod throwaway;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use client::Client;
use futures_util::future::BoxFuture;
use sidecar_core::model::{EngineKind, Moment, RunState};
pub use throwaway::{Ended, Output, Plan, Streams, Throwaway, WORK};
use tokio::sync::{Notify, broadcast, mpsc};

use super::sender::run_until_closed;
use super::{Discovery, EngineEvent, Error, Executor, NameFiles, Reply, Wanted};

const HINT: &str = "start Docker, or set DOCKER_HOST";
/// The most containers queued for an early look-up. Older ones wait for their events.
const MAX_SOUGHT: usize = 256;

/// One Docker engine, which need not be up. Cheap to clone.
#[derive(Clone)]
pub struct Docker(Arc<Shared>);

struct Shared {
    /// The engine's address, or why there is none.
    host: Result<String, String>,
    /// What to do when nothing answers there.
    hint: &'static str,
    /// What the latest connection found out.
    latest: Mutex<Latest>,
    refresh: Notify,
    /// The ids of starting containers for which no event has arrived yet.
    sought: broadcast::Sender<String>,
}

#[derive(Default)]
struct Latest {
    client: Option<Client>,
    root: Option<PathBuf>,
    /// Where Podman keeps its running containers' files.
    podman_folder: Option<PathBuf>,
    /// How long before this process started nothing was subscribed to the engine's events.
    absence: std::time::Duration,
}

impl Docker {
    /// The engine that the `docker` command would use: `DOCKER_HOST`, the context, or the default socket.
    pub fn from_env() -> Self {
        Self::with(endpoint::find(|name| std::env::var(name).ok()), HINT)
    }

    /// The engine at `host`, such as `unix:///run/docker.sock`.
    pub fn at(host: &str) -> Self {
        Self::with(Ok(host.into()), HINT)
    }

    /// The engine of this `kind` at `host`, as the config names it.
    pub fn named(kind: EngineKind, host: &str) -> Self {
        let hint = match kind {
            EngineKind::Podman => "run `systemctl start podman.socket`, or mend its [[engine]]",
            _ => "start Docker, or mend its [[engine]]",
        };
        Self::with(Ok(host.into()), hint)
    }

    /// The engine's address. Empty if the settings give no usable one.
    pub fn address(&self) -> &str {
        self.0.host.as_deref().unwrap_or_default()
    }

    /// Makes discovery also fetch the events of the last `span`, as far as the engine remembers them.
    pub fn look_back(&self, span: std::time::Duration) {
        self.latest().absence = span;
    }

    /// The folder in which Docker keeps its containers, once Docker has reported it. Podman has no such folder.
    pub fn root(&self) -> Option<PathBuf> {
        self.latest().root.clone()
    }

    fn with(host: Result<String, String>, hint: &'static str) -> Self {
        let (latest, refresh, sought) =
            (Mutex::default(), Notify::new(), broadcast::Sender::new(MAX_SOUGHT));
        Self(Arc::new(Shared { host, hint, latest, refresh, sought }))
    }

    fn latest(&self) -> MutexGuard<'_, Latest> {
        self.0.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Agrees on an API version afresh, since an engine that comes back may be another release.
    async fn connect(&self) -> Result<Client, Error> {
        let client =
            Client::connect(&self.0.host.clone().map_err(Error::Endpoint)?, self.0.hint).await?;
        self.latest().client = Some(client.clone());
        Ok(client)
    }

    async fn client(&self) -> Result<Client, Error> {
        let connected = self.latest().client.clone();
        match connected {
            Some(client) => Ok(client),
            None => self.connect().await,
        }
    }

    fn ask<T: 'static>(
        &self,
        id: &str,
        request: impl for<'a> FnOnce(&'a Client, &'a str) -> BoxFuture<'a, Result<T, Error>>
        + Send
        + 'static,
    ) -> Reply<T> {
        let (docker, id) = (self.clone(), id.to_owned());
        Box::pin(async move { request(&docker.client().await?, &id).await })
    }
}

impl Discovery for Docker {
    fn run(&self, events: mpsc::Sender<EngineEvent>, wanted: Wanted) -> BoxFuture<'static, ()> {
        run_until_closed(events, |events| discovery::run(self.clone(), events, wanted))
    }

    fn refresh(&self) {
        self.0.refresh.notify_one();
    }

    fn look_for(&self, id: &str) {
        // Nothing receives while the engine is down.
        let _ = self.0.sought.send(id.into());
    }

    fn name_files(&self, id: &str, began: Option<Moment>) -> NameFiles {
        let latest = self.latest();
        let podmans = latest.podman_folder.as_ref().map(|all| all.join(id).join("userdata"));
        let folder = podmans.or_else(|| Some(latest.root.as_ref()?.join("containers").join(id)));
        folder
            .filter(|_| describe::is_id(id))
            .map(|at| NameFiles::in_folder(&at, began))
            .unwrap_or_default()
    }
}

impl Executor for Docker {
    fn pause(&self, id: &str) -> Reply<()> {
        self.ask(id, |client, id| Box::pin(client.answer(client.api.pause_container(id))))
    }

    fn resume(&self, id: &str) -> Reply<()> {
        self.ask(id, |client, id| Box::pin(client.answer(client.api.unpause_container(id))))
    }

    fn kill(&self, id: &str) -> Reply<()> {
        self.ask(id, |client, id| Box::pin(client.answer(client.api.kill_container(id, None))))
    }

    fn state(&self, id: &str) -> Reply<RunState> {
        self.ask(id, |client, id| {
            Box::pin(async move {
                match client.inspect(id).await {
                    Err(Error::Refused { status: 404, .. }) => Ok(RunState::Stopped),
                    answer => Ok(describe::state(&answer?)),
                }
            })
        })
    }
}
