//! Cgroups that the probes enrolled at creation, until an engine identifies them or they are dismissed.

mod pending;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use pending::Pending;
use sidecar_common::policy::{PER_GENERATION, PROVISIONAL};
use sidecar_common::slot::mode;
use sidecar_core::config::Profile;
use sidecar_core::model::{
    Body, CgroupId, Description, EngineKind, GapRecord, Moment, Observation, Runtime, SandboxRef,
};
use sidecar_core::policy::Evaluator;

use super::Daemon;
use super::guest_kernel::why_unwatchable;
use super::watched::Watched;
use crate::engine;
use crate::kernel::{self, RawEvent, SandboxSlot};
use crate::sandbox::container_id;

/// The most events buffered for one cgroup, and for all, until the engine identifies them.
const MAX_HELD: (usize, usize) = (4096, 65536);
/// How long a cgroup waits to be identified by an engine that answers, and by one that does not.
const NAMING_TIMEOUT: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(60));

/// A cgroup that is named like a container, and that no engine has identified yet.
pub struct Provisional {
    pub container: String,
    pub slot: SandboxSlot,
    pub held: Vec<RawEvent>,
    pub removed: Option<Moment>,
    pub path: PathBuf,
    made: Moment,
    /// When the daemon learned of the cgroup, which is after `made` if the daemon was delayed.
    noticed: Moment,
    dropped: u64,
    /// Since when its first program has been seen to be held.
    held_since: Option<Moment>,
    /// The guest-kernel runtime, such as gVisor, if one was seen starting the container.
    pub runtime: Option<Runtime>,
}

impl Provisional {
    /// The container's abbreviated id, or the whole placeholder if the id is unknown.
    fn short_id(&self) -> &str {
        self.container.get(..12).filter(|_| self.container.len() == 64).unwrap_or(&self.container)
    }
}

impl Daemon {
    /// Handles the probes' event for a new cgroup.
    pub(super) fn made(&mut self, event: &RawEvent) {
        let (cgroup, path) = (event.cgroup(), event.path());
        if self.engines.parents.contains(path) {
            self.cover_parent(path.into());
        }
        if self.watched.contains_key(&cgroup) {
            // The path-only note saved for this event has overwritten the full one.
            return self.note(cgroup);
        }
        // A daemon that takes over finds the slot before it reads this event.
        self.provisional.remove(&cgroup);
        match (container_id(path), self.probes.tables.slot_of(cgroup)) {
            (Some(id), Ok(Some(slot))) => {
                let waits =
                    self.add_provisional(cgroup, slot, path, event.time()).waits_for_rules();
                if self.engines.pending.contains_key(id) {
                    self.review_pending(id);
                } else if !self.engines.containers.contains_key(id)
                    && !self.engines.links.are_unused()
                {
                    self.engines.ask_around(id);
                } else if !waits {
                    // A cgroup that waits for rules is claimed between batches instead, as its exec may follow in this
                    // batch.
                    self.claim(cgroup);
                }
            }
            (Some(_), _) => {
                self.notes.forget(cgroup);
                self.find_container(path);
            }
            (None, slot) => {
                slot.ok().flatten().into_iter().for_each(|slot| self.dismiss(cgroup, slot));
                self.find_cgroup(path);
            }
        }
    }

    /// If an earlier daemon left no `path`, the cgroup's number stands in for the container's id.
    pub(super) fn add_provisional(
        &mut self,
        cgroup: CgroupId,
        slot: SandboxSlot,
        path: &Path,
        made: Moment,
    ) -> &mut Provisional {
        let provisional = Provisional {
            container: container_id(path)
                .map_or_else(|| format!("cgroup-{}", cgroup.0), Into::into),
            slot,
            held: Vec::new(),
            removed: None,
            path: path.into(),
            made,
            noticed: kernel::now(),
            dropped: 0,
            held_since: None,
            runtime: None,
        };
        self.provisional.entry(cgroup).insert_entry(provisional).into_mut()
    }

    /// Buffers an event from a provisional cgroup.
    pub(super) fn hold(&mut self, event: RawEvent) {
        let total: usize =
            self.provisional.values().map(|provisional| provisional.held.len()).sum();
        let Some(provisional) = self.provisional.get_mut(&event.cgroup()) else { return };
        provisional.slot.taken[event.ring as usize].add(event.size());
        provisional.spare_runtime(&event, &self.hierarchy);
        if provisional.held.len() < MAX_HELD.0 && total < MAX_HELD.1 {
            provisional.held.push(event);
        } else {
            provisional.dropped += 1;
        }
    }

    /// Claims the provisional cgroups that are `chosen`, oldest first.
    pub(super) fn claim_where(&mut self, chosen: impl Fn(&Self, &Provisional) -> bool) {
        let all = self.provisional.iter().filter(|(_, one)| chosen(self, one));
        let mut all: Vec<_> = all.map(|(&cgroup, one)| (cgroup, one.waits_for_rules())).collect();
        all.sort();
        for (cgroup, waits) in all {
            // From here on the probes evaluate its first program. If that has already started, read its event now.
            if waits && let Some(wanted) = self.wanted_as(cgroup) {
                self.push_first_config(cgroup, &wanted);
                self.catch_up();
            }
            self.claim(cgroup);
        }
    }

    /// A provisional cgroup's description and profile, if it is to be watched.
    fn wanted_as(&mut self, id: CgroupId) -> Option<(Description, Arc<Profile>)> {
        let provisional = self.provisional.get(&id)?;
        let path = &provisional.path;
        let plain = || self.engines.cgroups.matches(path).then(|| engine::cgroup::describe(path));
        let found =
            self.engines.container_at(path).or_else(plain).or_else(|| self.by_id(provisional));
        let wanted = self.with_profile(found.filter(|it| why_unwatchable(it).is_none())?)?;
        self.take_ownership(id, &wanted.0, &wanted.1).then_some(wanted)
    }

    /// Describes a container that hit a rule and ended unidentified, by its id and the profile that had those rules.
    fn by_id(&self, ended: &Provisional) -> Option<Description> {
        let policy = ended.slot.config.policy.get();
        if policy == PROVISIONAL || ended.slot.has_hit.get() == 0 || ended.removed.is_none() {
            return None;
        }
        let (profiles, rules) = (&self.rulebook.config.profiles, self.notes.rules(policy));
        let in_its_place = profiles.get(((policy - 1) % PER_GENERATION) as usize);
        let profile = in_its_place
            .into_iter()
            .chain(profiles)
            .find(|profile| profile.rules.iter().map(|rule| &rule.name).eq(rules.iter().flatten()));
        Some(Description {
            engine: EngineKind::Docker,
            id: ended.container.clone(),
            name: ended.short_id().into(),
            cgroup: Some(ended.path.clone()),
            profile: Some(profile.or(in_its_place).map(|it| it.name.clone()).unwrap_or_default()),
            ..Description::default()
        })
    }

    fn push_first_config(&self, id: CgroupId, (sandbox, profile): &(Description, Arc<Profile>)) {
        let config = self.provisional.get(&id).map(|one| &one.slot.config);
        if let Some(config) = config.filter(|config| config.policy.get() == PROVISIONAL) {
            self.write_config(config, sandbox, profile, &Default::default());
        }
    }

    /// Watches a provisional cgroup if its container is known and wanted, and dismisses it otherwise.
    fn claim(&mut self, id: CgroupId) {
        let wanted = self.wanted_as(id);
        let Some(provisional) = self.provisional.get(&id) else { return };
        self.engines.note_cgroup(&provisional.container);
        let opened = self.hierarchy.open(&provisional.path).and_then(|cgroup| {
            let check = wanted.as_ref().map(|_| self.hierarchy.check_descriptors(cgroup.path()));
            check.transpose().map(|_| cgroup)
        });
        let cgroup = match (opened, &wanted) {
            // It stays provisional, where the probes enforce and its events are kept, and is tried each second.
            (Err(error), Some(wanted)) if error.is_shortage() => {
                self.push_first_config(id, wanted);
                let is_innocent = provisional.slot.has_hit.get() == 0
                    && provisional.slot.over_ceiling.get() == 0
                    && !self.pipeline.contained().any(|one| one.sandbox.is(&wanted.0));
                if is_innocent && kernel::now().since(provisional.noticed) > pending::HOLD_TIMEOUT {
                    provisional.release(&self.hierarchy);
                }
                self.leave_unwatched(&wanted.0, error.to_string());
                return;
            }
            (Err(error), None)
                if error.is_shortage() && provisional.slot.config.has(mode::START_CUT) =>
            {
                return provisional.slot.cut.set(0);
            }
            (opened, _) => opened.ok().filter(|cgroup| cgroup.id() == id),
        };
        if wanted.is_none() {
            Watched::release_slot(&provisional.slot, cgroup.as_ref(), false);
            // A probe may be stopping its first program right now, so release it once more before dismissing it.
            if provisional.slot.config.has(mode::START_CUT) {
                let config = mode::START_CUT | mode::DENY | mode::HOLD;
                return provisional.slot.config.flags.update(|flags| flags & !config);
            }
        }
        let Some(provisional) = self.provisional.remove(&id) else { return };
        let Some((description, profile)) = wanted else {
            self.report_unevaluated_hits(&provisional);
            return self.dismiss(id, provisional.slot);
        };
        let Provisional { slot, held, removed, made, dropped, .. } = provisional;
        let mut watched = Watched::new(slot, cgroup, description, profile, made);
        watched.removed = removed;
        watched.saw_start = true;
        self.admit(id, watched, Duration::ZERO);
        if dropped > 0 {
            let message =
                "the engine named the container too late for all of its first events to be held";
            let gap =
                GapRecord { lost: "events".into(), count: Some(dropped), message: message.into() };
            self.observe(made, id, Observation::Gap(gap));
        }
        if !held.is_empty() {
            let mut evaluator = Evaluator::default();
            held.into_iter().for_each(|event| self.translate_held(id, event, &mut evaluator));
        }
        self.let_start(id);
    }

    /// Logs the rules that a container hit under an earlier daemon's config, if it is not going to be watched.
    fn report_unevaluated_hits(&mut self, provisional: &Provisional) {
        let hits = provisional.held.iter().filter(|event| event.header.rules != 0);
        let mask = hits.clone().fold(0, |mask, event| mask | event.header.rules);
        if mask == 0 {
            return;
        }
        let names = self.notes.rules(provisional.slot.config.policy.get()).unwrap_or_default();
        let names = names.into_iter().enumerate().filter(|(number, _)| mask >> number & 1 == 1);
        let names: Vec<_> = names.map(|(_, name)| name).collect();
        let message = format!(
            "it hit these rules, and no engine or profile has claimed it since: {}",
            names.join(", ")
        );
        let gap = GapRecord { lost: "hits".into(), count: Some(hits.count() as u64), message };
        let (id, name) = (provisional.container.clone(), provisional.short_id().into());
        let sandbox = SandboxRef { id, name, ..SandboxRef::default() };
        self.record(kernel::now(), Some(Arc::new(sandbox)), Body::Gap(gap));
    }

    /// Retries the provisional cgroups whose containers are known, and gives up on those not identified in time.
    pub(super) fn dismiss_unclaimed(&mut self, now: Moment) {
        let waits = self.needs_engine() && !self.engines.links.have_listed();
        let timeout = if waits { NAMING_TIMEOUT.1 } else { NAMING_TIMEOUT.0 };
        self.claim_where(|daemon, one| {
            let is_due = daemon.engines.pending.contains_key(&one.container);
            daemon.engines.containers.contains_key(&one.container)
                || !is_due && now.since(one.noticed) > timeout
        });
        self.expire_pending(now);
    }
}
