//! x86-64's registers, flags and syscall numbers, with those of its 32-bit programs.

mod plans;

use aya_ebpf::helpers::generated as helpers;
pub use plans::PLANS;
use sidecar_common::Shared;
use sidecar_common::bounded::at;
use sidecar_common::syscall::{self, COMPAT_COUNT, IPC_BASE, SOCKETCALL_BASE};

use crate::kernel::{self, OFFSETS, Typed};

pub const O_DIRECTORY: u32 = 0o200000;
pub const SYS_EXECVE: u32 = 59;
pub const SYS_EXIT: u32 = 60;
pub const SYS_TRUNCATE: u32 = 76;
pub const SYS_PTRACE: u32 = 101;
pub const SYS_TIMER_CREATE: u32 = 222;
pub const SYS_EXIT_GROUP: u32 = 231;
pub const SYS_MQ_NOTIFY: u32 = 244;
pub const SYS_EXECVEAT: u32 = 322;
pub const SYS_PIDFD_GETFD: u32 = 438;
/// The size of a `struct k_sigaction`, which starts with its handler.
pub const SIGNAL_ACTION_BYTES: u64 = 32;

/// From a 32-bit program's numbers to ours.
#[unsafe(no_mangle)]
static COMPAT: [u16; COMPAT_COUNT] = [0; COMPAT_COUNT];

const TS_COMPAT: u32 = 2;
const X32_BIT: u32 = 1 << 30;
const FIRST_UNKNOWN: u32 = 500;
const RT_SIGRETURN: u32 = 15;
const SOCKETCALL_32: u32 = 102;
const IPC_32: u32 = 117;

// Offsets in `struct pt_regs`, in words.
const NUMBER: usize = 15;
const ARGUMENTS_64: [usize; 5] = [14, 13, 12, 7, 9];
const ARGUMENTS_32: [usize; 5] = [5, 11, 12, 13, 14];

/// The saved registers of a syscall. The verifier knows their type, so they are read without a helper.
#[derive(Clone, Copy)]
pub struct Registers(pub *const u64);

impl Registers {
    #[inline(always)]
    fn get(self, word: usize) -> u64 {
        // SAFETY: the pointer is to a `struct pt_regs`, and every index used lies within that.
        unsafe { self.0.add(word).read_volatile() }
    }

    /// The syscall's number in our table.
    #[inline(always)]
    pub fn call(self, task: Typed) -> u32 {
        // `rt_sigreturn` wipes its own number.
        let number = self.get(NUMBER) as u32;
        if number == u32::MAX {
            return RT_SIGRETURN;
        }
        if !is_compat(task) {
            let number = number & !X32_BIT;
            return if number < FIRST_UNKNOWN { number } else { syscall::UNKNOWN.into() };
        }
        let inner = self.get(ARGUMENTS_32[0]) as u32 & 31;
        let index = match number {
            SOCKETCALL_32 => SOCKETCALL_BASE as u32 + inner,
            IPC_32 => IPC_BASE as u32 + inner,
            _ => number.min(syscall::UNKNOWN.into()),
        };
        kernel::setting(at(&COMPAT, index)).into()
    }

    /// Whether the syscall is the one by which the daemon checks the probes.
    #[inline(always)]
    pub fn is_canary(self) -> bool {
        self.get(NUMBER) == syscall::CANARY
    }

    /// The low half of the syscall's first argument.
    #[inline(always)]
    pub fn first_argument(self, task: Typed) -> u32 {
        let (native, compat) = (self.get(ARGUMENTS_64[0]), self.get(ARGUMENTS_32[0]));
        (if is_compat(task) { compat } else { native }) as u32
    }

    /// The low half of the syscall's second argument.
    #[inline(always)]
    pub fn second_argument(self, task: Typed) -> u32 {
        let [native, compat] = [self.get(ARGUMENTS_64[1]), self.get(ARGUMENTS_32[1])];
        (if is_compat(task) { compat } else { native }) as u32
    }

    /// Copies the syscall's first five arguments.
    #[inline(always)]
    pub fn copy_arguments(self, arguments: &[Shared<u64>; 8]) {
        if !is_compat(Typed::task()) {
            (0..5).for_each(|n| arguments[n].set(self.get(ARGUMENTS_64[n])));
        } else if self.get(NUMBER) as u32 == SOCKETCALL_32 {
            let packed = u64::from(self.get(ARGUMENTS_32[1]) as u32);
            (0..3).for_each(|n| {
                arguments[n].set(kernel::read_user::<u32>(packed + 4 * n as u64).into())
            });
        } else {
            (0..5).for_each(|n| arguments[n].set((self.get(ARGUMENTS_32[n]) as u32).into()));
        }
    }
}

#[inline(always)]
fn is_compat(task: Typed) -> bool {
    task.get::<u32>(&OFFSETS.task_status) & TS_COMPAT != 0
}

/// The syscall that the current task is in.
#[inline(always)]
pub fn current_call() -> u32 {
    // SAFETY: the helpers give the current task and its saved registers.
    Registers(unsafe { helpers::bpf_task_pt_regs(helpers::bpf_get_current_task_btf()) } as _)
        .call(Typed::task())
}
