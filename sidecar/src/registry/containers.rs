//! What the engines have reported about their containers, whether or not a profile matches them.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use sidecar_core::model::{Description, Moment, RunState};

use crate::engine::{Details, Engine, NameFiles, Traits};
use crate::sandbox::container_id;

/// How long a removed container is remembered, for the probes' events that are still on their way.
const KEPT_FOR: Duration = Duration::from_secs(30);

/// A container that an engine has reported.
pub struct Container {
    /// What profiles are matched against.
    pub description: Description,
    /// How it is set up, once the engine has said.
    pub details: Option<Box<Details>>,
    /// Its state, according to the engine.
    pub state: RunState,
    /// The index of its engine. Other engines' events about it are ignored.
    pub owner: usize,
    /// When it was removed.
    pub removed: Option<Moment>,
    /// Whether a cgroup with its name has ever been seen.
    pub had_cgroup: bool,
}

impl Container {
    /// How its kind behaves.
    pub fn traits(&self) -> Traits {
        Traits::of(&self.description)
    }

    /// Whether its engine says that it has processes.
    pub fn runs(&self) -> bool {
        self.removed.is_none() && self.state != RunState::Stopped
    }
}

/// The reported containers, by id.
#[derive(Default)]
pub struct Containers {
    engines: Vec<Engine>,
    known: HashMap<String, Container>,
}

impl Containers {
    pub(super) fn new(engines: Vec<Engine>) -> Self {
        Self { engines, known: HashMap::new() }
    }

    /// The container `id`, even if it has just been removed.
    pub fn get(&self, id: &str) -> Option<&Container> {
        self.known.get(id)
    }

    /// The same, to update.
    pub fn get_mut(&mut self, id: &str) -> Option<&mut Container> {
        self.known.get_mut(id)
    }

    /// Whether the container `id` is known.
    pub fn has(&self, id: &str) -> bool {
        self.known.contains_key(id)
    }

    /// The entry of `container`, which is added if it is not known yet.
    pub fn get_or_add(&mut self, container: Container) -> &mut Container {
        self.known.entry(container.description.id.clone()).or_insert(container)
    }

    /// The ids of all known containers.
    pub fn ids(&self) -> Vec<String> {
        self.known.keys().cloned().collect()
    }

    /// The containers that have not been removed.
    pub fn present(&self) -> impl Iterator<Item = &Container> {
        self.known.values().filter(|one| one.removed.is_none())
    }

    /// The container for which the cgroup at `path` is named.
    pub fn at(&self, path: &Path) -> Option<Description> {
        let known = self.get(container_id(path)?).filter(|one| !one.traits().reports_cgroup)?;
        Some(Description { cgroup: Some(path.into()), ..known.description.clone() })
    }

    /// Notes that the container `id` has a cgroup, or has had.
    pub fn note_cgroup(&mut self, id: &str) {
        if let Some(known) = self.get_mut(id) {
            known.had_cgroup = true;
        }
    }

    fn engine_of(&self, id: &str) -> Option<&Engine> {
        self.engines.get(self.get(id)?.owner)
    }

    /// The resolvers and host names that a sandbox was given, before its workload `began`.
    pub fn name_files(&self, sandbox: &Description, began: Option<Moment>) -> NameFiles {
        if !Traits::of(sandbox).has_engine {
            return NameFiles::of_host();
        }
        let Some(engine) = self.engine_of(&sandbox.id) else { return NameFiles::default() };
        let read = |id| engine.discovery().name_files(id, began);
        let owner =
            self.get(&sandbox.id).and_then(|it| it.details.as_ref()?.network_owner.as_deref());
        let mut files = owner.map(read).unwrap_or_default();
        files.update(read(&sandbox.id));
        files
    }

    /// Makes the engine of the container `id` list its sandboxes now.
    pub fn refresh_engine_of(&self, id: &str) {
        if let Some(engine) = self.engine_of(id) {
            engine.discovery().refresh();
        }
    }

    /// Forgets the containers that were removed a while ago.
    pub fn sweep(&mut self, now: Moment) {
        self.known.retain(|_, one| one.removed.is_none_or(|time| now.since(time) < KEPT_FOR));
    }
}

#[cfg(test)]
mod tests {
    use sidecar_core::model::EngineKind;

    use super::*;

    #[test]
    fn a_container_that_no_engine_has_reported_yet_is_not_given_the_hosts_resolvers() {
        let resolvers = |engine| {
            let sandbox = Description { engine, id: "ab".into(), ..Description::default() };
            Containers::default().name_files(&sandbox, None).resolvers
        };
        assert!(resolvers(EngineKind::Docker).is_empty());
        assert!(!resolvers(EngineKind::Cgroup).is_empty());
    }
}
