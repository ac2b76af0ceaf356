//! Hides from a parent that its child was held.
//!
//! The probes hold a process with SIGSTOP, which a shell with job control, tmux or sudo takes for the user's doing. So
//! they stop such a parent too, as its `wait` returns. This module restarts that call, as after a signal.

use std::{fs, io};

use super::arch::{self, Registers};
use super::ptrace::{self, Position, Tracee};

/// The most threads of one process that are looked at.
const MAX_THREADS: usize = 256;

/// The threads of `pid` that may be returning from a `wait` call that reported a child stopped by SIGSTOP.
pub fn waiters(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let threads =
        threads.take(MAX_THREADS).filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let may_have_seen_a_stop = |&thread: &u32| match ptrace::position(thread) {
        Some(Position::InCall { number, arguments: [_, later @ ..] }) => {
            reports_a_stop(thread, number, later)
        }
        Some(Position::Outside { .. }) => arch::hides_its_call(thread),
        None => false,
    };
    threads.filter(may_have_seen_a_stop).collect()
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
pub fn wait_again(thread: u32) -> io::Result<()> {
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
            registers.repeat_call(tracee)?;
        }
        Ok(())
    })
}
