//! Takes over from the probes that an earlier daemon left pinned.
//!
//! Their maps are reused if they have this version's layout and size. Otherwise the old probes go on enforcing beside
//! the new ones until every sandbox has been taken over.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use sidecar_common::event::kind;
use sidecar_common::policy::{PROVISIONAL, generation_of};
use sidecar_common::slot::{Counter, NO_SLOT, mode};
use sidecar_core::breaker::Order;
use sidecar_core::model::{Action, CgroupId, Description, Level, Moment, OnCritical, text};
use sidecar_core::pipeline::ResumeOptions;
use sidecar_core::policy::Rulebook;

use super::Daemon;
use super::watched::Watched;
use crate::kernel::{self, Pins, Set, Tables};
use crate::store::notes::{About, Notes};

/// How long probes of another layout stay loaded while the engine identifies the containers that started meanwhile.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(10);

/// Installs `rulebook` as `generation`, and notes its rules' names for the hits that outlast this daemon.
pub fn install(
    tables: &mut Tables,
    notes: &Notes,
    generation: u32,
    rulebook: &Rulebook,
) -> Result<(), kernel::Error> {
    for (index, names) in rulebook.rule_names().iter().enumerate() {
        notes.set_rules(Tables::policy_number(generation, index), names);
    }
    tables.install(generation, rulebook)
}

/// The policy generation that a new daemon can fill. A daemon that died in mid-reload may have begun to use it.
pub fn spare_generation(tables: &mut Tables) -> u32 {
    let spare = 1 - (tables.control.generation.get() & 1);
    for slot in tables.enrolled().into_iter().filter_map(|id| tables.slot_of(id).ok()?) {
        if generation_of(slot.config.policy.get()) == spare as usize {
            slot.config.policy.set(PROVISIONAL);
        }
    }
    spare
}

impl Daemon {
    /// Saves a watched sandbox's description and metadata for the next daemon.
    pub(super) fn note(&mut self, cgroup: CgroupId) {
        if let Some(watched) = self.watched.get(&cgroup).filter(|_| self.pins.is_some()) {
            let (mut description, metadata) =
                (watched.description.clone(), watched.metadata.clone());
            // A note has little room, and the engine will tell the next daemon the image's other names.
            let name = self.rulebook.selection.image_name(&self.rulebook.config, &description);
            description.image_names =
                name.into_iter().chain(description.image_id().cloned()).collect();
            self.notes.set_sandbox(cgroup, About { description, metadata });
        }
    }

    /// Saves the path of each cgroup that the probes enrol before its event leaves the ring. The probes send it only
    /// once, and the cgroup may be gone before the next daemon looks. The note has no id until an engine identifies the
    /// container.
    fn note_new_cgroups(&mut self) {
        let Some(notes) = self.pins.as_ref().map(|pins| Notes::open(pins.path())) else { return };
        self.probes.rings.preview = Box::new(move |event| {
            if event.header.kind == kind::MADE && event.header.slot != NO_SLOT {
                let description =
                    Description { cgroup: Some(event.path().into()), ..Description::default() };
                notes.set_sandbox(
                    event.cgroup(),
                    About { description, metadata: Default::default() },
                );
            }
        });
    }

    /// Makes the containers provisional that the probes have enrolled and no daemon has watched, even if they are gone.
    fn inherit_unnamed(&mut self, mut paths: HashMap<CgroupId, PathBuf>, now: Moment) {
        let live = self.hierarchy.containers().paths;
        let with_id = |path: PathBuf| Some((self.hierarchy.open(&path).ok()?.id(), path));
        let live: HashMap<_, _> = live.into_iter().filter_map(with_id).collect();
        paths.extend(live.clone());
        for id in self.probes.tables.enrolled() {
            if !self.watched.contains_key(&id)
                && let Ok(Some(slot)) = self.probes.tables.slot_of(id)
                && slot.config.has(mode::CONTAINER)
            {
                let path = paths.remove(&id).unwrap_or_default();
                let provisional = self.add_provisional(id, slot, &path, now);
                provisional.removed = (!live.contains_key(&id)).then_some(now);
            }
        }
    }

    /// Saves the limit usage and muted rules of a sandbox that has limits, or has been acted on, for the next daemon.
    pub(super) fn note_standing(&self, cgroup: CgroupId) {
        let matters = self.watched.get(&cgroup).is_some_and(|watched| {
            watched.acting.is_some()
                || watched.has_standing
                || watched.profile.limits != Default::default()
        });
        if let Some(standing) = matters.then(|| self.pipeline.standing(cgroup)).flatten() {
            self.notes.set_standing(cgroup, &standing);
        }
    }

    /// Saves a sandbox's new DNS answers for the next daemon.
    pub(super) fn note_names(&mut self, cgroup: CgroupId) {
        let Some(watched) = self.watched.get_mut(&cgroup) else { return };
        for address in watched.traffic.take_renamed() {
            self.notes.set_names(cgroup, address, watched.traffic.names_of(address));
        }
    }

    fn other_sets(&self) -> Vec<Set> {
        let sets = self.pins.iter().flat_map(Pins::sets);
        sets.filter(|set| Some(set) != self.probes.set.as_ref()).collect()
    }

    /// Watches the sandboxes that the previous daemon watched, and processes their events since it stopped.
    pub(super) fn inherit(&mut self) {
        let now = kernel::now();
        self.timers.others_wait_since = (!self.other_sets().is_empty()).then_some(now);
        self.announce_absence(now);
        self.note_new_cgroups();
        let (unnamed, noted): (Vec<_>, Vec<_>) =
            self.notes.sandboxes().into_iter().partition(|(_, it)| it.description.id.is_empty());
        let is_enrolled = |id| self.probes.tables.slot_of(id).is_ok_and(|slot| slot.is_some());
        unnamed
            .iter()
            .filter(|(id, _)| !is_enrolled(*id))
            .for_each(|(id, _)| self.notes.forget(*id));
        let adopted: Vec<CgroupId> =
            noted.into_iter().filter_map(|(id, about)| self.adopt(id, about)).collect();
        if !self.probes.carry_on {
            return;
        }
        self.slots_in_grace
            .extend(self.probes.tables.abandoned_slots().into_iter().map(|one| (now, one)));
        for (address, owner) in self.probes.tables.peers() {
            match self.watched.get(&owner) {
                Some(owner_is) => {
                    _ = self.peers.insert(address, (owner, owner_is.description.name.clone()))
                }
                None => self.probes.tables.set_peer(address, None),
            }
        }
        let paths = unnamed.into_iter().filter_map(|(id, it)| Some((id, it.description.cgroup?)));
        self.inherit_unnamed(paths.collect(), now);

        // As in a reload, process the events from under the old rules before the new rules apply.
        self.catch_up();
        self.dismiss_orphans();
        for cgroup in adopted {
            self.take_unsent_hits(cgroup, Level::Critical, now);
            self.rematch(cgroup);
            self.let_start(cgroup);
            let watched = self.watched.get(&cgroup).filter(|watched| !watched.awaits_details);
            if watched.is_some_and(|watched| watched.slot.cut.get() != 0) {
                self.contain_cut(cgroup);
            }
        }
    }

    fn announce_absence(&mut self, now: Moment) {
        let control = &self.probes.tables.control;
        let message = if self.probes.carry_on {
            format!(
                "no daemon ran for {}: the probes went on enforcing, and the hits and acts that they kept follow; \
                 rates and resources were not checked, and flows that were open are not logged",
                text::span(now.since(Moment(control.last_beat.get())))
            )
        } else if self.timers.others_wait_since.is_some() {
            "the pinned probes are of another version or max_sandboxes: they enforce until these have taken over, \
             and what they saw while no daemon ran cannot be read"
                .into()
        } else {
            return;
        };
        // A gap goes to the sinks, and a deliberate restart should not page anyone.
        if self.probes.carry_on && !self.probes.after_crash {
            self.record_own("takeover", message, serde_json::Value::Null);
        } else {
            self.record_gap("daemon", None, message);
        }
    }

    fn adopt(&mut self, id: CgroupId, about: About) -> Option<CgroupId> {
        let About { description, metadata } = about;
        let cgroup = description.cgroup.as_ref().and_then(|path| self.hierarchy.open(path).ok());
        let cgroup = cgroup.filter(|cgroup| cgroup.id() == id);
        let kept = self.probes.tables.slot_of(id).ok().flatten();
        let in_place = kept.is_some();
        let wanted = self.rulebook.profile_for(&description).filter(|profile| {
            (in_place || cgroup.is_some()) && self.take_ownership(id, &description, profile)
        });
        let fresh =
            |daemon: &mut Self| daemon.slot_for(cgroup.as_ref()?, description.engine).ok()?;
        let slot = kept.or_else(|| wanted.as_ref().and_then(|_| fresh(self)));
        let (slot, profile) = match (slot, wanted) {
            (Some(slot), Some(profile)) => (slot, profile),
            (slot, _) => {
                slot.iter().for_each(|slot| Watched::release_slot(slot, cgroup.as_ref(), false));
                slot.into_iter().for_each(|slot| self.dismiss(id, slot));
                self.detach_from(&description);
                self.ownership.release(id);
                self.notes.forget(id);
                return None;
            }
        };
        // Unless its first program is still waiting to run, a network cut is due to something that the sandbox did.
        if slot.total(Counter::Execs) > slot.held_count.get().into() || slot.over_ceiling.get() != 0
        {
            slot.config.flags.update(|flags| flags & !mode::START_CUT);
        }
        let (now, age) = (kernel::now(), cgroup.as_ref().map(|cgroup| cgroup.age()));
        let mut watched = Watched::new(slot, cgroup, description, profile, now);
        watched.carry_on(metadata, self.notes.names(id), in_place);
        let standing = self.notes.standing(id);
        watched.has_standing = standing.is_some();
        self.admit(id, watched, age.unwrap_or_default());
        standing.into_iter().for_each(|standing| self.pipeline.restore(id, standing));
        self.push_thresholds(id);
        Some(id)
    }

    /// Handles a sandbox that earlier probes cut off and no hit has tripped: pauses it if enforcing, or else releases
    /// it.
    fn contain_cut(&mut self, cgroup: CgroupId) {
        let Some(watched) = self.watched.get_mut(&cgroup) else { return };
        watched.may_hold_unknown = true;
        if self.pipeline.breaker(cgroup).is_some_and(|breaker| breaker.trip().is_some()) {
            return;
        }
        // A container that started while no daemon ran was only waiting for one.
        if self.dry_run
            || watched.profile.on_critical == OnCritical::None
            || watched.noted.is_none()
        {
            return watched.release();
        }
        let reason = "the probes had cut it off for a critical act while no daemon ran";
        self.order(
            cgroup,
            Order::own(Action::Pause, reason, None, kernel::now()),
            ResumeOptions::default(),
        );
    }

    /// Drops the configs that the previous daemon left for containers that the engine no longer has.
    pub(super) fn forget_stale_configs(&mut self) {
        if self.engines.links.have_listed() && std::mem::take(&mut self.probes.carry_on) {
            self.probes.tables.forget_all_but(self.engines.containers.keys().map(String::as_str));
        }
    }

    /// Unloads the probes of another layout, once the new probes cover all their sandboxes, or `at_once`.
    pub(super) fn retire_other_sets(&mut self, now: Moment, at_once: bool) {
        let waits = self.engines.links.are_listing();
        let due = |since: &mut Moment| at_once || !waits || now.since(*since) > HANDOVER_TIMEOUT;
        if self.timers.others_wait_since.take_if(due).is_none() {
            return;
        }
        let cut: Vec<CgroupId> = self.other_sets().into_iter().flat_map(Set::retire).collect();
        let unwatched: Vec<_> = cut.iter().filter(|id| !self.watched.contains_key(id)).collect();
        if !unwatched.is_empty() {
            let found = self.hierarchy.with_ids(|id| unwatched.contains(&&id));
            found.iter().for_each(|cgroup| cgroup.continue_all());
        }
        cut.into_iter().for_each(|cgroup| self.contain_cut(cgroup));
    }

    /// Detaches the network probes from a cgroup where only the sandbox `ended` needed them.
    pub(super) fn detach_from(&mut self, ended: &Description) {
        let is_own = |path: &&PathBuf| {
            ended.engine == sidecar_core::model::EngineKind::Cgroup
                || path.parent().is_some_and(|parent| parent == "/")
        };
        ended.cgroup.iter().filter(is_own).for_each(|path| self.probes.network.detach(path));
    }
}
