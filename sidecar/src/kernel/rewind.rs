//! Hides from a parent that its child was held.
//!
//! The probes hold a process with SIGSTOP, which a shell with job control, tmux or sudo takes for the user's doing. So
//! they stop such a parent too, as its `wait` returns. This module restarts that call, as after a signal.

use std::{fs, io};

use sidecar_common::slot::Slot;

use super::arch::Registers;
use super::ptrace::{self, NO_CALL, Tracee};

/// The most threads of one process that are looked at.
const MAX_THREADS: usize = 256;

/// A thread whose `wait` is to be repeated.
#[derive(Clone, Copy)]
pub struct Waiter {
    /// Its id.
    pub thread: u32,
    /// The call's first argument, if the probes noted it.
    first_argument: Option<i32>,
}

/// The waiters that the probes have held in the sandbox of `slot`, latest first.
pub fn held_waits(slot: &Slot) -> Vec<Waiter> {
    let notes =
        slot.held_waits.iter().take(slot.held_count.get() as usize).rev().map(|it| it.get());
    let waiter =
        |note: u64| Waiter { thread: (note >> 32) as u32, first_argument: Some(note as i32) };
    notes.filter(|&note| note != 0).map(waiter).collect()
}

/// The threads of `pid` that may be returning from a `wait` call that reported a child stopped by SIGSTOP.
pub fn waiters(pid: u32, held: &[Waiter]) -> Vec<Waiter> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let threads =
        threads.take(MAX_THREADS).filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let as_waiter = |thread| {
        let noted = held.iter().find(|waiter| waiter.thread == thread).copied();
        match ptrace::call_of(thread)? {
            // On arm64 no stopped thread is in a call.
            (NO_CALL, _) => noted,
            (call, arguments) => reports_a_stop(thread, call, arguments)
                .then(|| noted.unwrap_or(Waiter { thread, first_argument: None })),
        }
    };
    threads.filter_map(as_waiter).collect()
}

/// Whether the call with these second and third arguments is a `wait` whose status tells of a SIGSTOP.
fn reports_a_stop(thread: u32, call: i64, [second, third]: [u64; 2]) -> bool {
    let (address, stopped) = match call {
        libc::SYS_wait4 => (second, libc::W_STOPCODE(libc::SIGSTOP)),
        // The offset is that of `si_code`.
        libc::SYS_waitid => (third.wrapping_add(8), libc::CLD_STOPPED),
        _ => return false,
    };
    ptrace::word_at(thread, address) == Some(stopped.cast_unsigned())
}

/// Makes one of the [`waiters`] repeat its call when it resumes, if it did see a stop. Blocks while the thread is frozen.
pub fn wait_again(Waiter { thread, first_argument }: Waiter) -> io::Result<()> {
    Tracee::with(thread, |tracee| {
        let registers = Registers::of(tracee)?;
        // An interrupted call has reported nothing, and restarts by itself.
        let has_returned = match registers.syscall() {
            libc::SYS_wait4 => registers.result() > 0,
            libc::SYS_waitid => registers.result() == 0,
            _ => false,
        };
        if has_returned && reports_a_stop(thread, registers.syscall(), registers.later_arguments())
        {
            registers.repeat_call(tracee, first_argument)?;
        }
        Ok(())
    })
}
