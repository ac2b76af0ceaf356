//! Puts decisions into force: the probes' maps, the executors, and the notes that let the next daemon take over.

mod actions;
mod config;
pub mod doomed;
pub mod hold;
mod notes;
mod paused;
mod unload;

use std::collections::VecDeque;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use actions::{Actions, Finished, too_late};
pub use config::{Naming, metadata};
pub use paused::Paused;
use sidecar_common::policy::{PROVISIONAL, generation_of};
use sidecar_common::slot::{Counter, mode};
use sidecar_core::config::Profile;
use sidecar_core::model::syscall::Syscall;
use sidecar_core::model::{CgroupId, Description, Moment};
use sidecar_core::policy::Rulebook;
pub use unload::unload;

use crate::engine::Traits;
use crate::kernel::{self, OwnershipLock, Probes, SandboxSlot, Tables};
use crate::registry::Sandbox;
use crate::sandbox::{Cgroup, Hierarchy, siblings_root};
use crate::store::notes::Notes;

/// How long a probe may go on using a slot after its sandbox was dismissed.
const GRACE_PERIOD: Duration = Duration::from_millis(100);

/// Owns the probes' maps, and hands each sandbox its slot. This file has the slots and links, `config` what the probes
/// are told of each sandbox, and `notes` what is kept beside their pins.
pub struct Enforcer {
    probes: Probes,
    hierarchy: Hierarchy,
    rulebook: Arc<Rulebook>,
    /// Which of the kernel's two sets of policies is in use.
    generation: u32,
    dry_run: bool,
    /// Whether every file operation is to be sent, as a replay may have rules for any.
    sends_every_file: bool,
    notes: Notes,
    ownership: Rc<OwnershipLock>,
    /// Freed slots that a probe may still be using, and when each was freed.
    slots_in_grace: VecDeque<(Moment, SandboxSlot)>,
}

impl Enforcer {
    /// Installs `rulebook` beside the policies that an earlier daemon may have left in force.
    pub fn new(
        probes: Probes,
        notes: Notes,
        ownership: Rc<OwnershipLock>,
        hierarchy: Hierarchy,
        rulebook: Arc<Rulebook>,
        dry_run: bool,
    ) -> Result<Self, kernel::Error> {
        let generation = if probes.carry_on { spare_generation(&probes.tables) } else { 0 };
        let mut enforcer = Self {
            probes,
            hierarchy,
            rulebook: rulebook.clone(),
            generation,
            dry_run,
            sends_every_file: false,
            notes,
            ownership,
            slots_in_grace: VecDeque::new(),
        };
        enforcer.install(generation, &rulebook)?;
        Ok(enforcer)
    }

    /// The probes, to read.
    pub fn probes(&self) -> &Probes {
        &self.probes
    }

    /// Whether denials and pauses are only reported.
    pub fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    /// Whether this daemon may watch a sandbox under `profile`. Any number may observe it, and one may enforce.
    pub fn take_ownership(&self, id: CgroupId, profile: &Profile) -> bool {
        if self.dry_run || !profile.enforces() {
            self.ownership.release(id);
            return true;
        }
        self.ownership.take(id)
    }

    /// The slot of an enrolled cgroup.
    pub fn slot_of(&self, id: CgroupId) -> Option<SandboxSlot> {
        self.probes.tables.slot_of(id).ok().flatten()
    }

    /// Enrols the cgroup of `sandbox`. `None` if there is no room.
    pub fn enrol(
        &mut self,
        cgroup: &Cgroup,
        sandbox: &Description,
    ) -> Result<Option<SandboxSlot>, kernel::Error> {
        let (tables, id) = (&mut self.probes.tables, cgroup.id());
        let flags = if Traits::of(sandbox).has_engine { mode::CONTAINER } else { 0 };
        // The probes may have enrolled the cgroup already, with their event still queued or lost.
        let slot = match tables.slot_of(id) {
            Ok(None) => tables.enrol(id, cgroup.level(), |slot| slot.config.flags.set(flags)),
            enrolled => enrolled,
        };
        if !matches!(slot, Ok(Some(_))) {
            self.ownership.release(id);
        }
        slot
    }

    /// Makes the probes leave a cgroup alone. Its `slot` is used again after a grace period.
    pub fn dismiss(&mut self, id: CgroupId, slot: Option<SandboxSlot>) {
        self.probes.tables.dismiss(id);
        self.ownership.release(id);
        self.notes.forget(id);
        self.slots_in_grace.extend(slot.map(|slot| (kernel::now(), slot)));
    }

    /// Releases and dismisses the enrolled cgroups that are not `known`, as when their creation event was lost.
    pub fn dismiss_unknown(&mut self, is_known: impl Fn(CgroupId) -> bool) {
        for id in self.probes.tables.enrolled().into_iter().filter(|&id| !is_known(id)) {
            let Some(slot) = self.slot_of(id) else { continue };
            if slot.cut.get() != 0 {
                hold::release_slot(&slot, self.hierarchy.with_ids(|it| it == id).first());
            }
            self.dismiss(id, Some(slot));
        }
    }

    /// Frees the slots that the previous daemon had dismissed.
    pub fn free_abandoned_slots(&mut self, now: Moment) {
        let abandoned = self.probes.tables.abandoned_slots();
        self.slots_in_grace.extend(abandoned.into_iter().map(|slot| (now, slot)));
    }

    /// Tells the probes that a daemon runs, and frees the slots whose grace period is over.
    pub fn tick(&mut self, now: Moment, lacks_descriptors: bool) {
        self.probes.tables.control.lacks_descriptors.set(lacks_descriptors.into());
        self.probes.tables.control.last_beat.set(now.0);
        let is_due = |(since, _): &mut (Moment, _)| now.since(*since) >= GRACE_PERIOD;
        while let Some((_, slot)) = self.slots_in_grace.pop_front_if(is_due) {
            self.probes.tables.recycle(slot);
        }
    }

    /// How many events the probes could not evaluate, and how many changes to cgroups they could not send, since the
    /// last call.
    pub fn take_losses(&mut self) -> (u64, u64) {
        let control = &self.probes.tables.control;
        (control.missed.take(), control.lost_changes.take())
    }

    /// Tells the probes that the daemon stops in good order. Unless they are to `keep_enrolling`, they rest.
    pub fn stop(&mut self, now: Moment, keep_enrolling: bool) {
        let control = &self.probes.tables.control;
        control.last_beat.set(now.0);
        control.daemon.set(0);
        control.resting.set((!keep_enrolling).into());
    }

    /// Attaches the network probes for a sandbox if needed, and says what traffic they miss.
    pub fn attach_network(&mut self, sandbox: &mut Sandbox) -> Option<String> {
        let traits = sandbox.traits();
        sandbox.has_network_probes = self.probes.network.covers(&sandbox.path);
        if sandbox.has_network_probes || !traits.shares_kernel {
            return None;
        }
        // Each attachment is a dozen links, so plain cgroups share their parent's from the second on.
        let is_shared =
            |parent: &&Path| traits.has_engine || self.probes.network.is_attached_below(parent);
        let parent = siblings_root(&sandbox.path).filter(is_shared);
        let attached = self.attach(parent.unwrap_or(&sandbox.path));
        sandbox.has_network_probes = attached.is_ok();
        let slot = &sandbox.slot;
        let has_made_sockets = Syscall::named("socket").is_some_and(|call| slot.calls(call) > 0)
            && slot.total(Counter::Execs) > 0;
        match attached {
            Err(error) if sandbox.cgroup.is_some() => {
                Some(format!("its traffic is neither seen nor denied: {error}"))
            }
            _ => has_made_sockets.then(|| {
                "it made sockets before the network's probes were attached above it".into()
            }),
        }
    }

    /// Attaches the network probes to a cgroup below which containers are made, if it exists.
    pub fn attach_to_parent(&mut self, parent: &Path) {
        if !self.probes.network.covers(parent) {
            let _ = self.attach(parent);
        }
    }

    fn attach(&mut self, path: &Path) -> anyhow::Result<()> {
        Ok(self.probes.network.attach(path, self.hierarchy.attach_point(path)?)?)
    }

    /// Detaches the network probes from a cgroup where only the sandbox `ended` needed them.
    pub fn detach_network(&mut self, ended: &Description) {
        let is_own = |path: &&PathBuf| {
            !Traits::of(ended).has_engine || path.parent().is_some_and(|parent| parent == "/")
        };
        if let Some(path) = ended.cgroup.as_ref().filter(is_own) {
            self.probes.network.detach(path);
        }
    }

    /// Tells the probes which sandbox has `address`, or that none has.
    pub fn set_peer(&mut self, address: IpAddr, owner: Option<CgroupId>) {
        self.probes.tables.set_peer(address, owner);
    }
}

/// The policy generation that a new daemon can fill. A daemon that died in mid-reload may have begun to use it.
fn spare_generation(tables: &Tables) -> u32 {
    let spare = 1 - (tables.control.generation.get() & 1);
    for slot in tables.enrolled().into_iter().filter_map(|id| tables.slot_of(id).ok()?) {
        if generation_of(slot.config.policy.get()) == spare as usize {
            slot.config.policy.set(PROVISIONAL);
        }
    }
    spare
}
