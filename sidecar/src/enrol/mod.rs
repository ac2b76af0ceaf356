//! Decides which cgroups are sandboxes, and brings each under watch before its first program runs.
//!
//! A container is *pending* from its engine's `create` event until the engine has described it. Its cgroup is
//! *provisional* from when the probes enrol it until it is matched to a description. Then it is watched or dismissed.
//!
//! This file takes the sources' events, `engines` takes the engines', and `search` finds what neither has told of.

mod claim;
mod engines;
mod finder;
mod pending;
mod provisional;
mod search;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use claim::ProvisionalCgroups;
pub use finder::{EngineNews, Finder, cgroup_engine};
use pending::PendingContainers;
use provisional::Provisional;
use sidecar_core::model::{CgroupId, Description, Moment, Observation};

use crate::kernel::SandboxSlot;
use crate::registry::Lifecycle;
use crate::sandbox::container_id;
use crate::source::{Discovered, Source, SourceEvent, Update};
use crate::watcher::Watcher;

/// The most batches read before other work goes on, so that a flood cannot delay it.
const MAX_BATCHES: usize = 16;
/// How long a cgroup waits to be identified by an engine that answers.
const NAMING_TIMEOUT: Duration = Duration::from_secs(5);
/// The same, while an engine is down or still listing.
const ENGINE_TIMEOUT: Duration = Duration::from_secs(60);

/// The sandboxes on their way to being watched.
pub struct Enrolment {
    finder: Finder,
    pending: PendingContainers,
    provisional: ProvisionalCgroups,
    /// The running containers that had no cgroup at the last search, and since when.
    without_cgroup: BTreeMap<String, Moment>,
    /// Set if a search for sandboxes missed some for a temporary reason, and must be repeated.
    must_search: bool,
    /// Set until the configs that the previous daemon left have been checked against the engines' listings.
    has_stale_configs: bool,
}

impl Enrolment {
    /// Enrols what `finder` finds. `is_takeover` is set if the previous daemon's maps are in use.
    pub fn new(finder: Finder, is_takeover: bool) -> Self {
        Self {
            finder,
            pending: PendingContainers::default(),
            provisional: ProvisionalCgroups::default(),
            without_cgroup: BTreeMap::new(),
            must_search: false,
            has_stale_configs: is_takeover,
        }
    }

    /// What asks the engines.
    pub fn finder(&self) -> &Finder {
        &self.finder
    }

    /// Waits for an engine's next news. Dropping the future loses nothing.
    pub async fn next(&mut self) -> EngineNews {
        self.finder.next().await
    }

    /// Processes one batch of each source's events, so that one's flood starves no other.
    pub fn read_sources(&mut self, watcher: &mut Watcher) {
        watcher.sources.each_mut().for_each(|source| source.fetch());
        loop {
            let next = watcher.sources.each_mut().find_map(|it| it.next(&watcher.registry));
            let Some(event) = next else { return };
            self.take_source_event(watcher, event);
        }
    }

    /// Processes the probes' queued events, so that what follows knows all that has happened in the kernel.
    pub fn catch_up(&mut self, watcher: &mut Watcher) {
        for _ in 0..MAX_BATCHES {
            watcher.sources.probes().fetch();
            while let Some(event) = watcher.sources.probes().next(&watcher.registry) {
                self.take_source_event(watcher, event);
            }
            if !watcher.sources.probes().has_backlog() {
                break;
            }
        }
        watcher.settle_effects();
    }

    fn take_source_event(&mut self, watcher: &mut Watcher, event: SourceEvent) {
        use Observation::{Exfiltrated, Hit, Passed};
        match event {
            SourceEvent::Update(id, update) => {
                // The probes may hold a process for these, whatever the pipeline makes of them.
                let is_urgent = matches!(
                    update,
                    Update::Seen(_, Hit { .. } | Passed { .. } | Exfiltrated { .. })
                );
                watcher.update(id, [update]);
                if is_urgent || watcher.pipeline.has_tripped() {
                    watcher.apply_effects();
                }
            }
            SourceEvent::Discovered(Discovered::Made(id, path, time)) => {
                self.take_new_cgroup(watcher, id, &path, time);
                watcher.apply_effects();
            }
            SourceEvent::Discovered(Discovered::Removed(id, time)) => {
                match watcher.registry.get_mut(id) {
                    Some(sandbox) => sandbox.move_to(Lifecycle::Removed(time)),
                    None => self.provisional.note_removal(id, time),
                }
            }
            SourceEvent::Discovered(Discovered::Early(raw)) => {
                self.provisional.keep(raw, &watcher.hierarchy);
            }
            SourceEvent::Discovered(Discovered::Runtime(id, runtime)) => {
                let known = watcher.registry.containers().get(&id);
                if let Some(known) = known.filter(|known| known.traits().shares_kernel) {
                    let sandbox =
                        Description { runtime: Some(runtime), ..known.description.clone() };
                    self.register(watcher, known.owner, sandbox, None);
                }
            }
        }
    }

    fn take_new_cgroup(&mut self, watcher: &mut Watcher, id: CgroupId, path: &Path, made: Moment) {
        if self.finder.is_parent(path) {
            self.finder.attach_to_parent(watcher, path.into());
        }
        if let Some(sandbox) = watcher.registry.get(id) {
            // The path-only note saved for this event has overwritten the full one.
            return watcher.enforcer.note(sandbox);
        }
        // A daemon that takes over finds the slot before it reads this event.
        self.provisional.remove(id);
        match (container_id(path), watcher.enforcer.slot_of(id)) {
            (Some(container), Some(slot)) => {
                let waits = self.provisional.add(id, slot, path, made).waits_for_rules();
                if self.pending.has(container) {
                    self.pending.review(watcher, container, &self.provisional);
                } else if !watcher.registry.containers().has(container)
                    && !self.finder.links().are_unused()
                {
                    self.finder.links().look_for(container);
                } else if !waits {
                    // One that waits for rules is claimed between batches instead, as its exec may follow in this batch.
                    self.provisional.claim(watcher, id, &self.finder);
                }
            }
            (Some(_), None) => {
                watcher.enforcer.notes().forget(id);
                self.find_container(watcher, path);
            }
            (None, slot) => {
                if slot.is_some() {
                    watcher.enforcer.dismiss(id, slot);
                }
                self.find_cgroup(watcher, path);
            }
        }
    }

    /// Makes a container provisional that the probes enrolled while no daemon watched it.
    pub fn inherit(
        &mut self,
        id: CgroupId,
        slot: SandboxSlot,
        path: &Path,
        is_gone: bool,
        now: Moment,
    ) {
        self.provisional.add(id, slot, path, now);
        if is_gone {
            self.provisional.note_removal(id, now);
        }
    }

    /// Claims the provisional cgroups that are `chosen`, oldest first.
    fn claim(&mut self, watcher: &mut Watcher, chosen: Vec<CgroupId>) {
        for id in chosen {
            // From here on the probes evaluate its first program. If that has already started, read its event now.
            if self.provisional.give_rules(watcher, id, &self.finder) {
                self.catch_up(watcher);
            }
            self.provisional.claim(watcher, id, &self.finder);
        }
    }

    /// Retries the provisional cgroups whose containers are known, and gives up on what is not identified in time.
    pub fn expire(&mut self, watcher: &mut Watcher, now: Moment) {
        let waits = self.finder.needs_engine() && !self.finder.links().have_listed();
        let timeout = if waits { ENGINE_TIMEOUT } else { NAMING_TIMEOUT };
        let due = self.provisional.select(|one| {
            watcher.registry.containers().has(&one.container)
                || !self.pending.has(&one.container) && one.has_waited(timeout, now)
        });
        self.claim(watcher, due);
        let held = self.provisional.check_holds(&watcher.hierarchy, now);
        for id in held.into_iter().chain(self.pending.forgotten(now)) {
            self.stop_waiting_for(watcher, &id);
        }
    }

    /// Stops waiting for the engine, and goes on with what is known of the container `id`.
    fn stop_waiting_for(&mut self, watcher: &mut Watcher, id: &str) {
        let was_held = self.provisional.of(id).any(|one| one.waits_for_rules() && one.holds_any());
        let has_begun = self.provisional.of(id).any(Provisional::has_begun);
        let pending = self.pending.remove(id);
        let name = pending.as_ref().map_or(id, |(_, sandbox)| &sandbox.name).to_owned();
        match pending {
            Some((owner, sandbox)) if has_begun => self.register(watcher, owner, sandbox, None),
            Some(_) => watcher.enforcer.withdraw(id),
            None => {}
        }
        let waiting = self.provisional.of(id).filter(|one| one.waits_for_rules());
        waiting.for_each(|one| one.release(&watcher.hierarchy));
        if was_held && watcher.registry.cgroup_of(id).is_none() {
            let message = format!(
                "{name} started with no rules, as its engine had not said whether a profile matches it"
            );
            watcher.outputs.log_gap("start", Some(1), message);
        }
    }

    /// Whether any container is waiting for information from an engine.
    pub fn awaits_engine(&self, watcher: &Watcher) -> bool {
        self.pending.ids().next().is_some()
            || self.provisional.iter().any(|one| one.is_cut() || one.has_hit())
            || watcher.registry.sandboxes().any(|one| one.lifecycle() == Lifecycle::Starting)
    }

    /// At shutdown, releases every waiting container that no profile is known to match, since no daemon may follow.
    pub fn stop_waiting(&mut self, watcher: &mut Watcher) {
        self.catch_up(watcher);
        let known =
            self.provisional.select(|one| watcher.registry.containers().has(&one.container));
        self.claim(watcher, known);
        // A container that has started must be claimed now, or its events would be lost.
        let can_wait = |id: &str| {
            let made = self.provisional.of(id).next();
            let sandbox = self.pending.describe(id, made.map(|one| &*one.path));
            !made.is_some_and(Provisional::has_begun)
                && sandbox.is_some_and(|sandbox| watcher.rulebook.profile_for(&sandbox).is_some())
        };
        let waiting = self.provisional.iter().filter(|one| one.waits_for_rules());
        let ids = self.pending.ids().chain(waiting.map(|one| &*one.container));
        for id in ids.filter(|id| !can_wait(id)).map(String::from).collect::<Vec<_>>() {
            self.stop_waiting_for(watcher, &id);
        }
        let ended = self.provisional.select(|one| one.removed.is_some() && one.has_hit());
        self.claim(watcher, ended);
    }

    /// Lets go of every provisional cgroup.
    pub fn release_all(&mut self, watcher: &mut Watcher) {
        self.provisional.release_all(watcher);
    }
}
