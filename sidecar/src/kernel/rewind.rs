//! Hides from a parent that its child was held.
//!
//! The probes hold a process with SIGSTOP, which a shell with job control, tmux or sudo takes for the user's doing. So
//! they stop such a parent too, as its `wait` returns. This module restarts that call, as after a signal.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::ptr::null_mut;

use libc::{c_uint, c_void, pid_t};

use super::arch::Registers;

/// The most threads of one process that are looked at.
const MAX_THREADS: usize = 256;
/// `ERESTARTNOINTR`: as a call's result, it has the kernel make that call again before the thread runs on.
const RESTART: i64 = -513;

/// The threads of `pid` that are returning from a `wait` call that reported a child stopped by SIGSTOP.
pub fn waiters(pid: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let threads =
        threads.take(MAX_THREADS).filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    threads.filter(|&thread| has_seen_a_stop(thread) == Some(true)).collect()
}

fn has_seen_a_stop(thread: u32) -> Option<bool> {
    let call = fs::read_to_string(format!("/proc/{thread}/syscall")).ok()?;
    let mut words = call.split(' ');
    let (argument, offset, stopped) = match words.next()?.parse().ok()? {
        libc::SYS_wait4 => (1, 0, libc::W_STOPCODE(libc::SIGSTOP)),
        // The offset is that of `si_code`.
        libc::SYS_waitid => (2, 8, libc::CLD_STOPPED),
        _ => return None,
    };
    let address = u64::from_str_radix(words.nth(argument)?.strip_prefix("0x")?, 16).ok()?;
    let mut status = [0; 4];
    let memory = File::open(format!("/proc/{thread}/mem")).ok()?;
    memory.read_exact_at(&mut status, address.checked_add(offset)?).ok()?;
    Some(i32::from_ne_bytes(status) == stopped)
}

/// Makes one of the [`waiters`] repeat its call when it resumes. Blocks for as long as the thread is frozen.
pub fn wait_again(thread: u32) -> io::Result<()> {
    let thread = thread as pid_t;
    trace(libc::PTRACE_SEIZE, thread, null_mut())?;
    let rewound = rewind(thread);
    trace(libc::PTRACE_DETACH, thread, null_mut()).and(rewound)
}

fn rewind(thread: pid_t) -> io::Result<()> {
    trace(libc::PTRACE_INTERRUPT, thread, null_mut())?;
    // SAFETY: the status pointer may be null.
    if unsafe { libc::waitpid(thread, null_mut(), libc::__WALL) } != thread {
        return Err(io::Error::last_os_error());
    }
    let mut registers = Registers::zeroed();
    trace(libc::PTRACE_GETREGS, thread, registers.as_mut_ptr())?;
    // An interrupted call has reported nothing, and restarts by itself.
    let has_returned = match registers.syscall() {
        libc::SYS_wait4 => registers.result() > 0,
        libc::SYS_waitid => registers.result() == 0,
        _ => false,
    };
    if has_returned && has_seen_a_stop(thread as u32) == Some(true) {
        registers.set_result(RESTART);
        trace(libc::PTRACE_SETREGS, thread, registers.as_mut_ptr())?;
    }
    Ok(())
}

fn trace(request: c_uint, thread: pid_t, data: *mut c_void) -> io::Result<()> {
    // SAFETY: each request that is made here takes no address, and as its data nothing or a whole `Registers`.
    let result = unsafe { libc::syscall(libc::SYS_ptrace, request, thread, 0usize, data) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
