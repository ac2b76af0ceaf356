//! arm64's probes, and where it keeps a stopped thread's syscall.
//!
//! The kernel forgets a syscall's number before it stops a thread, and the result has replaced the first argument.

use std::ffi::c_int;
use std::io;

use crate::kernel::ptrace::{self, Position, Tracee};

/// The probes.
pub static OBJECT: &[u8] = aya::include_bytes_aligned!("aarch64.o");
/// The kernel's fields that only another architecture's probes read.
pub const UNUSED_FIELDS: [&str; 1] = ["task_struct.thread_info.status"];

/// The instruction `svc #0`, and its length.
const SVC: (u32, u64) = (0xd400_0001, 4);
/// The set of registers that holds the kernel's own note of the syscall's number.
const NT_ARM_SYSTEM_CALL: c_int = 0x404;
const NO_SYSCALL: c_int = -1;

/// Whether `thread` was stopped at the end of a syscall that `/proc` does not show.
pub fn hides_its_call(thread: u32) -> bool {
    matches!(ptrace::position(thread), Some(Position::Outside { next }) if follows_a_call(thread, next))
        && ptrace::is_stopped_and_untraced(thread)
}

/// Whether the instruction before `next` is a syscall. A call that was interrupted has been wound back already.
fn follows_a_call(thread: u32, next: u64) -> bool {
    ptrace::word_at(thread, next.wrapping_sub(SVC.1)) == Some(SVC.0)
}

/// A stopped thread's registers.
pub struct Registers {
    saved: libc::user_regs_struct,
    follows_a_call: bool,
}

impl Registers {
    pub fn of(thread: &Tracee) -> io::Result<Self> {
        // SAFETY: the struct is made of numbers.
        let saved: libc::user_regs_struct = unsafe { thread.registers(libc::NT_PRSTATUS) }?;
        Ok(Self { saved, follows_a_call: follows_a_call(thread.id(), saved.pc) })
    }

    /// The number of the syscall that the thread has just made.
    pub fn syscall(&self) -> i64 {
        if self.follows_a_call { self.saved.regs[8] as i64 } else { NO_SYSCALL.into() }
    }

    /// That syscall's second and third arguments.
    pub fn later_arguments(&self) -> [u64; 2] {
        [self.saved.regs[1], self.saved.regs[2]]
    }

    /// What that syscall returns.
    pub fn result(&self) -> i64 {
        self.saved.regs[0] as i64
    }

    /// Has the thread make that syscall again when it resumes.
    pub fn repeat_call(mut self, thread: &Tracee) -> io::Result<()> {
        // Only `/proc` shows the kernel's copy of the first argument, and only while the thread counts as in a call.
        thread.set_registers(NT_ARM_SYSTEM_CALL, &(self.syscall() as c_int))?;
        let position = ptrace::position(thread.id());
        thread.set_registers(NT_ARM_SYSTEM_CALL, &NO_SYSCALL)?;
        let Some(Position::InCall { arguments: [first, ..], .. }) = position else {
            return Err(io::Error::other("/proc does not show the arguments of its call"));
        };
        (self.saved.regs[0], self.saved.pc) = (first, self.saved.pc - SVC.1);
        thread.set_registers(libc::NT_PRSTATUS, &self.saved)
    }
}
