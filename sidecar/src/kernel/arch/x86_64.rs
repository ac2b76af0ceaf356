//! x86-64's probes, and where it keeps a stopped thread's syscall.

use std::io;

use crate::kernel::ptrace::Tracee;

/// The probes.
pub static OBJECT: &[u8] = aya::include_bytes_aligned!("x86_64.o");
/// The kernel's fields that only another architecture's probes read.
pub const UNUSED_FIELDS: [&str; 0] = [];

/// `ERESTARTNOINTR`: as a call's result, it has the kernel make that call again before the thread runs on.
const RESTART: i64 = -513;

/// A stopped thread's registers.
pub struct Registers(libc::user_regs_struct);

impl Registers {
    pub fn of(thread: &Tracee) -> io::Result<Self> {
        // SAFETY: the struct is made of numbers.
        unsafe { thread.registers(libc::NT_PRSTATUS) }.map(Self)
    }

    /// The number of the syscall that the thread is in.
    pub fn syscall(&self) -> i64 {
        self.0.orig_rax as i64
    }

    /// That syscall's second and third arguments.
    pub fn later_arguments(&self) -> [u64; 2] {
        [self.0.rsi, self.0.rdx]
    }

    /// What that syscall returns.
    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    /// Has the thread make that syscall again when it resumes.
    pub fn repeat_call(mut self, thread: &Tracee, _first_argument: Option<i32>) -> io::Result<()> {
        self.0.rax = RESTART as u64;
        thread.set_registers(libc::NT_PRSTATUS, &self.0)
    }
}
