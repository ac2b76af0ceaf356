//! How each architecture's syscalls map to the one set of numbers and names that rules, logs and baselines use.

mod arm64;
mod names;
#[cfg(test)]
mod tests;
mod x86_64;

pub use names::is_refused_32_bit_call;
pub(crate) use names::{name_of, number_of};
use sidecar_common::syscall::{FIRST_RESERVED, table};

/// An architecture that sidecar runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    /// x86-64, which also runs i386 programs.
    X86_64,
    /// arm64, which on some processors also runs 32-bit Arm programs.
    Arm64,
}

impl Arch {
    /// The one that this build is for.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::X86_64 };

    /// Its name in messages.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86-64",
            Self::Arm64 => "arm64",
        }
    }

    /// The table that the probes use to turn a program's own numbers into ours.
    pub fn table(self) -> &'static [u16] {
        match self {
            Self::X86_64 => &x86_64::TABLE,
            Self::Arm64 => &arm64::TABLE,
        }
    }

    /// Our number for the one that a 64-bit program uses.
    pub fn translate(self, native: u64) -> Option<u16> {
        let native = u16::try_from(native).ok().filter(|&number| number < FIRST_RESERVED)?;
        Some(match self {
            Self::X86_64 => native,
            Self::Arm64 => self.table()[table::ARM64 + usize::from(native)],
        })
    }

    /// The call that 64-bit programs make in place of `name`, if this architecture lacks that.
    pub fn replacement(self, name: &str) -> Option<&'static str> {
        arm64::replacement(name).filter(|_| self == Self::Arm64)
    }

    /// The [`replacement`](Self::replacement), or the form of it, that does the job of `name` and no other.
    pub fn equivalent(self, name: &str) -> Option<&'static str> {
        arm64::equivalent(name).filter(|_| self == Self::Arm64)
    }

    /// The architectures that a seccomp profile must cover.
    pub fn seccomp_architectures(self) -> [&'static str; 2] {
        match self {
            Self::X86_64 => ["SCMP_ARCH_X86_64", "SCMP_ARCH_X86"],
            Self::Arm64 => ["SCMP_ARCH_AARCH64", "SCMP_ARCH_ARM"],
        }
    }

    /// The other names under which a seccomp profile must allow the call `name`, for 32-bit programs.
    pub fn seccomp_aliases(self, name: &str) -> Vec<&'static str> {
        let calls = match self {
            Self::X86_64 => x86_64::calls_for_32_bits(),
            Self::Arm64 => arm64::calls_for_32_bits(),
        };
        let number = number_of(name);
        let same = calls.into_iter().filter(|&(index, _)| Some(self.table()[index]) == number);
        let aliases = same.map(|(_, alias)| alias);
        aliases.filter(|&alias| alias != name && !alias.starts_with("old")).collect()
    }
}
