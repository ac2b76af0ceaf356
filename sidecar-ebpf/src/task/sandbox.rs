//! Finds the sandbox that a task, a packet or a cgroup belongs to.

use aya_ebpf::bindings::__sk_buff;
use aya_ebpf::helpers::generated as helpers;
use sidecar_common::Shared;
use sidecar_common::bounded::{at, repeat};
use sidecar_common::control::Hint;
use sidecar_common::policy::peer;
use sidecar_common::slot::{Counter, NO_SLOT, Shard, Slot};

use crate::epoch;
use crate::kernel::{self, OFFSETS, Typed, follow};
use crate::maps::{Find, POLICIES, SANDBOXES, SLOTS};

/// How many levels of ancestors are reached by direct reads, without a helper call.
const NEAR: usize = 3;

/// Tries each depth at which there are sandboxes. A child cgroup thus needs no entry of its own.
///
/// Both functions give the id of the ancestor at a depth, or 0. `plain` is the one used inside `bpf_loop`.
#[inline(always)]
fn by_ancestors(
    ancestor: impl Fn(i32) -> u64,
    plain: impl Fn(i32) -> u64,
) -> Option<&'static Slot> {
    let control = epoch::control()?;
    if control.unlisted.get() != 0 {
        return SLOTS.find(&at_any_depth(plain));
    }
    let mut levels = control.levels.get();
    for _ in 0..8 {
        if levels == 0 {
            break;
        }
        let id = ancestor(i32::from(levels as u8));
        let number = match control.hint(id) {
            Hint::Unmonitored => None,
            Hint::Only(number) => Some(number),
            Hint::Several => SANDBOXES.find(&id).copied(),
        };
        if let Some(number) = number
            && let Some(slot) = SLOTS.find(&number)
            && id != 0
            && slot.cgroup.get() == id
        {
            return Some(slot);
        }
        levels >>= 8;
    }
    None
}

/// The slot of the first `ancestor` that is a sandbox.
#[inline(never)]
fn at_any_depth(ancestor: impl Fn(i32) -> u64) -> u32 {
    let found = Shared::<u32>::default();
    found.set(NO_SLOT);
    repeat(u16::MAX.into(), |level| {
        let id = ancestor(level as i32 + 1);
        let slot = SANDBOXES.find(&id).copied();
        found.set(slot.unwrap_or(NO_SLOT));
        id != 0 && slot.is_none()
    });
    // Read through a helper, or the verifier would assume that the last value it saw stored is the only one.
    kernel::read(kernel::address_of(&found))
}

/// The id of the current task's cgroup at `level`, or 0.
#[inline(always)]
fn far_ancestor(level: i32) -> u64 {
    // SAFETY: the helper takes no pointer.
    unsafe { helpers::bpf_get_current_ancestor_cgroup_id(level) }
}

/// The sandbox that the current task is in.
#[inline(always)]
pub fn current() -> Option<&'static Slot> {
    by_ancestors(far_ancestor, far_ancestor)
}

/// A faster [`current`] for the current `task`, since every syscall on the host pays for it.
#[inline(always)]
pub fn of_task(task: Typed) -> Option<&'static Slot> {
    let own = task.to(&OFFSETS.task_cgroups)?.to(&OFFSETS.cgroups_v2)?;
    let ancestor = |level: i32| {
        let (mut cgroup, mut steps) = (own, own.get::<u32>(&OFFSETS.cgroup_level) as i32 - level);
        for _ in 0..NEAR {
            if steps <= 0 {
                break;
            }
            cgroup = cgroup.to(&OFFSETS.cgroup_parent)?.to(&OFFSETS.state_cgroup)?;
            steps -= 1;
        }
        match steps {
            ..0 => None,
            0 => Some(cgroup.to(&OFFSETS.cgroup_node)?.get(&OFFSETS.node_id)),
            _ => Some(far_ancestor(level)),
        }
    };
    by_ancestors(|level| ancestor(level).unwrap_or(0), far_ancestor)
}

/// The sandbox in which a packet's socket was made.
#[inline(always)]
pub fn of_packet(packet: *mut __sk_buff) -> Option<&'static Slot> {
    // SAFETY: the pointer is the program's context.
    let ancestor = move |level| unsafe { helpers::bpf_skb_ancestor_cgroup_id(packet, level) };
    by_ancestors(ancestor, ancestor)
}

/// The slot of the sandbox that the v2 cgroup at this address is, or is inside of.
#[inline(never)]
pub fn around(cgroup: u64) -> u32 {
    let (next, found) = (Shared::<u64>::default(), Shared::<u32>::default());
    next.set(cgroup);
    found.set(NO_SLOT);
    repeat(u16::MAX.into(), |_| {
        let cgroup = next.get();
        if let Some(&slot) = SANDBOXES.find(&follow!(cgroup, cgroup_node, node_id as u64)) {
            found.set(slot);
            return false;
        }
        next.set(follow!(cgroup, cgroup_parent as u64));
        next.get() != 0
    });
    found.get()
}

/// The slot of the sandbox that `task` is in.
#[inline(always)]
pub fn around_task(task: u64) -> u32 {
    around(follow!(task, task_cgroups, cgroups_v2 as u64))
}

/// The [`peer`] value of the sandbox with this cgroup id.
#[inline(always)]
pub fn as_peer(cgroup: u64) -> u64 {
    let slot = SANDBOXES.find(&cgroup).copied().and_then(|number| SLOTS.find(&number));
    let policy = slot.and_then(|slot| POLICIES.find(&slot.config.policy.get()));
    policy.map_or(0, |policy| policy.profile) | peer::UNKNOWN
}

/// Whether the cgroup is in the v2 hierarchy. The ids of v1 cgroups collide with v2's.
#[inline(always)]
pub fn is_v2(cgroup: u64) -> bool {
    follow!(cgroup, cgroup_root, root_hierarchy as u32) == 0
}

/// Tells the daemon that the sandbox is not asleep. Call it after counting, since the daemon then reads the counts.
#[inline(always)]
pub fn note_run(slot: &Slot) {
    // Every CPU reads this cache line in each syscall, and a needless write would take it from the others.
    if slot.has_run.get() == 0 {
        slot.has_run.set(1);
    }
}

#[inline(always)]
pub fn shard(slot: &Slot) -> &Shard {
    at(&slot.shards, kernel::cpu())
}

#[inline(always)]
pub fn count(slot: &Slot, counter: Counter, amount: u64) {
    shard(slot).counters[counter as usize].add(amount);
}
