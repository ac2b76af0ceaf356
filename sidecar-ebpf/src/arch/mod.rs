//! All that depends on the processor. Syscalls leave this module under x86-64's numbers, whatever the processor.

#[cfg_attr(bpf_target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(bpf_target_arch = "x86_64", path = "x86_64.rs")]
mod native;
mod plans;
mod table;

use aya_ebpf::helpers::generated as helpers;
pub use native::{O_DIRECTORY, unlock};
pub use plans::PLANS;

use crate::kernel::Typed;

pub const SYS_EXECVE: u32 = 59;
pub const SYS_EXIT: u32 = 60;
pub const SYS_TRUNCATE: u32 = 76;
pub const SYS_PTRACE: u32 = 101;
pub const SYS_TIMER_CREATE: u32 = 222;
pub const SYS_EXIT_GROUP: u32 = 231;
pub const SYS_MQ_NOTIFY: u32 = 244;
pub const SYS_EXECVEAT: u32 = 322;
pub const SYS_PIDFD_GETFD: u32 = 438;
const SYS_RT_SIGRETURN: u32 = 15;
/// The size of a `struct k_sigaction`, which starts with its handler.
pub const SIGNAL_ACTION_BYTES: u64 = 32;

/// The saved registers of a syscall. The verifier knows their type, so they are read without a helper.
#[derive(Clone, Copy)]
pub struct Registers(pub *const u64);

impl Registers {
    #[inline(always)]
    fn get(self, word: usize) -> u64 {
        // SAFETY: the pointer is to a `struct pt_regs`, and every index used lies within that.
        unsafe { self.0.add(word).read_volatile() }
    }
}

/// The syscall that the current task is in.
#[inline(always)]
pub fn current_call() -> u32 {
    // SAFETY: the helpers give the current task and its saved registers.
    Registers(unsafe { helpers::bpf_task_pt_regs(helpers::bpf_get_current_task_btf()) } as _)
        .call(Typed::task())
}
