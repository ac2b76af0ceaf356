//! Decides which cgroups are sandboxes, and starts and stops watching them.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use sidecar_common::policy::{PROVISIONAL, generation_of};
use sidecar_common::slot::{Counter, mode};
use sidecar_core::config::Profile;
use sidecar_core::model::{
    Arrival, CgroupId, Description, EngineKind, GapRecord, Level, Moment, Observation, OnCritical,
};

use super::Daemon;
use super::effects::too_late;
use super::guest_kernel::why_unwatchable;
use super::links::LinkState;
use super::watched::Watched;
use crate::engine;
use crate::kernel::{self, SandboxSlot, Tables};
use crate::sandbox::{self, Cgroup, Found, container_id, siblings_root};

/// Whether `profile` denies or contains, and does not only observe.
pub(super) fn enforces(profile: &Profile) -> bool {
    profile.on_critical != OnCritical::None || profile.rules.iter().any(|rule| rule.deny)
}

impl Daemon {
    /// Finds matching containers that run unwatched because they are older than the daemon, or than their profile.
    pub(super) fn find_containers(&mut self) {
        self.catch_up();
        let Found { paths, is_partial, .. } = self.hierarchy.containers();
        paths.iter().for_each(|path| self.hierarchy.remove_gathered(path));
        paths.iter().for_each(|path| self.find_container(path));
        self.find_guests();
        if is_partial {
            self.health.must_search = true;
            return;
        }
        self.report_missing_cgroups(&paths);
        if self.needs_engine() && self.engines.links.have_listed() {
            self.forget_dormant(Self::would_be_listed);
        }
    }

    pub(super) fn find_container(&mut self, path: &Path) {
        if let Some(container) = self.engines.container_at(path) {
            self.find(container);
        }
    }

    /// Watches the plain cgroup at `path`, if it is asked for.
    pub(super) fn find_cgroup(&mut self, path: &Path) {
        let is_engines = container_id(path).is_some_and(|id| {
            self.engines.containers.contains_key(id)
                || self.engines.pending.contains_key(id)
                || self.engines.links.any(|one| *one == LinkState::Connecting)
        });
        if self.engines.cgroups.matches(path) && !is_engines && !self.engines.is_microvm(path) {
            self.find(engine::cgroup::describe(path));
        }
    }

    /// Watches a sandbox whose cgroup exists, if it is wanted, and gives that cgroup's id.
    pub fn find(&mut self, description: Description) -> Option<CgroupId> {
        let description =
            Some(description).filter(|description| why_unwatchable(description).is_none())?;
        let (description, profile) = self.with_profile(description)?;
        let cgroup = match self.hierarchy.open(description.cgroup.as_ref()?) {
            Ok(cgroup) => cgroup,
            // It has ended, or it is the daemon's own container.
            Err(sandbox::Error::Missing(_) | sandbox::Error::Own(_)) => return None,
            Err(error) => return self.leave_unopened(&description, &error),
        };
        let id = cgroup.id();
        if self.watched.contains_key(&id) || self.provisional.contains_key(&id) {
            return Some(id);
        }
        let live = |other| self.watched.get(&other).filter(|other| other.removed.is_none());
        if self
            .index
            .around(cgroup.path())
            .filter_map(live)
            .any(|other| other.path != cgroup.path())
        {
            return None;
        }
        let inner = self.index.below(cgroup.path()).find_map(live);
        if let Some(inner) = inner {
            let why = format!(
                "it holds the sandbox {}, which is watched by itself",
                inner.description.name
            );
            return self.leave_unwatched(&description, why);
        }
        if let Err(error) = self.hierarchy.check_descriptors(cgroup.path()) {
            return self.leave_unopened(&description, &error);
        }
        if !self.take_ownership(id, &description, &profile) {
            return None;
        }
        let slot = self.slot_for(&cgroup, description.engine);
        if !matches!(slot, Ok(Some(_))) {
            self.ownership.release(id);
        }
        match slot {
            Ok(Some(slot)) => {
                let age = cgroup.age();
                self.admit(
                    id,
                    Watched::new(slot, Some(cgroup), description, profile, kernel::now()),
                    age,
                );
                self.let_start(id);
                Some(id)
            }
            Ok(None) => {
                let most = self.rulebook.config.daemon.max_sandboxes;
                self.leave_unwatched(
                    &description,
                    format!("all {most} places are taken; raise max_sandboxes in [daemon]"),
                )
            }
            Err(error) => self.leave_unwatched(&description, error.to_string()),
        }
    }

    /// Reports that a matching sandbox's cgroup cannot be opened, and schedules a retry if the error is temporary.
    fn leave_unopened(
        &mut self,
        sandbox: &Description,
        error: &sandbox::Error,
    ) -> Option<CgroupId> {
        self.health.must_search |= error.is_shortage();
        let watched = self.cgroup_of(&sandbox.id).and_then(|id| self.watched.get(&id));
        if watched.is_some_and(|watched| watched.removed.is_none()) {
            return None;
        }
        self.leave_unwatched(sandbox, error.to_string())
    }

    /// Whether this daemon may watch a sandbox under `profile`. Any number may observe it, and one may enforce.
    pub(super) fn take_ownership(
        &mut self,
        id: CgroupId,
        sandbox: &Description,
        profile: &Profile,
    ) -> bool {
        if self.dry_run || !enforces(profile) {
            self.ownership.release(id);
        } else if !self.ownership.take(id) {
            let why = "another sidecar enforces on it; narrow what one of them matches, or give this one --dry-run";
            self.leave_unwatched(sandbox, why.into());
            return false;
        }
        true
    }

    pub(super) fn slot_for(
        &mut self,
        cgroup: &Cgroup,
        engine: EngineKind,
    ) -> Result<Option<SandboxSlot>, kernel::Error> {
        // The probes may have enrolled the cgroup already, with their event still queued or lost.
        if let Some(slot) = self.probes.tables.slot_of(cgroup.id())? {
            return Ok(Some(slot));
        }
        let flags = if engine == EngineKind::Cgroup { 0 } else { mode::CONTAINER };
        self.probes.tables.enrol(cgroup.id(), cgroup.level(), |slot| slot.config.flags.set(flags))
    }

    pub(super) fn with_profile(
        &self,
        description: Description,
    ) -> Option<(Description, Arc<Profile>)> {
        let profile = self.rulebook.profile_for(&description)?;
        Some((description, profile))
    }

    /// Starts watching a sandbox. If its first program is held, it stays held until [`Self::let_start`].
    pub(super) fn admit(&mut self, id: CgroupId, mut watched: Watched, age: Duration) {
        let (since, description) = (watched.sampled, watched.description.clone());
        // A container that restarts has a new cgroup, which must inherit the old one's breaker.
        if let Some(earlier) = self.cgroup_of(&description.id) {
            self.end(earlier, since);
        }
        self.index.add(id, &description.id, &watched.path);
        self.health.unwatched.remove(&description.id);
        self.engines.note_cgroup(&description.id);

        let network_gap = self.cover(&mut watched);
        // Do not reread these for a sandbox from the previous daemon: its workload may have rewritten the files.
        if watched.noted.is_none() {
            watched.names = self.engines.name_files(&description);
        }
        if let Some(saved) = self.saved_names.remove(&id).filter(|saved| saved.id == description.id)
        {
            watched.traffic.learn_names(saved.addresses);
        }
        self.expect_trace(&mut watched);
        self.recall_halt(&watched);
        let is_seen = description.runtime.is_none();
        let arrival = Arrival { description, age, coverage: watched.coverage(self.probes.tier) };
        let first_sample =
            (!watched.saw_start).then(|| watched.opening_sample(self.timers.host(since)));
        let has_run = first_sample
            .as_ref()
            .is_some_and(|sample| !age.is_zero() || sample.resources.cpu > Some(Duration::ZERO));
        let late_gap = (has_run && is_seen && self.health.has_been_ready).then(|| GapRecord {
            lost: "start".into(),
            count: None,
            message:
                "it had begun before it came under watch, and what it did until then was not seen"
                    .into(),
        });
        self.watched.insert(id, watched);
        self.observe(since, id, Observation::Started(Box::new(arrival)));
        let gaps = late_gap.into_iter().chain(network_gap).map(Observation::Gap);
        for observation in gaps.chain(first_sample.map(Observation::Sampled)) {
            self.observe(since, id, observation);
        }
        self.enrich(id, since);
        let is_open = self.pipeline.breaker(id).is_some_and(|breaker| breaker.trip().is_some());
        let Some(watched) = self.watched.get_mut(&id) else { return };
        watched.may_hold_unknown = is_open && !watched.saw_start;
        watched.awaits_details =
            watched.slot.config.has(mode::START_CUT) && !is_open && watched.slot.has_hit.get() == 0;
        let unevaluated = watched.unevaluated_calls();
        let (policy, index) =
            (watched.slot.config.policy.get(), self.rulebook.index_of(&watched.profile));
        let is_earlier = policy != PROVISIONAL && generation_of(policy) != self.generation as usize;
        match self.notes.rules(policy).filter(|_| is_earlier) {
            Some(names) => {
                watched.take_earlier_rules(names);
                watched.slot.config.next_policy.set(Tables::policy_number(self.generation, index));
                // An adopted sandbox switches to the new rules only after its missed events have been read.
                if watched.noted.is_none() {
                    self.rematch(id);
                }
            }
            None => self.push_config(id),
        }
        unevaluated.into_iter().for_each(|observation| self.observe(since, id, observation));
        self.claim_trace(id);
        self.report_untraced(id);
        self.look_at(id, kernel::now());
    }

    /// Releases a sandbox's held first program, once the details that it was waiting for have arrived.
    pub(super) fn let_start(&mut self, cgroup: CgroupId) {
        let is_closed = self.pipeline.breaker(cgroup).is_some_and(|one| one.trip().is_none());
        // Only the engine's details give its folders, and Docker's embedded resolver, which an allow-list would refuse.
        if let Some(watched) = self.watched.get_mut(&cgroup)
            && (!watched.slot.config.has(mode::UNPLACED) || watched.description.runtime.is_some())
            && std::mem::take(&mut watched.awaits_details)
            && is_closed
        {
            watched.release();
        }
    }

    /// Attaches the network probes for a sandbox if needed, and returns a gap for any traffic that they miss.
    fn cover(&mut self, watched: &mut Watched) -> Option<GapRecord> {
        let gap = |message| Some(GapRecord { lost: "network".into(), count: None, message });
        watched.has_network = self.probes.network.covers(&watched.path);
        if watched.has_network || watched.description.runtime.is_some() {
            return None;
        }
        let parent = siblings_root(&watched.path)
            .filter(|_| watched.description.engine != EngineKind::Cgroup);
        let attached = self.attach(parent.unwrap_or(&watched.path));
        watched.has_network = attached.is_ok();
        match attached {
            Err(error) if watched.cgroup.is_some() => {
                gap(format!("its traffic is neither seen nor denied: {error}"))
            }
            _ if watched.has_made_sockets() => {
                gap("it made sockets before the network's probes were attached above it".into())
            }
            _ => None,
        }
    }

    fn attach(&mut self, path: &Path) -> anyhow::Result<()> {
        Ok(self.probes.network.attach(path, self.hierarchy.attach_point(path)?)?)
    }

    /// Attaches the network's probes to a cgroup below which containers are made, now or when it is made.
    pub(super) fn cover_parent(&mut self, parent: PathBuf) {
        if !self.probes.network.covers(&parent) && self.needs_engine() {
            let _ = self.attach(&parent);
        }
        if self.engines.parents.len() < self.rulebook.config.daemon.max_sandboxes {
            self.engines.parents.insert(parent);
        }
    }

    /// The cgroup of the watched sandbox `id`.
    pub fn cgroup_of(&self, id: &str) -> Option<CgroupId> {
        self.index.with_id(id)
    }

    pub(super) fn rename(&mut self, cgroup: CgroupId, description: Description) {
        let Some(watched) = self.watched.get_mut(&cgroup) else { return };
        let gains_guest_kernel = watched.description.runtime != description.runtime;
        watched.description = Description { cgroup: Some(watched.path.clone()), ..description };
        let renamed = Observation::Renamed(Box::new(watched.description.clone()));
        self.take_unsent_hits(cgroup, Level::Critical, kernel::now());
        self.observe(kernel::now(), cgroup, renamed);
        self.rematch(cgroup);
        if gains_guest_kernel {
            self.watched.get_mut(&cgroup).into_iter().for_each(Watched::release);
            self.report_coverage(cgroup);
        }
    }

    /// Ends the watch on a sandbox.
    pub(super) fn end(&mut self, id: CgroupId, now: Moment) {
        while let Some(action) =
            self.watched.get(&id).and_then(|watched| watched.acting).filter(|_| self.is_busy(id))
        {
            self.pipeline.finish(now, id, too_late(action));
        }
        self.report_traffic(id, now, true);
        self.check_trace(id, now, true);
        let Some(mut watched) = self.watched.remove(&id) else { return };
        let (losses, sample) =
            watched.sample(self.timers.host(now), watched.removed.unwrap_or(now));
        let time = watched.removed.unwrap_or(now);
        losses
            .into_iter()
            .chain([Observation::Ended(sample)])
            .for_each(|observation| self.observe(time, id, observation));
        let known = self.engines.containers.get(&watched.description.id);
        if known.is_some_and(|container| container.removed.is_some()) {
            self.forget_dormant(|_, one| one.sandbox.is(&watched.description));
        }
        watched.release();
        self.set_addresses(id, &watched.description.name, &[]);
        self.index.remove(id, &watched.description.id, &watched.path);
        self.detach_from(&watched.description);
        self.dismiss(id, watched.slot);
    }

    pub(super) fn is_busy(&self, cgroup: CgroupId) -> bool {
        self.pipeline.breaker(cgroup).is_some_and(|breaker| breaker.is_busy())
    }

    pub(super) fn dismiss(&mut self, cgroup: CgroupId, slot: SandboxSlot) {
        self.probes.tables.dismiss(cgroup);
        self.ownership.release(cgroup);
        self.notes.forget(cgroup);
        self.slots_in_grace.push_back((kernel::now(), slot));
    }

    /// Dismisses the enrolled cgroups whose creation event the daemon never received.
    pub(super) fn dismiss_orphans(&mut self) {
        for cgroup in self.probes.tables.enrolled() {
            let is_orphan =
                !self.watched.contains_key(&cgroup) && !self.provisional.contains_key(&cgroup);
            if let (true, Ok(Some(slot))) = (is_orphan, self.probes.tables.slot_of(cgroup)) {
                if slot.cut.get() != 0 {
                    Watched::release_slot(
                        &slot,
                        self.hierarchy.with_ids(|id| id == cgroup).first(),
                        false,
                    );
                }
                self.dismiss(cgroup, slot);
            }
        }
    }
}

impl Watched {
    fn has_made_sockets(&self) -> bool {
        self.calls("socket") > 0 && self.slot.total(Counter::Execs) > 0
    }
}
