//! arm64's probes, and where it keeps a stopped thread's syscall.
//!
//! The kernel forgets a syscall's number before it stops a thread, and the result has replaced the first argument.
//! No `ptrace` request gives that back, so the probes note it.

use std::io;

use crate::kernel::ptrace::{self, Tracee};

/// The probes.
pub static OBJECT: &[u8] = aya::include_bytes_aligned!("aarch64.o");
/// The kernel's fields that only another architecture's probes read.
pub const UNUSED_FIELDS: [&str; 1] = ["task_struct.thread_info.status"];

/// The instruction `svc #0`, and its length.
const SVC: (u32, u64) = (0xd400_0001, 4);

/// A stopped thread's registers.
pub struct Registers {
    saved: libc::user_regs_struct,
    follows_a_call: bool,
}

impl Registers {
    pub fn of(thread: &Tracee) -> io::Result<Self> {
        // SAFETY: the struct is made of numbers.
        let saved: libc::user_regs_struct = unsafe { thread.registers(libc::NT_PRSTATUS) }?;
        // A call that was interrupted has been wound back already.
        let before = ptrace::word_at(thread.id(), saved.pc.wrapping_sub(SVC.1));
        Ok(Self { saved, follows_a_call: before == Some(SVC.0) })
    }

    /// The number of the syscall that the thread has just made.
    pub fn syscall(&self) -> i64 {
        if self.follows_a_call { self.saved.regs[8] as i64 } else { -1 }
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
    pub fn repeat_call(mut self, thread: &Tracee, first_argument: Option<i32>) -> io::Result<()> {
        let first =
            first_argument.ok_or_else(|| io::Error::other("the probes did not note its call"))?;
        (self.saved.regs[0], self.saved.pc) =
            (i64::from(first).cast_unsigned(), self.saved.pc - SVC.1);
        thread.set_registers(libc::NT_PRSTATUS, &self.saved)
    }
}
