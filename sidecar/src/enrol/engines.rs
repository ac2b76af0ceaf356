//! Handles the engines' events.

use std::path::PathBuf;

use serde_json::json;
use sidecar_core::model::{Description, Observation, RunState};
use sidecar_core::policy::Rulebook;

use super::Enrolment;
use super::finder::{EngineNews, matches_by_cgroup};
use crate::engine::cgroup::{Cgroups, describe};
use crate::engine::{Details, EngineEvent};
use crate::kernel;
use crate::registry::{Container, Lifecycle};
use crate::watcher::Watcher;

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

/// Adds what else is known of a container: its runtime, the image names that it is already watched under, and a name
/// for an image that was given by id.
fn complete(watcher: &Watcher, mut container: Description) -> Description {
    let known = watcher.registry.containers().get(&container.id);
    container.runtime = container
        .runtime
        .or(known.and_then(|known| known.description.runtime))
        .or_else(|| watcher.sources.each().find_map(|source| source.runtime_of(&container.id)));
    let watched = watcher.registry.with_id(&container.id).map(|watched| &watched.description);
    let earlier = watched.filter(|earlier| {
        earlier.image_id().is_some()
            && container.image_id().is_none_or(|id| earlier.image_id() == Some(id))
    });
    container.add_image_names(earlier.iter().flat_map(|earlier| earlier.image_names.clone()));
    if container.is_by_image_id() {
        let Rulebook { selection, config, .. } = &*watcher.rulebook;
        let name = earlier.filter(|it| !it.is_by_image_id()).map(|it| it.image.clone());
        let name = name.or_else(|| selection.image_name(config, &container));
        container.image = name.unwrap_or(container.image);
    }
    container
}

impl Enrolment {
    /// Handles what [`Self::next`] gave.
    pub fn take_news(&mut self, watcher: &mut Watcher, news: EngineNews) {
        match news {
            EngineNews::Engine(index, event) => self.take_engine_event(watcher, index, event),
            EngineNews::Cgroups(event) => self.take_cgroup_event(watcher, event),
            EngineNews::Gathered(id) => self.find_reported(watcher, &id),
        }
    }

    fn take_cgroup_event(&mut self, watcher: &mut Watcher, event: EngineEvent) {
        match event {
            EngineEvent::Known(Description { cgroup: Some(path), .. }) => {
                self.find_cgroup(watcher, &path);
            }
            EngineEvent::Removed { id } if !watcher.registry.containers().has(&id) => {
                watcher.registry.remove_unwatched(&id);
            }
            EngineEvent::Listed if !watcher.registry.unwatched().is_empty() => {
                let waits =
                    |path: &PathBuf| watcher.registry.unwatched().contains_key(&describe(path).id);
                let waiting: Vec<_> =
                    self.finder.cgroups().list().into_iter().filter(waits).collect();
                waiting.iter().for_each(|path| self.find_cgroup(watcher, path));
            }
            _ => {}
        }
    }

    fn take_engine_event(&mut self, watcher: &mut Watcher, index: usize, event: EngineEvent) {
        if let Some(id) = subject(&event) {
            match watcher.registry.containers().get(id) {
                Some(known) if known.owner != index => return,
                Some(_) => {}
                // A new container's config depends on this.
                None => _ = watcher.is_short_of_descriptors(),
            }
        }
        match event {
            EngineEvent::Up(about) => {
                let message = format!("connected to {}", about.name);
                watcher.outputs.log_daemon("engine", message, json!({ "up": true }));
                self.finder.links_mut().set_up(index, about.name);
                about
                    .parents
                    .into_iter()
                    .for_each(|one| self.finder.attach_to_parent(watcher, one));
            }
            EngineEvent::Down { why } => {
                let (why, was_up) = self.finder.links_mut().set_down(index, why);
                if was_up || self.finder.needs_engine() {
                    let message =
                        format!("new sandboxes cannot be named until the engine answers: {why}");
                    watcher.outputs.log_gap("engine", None, message);
                }
            }
            EngineEvent::Created { container, has_image_names, likely_image_names } => {
                let id = container.id.clone();
                // Podman replays old events as new ones, and such a container may have its config.
                let has_config = watcher.registry.containers().has(&id)
                    || watcher.registry.cgroup_of(&id).is_some()
                    || watcher.is_contained(&container);
                if !has_config {
                    self.pending.add(index, container, has_image_names, likely_image_names);
                    self.pending.review(watcher, &id, &self.provisional);
                }
            }
            EngineEvent::Known(sandbox) => self.register(watcher, index, sandbox, None),
            EngineEvent::Introduced(sandbox, details) => {
                self.register(watcher, index, sandbox, Some(details));
            }
            EngineEvent::Detailed { id, details } => self.take_details(watcher, &id, details),
            EngineEvent::State { id, state } => self.take_state(watcher, &id, state),
            EngineEvent::Stopping { id } => {
                if let Some(cgroup) = watcher.registry.cgroup_of(&id) {
                    watcher.observe(kernel::now(), cgroup, Observation::Stopping);
                }
            }
            EngineEvent::Removed { id } => self.take_removal(watcher, &id),
            EngineEvent::Listed => {
                self.finder.links_mut().set_listed(index);
                self.find_containers(watcher);
                if self.finder.links().have_listed() && std::mem::take(&mut self.has_stale_configs)
                {
                    let ids = watcher.registry.containers().ids();
                    watcher.enforcer.withdraw_all_but(ids.iter().map(String::as_str));
                }
            }
        }
    }

    fn take_state(&mut self, watcher: &mut Watcher, id: &str, state: RunState) {
        if let Some(container) = watcher.registry.containers_mut().get_mut(id) {
            container.state = state;
            if !container.traits().shares_kernel {
                self.find_guest(watcher, id);
            }
        }
        let Some(sandbox) = watcher.registry.with_id(id) else { return };
        if let (Some(runtime), Some(cgroup)) = (sandbox.traits().paused_inside, &sandbox.cgroup) {
            cgroup.set_halted((state == RunState::Paused).then_some(runtime));
            watcher.hierarchy.remove_gathered(cgroup.path());
        }
        watcher.look_at(sandbox.id, kernel::now());
    }

    fn take_removal(&mut self, watcher: &mut Watcher, id: &str) {
        let now = kernel::now();
        watcher.enforcer.withdraw(id);
        watcher.registry.remove_unwatched(id);
        self.pending.remove(id);
        let Some(container) = watcher.registry.containers_mut().get_mut(id) else {
            watcher.pipeline.forget(id);
            return;
        };
        container.removed = Some(now);
        let (removed, traits) = (container.description.clone(), container.traits());
        if let Some(cgroup) = watcher.registry.cgroup_of(id).filter(|_| traits.leaves_cgroup)
            && let Some(sandbox) = watcher.registry.get_mut(cgroup)
        {
            sandbox.move_to(Lifecycle::Removed(now));
        }
        watcher.forget_dormant(|one| one.sandbox.is(&removed));
    }

    /// Registers a container of the engine `owner`, so that it is watched from its first instruction if it is wanted.
    pub fn register(
        &mut self,
        watcher: &mut Watcher,
        owner: usize,
        description: Description,
        details: Option<Box<Details>>,
    ) {
        let mut description = complete(watcher, description);
        let id = description.id.clone();
        // The container ended, or its engine stopped answering, before it could be inspected.
        if details.is_none() && description.runtime.is_none() {
            description.runtime = self.provisional.of(&id).find_map(|one| one.runtime);
        }
        let was_pending = self.pending.remove(&id).is_some();
        let had_cgroup = watcher.registry.cgroup_of(&id).is_some();
        let container = watcher.registry.containers_mut().get_or_add(Container {
            description: description.clone(),
            details: details.clone(),
            state: RunState::Stopped,
            owner,
            removed: None,
            had_cgroup,
        });
        let has_changed =
            std::mem::replace(&mut container.description, description.clone()) != description;
        if container.traits().reports_cgroup {
            container.removed = None;
            self.find_reported(watcher, &id);
        } else {
            let is_wanted = watcher.leave_config(&id);
            // A new cgroup may just have picked up the config that this replaces.
            if was_pending {
                self.catch_up(watcher);
            }
            self.claim(watcher, self.provisional.select(|one| one.container == id));
            match watcher.registry.cgroup_of(&id) {
                _ if !has_changed => {}
                Some(cgroup) => watcher.rename(cgroup, description),
                None if is_wanted || matches_by_cgroup(&watcher.rulebook) => {
                    self.find_containers(watcher);
                }
                None => {}
            }
        }
        if let Some(details) = details {
            self.take_details(watcher, &id, details);
        }
    }

    fn take_details(&mut self, watcher: &mut Watcher, id: &str, details: Box<Details>) {
        let (parent, pid) = (details.parent.clone(), details.pid);
        if let Some(container) = watcher.registry.containers_mut().get_mut(id) {
            container.details = Some(details);
        }
        if watcher.leave_config(id)
            && let Some(parent) = parent
        {
            self.finder.attach_to_parent(watcher, parent);
        }
        if let Some(cgroup) = watcher.registry.cgroup_of(id) {
            watcher.enrich(cgroup, kernel::now());
        }
        if let (Some(known), Some(pid)) = (watcher.registry.containers().get(id), pid)
            && known.traits().needs_gathering
            && watcher.rulebook.profile_for(&known.description).is_some()
        {
            self.finder.gather(watcher.hierarchy.clone(), id, pid);
        }
    }

    /// Applies the rulebook that `watcher` has switched to, and whose plain `cgroups` these are, to all that is not watched.
    pub fn reload(&mut self, watcher: &mut Watcher, cgroups: Cgroups) {
        self.finder.reload(&watcher.rulebook, cgroups);
        self.pending.ids().for_each(|id| self.pending.review(watcher, id, &self.provisional));
        watcher.enforcer.commit();
        watcher.registry.clear_unwatched();
        self.find_containers(watcher);
        self.find_cgroups(watcher);
    }
}
