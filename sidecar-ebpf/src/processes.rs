//! Execs, forks and exits, and the line between a runtime's set-up and the workload.
//!
//! A process is the runtime's if someone outside the container put it there, its parent is outside too, and it has
//! not yet started a program in the container's mount namespace. A sandbox can arrange none of that.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use sidecar_common::event::kind;
use sidecar_common::policy::FileOp;
use sidecar_common::slot::{Counter, Slot, mode};
use sidecar_common::{Shared, header};

use crate::files::{self, also};
use crate::holds::hold;
use crate::kernel::{self, follow};
use crate::maps::{DUE, Find, SET_UP, SLOTS};
use crate::probe::with_probe;
use crate::sandbox::{self, mount_namespace};
use crate::{scripts, syscalls};

const PF_FORKNOEXEC: u32 = 0x40;
/// For how many nanoseconds after its fork a process can be [due](is_due).
const TIME_TO_ARRIVE: u64 = 10_000_000_000;

/// Marks a process as the runtime's.
#[repr(C)]
pub struct SetUp {
    pub cgroup: u64,
    /// The mount namespace that the runtime came from.
    home: Shared<u64>,
}

#[inline(always)]
fn mark(slot: &Slot, task: u64, home: u64) {
    let pid = follow!(task, task_tgid as u32);
    // Each new thread comes here. While an entry is replaced, a lookup on another CPU can miss it.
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

/// Says whether the process had a mark.
#[inline(always)]
fn unmark(slot: &Slot, pid: u32) -> bool {
    let had = SET_UP.find(&pid).is_some_and(|mark| mark.cgroup == slot.cgroup.get())
        && SET_UP.remove(pid).is_ok();
    if had {
        slot.set_up.add(u32::MAX);
    }
    had
}

/// Looks at a task that the current one has just put in `cgroup`.
#[inline(always)]
fn arrive(cgroup: u64, task: u64) {
    if sandbox::control().is_none() {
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

/// Whether the current process is the runtime's, although it may have had no mark when its act began.
///
/// For an exec, runc joins the container's namespaces, forks a sibling, and has that moved into the cgroup. The sibling
/// works on in the moment between the move and `cgroup_attach_task`.
#[inline(always)]
pub fn is_due(slot: &Slot) -> bool {
    // The mark is made before this note is removed, so they are read the other way round.
    let is_young = |born: &u64| kernel::now().wrapping_sub(*born) < TIME_TO_ARRIVE;
    slot.config.has(mode::CONTAINER)
        && (DUE.find(&kernel::current_pid()).is_some_and(is_young) || sandbox::is_marked(slot))
}

#[btf_tracepoint(function = "cgroup_attach_task")]
pub fn cgroup_attach_task(ctx: BtfTracePointContext) {
    let cgroup: u64 = ctx.arg(0);
    if sandbox::is_v2(cgroup) {
        let task: u64 = ctx.arg(2);
        arrive(cgroup, task);
        let _ = DUE.remove(follow!(task, task_tgid as u32));
    }
}

#[btf_tracepoint(function = "sched_process_fork")]
pub fn sched_process_fork(ctx: BtfTracePointContext) {
    let (parent, child): (u64, u64) = (ctx.arg(0), ctx.arg(1));
    let (pid, slot) = (follow!(child, task_tgid as u32), sandbox::current());
    let is_process = pid != kernel::current_pid();
    // An earlier process may have had this id.
    if is_process && DUE.find(&pid).is_some() {
        let _ = DUE.remove(pid);
    }
    let Some(slot) = slot else {
        // `CLONE_INTO_CGROUP` starts a child in another cgroup than its parent's.
        let cgroups = follow!(child, task_cgroups as u64);
        if cgroups != follow!(parent, task_cgroups as u64) {
            arrive(follow!(cgroups, cgroups_v2 as u64), child);
        } else if is_process && follow!(child, task_parent as u64) != parent {
            let _ = DUE.insert(pid, kernel::now(), 0);
        }
        return;
    };
    if slot.set_up.get() != 0 {
        match SET_UP.find(&kernel::current_pid()).filter(|mark| mark.cgroup == slot.cgroup.get()) {
            Some(parents) => return mark(slot, child, parents.home.get()),
            None => _ = unmark(slot, pid),
        }
    }
    sandbox::count(slot, Counter::Forks, 1);
    let (tasks, ceiling) = (slot.tasks.add(1).wrapping_add(1), slot.config.task_ceiling.get());
    if ceiling != 0 && tasks as i64 > ceiling as i64 {
        with_probe(slot, kind::TASK_CEILING, |probe| {
            probe.name_process();
            probe.add_arguments();
            probe.pass_ceiling(kind::TASK_CEILING, tasks);
        });
        if slot.cut.get() != 0 && slot.config.has(mode::HOLD) {
            hold(slot);
        }
    }
}

#[btf_tracepoint(function = "sched_process_exec")]
pub fn sched_process_exec(ctx: BtfTracePointContext) {
    let Some(slot) = sandbox::current() else { return };
    if !starts_workload(slot) {
        return;
    }
    if unmark(slot, kernel::current_pid()) {
        slot.tasks.add(1);
    }
    sandbox::count(slot, Counter::Execs, 1);
    if slot.user_depth.get().wrapping_sub(1) >= user_depth() {
        slot.user_depth.set(user_depth());
    }
    let exec: u64 = ctx.arg(2);
    with_probe(slot, kind::FILE, |probe| {
        let (file, name) = (follow!(exec, exec_file as u64), follow!(exec, exec_name as u64));
        probe.run_program(file, name, files::program_rules(probe), also::REPORT);
        if header!(probe.context(), detail).get() == FileOp::RunAs as u8
            && follow!(exec, exec_name as u64) != follow!(exec, exec_interpreter as u64)
        {
            probe.expect_script();
        }
    });
    // A script must not get on to its next command while the pause is on its way.
    if slot.cut.get() != 0 {
        hold(slot);
    }
}

/// One more than the depth of the current task's user namespace.
#[inline(always)]
fn user_depth() -> u32 {
    follow!(kernel::current_task(), task_credentials, credentials_users, users_level as u32)
        .wrapping_add(1)
}

/// Whether the current task is in a user namespace that the sandbox made, whose privileges reach nothing outside it.
#[inline(always)]
pub fn is_in_own_user_namespace(slot: &Slot) -> bool {
    user_depth() > slot.user_depth.get().max(1)
}

/// Whether an exec by the current process starts a program of the workload's.
#[inline(always)]
pub fn starts_workload(slot: &Slot) -> bool {
    let mark = SET_UP.find(&kernel::current_pid());
    mark.is_none_or(|mark| {
        mark.cgroup != slot.cgroup.get()
            || mark.home.get() != mount_namespace(kernel::current_task())
    }) && !sandbox::is_arriving(slot)
}

#[btf_tracepoint(function = "sched_process_exit")]
pub fn sched_process_exit(_: BtfTracePointContext) {
    let Some(slot) = sandbox::current() else { return };
    if !sandbox::is_set_up(slot) {
        slot.tasks.add(u64::MAX);
        syscalls::count_exit(slot);
        if kernel::setting(&kernel::OFFSETS.task_written) != 0 {
            let written = follow!(kernel::current_task(), task_written as u64);
            sandbox::count(slot, Counter::WrittenByEnded, written);
        }
        if slot.script_count.get() != 0 && is_last_thread() {
            scripts::forget(slot);
        }
    } else if is_last_thread() {
        unmark(slot, kernel::current_pid());
    }
}

#[inline(always)]
fn is_last_thread() -> bool {
    follow!(kernel::current_task(), task_signal, signal_live as u32) == 0
}
