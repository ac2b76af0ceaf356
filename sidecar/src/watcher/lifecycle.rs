//! Starts, changes and ends the watch on a sandbox.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use sidecar_common::slot::mode;
use sidecar_core::config::Profile;
use sidecar_core::model::{
    Arrival, CgroupId, Description, Level, Means, Metadata, Moment, Observation, RunState,
};
use sidecar_core::policy::{self, Rulebook};

use super::{Watcher, name_files};
use crate::enforce::{self, Naming, hold, too_late};
use crate::engine::Details;
use crate::kernel;
use crate::registry::{Lifecycle, Origin, Sandbox};
use crate::source::Update;

/// Of the sandboxes that a daemon finds at its start, those beyond this many have their totals and state read at their first sample.
const FLEET: usize = 64;

impl Watcher {
    /// `description`, with the profile that matches it.
    pub fn with_profile(&self, description: Description) -> Option<(Description, Arc<Profile>)> {
        let profile = self.rulebook.profile_for(&description)?;
        Some((description, profile))
    }

    /// Lists a matching sandbox as unwatched, and logs that once.
    pub fn leave_unwatched(&mut self, sandbox: &Description, reason: &str) {
        if self.registry.add_unwatched(sandbox, reason.into()) {
            let message = format!("{} is not watched: {reason}", sandbox.name);
            self.outputs.log_gap("sandbox", Some(1), message);
        }
    }

    /// Whether this daemon may watch a sandbox under `profile`. If not, it is listed as unwatched.
    pub fn take_ownership(
        &mut self,
        id: CgroupId,
        sandbox: &Description,
        profile: &Profile,
    ) -> bool {
        let is_ours = self.enforcer.take_ownership(id, profile);
        if !is_ours {
            let why = "another sidecar enforces on it; narrow what one of them matches, or give this one --dry-run";
            self.leave_unwatched(sandbox, why);
        }
        is_ours
    }

    /// Whether a breaker is open for any run of `sandbox`.
    pub fn is_contained(&self, sandbox: &Description) -> bool {
        self.pipeline.contained().any(|one| one.sandbox.is(sandbox))
    }

    /// Leaves a config for the next cgroup of the container `id`, and says whether it is wanted.
    pub fn leave_config(&mut self, id: &str) -> bool {
        let known = self.registry.containers().get(id);
        let known = known.filter(|one| one.removed.is_none() && !one.traits().reports_cgroup);
        let profile = known.and_then(|one| self.rulebook.profile_for(&one.description));
        let (Some(known), Some(profile)) = (known, profile) else {
            self.enforcer.withdraw(id);
            return false;
        };
        let (sandbox, details) = (&known.description, known.details.as_deref());
        let is_contained = self.is_contained(sandbox);
        self.enforcer.leave_config(
            (sandbox, &profile),
            details,
            is_contained,
            !self.lacks_descriptors,
        );
        true
    }

    /// Starts watching a sandbox that has run for `age`. A held first program stays held until [`Self::let_start`].
    pub fn admit(&mut self, mut sandbox: Sandbox, age: Duration) {
        let (id, since) = (sandbox.id, sandbox.sampled);
        // A container that restarts has a new cgroup, which must inherit the old one's breaker.
        if let Some(earlier) = self.registry.cgroup_of(&sandbox.description.id) {
            self.end(earlier, since);
        }
        let missed_traffic = self.enforcer.attach_network(&mut sandbox);
        let is_inherited = matches!(sandbox.origin, Origin::Inherited { .. });
        name_files::read_first(&mut sandbox, self.registry.containers());
        let saved = self.outputs.state().take_saved_run(id, &sandbox.description.id);
        let (addresses, spend) = saved.map(|run| (run.addresses, run.spend)).unwrap_or_default();
        sandbox.names.restore(addresses);
        self.recall_pause(&sandbox);
        let sources = self.sources.each_mut();
        let so_far: Vec<_> = sources.flat_map(|it| it.start(&sandbox, &self.registry)).collect();

        let coverage = self.sources.coverage(&sandbox);
        let arrival = Arrival { description: sandbox.description.clone(), age, coverage };
        // Reading a sandbox's totals is most of the work of enrolling it, and the rest of a fleet is still without rules.
        let is_in_fleet = !self.has_been_ready && self.registry.sandboxes().len() >= FLEET;
        let opening = (sandbox.origin != Origin::Created && !is_in_fleet)
            .then(|| self.sources.cgroups().opening_sample(&sandbox));
        let has_run = opening
            .as_ref()
            .is_some_and(|sample| !age.is_zero() || sample.resources.cpu > Some(Duration::ZERO));
        let mut first = vec![Update::Seen(since, Observation::Started(Box::new(arrival)))];
        if has_run && sandbox.traits().shares_kernel && self.has_been_ready {
            let message =
                "it had begun before it came under watch, and what it did until then was not seen";
            first.push(Update::gap(since, "start", None, message));
        }
        first.extend(missed_traffic.map(|message| Update::gap(since, "network", None, message)));
        first.extend(opening.map(|sample| Update::Seen(since, Observation::Sampled(sample))));
        self.registry.add(sandbox);
        self.update(id, first);
        for spend in spend.into_iter().chain(self.enforcer.notes().spend(id)) {
            self.pipeline.restore_spend(id, spend);
        }
        self.take_details(id, since);

        let is_tripped = self.is_tripped(id);
        let Some(sandbox) = self.registry.get_mut(id) else { return };
        sandbox.may_hold_unknown = is_tripped && sandbox.origin != Origin::Created;
        let slot = &sandbox.slot;
        if slot.config.has(mode::START_CUT) && !is_tripped && slot.has_hit.get() == 0 {
            sandbox.move_to(Lifecycle::Starting);
        }
        self.snapshots.admit(sandbox, is_tripped);
        self.sources.gateway().follow(sandbox, self.pipeline.thresholds(id));
        if !self.enforcer.mirror_earlier_policy(sandbox) {
            self.enforcer.push_config(sandbox, self.pipeline.thresholds(id));
        } else if !is_inherited {
            // An inherited sandbox switches to the new rules only after its missed events have been read.
            self.rematch(id);
        }
        self.update(id, so_far);
        if !is_in_fleet || is_tripped || is_inherited {
            self.look_at(id, kernel::now());
        }
    }

    /// Notes whether a new sandbox is paused inside its runtime, according to its engine or else the previous daemon.
    fn recall_pause(&self, sandbox: &Sandbox) {
        let (id, runtime) = (&sandbox.description.id, sandbox.traits().paused_inside);
        let Some(cgroup) = &sandbox.cgroup else { return };
        if runtime.is_none() || sandbox.origin == Origin::Created {
            return;
        }
        let is_paused = match self.registry.containers().get(id) {
            Some(known) if known.state != RunState::Stopped => known.state == RunState::Paused,
            _ => self
                .dormant(id)
                .and_then(|one| one.trip.means)
                .is_some_and(|it| it != Means::Cgroup),
        };
        cgroup.set_halted(runtime.filter(|_| is_paused));
    }

    /// Releases a sandbox's held first program, once it has the details, files, listener and snapshot that it needs.
    pub fn let_start(&mut self, id: CgroupId) {
        self.follow_snapshot(id);
        let is_closed = self.has_closed_breaker(id);
        // Only the engine's details give its folders, and Docker's embedded resolver, which an allow-list would refuse.
        if let Some(sandbox) = self.registry.get_mut(id)
            && sandbox.lifecycle() == Lifecycle::Starting
            && !self.sources.gateway().awaits_listener(id)
            && !self.snapshots.holds(id)
            && !(sandbox.awaits_name_files && sandbox.profile().must_hold_start(true))
            && (!sandbox.slot.config.has(mode::UNPLACED) || !sandbox.traits().shares_kernel)
        {
            sandbox.move_to(Lifecycle::Active);
            if is_closed {
                hold::release(sandbox);
            }
        }
    }

    /// Applies the engine's details of a watched sandbox, such as its folders, resolvers and addresses.
    pub fn enrich(&mut self, id: CgroupId, now: Moment) {
        self.take_details(id, now);
        self.let_start(id);
    }

    pub(super) fn take_details(&mut self, id: CgroupId, now: Moment) {
        let Some(sandbox) = self.registry.get(id) else { return };
        let containers = self.registry.containers();
        let details = containers.get(&sandbox.description.id).and_then(|it| it.details.clone());
        if let Some(details) = &details {
            self.sources.cgroups().set_folders(id, details.disks.clone());
            self.set_addresses(id, &details.addresses);
        }
        let Some(sandbox) = self.registry.get_mut(id) else { return };
        let has_moved = place(sandbox, details.as_deref());
        self.enforcer.name_addresses(sandbox, sandbox.names.addresses(), Naming::Add);
        self.enforcer.note_names(sandbox);
        let placed = has_moved.then(|| Observation::Placed(sandbox.metadata.clone()));
        if let Some(placed) = placed {
            self.observe(now, id, placed);
        }
    }

    /// Notes the addresses by which other sandboxes can reach this one.
    fn set_addresses(&mut self, id: CgroupId, addresses: &[IpAddr]) {
        for lost in self.registry.set_addresses(id, addresses) {
            self.enforcer.set_peer(lost, None);
        }
        addresses.iter().for_each(|&address| self.enforcer.set_peer(address, Some(id)));
    }

    /// Gives a watched sandbox a new description.
    pub fn rename(&mut self, id: CgroupId, description: Description) {
        let Some(sandbox) = self.registry.get_mut(id) else { return };
        let before = sandbox.traits().paused_inside;
        sandbox.description = Description { cgroup: Some(sandbox.path.clone()), ..description };
        let has_new_runtime = sandbox.traits().paused_inside != before;
        let renamed = Observation::Renamed(Box::new(sandbox.description.clone()));
        self.take_unsent_hits(id, Level::Critical, kernel::now());
        self.observe(kernel::now(), id, renamed);
        self.rematch(id);
        if let Some(sandbox) = self.registry.get_mut(id).filter(|_| has_new_runtime) {
            hold::release(sandbox);
            self.update(id, [Update::Capabilities]);
        }
    }

    /// Puts a watched sandbox under the profile that matches it now, or stops watching it if none does.
    pub fn rematch(&mut self, id: CgroupId) {
        let Some(description) = self.registry.get(id).map(|it| it.description.clone()) else {
            return;
        };
        let profile = self.rulebook.profile_for(&description);
        let profile = profile.filter(|profile| self.take_ownership(id, &description, profile));
        let is_tripped = self.is_tripped(id);
        let Some(sandbox) = self.registry.get_mut(id) else { return };
        match profile {
            Some(profile) => {
                let changes_coverage =
                    profile.gateway.is_some() != sandbox.profile().gateway.is_some();
                self.enforcer.change_profile(sandbox, profile);
                self.sources.gateway().follow(sandbox, self.pipeline.thresholds(id));
                self.enforcer.push_config(sandbox, self.pipeline.thresholds(id));
                self.update(id, changes_coverage.then_some(Update::Capabilities));
                self.follow_snapshot(id);
            }
            None if is_tripped => self.enforcer.remove_rules(sandbox),
            None => self.end(id, kernel::now()),
        }
    }

    /// Puts every sandbox under a rulebook that the enforcer has prepared.
    pub fn switch_to(&mut self, rulebook: Arc<Rulebook>) {
        let (now, watched) = (kernel::now(), self.registry.cgroups());
        watched.iter().for_each(|&id| self.take_unsent_hits(id, Level::Critical, now));
        self.enforcer.switch_to(rulebook.clone());
        self.pipeline.reload(now, rulebook.clone());
        self.outputs.reload(&rulebook.config.sinks);
        self.snapshots.reload(&rulebook.config);
        self.rulebook = rulebook;
        watched.into_iter().for_each(|id| self.rematch(id));
        for id in self.registry.containers().ids() {
            self.leave_config(&id);
        }
    }

    /// Ends the watch on a sandbox.
    pub fn end(&mut self, id: CgroupId, now: Moment) {
        let Some(sandbox) = self.registry.get(id) else { return };
        let (acting, time) = (sandbox.acting, sandbox.removed().unwrap_or(now));
        if let Some(missing) = self.snapshots.end(sandbox, now) {
            self.observe(time, id, Observation::Snapshot(missing.into()));
        }
        while let Some(action) = acting.filter(|_| self.is_busy(id)) {
            self.pipeline.finish(now, id, too_late(action));
        }
        self.flush(id);
        let sample = self.take_sample(id, time);
        self.observe(time, id, Observation::Ended(sample));
        self.sources.each_mut().for_each(|source| source.end(id));
        self.set_addresses(id, &[]);
        let Some(mut sandbox) = self.registry.remove(id) else { return };
        let known = self.registry.containers().get(&sandbox.description.id);
        if known.is_some_and(|container| container.removed.is_some()) {
            self.forget_dormant(|one| one.sandbox.is(&sandbox.description));
        }
        enforce::doomed::end_all(&sandbox.slot, sandbox.cgroup.as_ref());
        hold::release(&mut sandbox);
        self.enforcer.detach_network(&sandbox.description);
        self.enforcer.dismiss(id, Some(sandbox.slot));
    }
}

/// Works out a sandbox's metadata, gives it to the probes, and says whether it has changed.
fn place(sandbox: &mut Sandbox, details: Option<&Details>) -> bool {
    let mut names = sandbox.name_files.clone();
    if let Some(details) = details {
        names = names.or_likely(&details.names);
    }
    names.hosts.iter().for_each(|(name, address)| sandbox.names.learn(*address, name));
    let metadata = match (&sandbox.origin, details) {
        (Origin::Inherited { metadata, .. }, None) => metadata.clone(),
        _ => enforce::metadata(details, &names),
    };
    let metadata = Metadata {
        repositories: sandbox.metadata.repositories.clone(),
        is_on_host: !sandbox.traits().has_engine,
        start_folder: sandbox.metadata.start_folder.clone(),
        ..metadata
    };
    policy::place(&sandbox.slot.config, &metadata);
    if details.is_some() || !sandbox.traits().has_engine {
        sandbox.slot.config.flags.update(|flags| flags & !mode::UNPLACED);
    }
    std::mem::replace(&mut sandbox.metadata, metadata.clone()) != metadata
}
