//! The probes' maps, as the daemon reads and writes them.

use std::net::IpAddr;
use std::ops::Deref;
use std::path::Path;

use aya::Ebpf;
use aya::maps::{Array, HashMap, MapData, Queue};
use sidecar_common::automaton::Arena;
use sidecar_common::control::Control;
use sidecar_common::net::Address;
use sidecar_common::policy::{PER_GENERATION, Policy};
use sidecar_common::slot::{ContainerKey, SandboxConfig, Slot};
use sidecar_core::model::CgroupId;
use sidecar_core::model::syscall::Syscall;
use sidecar_core::policy::Rulebook;

use super::object::{Plain, take_array, take_map};
use super::shares::{Flows, SharedMaps};
use super::{Error, Mapped, refused};

/// Values made of `Shared` cells cannot be `Pod`, so they pass through the maps as words.
type ConfigWords = [u64; size_of::<SandboxConfig>() / 8];

/// The maps.
pub struct Tables {
    /// What the probes keep about all sandboxes.
    pub control: Mapped<Control>,
    /// Kept open, since programs refer to their maps by descriptor when they are loaded.
    _control_map: MapData,
    sandboxes: HashMap<MapData, u64, u32>,
    slots: MapData,
    slot_count: u32,
    free_slots: Queue<MapData, u32>,
    expected: HashMap<MapData, ContainerKey, ConfigWords>,
    policies: Array<MapData, Plain<Policy>>,
    arenas: MapData,
    shared: SharedMaps,
    peers: HashMap<MapData, Plain<Address>, u64>,
    /// The marks of runtimes' set-up processes, by pid. The first word of each is the cgroup's id.
    set_up: HashMap<MapData, u32, [u64; 2]>,
}

/// An enrolled sandbox's memory in the kernel.
pub struct SandboxSlot {
    number: u32,
    memory: Mapped<Slot>,
}

impl SandboxSlot {
    /// How often the sandbox has made `call`, modulo 2³².
    pub fn calls(&self, call: Syscall) -> u32 {
        let shares = self.shards.iter().map(|shard| shard.calls[usize::from(call.0)].get());
        shares.fold(0, u32::wrapping_add)
    }
}

impl Deref for SandboxSlot {
    type Target = Slot;

    fn deref(&self) -> &Slot {
        &self.memory
    }
}

fn container_key(id: &str) -> Option<ContainerKey> {
    id.as_bytes().first_chunk().copied()
}

impl Tables {
    pub(super) fn take(object: &mut Ebpf, slots: u32) -> Result<Self, Error> {
        let control = take_array(object, "CONTROL")?;
        Ok(Self {
            slot_count: slots,
            control: Mapped::new(control.fd(), 0).map_err(refused("map the probes' memory"))?,
            _control_map: control,
            sandboxes: take_map(object, "SANDBOXES")?,
            slots: take_array(object, "SLOTS")?,
            free_slots: take_map(object, "FREE_SLOTS")?,
            expected: take_map(object, "EXPECTED")?,
            policies: take_map(object, "POLICIES")?,
            arenas: take_array(object, "ARENAS")?,
            shared: SharedMaps::take(object)?,
            peers: take_map(object, "PEERS")?,
            set_up: take_map(object, "SET_UP")?,
        })
    }

    /// Puts every slot on the free list. For newly created maps only.
    pub(super) fn free_all_slots(&mut self) -> Result<(), Error> {
        (0..self.slot_count)
            .try_for_each(|slot| self.free_slots.push(slot, 0))
            .map_err(refused("hand the probes their slots"))
    }

    /// Allocates an unused epoch from the control map pinned at `path`.
    pub(super) fn next_epoch(path: &Path) -> Result<u32, Error> {
        let doing = || format!("use {}; `sidecar unload` removes it", path.display());
        let map = MapData::from_pin(path).map_err(refused(doing()))?;
        Ok(Mapped::<Control>::new(map.fd(), 0).map_err(refused(doing()))?.epochs.add(1) + 1)
    }

    /// The slots that a previous daemon had stopped monitoring and not yet freed.
    pub fn abandoned_slots(&self) -> Vec<SandboxSlot> {
        let slots = (0..self.slot_count).flat_map(|number| self.map_slot(number));
        slots.filter(|slot| slot.cgroup.get() != 0 && !self.is_in_use(slot)).collect()
    }

    fn is_in_use(&self, slot: &SandboxSlot) -> bool {
        self.sandboxes.get(&slot.cgroup.get(), 0).is_ok_and(|number| number == slot.number)
    }

    /// The number by which the probes know the policy at `index` of the rulebook in `generation`.
    pub fn policy_number(generation: u32, index: usize) -> u32 {
        1 + generation * PER_GENERATION + index as u32
    }

    /// Writes a rulebook's policies as `generation`, 0 or 1, which no sandbox may be using.
    pub fn install(&mut self, generation: u32, rulebook: &Rulebook) -> Result<(), Error> {
        let arena = Mapped::<Arena>::new(self.arenas.fd(), generation)
            .map_err(refused("map the matching tables"))?;
        arena.overwrite(bytemuck::cast_slice(rulebook.cells()));
        rulebook.policies().iter().enumerate().try_for_each(|(index, policy)| {
            let policy = Plain(Policy { generation, ..*policy });
            self.policies
                .set(Self::policy_number(generation, index), policy, 0)
                .map_err(refused("install a policy"))
        })
    }

    /// The slot that the probes gave a cgroup when it was made, if they did.
    pub fn slot_of(&self, cgroup: CgroupId) -> Result<Option<SandboxSlot>, Error> {
        self.sandboxes.get(&cgroup.0, 0).ok().map(|number| self.map_slot(number)).transpose()
    }

    fn map_slot(&self, number: u32) -> Result<SandboxSlot, Error> {
        Ok(SandboxSlot {
            number,
            memory: Mapped::new(self.slots.fd(), number)
                .map_err(refused("map a sandbox's memory"))?,
        })
    }

    /// Every enrolled cgroup.
    pub fn enrolled(&self) -> Vec<CgroupId> {
        self.sandboxes.keys().flatten().map(CgroupId).collect()
    }

    /// Enrols a cgroup that exists already, after `prepare` has filled its slot. `None` if there is no room.
    pub fn enrol(
        &mut self,
        cgroup: CgroupId,
        level: u32,
        prepare: impl FnOnce(&Slot),
    ) -> Result<Option<SandboxSlot>, Error> {
        if level == 0 {
            return Ok(None);
        }
        let Ok(number) = self.free_slots.pop(0) else { return Ok(None) };
        let slot = self.map_slot(number).inspect_err(|_| drop(self.free_slots.push(number, 0)))?;
        slot.cgroup.set(cgroup.0);
        prepare(&slot);
        self.control.add_depth(&slot, level);
        self.control.add_hint(cgroup.0, number);
        self.sandboxes.insert(cgroup.0, number, 0).map_err(refused("enrol a cgroup"))?;
        Ok(Some(slot))
    }

    /// Stops monitoring a cgroup. A probe may still be running on its slot, so [`Self::recycle`] must wait a little.
    pub fn dismiss(&mut self, cgroup: CgroupId) {
        if let Ok(number) = self.sandboxes.get(&cgroup.0, 0) {
            let _ = self.sandboxes.remove(&cgroup.0);
            self.control.remove_hint(cgroup.0, number);
            self.map_slot(number).iter().for_each(|slot| self.control.remove_depth(slot));
        }
    }

    /// Wipes a dismissed sandbox's slot, and frees it.
    pub fn recycle(&mut self, slot: SandboxSlot) {
        // A slot that looked abandoned may have been in the middle of enrolment.
        if self.is_in_use(&slot) {
            return;
        }
        // If the sandbox was dismissed during its runtime's set-up, the probes did not see those processes exit.
        if slot.set_up.get() != 0 && self.sandboxes.get(&slot.cgroup.get(), 0).is_err() {
            let marks = self.set_up.iter().flatten();
            let left: Vec<_> = marks.filter(|(_, mark)| mark[0] == slot.cgroup.get()).collect();
            left.iter().for_each(|(pid, _)| drop(self.set_up.remove(pid)));
        }
        self.shared.free(&self.control, &slot);
        slot.memory.overwrite(&[]);
        // The queue has room for every slot.
        let _ = self.free_slots.push(slot.number, 0);
    }

    /// Leaves a config for the cgroup that the container `id` will get. False if there is no room for it.
    pub fn expect(&mut self, id: &str, config: &SandboxConfig) -> bool {
        // SAFETY: the sizes are equal, and `SandboxConfig` is made of numbers with no padding between them.
        let words: ConfigWords = unsafe { std::mem::transmute_copy(config) };
        container_key(id).is_some_and(|key| self.expected.insert(key, words, 0).is_ok())
    }

    /// Withdraws what [`Self::expect`] left.
    pub fn forget(&mut self, id: &str) {
        let _ = container_key(id).map(|key| self.expected.remove(&key));
    }

    /// Withdraws the config for every container but those with these ids.
    pub fn forget_all_but<'a>(&mut self, ids: impl Iterator<Item = &'a str>) {
        let kept: std::collections::HashSet<_> = ids.filter_map(container_key).collect();
        let others: Vec<_> =
            self.expected.keys().flatten().filter(|key| !kept.contains(key)).collect();
        others.iter().for_each(|key| drop(self.expected.remove(key)));
    }

    /// The map of open flows.
    pub fn flows(&self) -> Flows {
        self.shared.flows.clone()
    }

    /// Changes which domain groups of policy `generation` have resolved to `address` for the sandbox in `slot`. With
    /// `keep`, the address is recorded even if it has no group.
    pub fn name_address(
        &mut self,
        slot: &Slot,
        address: IpAddr,
        (generation, keep): (u32, bool),
        change: impl FnOnce(u64) -> u64,
    ) {
        self.shared.name_address(&self.control, slot, address, (generation, keep), change);
    }

    /// Which sandbox has which address.
    pub fn peers(&self) -> Vec<(IpAddr, CgroupId)> {
        self.peers
            .iter()
            .flatten()
            .map(|(address, owner)| (address.0.into(), CgroupId(owner)))
            .collect()
    }

    /// Records which sandbox has `address`, or that none has.
    pub fn set_peer(&mut self, address: IpAddr, owner: Option<CgroupId>) {
        let key = Plain(address.into());
        let _ = match owner {
            Some(owner) => self.peers.insert(key, owner.0, 0),
            None => self.peers.remove(&key),
        };
    }
}
