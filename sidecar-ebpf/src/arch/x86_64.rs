//! x86-64's registers and flags, with those of its 32-bit programs.

use sidecar_common::Shared;
use sidecar_common::syscall::{self, table};

use super::table::number_at;
use super::{Registers, SYS_RT_SIGRETURN};
use crate::kernel::{self, OFFSETS, Typed};

pub const O_DIRECTORY: u32 = 0o200000;

/// `getpgid`, which the daemon calls to see that the probes still answer.
const CANARY: u64 = 121;
const TS_COMPAT: u32 = 2;
const X32_BIT: u32 = 1 << 30;
const SOCKETCALL_32: u32 = 102;
const IPC_32: u32 = 117;

// Offsets in `struct pt_regs`, in words.
const NUMBER: usize = 15;
const ARGUMENTS_64: [usize; 5] = [14, 13, 12, 7, 9];
const ARGUMENTS_32: [usize; 5] = [5, 11, 12, 13, 14];

impl Registers {
    /// The syscall's number in our table.
    #[inline(always)]
    pub fn call(self, task: Typed) -> u32 {
        // `rt_sigreturn` wipes its own number.
        let number = self.get(NUMBER) as u32;
        if number == u32::MAX {
            return SYS_RT_SIGRETURN;
        }
        if !is_compat(task) {
            let number = number & !X32_BIT;
            return if number < syscall::FIRST_RESERVED.into() {
                number
            } else {
                syscall::UNKNOWN.into()
            };
        }
        let inner = self.get(ARGUMENTS_32[0]) as u32 & 31;
        let index = match number {
            SOCKETCALL_32 => table::SOCKETCALL as u32 + inner,
            IPC_32 => table::IPC as u32 + inner,
            _ => number.min(syscall::UNKNOWN.into()),
        };
        number_at(index)
    }

    /// Whether the syscall is the one by which the daemon checks the probes.
    #[inline(always)]
    pub fn is_canary(self) -> bool {
        self.get(NUMBER) == CANARY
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

/// Sets `lock` from 1 to 0. This processor keeps a store behind the reads and writes before it.
#[inline(always)]
pub fn unlock(lock: &Shared<u64>) {
    lock.set(0);
}
