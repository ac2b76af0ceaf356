//! Puts off a denial's SIGKILL until the daemon has written the notice, where that is safe.
//!
//! The process is marked and stopped. Behind its SIGSTOP waits a second signal, which the kernel delivers before the
//! process runs on. So whoever continues it only brings it to `signal_deliver`, where it is killed.

use sidecar_common::bounded::at;
use sidecar_common::doomed;
use sidecar_common::slot::{MAX_HELD, Slot};

use crate::abi::{S_IFCHR, S_IFIFO, S_IFMT, S_IFSOCK};
use crate::arch::{self, SIGNAL_ACTION_BYTES};
use crate::epoch;
use crate::kernel::{self, OFFSETS, SIGKILL, follow, place};
use crate::task::holds::hold;

/// `SIGXCPU`. A thread takes its lowest signal first, so this comes after SIGSTOP. A fatal signal that dumps no core
/// would not wait its turn.
const TRAP: u32 = 24;
const SIG_DFL: u64 = 0;
const SIG_IGN: u64 = 1;
/// The flag of a pid namespace's first process, for which the kernel drops a signal that has no handler.
const SIGNAL_UNKILLABLE: u32 = 0x40;

/// For how many nanoseconds the daemon's heartbeat counts. It beats ten times a second.
const HEARTBEAT_TIMEOUT: u64 = 1_000_000_000;
const PF_EXITING: u32 = 4;
/// `__TASK_STOPPED`, `__TASK_TRACED` and `TASK_FROZEN`.
const HALTED: u32 = 0x4 | 0x8 | 0x8000;
/// `JOBCTL_STOP_PENDING` and `JOBCTL_TRAP_FREEZE`.
const HALTING: u64 = 1 << 17 | 1 << 23;

/// Dooms the current process, unless it must be killed at once. [`stop_or_kill`] must follow.
#[inline(never)]
pub fn begin(slot: &Slot) -> bool {
    // The mark comes first: a daemon that stops and a tracer that attaches both look for marks afterwards.
    if !doomed::mark(slot, kernel::current_pid(), kernel::now()) {
        return false;
    }
    let is_doomed = has_stream()
        && daemon_runs()
        && stays_stopped(slot)
        // The rest is for the parents that see the stop.
        && slot.held_count.get() < MAX_HELD as u32 * 3 / 4
        && kernel::signal_thread(TRAP);
    if !is_doomed {
        doomed::unmark(slot, kernel::current_pid());
    }
    is_doomed
}

/// Stops the doomed current process if the daemon `is_told` of it, and else kills it.
#[inline(never)]
pub fn stop_or_kill(slot: &Slot, is_told: bool) {
    if is_told {
        hold(slot);
    } else {
        kernel::send_signal(SIGKILL);
    }
}

/// Kills the current process if it is doomed.
#[inline(always)]
pub fn kill_if_doomed(slot: &Slot) {
    if doomed::is_marked(slot, kernel::current_pid()) {
        kernel::send_signal(SIGKILL);
    }
}

/// Looks at a successful syscall while some process of the sandbox is doomed.
#[inline(never)]
pub fn check_call(slot: &Slot, call: u32) {
    let reaches_in = match call {
        // A process that was doomed for an exec has yet to return from it.
        arch::SYS_EXECVE | arch::SYS_EXECVEAT => return,
        // The caller may have copied the denied file's descriptor.
        arch::SYS_PIDFD_GETFD => true,
        // A tracer could cancel the trap. A new tracee goes to the head of its tracer's list.
        arch::SYS_PTRACE => {
            let link = follow!(kernel::current_task(), task_tracees as u64);
            let tracee = link.wrapping_sub(kernel::setting(&OFFSETS.task_tracee_link).into());
            link != place!(kernel::current_task(), task_tracees)
                && doomed::is_marked(slot, follow!(tracee, task_tgid as u32))
        }
        _ => false,
    };
    if reaches_in {
        kernel::send_signal(SIGKILL);
    } else {
        kill_if_doomed(slot);
    }
}

/// Whether the standard error is a pipe, a socket or a terminal.
#[inline(never)]
fn has_stream() -> bool {
    let inode = follow!(kernel::open_file(2), file_inode as u64);
    match follow!(inode, inode_mode as u16) & S_IFMT {
        S_IFIFO | S_IFSOCK => true,
        S_IFCHR => matches!(follow!(inode, inode_device as u32) >> 20, 4 | 5 | 136..=143),
        _ => false,
    }
}

/// Whether the daemon's event loop can be counted on to read a hit now.
#[inline(never)]
fn daemon_runs() -> bool {
    let Some(control) = epoch::control() else { return false };
    let (task, pid, beat) =
        (control.daemon_task.get(), control.daemon.get(), control.last_beat.get());
    // The memory of a task that has ended either still says so, or belongs to something with another id.
    pid != 0
        && control.lacks_descriptors.get() == 0
        && follow!(task, task_tgid as u32) == pid
        && follow!(task, task_flags as u32) & PF_EXITING == 0
        && follow!(task, task_state as u32) & HALTED == 0
        && follow!(task, task_job_control as u64) & HALTING == 0
        && kernel::now().wrapping_sub(beat) < HEARTBEAT_TIMEOUT
}

/// Whether the sandbox has no way to run the current process on, or to take its descriptors, once it is stopped.
#[inline(never)]
fn stays_stopped(slot: &Slot) -> bool {
    let task = kernel::current_task();
    let has_made = |call| slot.shards.iter().any(|shard| at(&shard.calls, call).get() != 0);
    let actions = place!(follow!(task, task_handlers as u64), handlers_actions);
    let handler: u64 =
        kernel::read(actions.wrapping_add(u64::from(TRAP - 1) * SIGNAL_ACTION_BYTES));
    if follow!(task, task_traced as u32) != 0
        || follow!(task, task_blocked as u64) >> (TRAP - 1) & 1 != 0
        || handler == SIG_IGN
        || has_made(arch::SYS_PIDFD_GETFD)
    {
        return false;
    }
    let signals = follow!(task, task_signal as u64);
    if handler != SIG_DFL || follow!(signals, signal_flags as u32) & SIGNAL_UNKILLABLE == 0 {
        return true;
    }
    // With no trap, nothing may be able to send SIGCONT: no other process, and nothing that was set up to signal.
    slot.tasks.get() <= follow!(signals, signal_live as u32).into()
        && slot.signals_on_io.get() == 0
        && !has_made(arch::SYS_TIMER_CREATE)
        && !has_made(arch::SYS_MQ_NOTIFY)
}
