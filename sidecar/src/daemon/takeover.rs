//! Takes over from the probes that an earlier daemon left pinned.
//!
//! Their maps are reused if they have this version's layout and size. Otherwise the old probes go on enforcing beside
//! the new ones until every sandbox has been taken over.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use sidecar_common::event::kind;
use sidecar_common::slot::{Counter, NO_SLOT, mode};
use sidecar_core::breaker::Order;
use sidecar_core::model::{Action, CgroupId, Description, Level, Moment, OnCritical, text};
use sidecar_core::pipeline::ResumeOptions;

use crate::enforce::{doomed, hold};
use crate::enrol::Enrolment;
use crate::kernel::{self, Pins, RawEvent, Set};
use crate::registry::{Lifecycle, Origin, Sandbox};
use crate::store::notes::{About, Notes};
use crate::watcher::Watcher;

/// How long probes of another layout stay loaded while the engine identifies the containers that started meanwhile.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Takeover {
    /// What keeps the probes alive without this process.
    pins: Option<Pins>,
    /// The pinned probes of other layouts, and since when they have waited to be unloaded.
    others: Option<(Moment, Vec<Set>)>,
}

impl Takeover {
    /// Watches the sandboxes that the previous daemon watched, and processes their events since it stopped.
    pub fn begin(&mut self, pins: Option<Pins>, watcher: &mut Watcher, enrolment: &mut Enrolment) {
        let Some(pins) = pins else { return };
        let (now, own) = (kernel::now(), watcher.enforcer.probes().set.as_ref());
        let others: Vec<Set> = pins.sets().filter(|set| Some(set) != own).collect();
        announce_absence(watcher, !others.is_empty(), now);
        let notes = Notes::open(pins.path());
        watcher.sources.probes().set_preview(move |event| note_new_cgroup(&notes, event));
        *self = Self { pins: Some(pins), others: (!others.is_empty()).then_some((now, others)) };

        let (mut unnamed, mut adopted) = (HashMap::new(), Vec::new());
        for (id, about) in watcher.enforcer.notes().sandboxes() {
            if !about.description.id.is_empty() {
                adopted.extend(adopt(watcher, id, about));
            } else if watcher.enforcer.slot_of(id).is_none() {
                watcher.enforcer.notes().forget(id);
            } else {
                unnamed.extend(about.description.cgroup.map(|path| (id, path)));
            }
        }
        if !watcher.enforcer.probes().carry_on {
            return;
        }
        watcher.enforcer.free_abandoned_slots(now);
        for (address, owner) in watcher.enforcer.probes().tables.peers() {
            match watcher.registry.get(owner) {
                Some(_) => watcher.registry.add_address(owner, address),
                None => watcher.enforcer.set_peer(address, None),
            }
        }
        inherit_unnamed(watcher, enrolment, unnamed, now);

        // As in a reload, process the events from under the old rules before the new rules apply.
        enrolment.catch_up(watcher);
        enrolment.dismiss_unknown(watcher);
        for id in adopted {
            watcher.take_unsent_hits(id, Level::Critical, now);
            watcher.rematch(id);
            watcher.let_start(id);
            let started =
                watcher.registry.get(id).filter(|it| it.lifecycle() != Lifecycle::Starting);
            if started.is_some_and(Sandbox::is_cut) {
                contain_cut(watcher, id);
            }
        }
    }

    /// Unloads the probes of other layouts, once the new probes cover all their sandboxes.
    pub fn retire_when_due(&mut self, watcher: &mut Watcher, enrolment: &Enrolment, now: Moment) {
        if let Some((since, _)) = self.others
            && (!enrolment.finder().links().are_listing() || now.since(since) > HANDOVER_TIMEOUT)
        {
            self.retire(watcher);
        }
    }

    /// Unloads the probes of other layouts.
    pub fn retire(&mut self, watcher: &mut Watcher) {
        let Some((_, others)) = self.others.take() else { return };
        others.iter().for_each(|set| doomed::end_abandoned(set, &watcher.hierarchy));
        let cut: Vec<CgroupId> = others.into_iter().flat_map(Set::retire).collect();
        let unwatched: Vec<_> =
            cut.iter().filter(|&&id| watcher.registry.get(id).is_none()).collect();
        if !unwatched.is_empty() {
            let found = watcher.hierarchy.with_ids(|id| unwatched.contains(&&id));
            found.iter().for_each(|cgroup| cgroup.continue_all());
        }
        cut.into_iter().for_each(|id| contain_cut(watcher, id));
    }

    /// Whether the probes can outlast this process.
    pub fn is_pinned(&self) -> bool {
        self.pins.is_some()
    }

    /// Makes the probes end with this process.
    pub fn unpin(&mut self) -> std::io::Result<()> {
        self.pins.take().map_or(Ok(()), Pins::remove)
    }
}

/// Notes the path of a cgroup that the probes have enrolled, before its event leaves the ring. They send it only once,
/// and the cgroup may be gone before the next daemon looks. The note has no id until an engine identifies the container.
fn note_new_cgroup(notes: &Notes, event: &RawEvent) {
    if event.header.kind == kind::MADE && event.header.slot != NO_SLOT {
        let description =
            Description { cgroup: Some(event.path().into()), ..Description::default() };
        notes.set_sandbox(event.cgroup(), About { description, metadata: Default::default() });
    }
}

fn announce_absence(watcher: &mut Watcher, has_others: bool, now: Moment) {
    let probes = watcher.enforcer.probes();
    let message = if probes.carry_on {
        format!(
            "no daemon ran for {}: the probes went on enforcing, and the hits and acts that they kept follow; \
             rates and resources were not checked, and flows that were open are not logged",
            text::span(now.since(Moment(probes.tables.control.last_beat.get())))
        )
    } else if has_others {
        "the pinned probes are of another version or max_sandboxes: they enforce until these have taken over, \
         and what they saw while no daemon ran cannot be read"
            .into()
    } else {
        return;
    };
    // A gap goes to the sinks, and a deliberate restart should not page anyone.
    if probes.carry_on && !probes.after_crash {
        watcher.outputs.log_daemon("takeover", message, serde_json::Value::Null);
    } else {
        watcher.outputs.log_gap("daemon", None, message);
    }
}

/// Watches a sandbox that the previous daemon noted, or lets it go if it is no longer wanted.
fn adopt(watcher: &mut Watcher, id: CgroupId, about: About) -> Option<CgroupId> {
    let About { description, metadata } = about;
    let cgroup = description.cgroup.as_ref().and_then(|path| watcher.hierarchy.open(path).ok());
    let cgroup = cgroup.filter(|cgroup| cgroup.id() == id);
    let mut slot = watcher.enforcer.slot_of(id);
    let profile = watcher.rulebook.profile_for(&description).filter(|profile| {
        (slot.is_some() || cgroup.is_some()) && watcher.take_ownership(id, &description, profile)
    });
    if let (None, Some(_), Some(cgroup)) = (&slot, &profile, &cgroup) {
        slot = watcher.enforcer.enrol(cgroup, &description).ok().flatten();
    }
    let (slot, profile) = match (slot, profile) {
        (Some(slot), Some(profile)) => (slot, profile),
        (slot, _) => {
            slot.iter().for_each(|slot| hold::release_slot(slot, cgroup.as_ref()));
            watcher.enforcer.dismiss(id, slot);
            watcher.enforcer.detach_network(&description);
            return None;
        }
    };
    // Unless its first program is still waiting to run, a network cut is due to something that the sandbox did.
    if slot.total(Counter::Execs) > slot.held_count.get().into() || slot.over_ceiling.get() != 0 {
        slot.config.flags.update(|flags| flags & !mode::START_CUT);
    }
    let (notes, age) = (watcher.enforcer.notes(), cgroup.as_ref().map(|cgroup| cgroup.age()));
    let usage = notes.usage(id);
    let origin = Origin::Inherited {
        metadata: metadata.clone(),
        has_usage: usage.is_some(),
        bytes_sent: slot.total(Counter::BytesOut),
    };
    let mut sandbox = Sandbox::new(id, slot, cgroup, (description, profile), origin, kernel::now());
    (sandbox.name_files.resolvers, sandbox.name_files.search) =
        (metadata.resolvers, metadata.search);
    sandbox.metadata.repositories = metadata.repositories;
    sandbox.names.restore(notes.names(id));
    sandbox.names.take_changed();
    watcher.admit(sandbox, age.unwrap_or_default());
    if let Some(usage) = usage {
        watcher.pipeline.restore(id, usage);
    }
    watcher.enforcer.push_thresholds(watcher.registry.get(id)?, watcher.pipeline.thresholds(id));
    Some(id)
}

/// Makes the containers provisional that the probes have enrolled and no daemon has watched, even if they are gone.
fn inherit_unnamed(
    watcher: &Watcher,
    enrolment: &mut Enrolment,
    mut paths: HashMap<CgroupId, PathBuf>,
    now: Moment,
) {
    let with_id = |path: PathBuf| Some((watcher.hierarchy.open(&path).ok()?.id(), path));
    let live: HashMap<_, _> =
        watcher.hierarchy.containers().paths.into_iter().filter_map(with_id).collect();
    paths.extend(live.clone());
    for id in watcher.enforcer.probes().tables.enrolled() {
        if watcher.registry.get(id).is_none()
            && let Some(slot) = watcher.enforcer.slot_of(id)
            && slot.config.has(mode::CONTAINER)
        {
            let path = paths.remove(&id).unwrap_or_default();
            enrolment.inherit(id, slot, &path, !live.contains_key(&id), now);
        }
    }
}

/// Handles a sandbox that earlier probes cut off and no hit has tripped: pauses it if enforcing, or else releases it.
fn contain_cut(watcher: &mut Watcher, id: CgroupId) {
    let is_tripped = watcher.is_tripped(id);
    let Some(sandbox) = watcher.registry.get_mut(id) else { return };
    sandbox.may_hold_unknown = true;
    if is_tripped {
        return;
    }
    // A container that started while no daemon ran was only waiting for one.
    if watcher.enforcer.is_dry_run()
        || sandbox.profile().on_critical == OnCritical::None
        || !matches!(sandbox.origin, Origin::Inherited { .. })
    {
        return hold::release(sandbox);
    }
    let reason = "the probes had cut it off for a critical act while no daemon ran";
    let order = Order::own(Action::Pause, reason, None, kernel::now());
    watcher.pipeline.ask(id, order, ResumeOptions::default());
    watcher.apply_effects();
}
