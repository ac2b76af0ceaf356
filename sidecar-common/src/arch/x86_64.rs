//! x86-64's syscall numbers, and the layout of the table for its 32-bit programs.

/// The size of the table that turns a 32-bit program's numbers into 64-bit ones.
pub const COMPAT_COUNT: usize = 1024;
/// Where that table holds the calls behind `socketcall`, by its first argument.
pub const SOCKETCALL_BASE: usize = 512;
/// Where that table holds the calls behind `ipc`, by its first argument.
pub const IPC_BASE: usize = 544;

/// `getpgid`, which the daemon calls to see that the probes still answer.
pub const CANARY: u64 = 121;
