//! Finds the sandbox that a task, a packet or a cgroup belongs to.

use aya_ebpf::bindings::__sk_buff;
use aya_ebpf::helpers::generated as helpers;
use sidecar_common::Shared;
use sidecar_common::bounded::{at, repeat};
use sidecar_common::control::{Control, Hint};
use sidecar_common::slot::{Counter, NO_SLOT, Shard, Slot, mode};

use crate::kernel::{self, OFFSETS, Typed, follow};
use crate::maps::{CONTROL, Find, SANDBOXES, SET_UP, SLOTS};
use crate::processes;

/// How many cgroups up an ancestor is reached with no helper.
const NEAR: usize = 3;

/// Tells this start's programs from those of other starts that use the same maps.
#[unsafe(no_mangle)]
pub static EPOCH: u32 = 0;

/// The shared state, if these programs are the ones in force.
#[inline(always)]
pub fn control() -> Option<&'static Control> {
    CONTROL.find(&0).filter(|control| control.active_epoch.get() >> 1 == kernel::setting(&EPOCH))
}

/// Tries each depth at which there are sandboxes. A child cgroup thus needs no entry of its own.
///
/// Both functions give the id of the ancestor at a depth, or 0. The `plain` one is for a loop.
#[inline(always)]
fn by_ancestors(
    ancestor: impl Fn(i32) -> u64,
    plain: impl Fn(i32) -> u64,
) -> Option<&'static Slot> {
    let control = control()?;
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
    // The verifier would take the last value that it saw stored for the only one.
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

/// [`acting`] for the current `task`, at the least cost. Every syscall of the host pays it, so it leaves out
/// [`processes::is_due`].
#[inline(always)]
pub fn acting_task(task: Typed) -> Option<&'static Slot> {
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
    by_ancestors(|level| ancestor(level).unwrap_or(0), far_ancestor).filter(|slot| !is_set_up(slot))
}

/// The sandbox that the current task is in, unless the task is the runtime's, setting the sandbox up.
#[inline(always)]
pub fn acting() -> Option<&'static Slot> {
    current().filter(|slot| !processes::is_due(slot) && !is_set_up(slot))
}

#[inline(always)]
pub fn is_set_up(slot: &Slot) -> bool {
    is_marked(slot) || slot.tasks.get() == 0 && is_arriving(slot)
}

#[inline(always)]
pub fn is_marked(slot: &Slot) -> bool {
    slot.set_up.get() != 0
        && SET_UP.find(&kernel::current_pid()).is_some_and(|mark| mark.cgroup == slot.cgroup.get())
}

/// Whether the current process is in a container's cgroup, and still in the mount namespace of a parent outside it.
///
/// A process is in its new cgroup a moment before `cgroup_attach_task` tells of that, and runc's child works on meanwhile.
#[inline(always)]
pub fn is_arriving(slot: &Slot) -> bool {
    if !slot.config.has(mode::CONTAINER) {
        return false;
    }
    let task = kernel::current_task();
    let parent = follow!(task, task_parent as u64);
    mount_namespace(task) == mount_namespace(parent)
        && SLOTS.find(&around_task(parent)).is_none_or(|its| its.cgroup.get() != slot.cgroup.get())
}

#[inline(always)]
pub fn mount_namespace(task: u64) -> u64 {
    follow!(task, task_namespaces, namespaces_mount as u64)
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

/// The ids of v1 cgroups collide with v2's.
#[inline(always)]
pub fn is_v2(cgroup: u64) -> bool {
    follow!(cgroup, cgroup_root, root_hierarchy as u32) == 0
}

#[inline(always)]
pub fn shard(slot: &Slot) -> &Shard {
    at(&slot.shards, kernel::cpu())
}

#[inline(always)]
pub fn count(slot: &Slot, counter: Counter, amount: u64) {
    shard(slot).counters[counter as usize].add(amount);
}
