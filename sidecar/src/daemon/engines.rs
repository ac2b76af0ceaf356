//! Listens to the engines, and keeps what they have said of their containers.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::json;
use tokio::sync::{mpsc, watch};

use super::Daemon;
use crate::engine::cgroup::{Cgroups, describe};
use crate::engine::docker::Docker;
use crate::engine::{Details, Discovery, Event};
use crate::model::{Description, EngineKind, Moment, Observation, RunState};
use crate::policy::Rulebook;
use crate::sandbox::{self, Hierarchy};
use crate::{kernel, panics};

/// The most events that can wait. An engine's task then waits too.
const MOST_EVENTS: usize = 1024;

/// A container that the engine has told of, wanted or not.
pub struct Container {
    pub description: Description,
    pub details: Option<Box<Details>>,
    pub state: RunState,
    /// When it was removed. It is remembered a little longer, since the probes' news of it may still come.
    pub removed: Option<Moment>,
}

/// How the connection to the Docker engine stands.
#[derive(Clone, Debug, PartialEq)]
pub enum Link {
    /// The daemon does not look for containers.
    Unused,
    Connecting,
    Down(String),
    /// It answers, and may have listed its containers.
    Up {
        name: String,
        listed: bool,
    },
}

pub struct Engines {
    pub docker: Option<Docker>,
    pub link: Link,
    pub docker_events: mpsc::Receiver<Event>,
    pub containers: HashMap<String, Container>,
    /// The cgroups below which the engine makes containers.
    pub parents: BTreeSet<PathBuf>,
    pub cgroups: Cgroups,
    pub cgroup_events: mpsc::Receiver<Event>,
    rulebook: watch::Sender<Arc<Rulebook>>,
}

/// The engine for the plain cgroups that `rulebook` asks for.
pub fn cgroup_engine(
    hierarchy: &Hierarchy,
    rulebook: &Rulebook,
) -> Result<Cgroups, sandbox::Error> {
    Cgroups::new(
        hierarchy,
        rulebook.selection.cgroup_patterns(&rulebook.config).iter().map(|glob| glob.as_str()),
    )
}

fn follow(cgroups: &Cgroups) -> mpsc::Receiver<Event> {
    let (sender, events) = mpsc::channel(MOST_EVENTS);
    let cgroups = cgroups.clone();
    panics::supervise(move || cgroups.run(sender.clone(), Arc::new(|_| true)));
    events
}

impl Engines {
    pub fn start(
        hierarchy: &Hierarchy,
        rulebook: &Arc<Rulebook>,
        docker: Option<Docker>,
        discover: bool,
    ) -> Result<Self, sandbox::Error> {
        let (sender, docker_events) = mpsc::channel(MOST_EVENTS);
        let (current, latest) = watch::channel(rulebook.clone());
        let mut link = Link::Unused;
        if let Some(docker) = docker.as_ref().filter(|_| discover) {
            link = Link::Connecting;
            // Whether a cgroup pattern takes a container is not known until it starts.
            let wanted = move |container: &Description| {
                let rulebook = latest.borrow();
                rulebook.profile_for(container).is_some()
                    || !rulebook.selection.cgroup_patterns(&rulebook.config).is_empty()
            };
            let (docker, wanted) = (docker.clone(), Arc::new(wanted));
            panics::supervise(move || docker.run(sender.clone(), wanted.clone()));
        }
        let cgroups = cgroup_engine(hierarchy, rulebook)?;
        let (containers, parents) = Default::default();
        Ok(Self {
            docker,
            link,
            docker_events,
            containers,
            parents,
            cgroup_events: follow(&cgroups),
            cgroups,
            rulebook: current,
        })
    }

    pub fn reload(&mut self, rulebook: &Arc<Rulebook>, cgroups: Cgroups) {
        self.rulebook.send_replace(rulebook.clone());
        self.docker.iter().for_each(Discovery::refresh);
        self.cgroup_events = follow(&cgroups);
        self.cgroups = cgroups;
    }
}

impl Daemon {
    pub(super) fn hear(&mut self, engine: EngineKind, event: Event) {
        let now = kernel::now();
        match (engine, event) {
            (EngineKind::Cgroup, Event::Known(Description { cgroup: Some(path), .. })) => {
                self.find_cgroup(&path)
            }
            (EngineKind::Cgroup, Event::Removed { id }) => _ = self.health.unwatched.remove(&id),
            (EngineKind::Cgroup, Event::Listed) if !self.health.unwatched.is_empty() => {
                let paths = self.engines.cgroups.list();
                let waits =
                    |path: &&PathBuf| self.health.unwatched.contains_key(&describe(path).id);
                let waiting: Vec<&PathBuf> = paths.iter().filter(waits).collect();
                waiting.into_iter().for_each(|path| self.find_cgroup(path));
            }
            (EngineKind::Cgroup, _) => {}
            (_, Event::Up(about)) => {
                self.record_own(
                    "engine",
                    format!("connected to {}", about.name),
                    json!({ "up": true }),
                );
                self.engines.link = Link::Up { name: about.name, listed: false };
                about.parents.into_iter().for_each(|parent| self.cover_parent(parent));
            }
            (_, Event::Down { why }) => {
                if self.needs_engine() || matches!(self.engines.link, Link::Up { .. }) {
                    self.record_gap(
                        "engine",
                        None,
                        format!("new containers cannot be named until the engine answers: {why}"),
                    );
                }
                self.engines.link = Link::Down(why);
            }
            (_, Event::Known(description)) => self.introduce(description, None),
            (_, Event::Detailed { id, details }) => self.take_details(&id, details),
            (_, Event::State { id, state }) => {
                self.engines
                    .containers
                    .entry(id.clone())
                    .and_modify(|container| container.state = state);
                if let Some(cgroup) = self.cgroup_of(&id) {
                    self.look_at(cgroup, now);
                }
            }
            (_, Event::Stopping { id }) => {
                if let Some(cgroup) = self.cgroup_of(&id) {
                    self.observe(now, cgroup, Observation::Stopping);
                }
            }
            (_, Event::Removed { id }) => {
                self.engines
                    .containers
                    .entry(id.clone())
                    .and_modify(|container| container.removed = Some(now));
                self.probes.tables.forget(&id);
                self.health.unwatched.remove(&id);
                self.pipeline.forget(&id);
            }
            (_, Event::Listed) => {
                if let Link::Up { listed, .. } = &mut self.engines.link {
                    *listed = true;
                }
                self.find_containers();
                self.forget_stale_orders();
            }
        }
    }

    /// Takes note of a container, so that it is watched from its first instruction if it is wanted.
    pub fn introduce(&mut self, description: Description, details: Option<Details>) {
        let id = description.id.clone();
        let new = || Container {
            description: description.clone(),
            details: None,
            state: RunState::Stopped,
            removed: None,
        };
        let container = self.engines.containers.entry(id.clone()).or_insert_with(new);
        let changed =
            std::mem::replace(&mut container.description, description.clone()) != description;
        self.expect(&id);
        let waiting =
            self.provisional.iter().filter(|(_, provisional)| provisional.container == id);
        let mut waiting: Vec<_> = waiting.map(|(&cgroup, _)| cgroup).collect();
        waiting.sort();
        waiting.into_iter().for_each(|cgroup| self.claim(cgroup));
        if changed {
            match self.cgroup_of(&id) {
                Some(cgroup) => self.rename(cgroup, description),
                None => self.find_containers(),
            }
        }
        if let Some(details) = details {
            self.take_details(&id, Box::new(details));
        }
    }

    fn take_details(&mut self, id: &str, details: Box<Details>) {
        let parent = details.parent.clone();
        self.engines
            .containers
            .entry(id.into())
            .and_modify(|container| container.details = Some(details));
        if self.expect(id) {
            parent.into_iter().for_each(|parent| self.cover_parent(parent));
        }
        if let Some(cgroup) = self.cgroup_of(id) {
            self.furnish(cgroup, kernel::now());
        }
    }

    /// Whether nothing that the daemon is asked to watch can be found without the engine.
    pub(super) fn needs_engine(&self) -> bool {
        let Rulebook { selection, config, .. } = &*self.rulebook;
        let by_flag = selection.all
            || !(selection.names.is_empty()
                && selection.images.is_empty()
                && selection.labels.is_empty());
        self.engines.link != Link::Unused
            && (by_flag || selection.cgroup_patterns(config).is_empty())
    }
}
