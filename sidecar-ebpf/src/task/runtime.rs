//! Distinguishes a container runtime's set-up from the workload.
//!
//! A process is the runtime's if someone outside the container put it there, its parent is outside too, and it has
//! not yet started a program in the container's mount namespace. A sandbox can arrange none of that.

use sidecar_common::Shared;
use sidecar_common::slot::{Slot, mode};

use crate::epoch;
use crate::kernel::{self, OFFSETS, Typed, follow};
use crate::maps::{DUE, Find, SET_UP, SLOTS, SetUp};
use crate::task::sandbox;

const PF_FORKNOEXEC: u32 = 0x40;
/// For how many nanoseconds after its fork a process can be [due](is_due).
const TIME_TO_ARRIVE: u64 = 10_000_000_000;

/// The sandbox that the current task is in, unless the task is the runtime's, setting the sandbox up.
#[inline(always)]
pub fn acting() -> Option<&'static Slot> {
    sandbox::current().filter(|slot| !is_due(slot) && !is_set_up(slot))
}

/// A faster [`acting`] for the current `task`, which skips [`is_due`].
#[inline(always)]
pub fn acting_task(task: Typed) -> Option<&'static Slot> {
    sandbox::of_task(task).filter(|slot| !is_set_up(slot))
}

#[inline(always)]
pub fn is_set_up(slot: &Slot) -> bool {
    is_marked(slot) || slot.tasks.get() == 0 && is_arriving(slot)
}

#[inline(always)]
fn is_marked(slot: &Slot) -> bool {
    slot.set_up.get() != 0
        && SET_UP.find(&kernel::current_pid()).is_some_and(|mark| mark.cgroup == slot.cgroup.get())
}

/// Whether the current process is in a container's cgroup, and still in the mount namespace of a parent outside it.
///
/// A process is in its new cgroup a moment before `cgroup_attach_task` fires, and runc's child runs meanwhile.
#[inline(always)]
fn is_arriving(slot: &Slot) -> bool {
    if !slot.config.has(mode::CONTAINER) {
        return false;
    }
    let task = kernel::current_task();
    let parent = follow!(task, task_parent as u64);
    mount_namespace(task) == mount_namespace(parent)
        && SLOTS
            .find(&sandbox::around_task(parent))
            .is_none_or(|its| its.cgroup.get() != slot.cgroup.get())
}

#[inline(always)]
fn mount_namespace(task: u64) -> u64 {
    follow!(task, task_namespaces, namespaces_mount as u64)
}

#[inline(always)]
pub fn mark(slot: &Slot, task: u64, home: u64) {
    let pid = follow!(task, task_tgid as u32);
    // This runs for each new thread. Update in place: a lookup on another CPU can miss an entry being replaced.
    match SET_UP.find(&pid).filter(|mark| mark.cgroup == slot.cgroup.get()) {
        Some(mark) => mark.home.set(home),
        None => {
            slot.set_up.add(1);
            let mark = SetUp { cgroup: slot.cgroup.get(), home: Shared::default() };
            mark.home.set(home);
            let _ = SET_UP.insert(pid, mark, 0);
        }
    }
}

/// Removes the process's set-up mark, and says whether it had one.
#[inline(always)]
pub fn unmark(slot: &Slot, pid: u32) -> bool {
    let had = SET_UP.find(&pid).is_some_and(|mark| mark.cgroup == slot.cgroup.get())
        && SET_UP.remove(pid).is_ok();
    if had {
        slot.set_up.add(u32::MAX);
    }
    had
}

/// Marks `task`, which the current task has just put in `cgroup`, if it is a runtime's set-up process.
#[inline(always)]
pub fn arrive(cgroup: u64, task: u64) {
    if epoch::control().is_none() {
        return;
    }
    let number = sandbox::around(cgroup);
    let Some(slot) = SLOTS.find(&number).filter(|slot| slot.config.has(mode::CONTAINER)) else {
        return;
    };
    let parent = follow!(task, task_parent as u64);
    let home = mount_namespace(parent);
    let fresh =
        follow!(task, task_flags as u32) & PF_FORKNOEXEC != 0 || mount_namespace(task) == home;
    // A runtime's child may also move itself, but then it does so from the runtime's mount namespace.
    let mover = kernel::current_task();
    let from_outside =
        sandbox::around_task(mover) != number || (mover == task && mount_namespace(task) == home);
    if fresh && from_outside && sandbox::around_task(parent) != number {
        mark(slot, task, home);
    }
}

/// Whether the current process is the runtime's, although it may have had no mark when its syscall began.
///
/// For an exec, runc joins the container's namespaces, forks a sibling, and has it moved into the cgroup. The sibling
/// keeps running between the move and `cgroup_attach_task`.
#[inline(always)]
pub fn is_due(slot: &Slot) -> bool {
    // The mark is set before the `DUE` entry is removed, so they are read in the opposite order.
    let is_young = |born: &u64| kernel::now().wrapping_sub(*born) < TIME_TO_ARRIVE;
    slot.config.has(mode::CONTAINER)
        && (is_only_forked() && DUE.find(&kernel::current_pid()).is_some_and(is_young)
            || is_marked(slot))
}

/// Whether the current process has started no program since its fork.
#[inline(always)]
fn is_only_forked() -> bool {
    let leader = Typed::task().to(&OFFSETS.task_leader);
    leader.is_some_and(|leader| leader.get::<u32>(&OFFSETS.task_flags) & PF_FORKNOEXEC != 0)
}

/// Whether an exec by the current process starts a program of the workload's.
#[inline(always)]
pub fn starts_workload(slot: &Slot) -> bool {
    let mark = SET_UP.find(&kernel::current_pid());
    mark.is_none_or(|mark| {
        mark.cgroup != slot.cgroup.get()
            || mark.home.get() != mount_namespace(kernel::current_task())
    }) && !is_arriving(slot)
}
