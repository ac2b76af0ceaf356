//! Cgroups that the probes have enrolled as they were made, until an engine names them or they are dismissed.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Daemon;
use super::opaque::unfitness;
use super::watched::Watched;
use crate::engine;
use crate::kernel::{self, Event, SandboxSlot};
use crate::model::{CgroupId, GapRecord, Moment, Observation};
use crate::sandbox::container_id;

/// The most events that are held for one cgroup, and for all, until the engine names them.
const MOST_HELD: (usize, usize) = (4096, 65536);
/// How long a cgroup waits to be named by an engine that answers, and by one that does not.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(60));

/// A cgroup that is named like a container, and that the engine has not yet claimed.
pub struct Provisional {
    pub container: String,
    pub slot: SandboxSlot,
    pub held: Vec<Event>,
    pub removed: Option<Moment>,
    pub path: PathBuf,
    made: Moment,
    /// When the daemon learned of it, which is later if it was held up.
    noticed: Moment,
    dropped: u64,
}

impl Provisional {
    pub fn new(container: &str, slot: SandboxSlot, path: &Path, made: Moment) -> Self {
        Self {
            container: container.into(),
            slot,
            held: Vec::new(),
            removed: None,
            path: path.into(),
            made,
            noticed: kernel::now(),
            dropped: 0,
        }
    }
}

impl Daemon {
    /// Takes the probes' word that a cgroup was made.
    pub(super) fn made(&mut self, event: &Event) {
        let (cgroup, path) = (event.cgroup(), event.path());
        if self.engines.parents.contains(path) {
            self.cover_parent(path.into());
        }
        if self.watched.contains_key(&cgroup) {
            return;
        }
        match (container_id(path), self.probes.tables.slot_of(cgroup)) {
            (Some(id), Ok(Some(slot))) => {
                self.provisional.insert(cgroup, Provisional::new(id, slot, path, event.time()));
                if self.engines.containers.contains_key(id) || self.engines.links.are_unused() {
                    self.claim(cgroup);
                } else {
                    self.engines.ask_around();
                }
            }
            (Some(_), _) => self.find_container(path),
            (None, slot) => {
                slot.ok().flatten().into_iter().for_each(|slot| self.dismiss(cgroup, slot));
                self.find_cgroup(path);
            }
        }
    }

    /// Keeps an event of a cgroup that has not been claimed.
    pub(super) fn hold(&mut self, event: Event) {
        let total: usize =
            self.provisional.values().map(|provisional| provisional.held.len()).sum();
        let Some(provisional) = self.provisional.get_mut(&event.cgroup()) else { return };
        provisional.slot.taken[event.ring as usize].add(event.size());
        if provisional.held.len() < MOST_HELD.0 && total < MOST_HELD.1 {
            provisional.held.push(event);
        } else {
            provisional.dropped += 1;
        }
    }

    /// Watches a provisional cgroup if its container is known and wanted, and dismisses it otherwise.
    pub(super) fn claim(&mut self, id: CgroupId) {
        let Some(Provisional { slot, held, removed, path, made, dropped, .. }) =
            self.provisional.remove(&id)
        else {
            return;
        };
        let cgroup = self.hierarchy.open(&path).ok().filter(|cgroup| cgroup.id() == id);
        let known = self.engines.container_at(&path);
        let plain = || self.engines.cgroups.matches(&path).then(|| engine::cgroup::describe(&path));
        let found = known.or_else(plain).filter(|description| unfitness(description).is_none());
        let wanted = found.and_then(|description| self.with_profile(description));
        let Some((description, profile)) =
            wanted.filter(|(description, profile)| self.take_custody(id, description, profile))
        else {
            Watched::let_go(&slot, cgroup.as_ref(), false);
            return self.dismiss(id, slot);
        };
        let mut watched = Watched::new(slot, cgroup, description, profile, made);
        watched.removed = removed;
        watched.saw_start = true;
        self.admit(id, watched, Duration::ZERO);
        if dropped > 0 {
            let message =
                "the engine named the container too late for all of its first events to be held"
                    .into();
            self.observe(
                made,
                id,
                Observation::Gap(GapRecord {
                    lost: "events".into(),
                    count: Some(dropped),
                    message,
                }),
            );
        }
        held.into_iter().for_each(|event| self.translate(event));
    }

    /// Gives up on the provisional cgroups that the engine has had time to claim.
    pub(super) fn dismiss_strangers(&mut self, now: Moment) {
        let waits = self.needs_engine() && !self.engines.links.have_listed();
        let patience = if waits { PATIENCE.1 } else { PATIENCE.0 };
        let late = self
            .provisional
            .iter()
            .filter(|(_, provisional)| now.since(provisional.noticed) > patience);
        late.map(|(&cgroup, _)| cgroup)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|cgroup| self.claim(cgroup));
    }
}
