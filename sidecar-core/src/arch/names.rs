//! The name of each syscall number, which is the same on every architecture.
//!
//! The numbers are x86-64's. Calls that only 32-bit programs have take numbers that x86-64 leaves free.

use std::ops::Range;
use std::sync::LazyLock;

use sidecar_common::syscall::{COUNT, UNKNOWN};
use syscalls::{arm, x86, x86_64};

/// The numbers that no 64-bit call has.
const UNASSIGNED: Range<u16> = 337..424;
/// The first of the numbers that x86-64 will never use.
const FIRST_FREE: usize = 387;

static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| {
    let name = |number| match x86_64::Sysno::new(number) {
        Some(call) => call.name().to_owned(),
        None => format!("syscall_{number}"),
    };
    let mut names: Vec<String> = (0..COUNT).map(name).collect();
    names[usize::from(UNKNOWN)] = "unknown".into();

    // Recordings hold these numbers, so new names go at the end.
    let mut free = FIRST_FREE;
    for name in names_for_32_bits().chain(["cacheflush"]) {
        if find(&names, name).is_none() {
            names[free] = name.into();
            free += 1;
        }
    }
    names
});

fn names_for_32_bits() -> impl Iterator<Item = &'static str> {
    let x86 = x86::Sysno::iter().map(|call| call.name());
    x86.chain(arm::Sysno::iter().map(|call| call.name()))
}

/// The number of `name`, or else of its twin.
fn find(names: &[String], name: &str) -> Option<u16> {
    let exactly = |name| names.iter().position(|known| known == name);
    exactly(name).or_else(|| exactly(twin(name))).map(|number| number as u16)
}

/// x86-64's name for the call that other programs know as `name`.
fn twin(name: &str) -> &str {
    match name {
        "mmap2" => "mmap",
        "_llseek" => "lseek",
        "_newselect" => "select",
        "ugetrlimit" => "getrlimit",
        "umount" => "umount2",
        "fstatat" | "fstatat64" => "newfstatat",
        "fadvise64_64" | "arm_fadvise64_64" => "fadvise64",
        "arm_sync_file_range" => "sync_file_range",
        "send" => "sendto",
        "recv" => "recvfrom",
        "set_tls" => "set_thread_area",
        "get_tls" => "get_thread_area",
        "waitpid" => "wait4",
        "stime" => "settimeofday",
        "sigreturn" => "rt_sigreturn",
        "oldolduname" => "uname",
        _ => ["_time64", "64", "32"]
            .iter()
            .find_map(|suffix| name.strip_suffix(suffix))
            .or_else(|| name.strip_prefix("old"))
            .unwrap_or(name),
    }
}

/// The number for a name from one of the kernel's own tables.
pub(super) fn number_or_unknown(name: &str) -> u16 {
    find(&NAMES, name).unwrap_or(UNKNOWN)
}

/// The number of the syscall that programs of some architecture know as `name`.
pub(crate) fn number_of(name: &str) -> Option<u16> {
    let number = find(&NAMES, name)?;
    (name_of(number) == name || names_for_32_bits().any(|known| known == name)).then_some(number)
}

pub(crate) fn name_of(number: u16) -> &'static str {
    NAMES.get(usize::from(number)).map_or("unknown", String::as_str)
}

/// Whether only 32-bit programs have the call, and Docker's seccomp profile does not allow it in its own right.
pub fn is_refused_32_bit_call(number: u16) -> bool {
    UNASSIGNED.contains(&number) && !matches!(name_of(number), "sigprocmask" | "cacheflush")
}
