//! Handles the engines' events, and caches what they report about their containers.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;
use sidecar_core::model::{Description, EngineKind, Moment, Observation, RunState, Runtime};
use sidecar_core::policy::Rulebook;
use tokio::sync::{mpsc, watch};

use super::Daemon;
use super::links::{LinkState, Links, MAX_EVENTS};
use super::provisional::Pending;
use super::watched::Watched;
use crate::engine::cgroup::{Cgroups, describe};
use crate::engine::{Details, Discovery, Engine, EngineEvent, NameFiles, Wanted};
use crate::sandbox::{self, Hierarchy, container_id};
use crate::{kernel, panics};

/// A container that an engine has reported, whether or not a profile matches it.
pub struct Container {
    pub description: Description,
    pub details: Option<Box<Details>>,
    pub state: RunState,
    /// The index of its engine in `Links::all`. Other engines' events about it are ignored.
    owner: usize,
    /// When it was removed. The entry is kept a little longer, since probe events for it may still arrive.
    pub removed: Option<Moment>,
    /// Whether a cgroup with its name has ever been seen.
    pub had_cgroup: bool,
}

impl Container {
    /// Whether its engine reports its cgroup's path. Other containers are found by the id in their cgroup's name.
    pub fn is_placed(&self) -> bool {
        self.description.engine == EngineKind::Firecracker || self.description.is_whole_pod()
    }
}

pub struct Engines {
    pub links: Links,
    pub containers: HashMap<String, Container>,
    /// The containers that have been made and not yet described, by id.
    pub pending: HashMap<String, Pending>,
    /// The cgroups below which the engines make containers.
    pub parents: BTreeSet<PathBuf>,
    pub cgroups: Cgroups,
    pub cgroup_events: mpsc::Receiver<EngineEvent>,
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

fn follow(cgroups: &Cgroups) -> mpsc::Receiver<EngineEvent> {
    let (sender, events) = mpsc::channel(MAX_EVENTS);
    let cgroups = cgroups.clone();
    panics::supervise(move || cgroups.run(sender.clone(), Arc::new(|_| true)));
    events
}

impl Engines {
    pub fn start(
        hierarchy: &Hierarchy,
        rulebook: &Arc<Rulebook>,
        engines: Vec<Engine>,
        discover: bool,
    ) -> Result<Self, sandbox::Error> {
        let (current, latest) = watch::channel(rulebook.clone());
        // Whether a cgroup pattern matches a container is not known until it starts.
        let wanted: Wanted = Arc::new(move |container: &Description| {
            let rulebook = latest.borrow();
            rulebook.profile_for(container).is_some()
                || !rulebook.selection.cgroup_patterns(&rulebook.config).is_empty()
        });
        let cgroups = cgroup_engine(hierarchy, rulebook)?;
        let (containers, parents) = Default::default();
        Ok(Self {
            links: Links::start(engines, discover.then_some(&wanted)),
            containers,
            pending: HashMap::new(),
            parents,
            cgroup_events: follow(&cgroups),
            cgroups,
            rulebook: current,
        })
    }

    /// The resolvers and host names that a sandbox was given.
    pub fn name_files(&self, sandbox: &Description) -> NameFiles {
        let link =
            self.containers.get(&sandbox.id).and_then(|known| self.links.all.get(known.owner));
        match link.filter(|_| sandbox.engine != EngineKind::Cgroup) {
            Some(link) => link.engine.discovery().name_files(&sandbox.id),
            None => self.cgroups.name_files(&sandbox.id),
        }
    }

    /// The container for which the cgroup at `path` is named.
    pub fn container_at(&self, path: &Path) -> Option<Description> {
        let known = self.containers.get(container_id(path)?).filter(|known| !known.is_placed())?;
        Some(Description { cgroup: Some(path.into()), ..known.description.clone() })
    }

    /// Notes that the container `id` has a cgroup, or has had.
    pub fn note_cgroup(&mut self, id: &str) {
        self.containers.get_mut(id).into_iter().for_each(|known| known.had_cgroup = true);
    }

    /// Whether the cgroup at `path` is named as a microVM's.
    pub fn is_microvm(&self, path: &Path) -> bool {
        self.links
            .engines()
            .any(|engine| matches!(engine, Engine::Firecracker(one) if one.claims(path)))
    }

    /// Asks every engine to look for the container `id`, which none has reported.
    pub fn ask_around(&self, id: &str) {
        self.links.engines().for_each(|engine| engine.discovery().look_for(id));
    }

    /// Makes the engine that owns the sandbox `id` refresh its sandboxes now.
    pub fn refresh_owner_of(&self, id: &str) {
        let link = self.containers.get(id).and_then(|known| self.links.all.get(known.owner));
        link.inspect(|link| link.engine.discovery().refresh());
    }

    pub fn reload(&mut self, rulebook: &Arc<Rulebook>, cgroups: Cgroups) {
        self.rulebook.send_replace(rulebook.clone());
        self.links.engines().for_each(|engine| engine.discovery().refresh());
        self.cgroup_events = follow(&cgroups);
        self.cgroups = cgroups;
    }
}

/// The sandbox that `event` is about.
fn subject(event: &EngineEvent) -> Option<&String> {
    match event {
        EngineEvent::Known(sandbox)
        | EngineEvent::Introduced(sandbox, _)
        | EngineEvent::Created { container: sandbox, .. } => Some(&sandbox.id),
        EngineEvent::Detailed { id, .. }
        | EngineEvent::State { id, .. }
        | EngineEvent::Stopping { id }
        | EngineEvent::Removed { id } => Some(id),
        EngineEvent::Up(_) | EngineEvent::Down { .. } | EngineEvent::Listed => None,
    }
}

impl Daemon {
    pub(super) fn handle_cgroup_event(&mut self, event: EngineEvent) {
        match event {
            EngineEvent::Known(Description { cgroup: Some(path), .. }) => self.find_cgroup(&path),
            EngineEvent::Removed { id } if !self.engines.containers.contains_key(&id) => {
                self.health.unwatched.remove(&id);
            }
            EngineEvent::Listed if !self.health.unwatched.is_empty() => {
                let paths = self.engines.cgroups.list();
                let waits =
                    |path: &&PathBuf| self.health.unwatched.contains_key(&describe(path).id);
                let waiting: Vec<&PathBuf> = paths.iter().filter(waits).collect();
                waiting.into_iter().for_each(|path| self.find_cgroup(path));
            }
            _ => {}
        }
    }

    /// Handles an event from the engine at index `place` in `Links::all`.
    pub(super) fn handle_engine_event(&mut self, place: usize, event: EngineEvent) {
        let known = subject(&event).and_then(|id| self.engines.containers.get(id));
        if known.is_some_and(|known| known.owner != place) {
            return;
        }
        // Refresh `lacks_descriptors`, on which a new container's config depends.
        if known.is_none() && subject(&event).is_some() {
            self.is_short_of_descriptors();
        }
        match event {
            EngineEvent::Up(about) => {
                let details = json!({ "up": true });
                self.record_own("engine", format!("connected to {}", about.name), details);
                self.engines.links.all[place].state =
                    LinkState::Up { name: about.name, listed: false };
                about.parents.into_iter().for_each(|parent| self.cover_parent(parent));
            }
            EngineEvent::Down { why } => {
                let link = &mut self.engines.links.all[place];
                let why = link.engine.own(why);
                let before = std::mem::replace(&mut link.state, LinkState::Down(why.clone()));
                if self.needs_engine() || matches!(before, LinkState::Up { .. }) {
                    let message =
                        format!("new sandboxes cannot be named until the engine answers: {why}");
                    self.record_gap("engine", None, message);
                }
            }
            EngineEvent::Created { container, has_image_names, likely_image_names } => {
                self.add_pending(place, container, has_image_names, likely_image_names)
            }
            EngineEvent::Known(description) => self.know(place, description, None),
            EngineEvent::Introduced(description, details) => {
                self.know(place, description, Some(details))
            }
            EngineEvent::Detailed { id, details } => self.take_details(&id, details),
            EngineEvent::State { id, state } => self.take_state(&id, state),
            EngineEvent::Stopping { id } => {
                if let Some(cgroup) = self.cgroup_of(&id) {
                    self.observe(kernel::now(), cgroup, Observation::Stopping);
                }
            }
            EngineEvent::Removed { id } => self.take_removal(&id),
            EngineEvent::Listed => {
                if let LinkState::Up { listed, .. } = &mut self.engines.links.all[place].state {
                    *listed = true;
                }
                self.find_containers();
                self.forget_stale_configs();
            }
        }
    }

    fn take_state(&mut self, id: &str, state: RunState) {
        if let Some(container) = self.engines.containers.get_mut(id) {
            container.state = state;
            if container.description.runtime.is_some() {
                self.check_watchable(id);
                self.find_placed(id);
            }
        }
        let Some(cgroup) = self.cgroup_of(id) else { return };
        let watched = self.watched.get(&cgroup).filter(|one| one.description.runtime.is_some());
        if let Some(Watched { cgroup: Some(inside), description, .. }) = watched {
            inside.set_halted(description.runtime.filter(|_| state == RunState::Paused));
            self.hierarchy.remove_gathered(inside.path());
        }
        self.look_at(cgroup, kernel::now());
    }

    fn take_removal(&mut self, id: &str) {
        let now = kernel::now();
        self.probes.tables.forget(id);
        self.engines.pending.remove(id);
        self.health.unwatched.remove(id);
        let Some(container) = self.engines.containers.get_mut(id) else {
            return drop(self.pipeline.forget(id));
        };
        container.removed = Some(now);
        let removed = container.description.clone();
        // The jailer leaves its cgroups behind.
        if let Some(cgroup) =
            self.cgroup_of(id).filter(|_| removed.engine == EngineKind::Firecracker)
        {
            self.watched.entry(cgroup).and_modify(|watched| watched.removed = Some(now));
        }
        self.forget_dormant(|_, one| one.sandbox.is(&removed));
    }

    /// Registers a container, so that it is watched from its first instruction if a profile matches it.
    pub fn introduce(&mut self, description: Description, details: Option<Details>) {
        self.know(0, description, details.map(Box::new));
    }

    /// `container`, with the image names that it is already watched under, and a name for an image given by id.
    fn with_image_name(&self, mut container: Description) -> Description {
        let watched = self.cgroup_of(&container.id).and_then(|cgroup| self.watched.get(&cgroup));
        let earlier = watched.map(|watched| &watched.description).filter(|earlier| {
            earlier.image_id().is_some()
                && container.image_id().is_none_or(|id| earlier.image_id() == Some(id))
        });
        container.add_image_names(earlier.iter().flat_map(|earlier| earlier.image_names.clone()));
        if container.is_by_image_id() {
            let Rulebook { selection, config, .. } = &*self.rulebook;
            let name = earlier.filter(|it| !it.is_by_image_id()).map(|it| it.image.clone());
            let name = name.or_else(|| selection.image_name(config, &container));
            container.image = name.unwrap_or(container.image);
        }
        container
    }

    pub(super) fn know(
        &mut self,
        owner: usize,
        description: Description,
        details: Option<Box<Details>>,
    ) {
        let mut description = self.with_image_name(self.with_runtime(description));
        // The container ended, or its engine stopped answering, before it could be inspected.
        if details.is_none() && description.runtime.is_none() {
            let mut made = self.provisional.values().filter(|one| one.container == description.id);
            description.runtime = made.find_map(|one| one.runtime);
        }
        let id = description.id.clone();
        let was_pending = self.engines.pending.remove(&id).is_some();
        let had_cgroup = self.cgroup_of(&id).is_some();
        let new = || Container {
            description: description.clone(),
            details: details.clone(),
            state: RunState::Stopped,
            owner,
            removed: None,
            had_cgroup,
        };
        let container = self.engines.containers.entry(id.clone()).or_insert_with(new);
        let changed =
            std::mem::replace(&mut container.description, description.clone()) != description;
        if container.is_placed() {
            container.removed = None;
            self.find_placed(&id);
            return details.into_iter().for_each(|details| self.take_details(&id, details));
        }
        let is_wanted = self.expect(&id);
        // A new cgroup may just have picked up the config that this replaces.
        if was_pending {
            self.catch_up();
        }
        self.claim_where(|_, provisional| provisional.container == id);
        if changed {
            match self.cgroup_of(&id) {
                Some(cgroup) => self.rename(cgroup, description),
                None if is_wanted || self.matches_by_cgroup() => self.find_containers(),
                None => {}
            }
        }
        if let Some(details) = details {
            self.take_details(&id, details);
        }
    }

    fn take_details(&mut self, id: &str, details: Box<Details>) {
        let (parent, pid) = (details.parent.clone(), details.pid);
        self.engines
            .containers
            .entry(id.into())
            .and_modify(|container| container.details = Some(details));
        if self.expect(id) {
            parent.into_iter().for_each(|parent| self.cover_parent(parent));
        }
        if let Some(cgroup) = self.cgroup_of(id) {
            self.enrich(cgroup, kernel::now());
        }
        let known = self.engines.containers.get(id).map(|known| &known.description);
        let known = known.filter(|known| known.runtime == Some(Runtime::Gvisor));
        if let Some(pid) =
            pid.filter(|_| known.is_some_and(|known| self.rulebook.profile_for(known).is_some()))
        {
            self.gather(id, pid);
        }
    }

    /// Whether a container may match by its cgroup path, which its description lacks.
    fn matches_by_cgroup(&self) -> bool {
        !self.rulebook.selection.cgroup_patterns(&self.rulebook.config).is_empty()
    }

    /// Whether an engine is required: the config lists some, or the selected sandboxes cannot be found without one.
    pub(super) fn needs_engine(&self) -> bool {
        let Rulebook { selection, config, .. } = &*self.rulebook;
        let by_flag = selection.all
            || !(selection.names.is_empty()
                && selection.images.is_empty()
                && selection.labels.is_empty());
        !self.engines.links.are_unused()
            && (by_flag
                || !config.engines.is_empty()
                || selection.cgroup_patterns(config).is_empty())
    }
}
