//! Where x86-64 keeps a syscall's number and its result.

use std::ffi::c_void;

/// A thread's registers, as `PTRACE_GETREGS` and `PTRACE_SETREGS` lay them out.
pub struct Registers(libc::user_regs_struct);

impl Registers {
    pub fn zeroed() -> Self {
        // SAFETY: the struct is made of numbers, for which zero is valid.
        Self(unsafe { std::mem::zeroed() })
    }

    /// The `data` argument for `ptrace`.
    pub fn as_mut_ptr(&mut self) -> *mut c_void {
        (&raw mut self.0).cast()
    }

    /// The number of the syscall that the thread is in.
    pub fn syscall(&self) -> i64 {
        self.0.orig_rax as i64
    }

    /// What that syscall returns.
    pub fn result(&self) -> i64 {
        self.0.rax as i64
    }

    pub fn set_result(&mut self, result: i64) {
        self.0.rax = result as u64;
    }
}
