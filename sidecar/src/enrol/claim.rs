//! Keeps the provisional cgroups and their events, until each is watched or dismissed.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sidecar_common::policy::{PER_GENERATION, PROVISIONAL};
use sidecar_common::slot::mode;
use sidecar_core::config::Profile;
use sidecar_core::model::{
    Body, CgroupId, Description, Enforcement, Event, GapRecord, Moment, Observation, SandboxRef,
};
use sidecar_core::policy::Evaluator;

use super::finder::Finder;
use super::provisional::{HOLD_TIMEOUT, Provisional, is_exec};
use crate::enforce::hold;
use crate::engine::{self, Traits};
use crate::kernel::{self, RawEvent, SandboxSlot};
use crate::registry::{Lifecycle, Origin, Sandbox};
use crate::sandbox::{Cgroup, Hierarchy, Signal};
use crate::source::Update;
use crate::watcher::Watcher;

/// The most events kept for one cgroup, and for all.
const MAX_EVENTS: usize = 4096;
const MAX_EVENTS_IN_ALL: usize = 65536;

type Matched = (Description, Arc<Profile>);

/// The provisional cgroups. The kernel numbers cgroups in the order in which they are made.
#[derive(Default)]
pub struct ProvisionalCgroups(BTreeMap<CgroupId, Provisional>);

impl ProvisionalCgroups {
    pub fn add(
        &mut self,
        id: CgroupId,
        slot: SandboxSlot,
        path: &Path,
        made: Moment,
    ) -> &Provisional {
        self.0.entry(id).insert_entry(Provisional::new(id, slot, path, made)).into_mut()
    }

    pub fn remove(&mut self, id: CgroupId) {
        self.0.remove(&id);
    }

    pub fn has(&self, id: CgroupId) -> bool {
        self.0.contains_key(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Provisional> {
        self.0.values()
    }

    /// The cgroups that are named for the container `id`.
    pub fn of(&self, id: &str) -> impl Iterator<Item = &Provisional> {
        self.iter().filter(move |one| one.container == id)
    }

    /// The cgroups that are `chosen`, oldest first.
    pub fn select(&self, chosen: impl Fn(&Provisional) -> bool) -> Vec<CgroupId> {
        self.0.iter().filter(|(_, one)| chosen(one)).map(|(&id, _)| id).collect()
    }

    pub fn note_removal(&mut self, id: CgroupId, time: Moment) {
        self.0.entry(id).and_modify(|one| one.removed = Some(time));
    }

    /// Keeps an event until its cgroup is claimed.
    pub fn keep(&mut self, event: RawEvent, hierarchy: &Hierarchy) {
        let total: usize = self.iter().map(|one| one.events.len()).sum();
        let Some(one) = self.0.get_mut(&event.cgroup()) else { return };
        one.slot.taken[event.ring as usize].add(event.size());
        one.spare_runtime(&event, hierarchy);
        if one.events.len() < MAX_EVENTS && total < MAX_EVENTS_IN_ALL {
            one.events.push(event);
        } else {
            one.dropped += 1;
        }
    }

    /// Checks each hold, and returns the containers whose first program has been held for too long.
    pub fn check_holds(&mut self, hierarchy: &Hierarchy, now: Moment) -> Vec<String> {
        let late =
            |one: &mut Provisional| one.check_hold(hierarchy, now).then(|| one.container.clone());
        self.0.values_mut().filter_map(late).collect()
    }

    /// Gives a cgroup the rules that it waits for, if it is wanted, and says whether it did.
    pub fn give_rules(&self, watcher: &mut Watcher, id: CgroupId, finder: &Finder) -> bool {
        let Some(one) = self.0.get(&id).filter(|one| one.waits_for_rules()) else { return false };
        let wanted = wanted_as(watcher, id, one, finder);
        wanted.inspect(|wanted| one.give_rules(&watcher.enforcer, wanted)).is_some()
    }

    /// Watches a cgroup if its container is known and wanted, and dismisses it otherwise.
    pub fn claim(&mut self, watcher: &mut Watcher, id: CgroupId, finder: &Finder) {
        let Some(one) = self.0.get(&id) else { return };
        let wanted = wanted_as(watcher, id, one, finder);
        watcher.registry.containers_mut().note_cgroup(&one.container);
        let opened = watcher.hierarchy.open(&one.path).and_then(|cgroup| match wanted {
            Some(_) => watcher.hierarchy.check_descriptors(cgroup.path()).map(|()| cgroup),
            None => Ok(cgroup),
        });
        let cgroup = match (opened, &wanted) {
            // It stays provisional, where the probes enforce and its events are kept, and is tried each second.
            (Err(error), Some(wanted)) if error.is_shortage() => {
                one.give_rules(&watcher.enforcer, wanted);
                let is_innocent = one.slot.is_innocent() && !watcher.is_contained(&wanted.0);
                if is_innocent && one.has_waited(HOLD_TIMEOUT, kernel::now()) {
                    one.release(&watcher.hierarchy);
                }
                return watcher.leave_unwatched(&wanted.0, &error.to_string());
            }
            (Err(error), None) if error.is_shortage() && one.slot.config.has(mode::START_CUT) => {
                return one.slot.cut.set(0);
            }
            (opened, _) => opened.ok().filter(|cgroup| cgroup.id() == id),
        };
        if wanted.is_none() {
            hold::release_slot(&one.slot, cgroup.as_ref());
            // A probe may be stopping its first program right now, so release it once more before dismissing it.
            if one.slot.config.has(mode::START_CUT) {
                let armed = mode::START_CUT | mode::DENY | mode::HOLD;
                return one.slot.config.flags.update(|flags| flags & !armed);
            }
        }
        let Some(one) = self.0.remove(&id) else { return };
        match wanted {
            Some(wanted) => admit(watcher, id, one, cgroup, wanted),
            None => {
                report_unclaimed_hits(watcher, &one);
                watcher.enforcer.dismiss(id, Some(one.slot));
            }
        }
    }

    pub fn release_all(&mut self, watcher: &mut Watcher) {
        for (id, one) in std::mem::take(&mut self.0) {
            watcher.enforcer.dismiss(id, None);
            one.release(&watcher.hierarchy);
        }
    }
}

/// A provisional cgroup's description and profile, if it is to be watched.
fn wanted_as(
    watcher: &mut Watcher,
    id: CgroupId,
    one: &Provisional,
    finder: &Finder,
) -> Option<Matched> {
    let plain = || finder.cgroups().matches(&one.path).then(|| engine::cgroup::describe(&one.path));
    let found = watcher.registry.containers().at(&one.path).or_else(plain);
    let found = found.or_else(|| describe_ended(watcher, one))?;
    let wanted =
        watcher.with_profile(found).filter(|it| Traits::of(&it.0).unwatchable.is_none())?;
    watcher.take_ownership(id, &wanted.0, &wanted.1).then_some(wanted)
}

/// Describes a container that hit a rule and ended unidentified, by its id and the profile that had those rules.
fn describe_ended(watcher: &Watcher, ended: &Provisional) -> Option<Description> {
    if !ended.has_rules() || !ended.has_hit() || ended.removed.is_none() {
        return None;
    }
    let policy = ended.slot.config.policy.get();
    let (profiles, rules) =
        (&watcher.rulebook.config.profiles, watcher.enforcer.notes().rules(policy));
    let in_its_place = profiles.get(((policy - 1) % PER_GENERATION) as usize);
    let profile = in_its_place
        .into_iter()
        .chain(profiles)
        .find(|profile| profile.rules.iter().map(|rule| &rule.name).eq(rules.iter().flatten()));
    Some(Description {
        profile: Some(profile.or(in_its_place).map(|it| it.name.clone()).unwrap_or_default()),
        ..engine::unreported(&ended.container, ended.short_id(), &ended.path)
    })
}

/// Watches a provisional cgroup, and processes the events that were kept for it.
fn admit(
    watcher: &mut Watcher,
    id: CgroupId,
    one: Provisional,
    cgroup: Option<Cgroup>,
    wanted: Matched,
) {
    let Provisional { slot, events, removed, made, dropped, .. } = one;
    let mut sandbox = Sandbox::new(id, slot, cgroup, wanted, Origin::Created, made);
    if let Some(time) = removed {
        sandbox.move_to(Lifecycle::Removed(time));
    }
    watcher.admit(sandbox, Duration::ZERO);
    if dropped > 0 {
        let message =
            "the engine named the container too late for all of its first events to be held";
        watcher.update(id, [Update::gap(made, "events", Some(dropped), message)]);
    }
    let mut evaluator = None;
    for raw in events {
        let Some(sandbox) = watcher.registry.get(id) else { return };
        let updates = match deny_held(watcher, sandbox, &raw, &mut evaluator) {
            Some(denial) => denial,
            None => watcher.sources.probes().translate(&raw, sandbox, &watcher.registry),
        };
        watcher.update(id, updates);
    }
    watcher.let_start(id);
}

/// Kills the program of the exec `raw` if a rule denies it, and it is still held from before there were rules.
fn deny_held(
    watcher: &Watcher,
    sandbox: &Sandbox,
    raw: &RawEvent,
    evaluator: &mut Option<Evaluator>,
) -> Option<Vec<Update>> {
    let is_held =
        sandbox.slot.cut.get() != 0 && sandbox.slot.config.has(mode::START_CUT | mode::DENY);
    if !is_held || u32::from(raw.header.policy) != PROVISIONAL || !is_exec(raw) {
        return None;
    }
    let (profile, time) = (sandbox.profile(), raw.time());
    let event = Event { process: raw.process(), subject: raw.file()? };
    let evaluator = evaluator.get_or_insert_default();
    let hit = evaluator.evaluate(&watcher.rulebook, profile, &sandbox.metadata, time, &event);
    let hit: Vec<_> = hit.map(|number| &profile.rules[number]).collect();
    let (cgroup, pid) = (sandbox.cgroup.as_ref()?, event.process.as_ref()?.pid);
    if !hit.iter().any(|rule| rule.deny) || !cgroup.signal(pid, Signal::KILL).ok()? {
        return None;
    }
    let rules = hit.iter().map(|rule| rule.name.clone()).collect();
    Some(vec![
        Update::Seen(time, Observation::Did { event: event.clone(), evaluated: true }),
        Update::Seen(time, Observation::Hit { event, rules, enforcement: Enforcement::Killed }),
    ])
}

/// Logs the rules that a container hit under an earlier daemon's config, if it is not going to be watched.
fn report_unclaimed_hits(watcher: &mut Watcher, one: &Provisional) {
    let hits = one.events.iter().filter(|event| event.header.rules != 0);
    let mask = hits.clone().fold(0, |mask, event| mask | event.header.rules);
    if mask == 0 {
        return;
    }
    let names = watcher.enforcer.notes().rules(one.slot.config.policy.get()).unwrap_or_default();
    let names = names.into_iter().enumerate().filter(|(bit, _)| mask >> bit & 1 == 1);
    let names: Vec<_> = names.map(|(_, name)| name).collect();
    let message = format!(
        "it hit these rules, and no engine or profile has claimed it since: {}",
        names.join(", ")
    );
    let gap = GapRecord { lost: "hits".into(), count: Some(hits.count() as u64), message };
    let (id, name) = (one.container.clone(), one.short_id().into());
    let sandbox = SandboxRef { id, name, ..SandboxRef::default() };
    watcher.outputs.log(kernel::now(), Some(Arc::new(sandbox)), Body::Gap(gap));
}
