//! Finds the sandboxes whose cgroups exist already, and says why any cannot be watched.

use std::path::{Path, PathBuf};
use std::time::Duration;

use sidecar_core::model::{CgroupId, Description, RunState};
use sidecar_core::pipeline::Contained;

use super::Enrolment;
use crate::enforce::Paused;
use crate::engine::{self, Traits};
use crate::kernel;
use crate::registry::{Container, Origin, Sandbox};
use crate::sandbox::{self, Cgroup, Found, Hierarchy, container_id};
use crate::watcher::Watcher;

/// How long a container may run with no cgroup. Engine events lag, and gVisor gets a cgroup only once it runs.
const CGROUP_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether any process is in the cgroup that `sandbox` names.
fn is_inhabited(hierarchy: &Hierarchy, sandbox: &Description) -> bool {
    let cgroup = sandbox.cgroup.as_ref().and_then(|path| hierarchy.open(path).ok());
    cgroup.is_some_and(|cgroup| cgroup.populated())
}

/// Whether a container runs outside the cgroup v2 tree.
fn lacks_cgroup(hierarchy: &Hierarchy, container: &Container) -> bool {
    let Some(details) = container.details.as_ref().filter(|_| container.runs()) else {
        return false;
    };
    // An engine is slow to report an exit, so a container that has had a cgroup, or whose process is gone, is ending.
    match container.traits() {
        Traits { unwatchable: Some(_), .. } => false,
        Traits { borrows_cgroup: false, .. } => !container.had_cgroup,
        _ => {
            !is_inhabited(hierarchy, &container.description)
                && details.pid.is_none_or(|pid| sandbox::cgroup_of(pid).is_some())
        }
    }
}

impl Enrolment {
    /// Watches a sandbox whose cgroup exists, if it is wanted, and gives that cgroup's id.
    pub fn find(&mut self, watcher: &mut Watcher, sandbox: Description) -> Option<CgroupId> {
        let sandbox = Some(sandbox).filter(|it| Traits::of(it).unwatchable.is_none())?;
        let (sandbox, profile) = watcher.with_profile(sandbox)?;
        let cgroup = match watcher.hierarchy.open(sandbox.cgroup.as_ref()?) {
            Ok(cgroup) => cgroup,
            // It has ended, or it is the daemon's own container.
            Err(sandbox::Error::Missing(_) | sandbox::Error::Own(_)) => return None,
            Err(error) => {
                self.leave_unopened(watcher, &sandbox, &error);
                return None;
            }
        };
        let id = cgroup.id();
        if watcher.registry.get(id).is_some() || self.provisional.has(id) {
            return Some(id);
        }
        if !self.has_place(watcher, &sandbox, &cgroup)
            || !watcher.take_ownership(id, &sandbox, &profile)
        {
            return None;
        }
        let why = match watcher.enforcer.enrol(&cgroup, &sandbox) {
            Ok(Some(slot)) => {
                let (age, matched, now) = (cgroup.age(), (sandbox, profile), kernel::now());
                watcher
                    .admit(Sandbox::new(id, slot, Some(cgroup), matched, Origin::Found, now), age);
                watcher.let_start(id);
                return Some(id);
            }
            Ok(None) => {
                let most = watcher.rulebook.config.daemon.max_sandboxes;
                format!("all {most} places are taken; raise max_sandboxes in [daemon]")
            }
            Err(error) => error.to_string(),
        };
        watcher.leave_unwatched(&sandbox, &why);
        None
    }

    /// Whether a sandbox lies neither in nor around a watched one, and there are descriptors to watch it with.
    fn has_place(&mut self, watcher: &mut Watcher, sandbox: &Description, cgroup: &Cgroup) -> bool {
        let (path, is_live) = (cgroup.path(), |other: &&Sandbox| other.removed().is_none());
        if watcher.registry.around(path).filter(is_live).any(|other| other.path != path) {
            return false;
        }
        let inner = watcher.registry.below(path).find(is_live);
        if let Some(name) = inner.map(|inner| inner.description.name.clone()) {
            let why = format!("it holds the sandbox {name}, which is watched by itself");
            watcher.leave_unwatched(sandbox, &why);
            return false;
        }
        let check = watcher.hierarchy.check_descriptors(path);
        check.map_err(|error| self.leave_unopened(watcher, sandbox, &error)).is_ok()
    }

    /// Reports that a matching sandbox's cgroup cannot be opened, and schedules a retry if the error is temporary.
    fn leave_unopened(
        &mut self,
        watcher: &mut Watcher,
        sandbox: &Description,
        error: &sandbox::Error,
    ) {
        self.must_search |= error.is_shortage();
        if watcher.registry.with_id(&sandbox.id).is_none_or(|it| it.removed().is_some()) {
            watcher.leave_unwatched(sandbox, &error.to_string());
        }
    }

    /// Finds matching containers that run unwatched because they are older than the daemon, or than their profile.
    pub(super) fn find_containers(&mut self, watcher: &mut Watcher) {
        self.catch_up(watcher);
        let Found { paths, is_partial, .. } = watcher.hierarchy.containers();
        paths.iter().for_each(|path| watcher.hierarchy.remove_gathered(path));
        paths.iter().for_each(|path| self.find_container(watcher, path));
        let guests =
            watcher.registry.containers().present().filter(|it| !it.traits().shares_kernel);
        for id in guests.map(|guest| guest.description.id.clone()).collect::<Vec<_>>() {
            self.find_guest(watcher, &id);
        }
        if is_partial {
            self.must_search = true;
            return;
        }
        self.report_missing_cgroups(watcher, &paths);
        if self.finder.needs_engine()
            && self.finder.links().have_listed()
            && !watcher.lacks_descriptors
        {
            let hierarchy = watcher.hierarchy.clone();
            watcher.forget_dormant(|one| {
                self.would_be_listed(one) && Paused::from(one).look(&hierarchy) == RunState::Stopped
            });
        }
    }

    /// Whether a contained sandbox's engine is followed. The config may have dropped it.
    fn would_be_listed(&self, contained: &Contained) -> bool {
        match &contained.route {
            Some(route) => self.finder.links().iter().any(|(engine, _)| engine.is_end_of(route)),
            None => !contained.sandbox.image.is_empty(),
        }
    }

    pub(super) fn find_container(&mut self, watcher: &mut Watcher, path: &Path) {
        if let Some(container) = watcher.registry.containers().at(path) {
            self.find(watcher, container);
        }
    }

    /// Watches the plain cgroups that are asked for.
    pub fn find_cgroups(&mut self, watcher: &mut Watcher) {
        self.finder.cgroups().list().iter().for_each(|path| self.find_cgroup(watcher, path));
    }

    pub(super) fn find_cgroup(&mut self, watcher: &mut Watcher, path: &Path) {
        let links = self.finder.links();
        let is_engines = container_id(path).is_some_and(|id| {
            watcher.registry.containers().has(id) || self.pending.has(id) || links.are_connecting()
        });
        if self.finder.cgroups().matches(path) && !is_engines && !links.claim(path) {
            self.find(watcher, engine::cgroup::describe(path));
        }
    }

    /// Watches the guest-kernel sandbox `id`. If it cannot be watched, it is listed as unwatched while it runs.
    pub(super) fn find_guest(&mut self, watcher: &mut Watcher, id: &str) {
        if let Some(known) = watcher.registry.containers().get(id).filter(|it| it.removed.is_none())
            && let Some(why) = known.traits().unwatchable
        {
            if known.runs() && watcher.rulebook.profile_for(&known.description).is_some() {
                watcher.leave_unwatched(&known.description.clone(), why);
            } else {
                watcher.registry.remove_unwatched(id);
            }
        }
        self.find_reported(watcher, id);
    }

    /// Watches the sandbox `id`, if its engine reports its cgroup. One that has just ended may have used the same.
    pub(super) fn find_reported(&mut self, watcher: &mut Watcher, id: &str) {
        let Some(known) = watcher.registry.containers().get(id) else { return };
        let (sandbox, traits) = (known.description.clone(), known.traits());
        // On a hybrid host, a pod's processes are outside its v2 cgroup until they have been gathered.
        if !traits.reports_cgroup
            || known.removed.is_some()
            || traits.borrows_cgroup && !is_inhabited(&watcher.hierarchy, &sandbox)
        {
            return;
        }
        let borrowed = sandbox.cgroup.as_ref().filter(|_| traits.borrows_cgroup);
        let tenant = borrowed.and_then(|path| watcher.registry.around(path).next());
        match watcher.registry.with_id(id).or(tenant) {
            Some(earlier) if earlier.description.engine != sandbox.engine => return,
            Some(earlier) if earlier.removed().is_some() || earlier.description.id != id => {
                watcher.end(earlier.id, kernel::now());
            }
            Some(earlier) if earlier.description == sandbox => return,
            Some(earlier) => return watcher.rename(earlier.id, sandbox),
            None => {}
        }
        self.find(watcher, sandbox);
    }

    /// Reports the matching containers that run outside the cgroup v2 tree, given the `paths` of all that are in it.
    fn report_missing_cgroups(&mut self, watcher: &mut Watcher, paths: &[PathBuf]) {
        for id in paths.iter().filter_map(|path| container_id(path)) {
            watcher.registry.containers_mut().note_cgroup(id);
        }
        let missing = watcher.registry.containers().present().filter(|one| {
            lacks_cgroup(&watcher.hierarchy, one)
                && watcher.rulebook.profile_for(&one.description).is_some()
        });
        let missing: Vec<Description> = missing.map(|one| one.description.clone()).collect();
        let (now, before) = (kernel::now(), std::mem::take(&mut self.without_cgroup));
        for sandbox in missing {
            let since = before.get(&sandbox.id).copied().unwrap_or(now);
            self.without_cgroup.insert(sandbox.id.clone(), since);
            if now.since(since) > CGROUP_TIMEOUT {
                let why = "it has no cgroup of its own in the v2 tree, as under rootless Podman on a hybrid host";
                watcher.leave_unwatched(&Description { cgroup: None, ..sandbox }, why);
            }
        }
    }

    /// Searches again for the sandboxes that a shortage of descriptors or a full ring may have hidden.
    pub fn recover(&mut self, watcher: &mut Watcher) {
        watcher.registry.retain_unwatched(|path| watcher.hierarchy.has(path));
        if !watcher.is_short_of_descriptors() {
            self.must_search |= std::mem::take(&mut watcher.lacks_descriptors);
            let is_due = |(id, since): (&String, &_)| {
                kernel::now().since(*since) > CGROUP_TIMEOUT
                    && !watcher.registry.unwatched().contains_key(id)
            };
            if std::mem::take(&mut self.must_search) {
                self.finder.retry(watcher);
                self.find_containers(watcher);
                self.find_cgroups(watcher);
            } else if self.without_cgroup.iter().any(is_due) {
                self.find_containers(watcher);
            }
        }
        let (missed, lost) = watcher.enforcer.take_losses();
        for (count, what) in [
            (missed, "events were not checked against the rules, as too many probes ran at once"),
            (lost, "cgroups were made or removed while the ring was full"),
        ] {
            if count > 0 {
                watcher.outputs.log_gap("events", Some(count), what.into());
            }
        }
        if missed + lost > 0 {
            self.find_containers(watcher);
            self.dismiss_unknown(watcher);
        }
    }

    /// Dismisses the enrolled cgroups whose creation event the daemon never received.
    pub fn dismiss_unknown(&self, watcher: &mut Watcher) {
        let Watcher { registry, enforcer, .. } = watcher;
        enforcer.dismiss_unknown(|id| registry.get(id).is_some() || self.provisional.has(id));
    }
}
