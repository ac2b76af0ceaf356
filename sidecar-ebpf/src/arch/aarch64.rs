//! arm64's registers and flags, with those of its 32-bit programs.

use sidecar_common::Shared;
use sidecar_common::syscall::{FIRST_RESERVED, UNKNOWN, table};

use super::table::number_at;
use super::{Registers, SYS_EXECVE, SYS_EXECVEAT, SYS_RT_SIGRETURN};
use crate::kernel::Typed;

pub const O_DIRECTORY: u32 = 0o40000;

/// `getpgid`, which the daemon calls to see that the probes still answer.
const CANARY: u32 = 155;
const PSR_MODE32_BIT: u64 = 0x10;
/// Where the numbers that are private to 32-bit Arm start.
const ARM_PRIVATE: u32 = 0xf_0000;
/// `execve` and `execveat`.
const EXECS_64: [u32; 2] = [221, 281];
const EXECS_32: [u32; 2] = [11, 387];

// Offsets in `struct pt_regs`, in words. The result has replaced the first argument, of which the kernel keeps a copy.
const STATE: usize = 33;
const NUMBER: usize = 35;
const ARGUMENTS: [usize; 5] = [34, 1, 2, 3, 4];
/// The registers in which programs pass the number.
const PASSED_64: usize = 8;
const PASSED_32: usize = 7;

impl Registers {
    #[inline(always)]
    fn number(self) -> u32 {
        // SAFETY: as for `get`. This field is half a word.
        unsafe { self.0.add(NUMBER).cast::<u32>().read_volatile() }
    }

    #[inline(always)]
    fn is_compat(self) -> bool {
        self.get(STATE) & PSR_MODE32_BIT != 0
    }

    /// The syscall's number in our table.
    #[inline(always)]
    pub fn call(self, _: Typed) -> u32 {
        // `rt_sigreturn` wipes its own number.
        let number = self.number();
        if number == u32::MAX {
            return SYS_RT_SIGRETURN;
        }
        let (passed, foreign_execs, base) = if self.is_compat() {
            (self.get(PASSED_32), EXECS_64, 0)
        } else {
            (self.get(PASSED_64), EXECS_32, table::ARM64 as u32)
        };
        // An exec of a program of the other width returns with the caller's number, and with its registers wiped.
        if passed == 0 && number == foreign_execs[0] {
            SYS_EXECVE
        } else if passed == 0 && number == foreign_execs[1] {
            SYS_EXECVEAT
        } else if number < FIRST_RESERVED.into() {
            number_at(base + number)
        } else if base == 0 && number & !7 == ARM_PRIVATE {
            number_at(table::ARM_PRIVATE as u32 + (number & 7))
        } else {
            UNKNOWN.into()
        }
    }

    /// Whether the syscall is the one by which the daemon checks the probes.
    #[inline(always)]
    pub fn is_canary(self) -> bool {
        self.number() == CANARY
    }

    /// The low half of the syscall's first argument.
    #[inline(always)]
    pub fn first_argument(self, _: Typed) -> u32 {
        self.get(ARGUMENTS[0]) as u32
    }

    /// The low half of the syscall's second argument.
    #[inline(always)]
    pub fn second_argument(self, _: Typed) -> u32 {
        self.get(ARGUMENTS[1]) as u32
    }

    /// Copies the syscall's first five arguments.
    #[inline(always)]
    pub fn copy_arguments(self, arguments: &[Shared<u64>; 8]) {
        let width = if self.is_compat() { u32::MAX.into() } else { u64::MAX };
        (0..5).for_each(|n| arguments[n].set(self.get(ARGUMENTS[n]) & width));
    }
}

/// Sets `lock` from 1 to 0. A plain store could be seen before the reads and writes that the lock guards.
#[inline(always)]
pub fn unlock(lock: &Shared<u64>) {
    lock.exchange(1, 0);
}
