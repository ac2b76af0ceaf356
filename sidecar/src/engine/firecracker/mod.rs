//! Firecracker's microVMs. Each is a process with an API of its own, and no daemon lists them.

mod api;
mod places;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use api::Monitor;
use api::{Connection, Instance};
use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use sidecar_core::model::text::abridged;
use sidecar_core::model::{Description, EngineKind, Moment, RunState, Runtime};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, timeout};

use super::cgroup::{Cgroups, describe};
use super::sender::{EventSender, run_until_closed};
use super::{About, Discovery, EngineEvent, Error, NameFiles, Wanted, within};
use crate::sandbox::{self, Cgroup, Hierarchy};

/// The image name that profiles and baselines use for a microVM.
const IMAGE: &str = "firecracker";
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Firecracker logs each request, so a running microVM is seldom asked. A paused one is asked at each scan.
const ASK_EVERY: Duration = Duration::from_secs(10);
const ANNOUNCE_EVERY: Duration = Duration::from_secs(15);
const TIME_TO_ANSWER: Duration = Duration::from_secs(1);
/// How many times in a row a new socket may fail to answer before that is reported.
const MAX_MISSES: u32 = 3;

/// Finds microVMs by their API sockets or by their cgroups. Cheap to clone.
#[derive(Clone)]
pub struct Firecracker {
    hierarchy: Hierarchy,
    glob: Arc<str>,
    /// Set if the glob matches cgroups instead of sockets.
    cgroups: Option<Cgroups>,
    refresh: Arc<Notify>,
}

/// A socket or a cgroup that matches, and what has been found there.
#[derive(Default)]
struct Candidate {
    microvm: Option<Microvm>,
    misses: u32,
    trouble: Option<String>,
}

struct Microvm {
    description: Description,
    /// The process that listens, if it was found by its socket.
    pid: Option<u32>,
    cgroup: Option<Cgroup>,
    state: RunState,
    next_ask: Instant,
}

impl Firecracker {
    /// Finds the microVMs whose API sockets match `glob`.
    pub fn by_socket(hierarchy: &Hierarchy, glob: &Path) -> Self {
        let (hierarchy, glob) = (hierarchy.clone(), glob.to_string_lossy().into());
        Self { hierarchy, glob, cgroups: None, refresh: Arc::default() }
    }

    /// Finds the microVMs whose cgroups match `glob`.
    pub fn by_cgroup(hierarchy: &Hierarchy, glob: &str) -> Result<Self, sandbox::Error> {
        let cgroups = Some(Cgroups::new(hierarchy, [glob])?);
        Ok(Self { cgroups, ..Self::by_socket(hierarchy, Path::new(glob)) })
    }

    /// The glob that finds the microVMs.
    pub fn address(&self) -> &str {
        &self.glob
    }

    /// Whether the cgroup at `path` is a microVM's, or about to be.
    pub fn claims(&self, path: &Path) -> bool {
        self.cgroups.as_ref().is_some_and(|cgroups| cgroups.matches(path))
    }

    /// Why no socket can match the glob. `None` for a cgroup glob, since cgroups come and go with their microVMs.
    fn absence(&self) -> Option<String> {
        let folder =
            places::missing_folder(Path::new(&*self.glob)).filter(|_| self.cgroups.is_none())?;
        Some(format!(
            "no microVM can be found at {}: there is no folder {}; make it, or mend its [[engine]]",
            self.glob,
            folder.display()
        ))
    }

    async fn watch(self, mut events: EventSender) {
        let mut places = BTreeMap::<PathBuf, Candidate>::new();
        let (mut told, mut next_announcement) = (None, Instant::now());
        loop {
            let paths = self.cgroups.as_ref().map(Cgroups::list);
            let mut paths = paths.unwrap_or_else(|| places::expand(Path::new(&*self.glob)));
            paths.sort();
            places
                .retain(|path, place| place.microvm.is_some() || paths.binary_search(path).is_ok());
            paths.into_iter().for_each(|path| _ = places.entry(path).or_default());
            let looks = places.iter_mut().map(|(path, place)| self.look(path, place));
            let mut looks: FuturesUnordered<_> = looks.collect();
            // A microVM that is slow to answer must not make the others' answers stale.
            while let Some(news) = looks.next().await {
                for event in news {
                    events.send(event).await;
                }
            }
            drop(looks);

            let trouble = places.values().find_map(|place| place.trouble.clone());
            let trouble = trouble.or_else(|| self.absence().filter(|_| places.is_empty()));
            // Delay the first `Up` while a socket has not answered and may still turn out to be faulty.
            let is_unsure = told.is_none()
                && trouble.is_none()
                && places.values().any(|place| place.misses > 0);
            if is_unsure {
                sleep(LOOK_EVERY).await;
                continue;
            }
            if told.replace(trouble.clone()).as_ref() != Some(&trouble) {
                let name = format!("Firecracker at {}", self.glob);
                let up = EngineEvent::Up(About { name, parents: Vec::new() });
                events.send(trouble.map_or(up, |why| EngineEvent::Down { why })).await;
                next_announcement = Instant::now();
            }
            if Instant::now() >= next_announcement {
                next_announcement = Instant::now() + ANNOUNCE_EVERY;
                events.send(EngineEvent::Listed).await;
            }
            if timeout(LOOK_EVERY, self.refresh.notified()).await.is_ok() {
                let microvms = places.values_mut().filter_map(|place| place.microvm.as_mut());
                microvms.for_each(|microvm| microvm.next_ask = Instant::now());
            }
        }
    }

    async fn look(&self, path: &Path, place: &mut Candidate) -> Vec<EngineEvent> {
        let ended = place.microvm.take_if(|microvm| !microvm.lasts());
        let mut news =
            Vec::from_iter(ended.map(|gone| EngineEvent::Removed { id: gone.description.id }));
        match &mut place.microvm {
            Some(microvm) => news.extend(microvm.ask().await),
            None => {
                let met = self.discover(path).await;
                place.misses = if met.is_err() { place.misses.saturating_add(1) } else { 0 };
                let trouble = met.as_ref().err().filter(|_| place.misses >= MAX_MISSES);
                place.trouble = trouble.map(|error| format!("{}: {error}", path.display()));
                place.microvm = met.ok().flatten();
                if let Some(Microvm { description, state, .. }) = &place.microvm {
                    let id = description.id.clone();
                    news.extend([
                        EngineEvent::Known(description.clone()),
                        EngineEvent::State { id, state: *state },
                    ]);
                }
            }
        }
        news
    }

    /// The microVM at a socket or in a cgroup, if one runs there.
    async fn discover(&self, path: &Path) -> Result<Option<Microvm>, Error> {
        if self.cgroups.is_some() {
            let cgroup = self.hierarchy.open(path).ok().filter(Cgroup::populated);
            return Ok(cgroup.map(|cgroup| {
                if holds_several(&cgroup) {
                    return Microvm::new(describe(path), cgroup.pids().first().copied(), None);
                }
                let mut microvm = Microvm::new(describe(path), None, Some(cgroup));
                microvm.find_api();
                microvm
            }));
        }
        // Firecracker leaves its socket behind.
        let Ok(connection) = Connection::open(path).await else { return Ok(None) };
        let pid = connection.pid;
        let instance = within(TIME_TO_ANSWER, connection.describe()).await?;
        let cgroup = sandbox::cgroup_of(pid).and_then(|path| self.hierarchy.open(path).ok());
        let cgroup = cgroup.filter(|cgroup| cgroup.holds_only(pid));
        let description = Description {
            address: Some(path.to_string_lossy().into()),
            ..describe(cgroup.as_ref().map_or(path, Cgroup::path))
        };
        let mut microvm = Microvm::new(description, Some(pid), cgroup);
        microvm.state = instance.state();
        if instance.id != "anonymous-instance" {
            microvm.description.name = abridged(&instance.id, 64).into();
        }
        Ok(Some(microvm))
    }
}

/// Whether `cgroup`'s processes lie in different cgroups, as happens when a glob stops one level too high.
fn holds_several(cgroup: &Cgroup) -> bool {
    let mut places = cgroup.pids().into_iter().filter_map(sandbox::cgroup_of);
    places.next().is_some_and(|first| places.any(|other| other != first))
}

impl Microvm {
    fn new(description: Description, pid: Option<u32>, cgroup: Option<Cgroup>) -> Self {
        let description = Description {
            engine: EngineKind::Firecracker,
            image: IMAGE.into(),
            runtime: Some(Runtime::Microvm),
            cgroup: cgroup.as_ref().map(|cgroup| cgroup.path().into()),
            ..description
        };
        Self { description, pid, cgroup, state: RunState::Running, next_ask: Instant::now() }
    }

    /// Whether the microVM is still as described. If it now shares its cgroup, it must not be
    /// frozen or killed through it.
    fn lasts(&self) -> bool {
        match (&self.cgroup, self.pid) {
            (Some(cgroup), pid) => {
                cgroup.populated()
                    && pid.map_or_else(|| !holds_several(cgroup), |pid| cgroup.holds_only(pid))
            }
            (None, pid) => pid.and_then(sandbox::cgroup_of).is_some(),
        }
    }

    fn find_api(&mut self) {
        let socket = self.cgroup.as_ref().and_then(places::socket_in);
        self.description.address = socket.map(|socket| socket.to_string_lossy().into());
    }

    /// Looks for the microVM's API socket if none is known yet. Otherwise asks whether the microVM is paused.
    async fn ask(&mut self) -> Option<EngineEvent> {
        let Some(socket) = &self.description.address else {
            self.find_api();
            return self
                .description
                .address
                .is_some()
                .then(|| EngineEvent::Known(self.description.clone()));
        };
        let cgroup = self.cgroup.as_ref().filter(|_| Instant::now() >= self.next_ask)?;
        // A frozen process could not answer.
        if cgroup.state() != RunState::Running {
            return None;
        }
        let asked =
            async { Connection::open_in(Path::new(socket), cgroup).await?.describe().await };
        let answer = within(TIME_TO_ANSWER, asked).await;
        let state = answer.as_ref().map(Instance::state).ok();
        if state != Some(RunState::Paused) {
            self.next_ask = Instant::now() + ASK_EVERY;
        }
        // Sent even if unchanged: the daemon may have paused the microVM since, and someone else resumed it.
        Some(EngineEvent::State { id: self.description.id.clone(), state: state? })
    }
}

impl Discovery for Firecracker {
    fn run(&self, events: mpsc::Sender<EngineEvent>, _: Wanted) -> BoxFuture<'static, ()> {
        run_until_closed(events, |events| self.clone().watch(events))
    }

    fn refresh(&self) {
        self.refresh.notify_one();
    }

    fn name_files(&self, _: &str, _: Option<Moment>) -> NameFiles {
        NameFiles::default()
    }
}
