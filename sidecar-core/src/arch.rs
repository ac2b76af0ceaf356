//! All that is particular to x86-64: the numbers of its syscalls, and how those of 32-bit programs map to them.
//!
//! A call has one number in both forms. Calls that only 32-bit programs have take numbers that x86-64 leaves free.

use std::ops::Range;
use std::sync::LazyLock;

use sidecar_common::syscall::{COMPAT_COUNT, COUNT, IPC_BASE, SOCKETCALL_BASE, UNKNOWN};
use syscalls::{x86, x86_64};

/// The architecture's name in messages.
pub const NAME: &str = "x86-64";
/// The architectures that a seccomp profile must cover.
pub const SECCOMP_ARCHITECTURES: [&str; 2] = ["SCMP_ARCH_X86_64", "SCMP_ARCH_X86"];

/// The numbers that no 64-bit call has.
const UNASSIGNED: Range<u16> = 337..424;
/// The first of the numbers that x86-64 will never use.
const FIRST_FREE: usize = 387;

/// The calls behind `socketcall` and `ipc`, by their first argument.
const SOCKETCALLS: &str = "- socket bind connect listen accept getsockname getpeername socketpair sendto recvfrom \
    sendto recvfrom shutdown setsockopt getsockopt sendmsg recvmsg accept4 recvmmsg sendmmsg";
const IPC_CALLS: &str = "- semop semget semctl semtimedop - - - - - - msgsnd msgrcv msgget msgctl - - - - - - \
    shmat shmdt shmget shmctl";

struct SyscallTable {
    names: Vec<String>,
    /// By 32-bit number, then by `socketcall`'s and `ipc`'s first argument.
    compat: Vec<u16>,
}

static TABLE: LazyLock<SyscallTable> = LazyLock::new(|| {
    let name = |number| match x86_64::Sysno::new(number) {
        Some(call) => call.name().to_owned(),
        None => format!("syscall_{number}"),
    };
    let mut names: Vec<String> = (0..COUNT).map(name).collect();
    names[usize::from(UNKNOWN)] = "unknown".into();

    let mut compat = vec![UNKNOWN; COMPAT_COUNT];
    let mut free = FIRST_FREE;
    for call in x86::Sysno::iter() {
        let known = find(&names, call.name()).or_else(|| find(&names, twin(call.name())));
        compat[call.id() as usize] = known.unwrap_or(free as u16);
        if known.is_none() {
            names[free] = call.name().into();
            free += 1;
        }
    }
    for (base, calls) in [(SOCKETCALL_BASE, SOCKETCALLS), (IPC_BASE, IPC_CALLS)] {
        for (argument, name) in calls.split(' ').enumerate() {
            compat[base + argument] = find(&names, name).unwrap_or(UNKNOWN);
        }
    }
    SyscallTable { names, compat }
});

fn find(names: &[String], name: &str) -> Option<u16> {
    names.iter().position(|known| known == name).map(|number| number as u16)
}

/// The 64-bit name of the call that 32-bit programs know as `name`.
fn twin(name: &str) -> &str {
    match name {
        "mmap2" => "mmap",
        "_llseek" => "lseek",
        "_newselect" => "select",
        "ugetrlimit" => "getrlimit",
        "umount" => "umount2",
        "fstatat64" => "newfstatat",
        "fadvise64_64" => "fadvise64",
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

/// The number of the syscall that 64-bit or 32-bit programs know as `name`.
pub(crate) fn number_of(name: &str) -> Option<u16> {
    let as_32_bit = || Some(TABLE.compat[name.parse::<x86::Sysno>().ok()?.id() as usize]);
    find(&TABLE.names, name).or_else(as_32_bit)
}

pub(crate) fn name_of(number: u16) -> &'static str {
    TABLE.names.get(usize::from(number)).map_or("unknown", String::as_str)
}

/// The table that the probes use to turn a 32-bit program's numbers into ours.
pub fn compat_table() -> &'static [u16] {
    &TABLE.compat
}

/// Whether only 32-bit programs have the call, and Docker's seccomp profile does not allow it in its own right.
pub fn is_refused_32_bit_call(number: u16) -> bool {
    UNASSIGNED.contains(&number) && name_of(number) != "sigprocmask"
}

/// The other names under which a seccomp profile must allow the call `name`, for 32-bit programs.
pub fn seccomp_aliases(name: &str) -> Vec<&'static str> {
    let number = number_of(name);
    let same = x86::Sysno::iter().filter(|call| Some(TABLE.compat[call.id() as usize]) == number);
    let mut aliases: Vec<_> = same.map(|call| call.name()).collect();
    aliases.retain(|&alias| alias != name && !alias.starts_with("old"));
    // These two are reached only through `socketcall`, whose rules libseccomp derives by itself.
    match name {
        "sendto" => aliases.push("send"),
        "recvfrom" => aliases.push("recv"),
        _ => {}
    }
    aliases
}
