//! Detects what keeps sandboxes from being watched, and enrols them once the problem has cleared.

use std::path::{Path, PathBuf};
use std::time::Duration;

use sidecar_core::model::{Description, RunState};

use super::Unwatched;
use crate::daemon::Daemon;
use crate::daemon::guest_kernel::why_unwatchable;
use crate::kernel;
use crate::sandbox::container_id;

/// How long a container may run with no cgroup. Engine events lag, and gVisor gets a cgroup only once it runs.
const CGROUP_TIMEOUT: Duration = Duration::from_secs(5);

pub const NO_DESCRIPTORS: &str = "too many files are open to take on a sandbox; raise the daemon's limit on open files (LimitNOFILE)";

impl Daemon {
    /// Forgets the unwatched sandboxes that have ended, and searches again after a shortage of file descriptors.
    pub(super) fn recover(&mut self) {
        let runs = |one: &Unwatched| match &one.cgroup {
            Some(path) => self.hierarchy.has(path),
            None => self.engines.containers.get(&one.id).is_some_and(|container| {
                container.removed.is_none() && container.state != RunState::Stopped
            }),
        };
        self.health.unwatched.retain(|_, one| runs(one));

        if self.is_short_of_descriptors() {
            return;
        }
        self.health.lacks_descriptors = false;
        let is_due = |(id, since): (&String, &_)| {
            kernel::now().since(*since) > CGROUP_TIMEOUT && !self.health.unwatched.contains_key(id)
        };
        if std::mem::take(&mut self.health.must_search) {
            self.engines.links.engines().for_each(|engine| engine.discovery().refresh());
            self.engines.parents.clone().into_iter().for_each(|one| self.cover_parent(one));
            self.find_containers();
            self.engines.cgroups.list().iter().for_each(|path| self.find_cgroup(path));
        } else if self.health.without_cgroup.iter().any(is_due) {
            self.find_containers();
        }
    }

    /// Says whether too few descriptors are free, and logs when that begins.
    pub(in crate::daemon) fn is_short_of_descriptors(&mut self) -> bool {
        let is_short = self.hierarchy.check_descriptors(Path::new("/")).is_err();
        self.health.must_search |= is_short;
        if is_short && !std::mem::replace(&mut self.health.lacks_descriptors, true) {
            self.record_gap("descriptors", None, NO_DESCRIPTORS.into());
        }
        is_short
    }

    /// Reports the matching containers that run outside the cgroup v2 tree, given the `paths` of all that are in it.
    ///
    /// A container that has ever had a cgroup is just exiting, however long its engine takes to report that.
    pub(in crate::daemon) fn report_missing_cgroups(&mut self, paths: &[PathBuf]) {
        for id in paths.iter().filter_map(|path| container_id(path)) {
            self.engines.note_cgroup(id);
        }
        let running = self.engines.containers.values().filter(|container| {
            container.removed.is_none()
                && container.state != RunState::Stopped
                && container.details.is_some()
        });
        let missing = running.filter(|container| {
            let description = &container.description;
            self.rulebook.profile_for(description).is_some()
                && why_unwatchable(description).is_none()
                && match description.is_whole_pod() {
                    true => self.runs_elsewhere(description),
                    false => !container.had_cgroup,
                }
        });
        let missing: Vec<Description> = missing.map(|one| one.description.clone()).collect();
        let (now, before) = (kernel::now(), std::mem::take(&mut self.health.without_cgroup));
        for description in missing {
            let since = before.get(&description.id).copied().unwrap_or(now);
            self.health.without_cgroup.insert(description.id.clone(), since);
            if now.since(since) > CGROUP_TIMEOUT {
                let why = "it has no cgroup of its own in the v2 tree, as under rootless Podman on a hybrid host";
                self.leave_unwatched(&Description { cgroup: None, ..description }, why.into());
            }
        }
    }
}
