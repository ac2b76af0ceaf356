//! Follows the engines, and the patterns for plain cgroups.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use sidecar_core::model::Description;
use sidecar_core::policy::Rulebook;
use tokio::sync::{mpsc, watch};

use crate::engine::cgroup::Cgroups;
use crate::engine::{Discovery, Engine, EngineEvent, LinkState, Links, MAX_EVENTS, Wanted};
use crate::panics;
use crate::sandbox::{self, Hierarchy};
use crate::watcher::Watcher;

/// What a [`Finder`] has learned.
pub enum EngineNews {
    /// An event from the engine with this index.
    Engine(usize, EngineEvent),
    /// An event about plain cgroups.
    Cgroups(EngineEvent),
    /// The processes of the container with this id have been given a v2 cgroup.
    Gathered(String),
}

/// The tasks that look for sandboxes.
pub struct Finder {
    links: Links,
    cgroups: Cgroups,
    cgroup_events: mpsc::Receiver<EngineEvent>,
    gathering: FuturesUnordered<LocalBoxFuture<'static, String>>,
    /// The cgroups below which the engines make containers.
    parents: BTreeSet<PathBuf>,
    /// Tells the engines' tasks which containers are wanted.
    rulebook: watch::Sender<Arc<Rulebook>>,
}

/// The engine for the plain cgroups that `rulebook` asks for.
pub fn cgroup_engine(
    hierarchy: &Hierarchy,
    rulebook: &Rulebook,
) -> Result<Cgroups, sandbox::Error> {
    let patterns = rulebook.selection.cgroup_patterns(&rulebook.config);
    Cgroups::new(hierarchy, patterns.iter().map(|glob| glob.as_str()))
}

/// Whether a container may match by its cgroup's path, which is not known until it starts.
pub fn matches_by_cgroup(rulebook: &Rulebook) -> bool {
    !rulebook.selection.cgroup_patterns(&rulebook.config).is_empty()
}

fn follow(cgroups: &Cgroups) -> mpsc::Receiver<EngineEvent> {
    let (sender, events) = mpsc::channel(MAX_EVENTS);
    let cgroups = cgroups.clone();
    panics::supervise(move || cgroups.run(sender.clone(), Arc::new(|_| true)));
    events
}

impl Finder {
    /// Starts the tasks. Unless they are to `discover`, the engines only carry out actions.
    pub fn start(
        hierarchy: &Hierarchy,
        rulebook: &Arc<Rulebook>,
        engines: Vec<Engine>,
        discover: bool,
    ) -> Result<Self, sandbox::Error> {
        let (current, latest) = watch::channel(rulebook.clone());
        let wanted: Wanted = Arc::new(move |container: &Description| {
            let rulebook = latest.borrow();
            rulebook.profile_for(container).is_some() || matches_by_cgroup(&rulebook)
        });
        let cgroups = cgroup_engine(hierarchy, rulebook)?;
        Ok(Self {
            links: Links::start(engines, discover.then_some(&wanted)),
            cgroup_events: follow(&cgroups),
            cgroups,
            gathering: FuturesUnordered::new(),
            parents: BTreeSet::new(),
            rulebook: current,
        })
    }

    pub(super) async fn next(&mut self) -> EngineNews {
        tokio::select! {
            (index, event) = self.links.next() => EngineNews::Engine(index, event),
            Some(event) = self.cgroup_events.recv() => EngineNews::Cgroups(event),
            Some(id) = self.gathering.next() => EngineNews::Gathered(id),
        }
    }

    /// The connections to the engines.
    pub fn links(&self) -> &Links {
        &self.links
    }

    pub(super) fn links_mut(&mut self) -> &mut Links {
        &mut self.links
    }

    pub(super) fn cgroups(&self) -> &Cgroups {
        &self.cgroups
    }

    pub(super) fn reload(&mut self, rulebook: &Arc<Rulebook>, cgroups: Cgroups) {
        self.rulebook.send_replace(rulebook.clone());
        self.links.refresh();
        self.cgroup_events = follow(&cgroups);
        self.cgroups = cgroups;
    }

    /// Whether an engine is required: the config lists some, or the selected sandboxes cannot be found without one.
    pub(super) fn needs_engine(&self) -> bool {
        let rulebook = self.rulebook.borrow();
        let Rulebook { selection, config, .. } = &**rulebook;
        let by_flag = selection.all
            || !(selection.globs.names.is_empty()
                && selection.globs.images.is_empty()
                && selection.globs.labels.is_empty());
        !self.links.are_unused()
            && (by_flag || !config.engines.is_empty() || !matches_by_cgroup(&rulebook))
    }

    /// What keeps any engine from naming its sandboxes.
    pub fn problems(&self) -> impl Iterator<Item = String> {
        self.links.iter().filter_map(|(engine, state)| match state {
            LinkState::Unused | LinkState::Up { listed: true, .. } => None,
            LinkState::Down(why) => self.needs_engine().then(|| why.clone()),
            LinkState::Connecting | LinkState::Up { .. } => {
                Some(format!("the engine has not yet listed its sandboxes at {}", engine.address()))
            }
        })
    }

    pub(super) fn is_parent(&self, path: &Path) -> bool {
        self.parents.contains(path)
    }

    /// Has the network's probes attached to a cgroup below which containers are made, now or when it is made.
    pub(super) fn attach_to_parent(&mut self, watcher: &mut Watcher, parent: PathBuf) {
        if self.needs_engine() {
            watcher.enforcer.attach_to_parent(&parent);
        }
        if self.parents.len() < watcher.rulebook.config.daemon.max_sandboxes {
            self.parents.insert(parent);
        }
    }

    /// Does again what a shortage of descriptors may have kept from being done.
    pub(super) fn retry(&mut self, watcher: &mut Watcher) {
        self.links.refresh();
        self.parents.clone().into_iter().for_each(|parent| self.attach_to_parent(watcher, parent));
    }

    /// Moves a running container that lacks a v2 cgroup into a new one. The probes report that cgroup's creation.
    pub(super) fn gather(&mut self, hierarchy: Hierarchy, id: &str, pid: u32) {
        let (its, id) = (id.to_owned(), id.to_owned());
        let moving = tokio::task::spawn_blocking(move || {
            hierarchy.gather(&its, pid).unwrap_or_else(|error| tracing::warn!("{error}"));
        });
        self.gathering.push(moving.map(|_| id).boxed_local());
    }
}
