//! The syscalls of arm64 and 32-bit Arm programs, and what arm64 has in place of the old calls that it lacks.

use std::ops::Range;
use std::sync::LazyLock;

use sidecar_common::syscall::{FIRST_RESERVED, UNKNOWN, table};
use syscalls::{aarch64, arm};

use super::names::number_or_unknown;

/// The generic table keeps these numbers for 32-bit programs.
const NOT_FOR_64_BITS: Range<i32> = 403..424;
/// From this number on, all architectures number their calls alike.
const FIRST_COMMON: u16 = 424;
/// Calls that are private to 32-bit Arm, by the low bits of their numbers.
const PRIVATE: [(usize, &str); 3] = [(2, "cacheflush"), (5, "set_tls"), (6, "get_tls")];

/// Each old call, and the call or the form of one that does the same job.
const EQUIVALENTS: [(&str, &str); 30] = [
    ("access", "faccessat"),
    ("chmod", "fchmodat"),
    ("chown", "fchownat"),
    ("dup2", "dup3"),
    ("epoll_create", "epoll_create1"),
    ("epoll_wait", "epoll_pwait"),
    ("eventfd", "eventfd2"),
    ("fork", "clone:process"),
    ("futimesat", "utimensat"),
    ("getdents", "getdents64"),
    ("inotify_init", "inotify_init1"),
    ("lchown", "fchownat"),
    ("link", "linkat"),
    ("lstat", "newfstatat"),
    ("mkdir", "mkdirat"),
    ("mknod", "mknodat"),
    ("open", "openat"),
    ("pipe", "pipe2"),
    ("poll", "ppoll"),
    ("readlink", "readlinkat"),
    ("rename", "renameat"),
    ("rmdir", "unlinkat:folder"),
    ("select", "pselect6"),
    ("signalfd", "signalfd4"),
    ("stat", "newfstatat"),
    ("symlink", "symlinkat"),
    ("unlink", "unlinkat:file"),
    ("utime", "utimensat"),
    ("utimes", "utimensat"),
    ("vfork", "clone:process"),
];
/// The old calls whose replacements mostly do other jobs.
const WIDER: [(&str, &str); 5] = [
    ("alarm", "setitimer"),
    ("creat", "openat"),
    ("getpgrp", "getpgid"),
    ("pause", "ppoll"),
    ("time", "clock_gettime"),
];

pub static TABLE: LazyLock<Vec<u16>> = LazyLock::new(|| {
    let mut numbers = vec![UNKNOWN; table::SIZE];
    for number in FIRST_COMMON..FIRST_RESERVED {
        numbers[table::ARM64 + usize::from(number)] = number;
    }
    let native = aarch64::Sysno::iter().filter(|call| !NOT_FOR_64_BITS.contains(&call.id()));
    let native = native.map(|call| (table::ARM64 + call.id() as usize, call.name()));
    for (index, name) in native.chain(calls_for_32_bits()) {
        numbers[index] = number_or_unknown(name);
    }
    numbers
});

/// Each call's place in the table, and its own name.
pub fn calls_for_32_bits() -> Vec<(usize, &'static str)> {
    let direct = arm::Sysno::iter().map(|call| (call.id() as usize, call.name()));
    direct.chain(PRIVATE.map(|(bits, name)| (table::ARM_PRIVATE + bits, name))).collect()
}

fn look_up(pairs: &[(&str, &'static str)], name: &str) -> Option<&'static str> {
    pairs.iter().find(|&&(old, _)| old == name).map(|&(_, new)| new)
}

pub fn equivalent(name: &str) -> Option<&'static str> {
    look_up(&EQUIVALENTS, name)
}

pub fn replacement(name: &str) -> Option<&'static str> {
    equivalent(name).or_else(|| look_up(&WIDER, name))?.split(':').next()
}
