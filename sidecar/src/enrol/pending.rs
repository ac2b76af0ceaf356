//! New containers whose runtime or image names the engine has not reported yet.
//!
//! Their rules cannot be chosen yet. If the rules might deny or contain, the first program is held until they are
//! chosen. With no file descriptor free to ask the engine or to end a hold, they are chosen from the `create` event
//! alone.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sidecar_core::config::Profile;
use sidecar_core::model::{Description, Moment};

use super::claim::ProvisionalCgroups;
use crate::kernel;
use crate::watcher::Watcher;

/// How long a pending container is kept if nothing more is heard of it.
const PENDING_TIMEOUT: Duration = Duration::from_secs(300);

/// What is known so far of a container.
struct Pending {
    description: Description,
    has_image_names: bool,
    likely_image_names: Vec<String>,
    /// The index of its engine.
    owner: usize,
    since: Moment,
}

impl Pending {
    fn describe(&self, cgroup: Option<&Path>) -> Description {
        Description { cgroup: cgroup.map(Into::into), ..self.description.clone() }
    }

    fn must_be_held(&self, watcher: &Watcher, cgroup: Option<&Path>) -> bool {
        let (selection, config) = (&watcher.rulebook.selection, &watcher.rulebook.config);
        let profiles = match self.has_image_names {
            true => Vec::from_iter(selection.profile_for(config, &self.describe(cgroup))),
            false => selection.profiles_for_any_image(config, &self.describe(cgroup)),
        };
        !watcher.enforcer.is_dry_run()
            && !watcher.lacks_descriptors
            && profiles.iter().any(|profile| profile.enforces())
    }

    /// Its most likely description and profile, if too few file descriptors are free to ask the engine.
    fn guess(
        &self,
        watcher: &Watcher,
        cgroup: Option<&Path>,
    ) -> Option<(Description, Arc<Profile>)> {
        let mut sandbox = watcher.lacks_descriptors.then(|| self.describe(cgroup))?;
        sandbox.add_image_names(self.likely_image_names.iter().cloned());
        watcher.with_profile(sandbox)
    }
}

/// The pending containers, by id.
#[derive(Default)]
pub struct PendingContainers(HashMap<String, Pending>);

impl PendingContainers {
    pub fn add(
        &mut self,
        owner: usize,
        description: Description,
        has_image_names: bool,
        likely_image_names: Vec<String>,
    ) {
        let (id, since) = (description.id.clone(), kernel::now());
        self.0
            .insert(id, Pending { description, has_image_names, likely_image_names, owner, since });
    }

    /// Takes out the container `id`, and gives its engine's index and its description.
    pub fn remove(&mut self, id: &str) -> Option<(usize, Description)> {
        self.0.remove(id).map(|pending| (pending.owner, pending.description))
    }

    pub fn has(&self, id: &str) -> bool {
        self.0.contains_key(id)
    }

    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// What is known of the container `id`, if it lies in `cgroup`.
    pub fn describe(&self, id: &str, cgroup: Option<&Path>) -> Option<Description> {
        Some(self.0.get(id)?.describe(cgroup))
    }

    /// The containers that the engine has not described in time.
    pub fn forgotten(&self, now: Moment) -> Vec<String> {
        let late = self.0.iter().filter(|(_, one)| now.since(one.since) > PENDING_TIMEOUT);
        late.map(|(id, _)| id.clone()).collect()
    }

    /// Has the first program of the container `id` held, or not, as the config in force asks.
    pub fn review(&self, watcher: &mut Watcher, id: &str, provisional: &ProvisionalCgroups) {
        let Some(pending) = self.0.get(id) else { return };
        // Its cgroup may have been made before the config was there, and a profile may match by that.
        for made in provisional.of(id).filter(|made| !made.has_rules()) {
            if pending.must_be_held(watcher, Some(&made.path)) {
                made.hold_start();
                continue;
            }
            let likely = pending.guess(watcher, Some(&made.path));
            if let Some(likely) = likely.filter(|_| made.runtime.is_none()) {
                made.give_rules(&watcher.enforcer, &likely);
            }
            made.release(&watcher.hierarchy);
        }
        if pending.must_be_held(watcher, None) {
            watcher.enforcer.leave_holding_config(id);
        } else if let Some((sandbox, profile)) = pending.guess(watcher, None) {
            let is_contained = watcher.is_contained(&sandbox);
            watcher.enforcer.leave_config((&sandbox, &profile), None, is_contained, false);
        } else {
            watcher.enforcer.withdraw(id);
        }
    }
}
