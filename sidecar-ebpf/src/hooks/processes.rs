//! The hooks on execs, forks, exits and moves between cgroups.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use sidecar_common::bounded::at;
use sidecar_common::event::kind;
use sidecar_common::policy::FileOp;
use sidecar_common::slot::{Counter, Slot, mode};
use sidecar_common::{doomed, header};

use crate::arch;
use crate::checks::files::{self, also};
use crate::checks::{command_lines, commands, credentials, scripts};
use crate::kernel::{self, follow};
use crate::maps::{DUE, Find, SET_UP};
use crate::probe::with_probe;
use crate::task::holds::hold;
use crate::task::{namespaces, runtime, sandbox};

#[btf_tracepoint(function = "cgroup_attach_task")]
pub fn cgroup_attach_task(ctx: BtfTracePointContext) {
    let cgroup: u64 = ctx.arg(0);
    if sandbox::is_v2(cgroup) {
        let task: u64 = ctx.arg(2);
        runtime::arrive(cgroup, task);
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
            runtime::arrive(follow!(cgroups, cgroups_v2 as u64), child);
        } else if is_process && follow!(child, task_parent as u64) != parent {
            let _ = DUE.insert(pid, kernel::now(), 0);
        }
        return;
    };
    if slot.set_up.get() != 0 {
        match SET_UP.find(&kernel::current_pid()).filter(|mark| mark.cgroup == slot.cgroup.get()) {
            Some(parents) => return runtime::mark(slot, child, parents.home.get()),
            None => _ = runtime::unmark(slot, pid),
        }
    }
    sandbox::count(slot, Counter::Forks, 1);
    if is_process {
        commands::forked(slot, pid);
    }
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
    if !runtime::starts_workload(slot) {
        return;
    }
    if runtime::unmark(slot, kernel::current_pid()) {
        slot.tasks.add(1);
    }
    sandbox::count(slot, Counter::Execs, 1);
    if slot.user_depth.get().wrapping_sub(1) >= namespaces::user_depth() {
        slot.user_depth.set(namespaces::user_depth());
    }
    let exec: u64 = ctx.arg(2);
    with_probe(slot, kind::FILE, |probe| {
        let (file, name) = (follow!(exec, exec_file as u64), follow!(exec, exec_name as u64));
        commands::add_streams(probe);
        files::run_program(probe, file, name, files::program_rules(probe), also::REPORT);
        if header!(probe.context(), detail).get() == FileOp::RunAs as u8
            && follow!(exec, exec_name as u64) != follow!(exec, exec_interpreter as u64)
        {
            scripts::expect_script(probe);
        }
        if probe.matcher.policy.command != 0 {
            command_lines::check(probe, file);
        }
    });
    // A script must not get on to its next command while the pause is on its way.
    if slot.cut.get() != 0 {
        hold(slot);
    }
}

#[btf_tracepoint(function = "sched_process_exit")]
pub fn sched_process_exit(_: BtfTracePointContext) {
    let Some(slot) = sandbox::current() else { return };
    if !runtime::is_set_up(slot) {
        slot.tasks.add(u64::MAX);
        count_exit(slot);
        sandbox::note_run(slot);
        if kernel::setting(&kernel::OFFSETS.task_written) != 0 {
            let written = follow!(kernel::current_task(), task_written as u64);
            sandbox::count(slot, Counter::WrittenByEnded, written);
        }
        if is_last_thread() {
            commands::exited(slot);
            credentials::forget_process(slot);
            doomed::unmark(slot, kernel::current_pid());
            if slot.script_count.get() != 0 {
                scripts::forget(slot);
            }
        }
    } else if is_last_thread() {
        runtime::unmark(slot, kernel::current_pid());
    }
}

#[inline(always)]
fn is_last_thread() -> bool {
    follow!(kernel::current_task(), task_signal, signal_live as u32) == 0
}

/// Counts the `exit` or `exit_group` that the current task is in, since those never return.
#[inline(always)]
fn count_exit(slot: &Slot) {
    let call = arch::current_call();
    if call == arch::SYS_EXIT || call == arch::SYS_EXIT_GROUP {
        at(&sandbox::shard(slot).calls, call).add(1);
    }
}
