//! Tracks a runtime by listing its containers: on a timer, on request, and whenever containerd reports a change.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::mem::replace;
use std::time::Duration;

use sidecar_core::model::RunState;
use tokio::time::{Instant, sleep, sleep_until};

use super::grpc::{self, Answers};
use super::messages::{
    CONTAINER_RUNNING, Container, Containers, Envelope, ImageAnswer, ImageRequest, ListRequest,
    Named, StatusRequest, Version,
};
use super::pods::WholePods;
use super::{Cri, IMAGES, RUNTIME, announcer, describe};
use crate::engine::sender::EventSender;
use crate::engine::{About, EngineEvent, Error, Executor, Wanted, within};

const RETRY: Duration = Duration::from_millis(500);
const TIME_TO_ANSWER: Duration = Duration::from_secs(10);
/// The kubelet lists every second.
const LIST_EVERY: Duration = Duration::from_secs(2);
/// How often `Listed` is sent, which makes the daemon search the cgroups.
const ANNOUNCE_EVERY: Duration = Duration::from_secs(15);
/// containerd reports a change before CRI's list shows it, so more listings follow after these delays.
const AFTER_A_CHANGE: [Duration; 3] =
    [Duration::from_millis(250), Duration::from_millis(25), Duration::from_millis(3)];
/// CRI shows a new container only once that is synced to disk. Until then it is asked for this often, and this long.
const AWAIT_EVERY: Duration = Duration::from_millis(4);
const AWAIT_FOR: Duration = Duration::from_secs(10);
const TOPICS: [&str; 5] =
    ["/containers/create", "/containers/delete", "/tasks/start", "/tasks/paused", "/tasks/resumed"];

pub async fn run(cri: Cri, events: EventSender, wanted: Wanted) {
    let (known, awaited, pods) = Default::default();
    Follower { cri, events, wanted, known, awaited, pods }.keep_following().await;
}

struct Follower {
    cri: Cri,
    events: EventSender,
    wanted: Wanted,
    /// Each container's state according to CRI, where a paused container counts as running.
    known: HashMap<String, RunState>,
    /// When containerd made each container that has neither started nor shown in CRI.
    awaited: HashMap<String, Instant>,
    pods: WholePods,
}

impl Follower {
    async fn keep_following(&mut self) {
        loop {
            let announcing = announcer::run(self.cri.clone(), self.events.clone());
            let Err(error) = tokio::select! {
                followed = self.follow() => followed,
                never = announcing => match never {},
            };
            let why = match error {
                Error::Refused { status: grpc::UNIMPLEMENTED, .. } => format!(
                    "{} does not serve CRI v1; in containerd's config, take \"cri\" out of disabled_plugins",
                    self.cri.socket
                ),
                error => error.to_string(),
            };
            self.events.send(EngineEvent::Down { why }).await;
            sleep(RETRY).await;
        }
    }

    async fn follow(&mut self) -> Result<Infallible, Error> {
        let version: Version = within(TIME_TO_ANSWER, self.cri.ask(RUNTIME, "Version", ())).await?;
        let socket = self.cri.socket.clone();
        let (mut changes, mut due) = (None::<Answers<Envelope>>, Vec::<Instant>::new());
        let mut subscribing = self.cri.subscribe(&TOPICS);
        let mut is_subscribing = version.runtime_name == "containerd";

        let name = format!("{} {} at {socket}", version.runtime_name, version.runtime_version);
        self.events.send(EngineEvent::Up(About { name, parents: Vec::new() })).await;
        let (mut next_listing, mut next_announcement) = (Instant::now(), Instant::now());
        loop {
            let change = async { changes.as_mut()?.next().await.transpose() };
            let changed = tokio::select! {
                biased;
                answers = &mut subscribing, if is_subscribing => {
                    (changes, is_subscribing) = (Some(answers?), false);
                    false
                }
                () = sleep_until(next_listing) => {
                    let is_whole = self.list().await?;
                    if is_whole && Instant::now() >= next_announcement {
                        next_announcement = Instant::now() + ANNOUNCE_EVERY;
                        self.events.send(EngineEvent::Listed).await;
                    }
                    next_listing = due.pop().unwrap_or(Instant::now() + LIST_EVERY);
                    false
                }
                Some(envelope) = change => self.forward_event(envelope?).await,
                () = self.cri.refresh.notified() => true,
                () = sleep(AWAIT_EVERY), if !self.awaited.is_empty() => self.has_any_shown().await?,
            };
            if changed {
                due = AFTER_A_CHANGE.map(|wait| Instant::now() + wait).into();
                next_listing = next_listing.min(Instant::now());
            }
        }
    }

    /// Forwards a pause or a resume. Returns true for any other event, which calls for a new listing.
    async fn forward_event(&mut self, envelope: Envelope) -> bool {
        let id = envelope.container();
        self.awaited.remove(&id);
        let state = match envelope.topic.as_str() {
            "/tasks/paused" => RunState::Paused,
            "/tasks/resumed" => RunState::Running,
            "/containers/create" => {
                self.awaited.insert(id, Instant::now());
                return true;
            }
            // It may have been announced.
            "/containers/delete" if !self.has_listed(&id) => {
                self.events.send(EngineEvent::Removed { id }).await;
                return true;
            }
            _ => return true,
        };
        if self.known.contains_key(&id) || self.pods.has_told_of(&id) {
            self.events.send(EngineEvent::State { id, state }).await;
        }
        false
    }

    fn has_listed(&self, id: &str) -> bool {
        self.known.contains_key(id) || self.pods.holds(id)
    }

    /// Whether CRI has come to show an awaited container. It asks only for those that have yet to start.
    async fn has_any_shown(&mut self) -> Result<bool, Error> {
        self.awaited.retain(|_, made| made.elapsed() < AWAIT_FOR);
        let listing = self.cri.ask(RUNTIME, "ListContainers", ListRequest::of_created());
        let Containers { containers } = within(TIME_TO_ANSWER, listing).await?;
        Ok(containers.iter().filter_map(|listed| self.awaited.remove(&listed.id)).count() > 0)
    }

    /// Sends events for what has changed. Returns false if a running container could not be inspected.
    async fn list(&mut self) -> Result<bool, Error> {
        let listing = self.cri.ask(RUNTIME, "ListContainers", ());
        let Containers { containers } = within(TIME_TO_ANSWER, listing).await?;
        let mut is_whole = true;
        for listed in &containers {
            if !self.has_listed(&listed.id) {
                match self.discover(listed).await {
                    Ok(()) => {}
                    Err(Error::Refused { status: grpc::NOT_FOUND, .. }) => continue,
                    // One odd container must not hide the rest.
                    Err(error @ (Error::Refused { .. } | Error::Nonsense(_))) => {
                        tracing::debug!("cannot inspect the container {}: {error}", listed.id);
                        is_whole &= listed.state != CONTAINER_RUNNING;
                        continue;
                    }
                    Err(error) => return Err(error),
                }
            }
            let runs = listed.state == CONTAINER_RUNNING;
            let state = if runs { RunState::Running } else { RunState::Stopped };
            if self.known.get_mut(&listed.id).is_some_and(|last| replace(last, state) != state) {
                self.events.send(EngineEvent::State { id: listed.id.clone(), state }).await;
            }
        }
        // Removals follow additions, so that a pod never looks empty while it has a container.
        let present: HashSet<&String> = containers.iter().map(|listed| &listed.id).collect();
        let gone: Vec<_> = self.known.extract_if(|id, _| !present.contains(id)).collect();
        for (id, _) in gone {
            self.events.send(EngineEvent::Removed { id }).await;
        }
        for mut event in self.pods.news(&containers, &self.wanted) {
            // CRI reports a paused pod as running, and gVisor's pause does not show in the cgroup either.
            if let EngineEvent::State { id, state: state @ RunState::Running } = &mut event
                && let Ok(RunState::Paused) = within(TIME_TO_ANSWER, self.cri.state(id)).await
            {
                *state = RunState::Paused;
            }
            self.events.send(event).await;
        }
        Ok(is_whole)
    }

    async fn discover(&mut self, listed: &Container) -> Result<(), Error> {
        let about = |id: &String| StatusRequest { id: id.clone(), verbose: true };
        let container = self.cri.ask(RUNTIME, "ContainerStatus", about(&listed.id));
        let pod = self.cri.ask(RUNTIME, "PodSandboxStatus", about(&listed.pod_sandbox_id));
        let request = ImageRequest { image: Some(Named { id: listed.image_ref.clone() }) };
        let image = async {
            match self.cri.ask::<ImageAnswer>(IMAGES, "ImageStatus", request).await {
                // Images may be served at another socket. The container's status still has a tag and a digest.
                Err(Error::Refused { .. } | Error::Nonsense(_)) => Ok(None),
                answer => Ok(answer?.image),
            }
        };
        let (container, pod, image) =
            within(TIME_TO_ANSWER, async { tokio::try_join!(container, pod, image) }).await?;
        let (description, details) =
            describe::container(&self.cri.socket, listed, container, pod, image);
        if description.is_whole_pod() {
            self.pods.add(&listed.id, (description, details));
        } else {
            self.known.insert(listed.id.clone(), RunState::Stopped);
            self.events.send(EngineEvent::Introduced(description, Box::new(details))).await;
        }
        Ok(())
    }
}
