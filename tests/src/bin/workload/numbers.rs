//! The numbers of the syscalls that the tests make, which differ between architectures.

use std::ffi::c_long;

const fn either(x86_64: c_long, arm64: c_long) -> c_long {
    if cfg!(target_arch = "aarch64") { arm64 } else { x86_64 }
}

pub const BIND: c_long = either(49, 200);
pub const CONNECT: c_long = either(42, 203);
pub const MMAP: c_long = either(9, 222);
pub const OPENAT: c_long = either(257, 56);
pub const OPENAT2: c_long = 437;
pub const SETSOCKOPT: c_long = either(54, 208);
pub const SOCKET: c_long = either(41, 198);
pub const WAIT4: c_long = either(61, 260);
pub const WAITID: c_long = either(247, 95);

/// The number of a call that the `syscall` step knows by name.
pub fn named(name: &str) -> Option<c_long> {
    Some(match name {
        "add_key" => either(248, 217),
        "clone" => either(56, 220),
        "futex" => either(202, 98),
        "getppid" => either(110, 173),
        "getpriority" => either(140, 141),
        "init_module" => either(175, 105),
        "lseek" => either(8, 62),
        "mount" => either(165, 40),
        "sched_getscheduler" => either(145, 120),
        _ => return None,
    })
}
