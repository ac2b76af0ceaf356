//! The numbers under which syscalls are counted and matched.

/// How many numbers there are. Those up to 499 are x86-64's own.
pub const COUNT: usize = 512;
/// `socket`, asked for a packet socket.
pub const PACKET_SOCKET: u16 = 508;
/// `ptrace`, attaching to a process that is not the caller's child.
pub const PTRACE_NON_CHILD: u16 = 509;
/// `io_uring_setup`, where it succeeded.
pub const RING_SET_UP: u16 = 510;
/// Stands for any unknown syscall number.
pub const UNKNOWN: u16 = 511;

/// The size of the table that turns a 32-bit program's numbers into these.
pub const COMPAT_COUNT: usize = 1024;
/// Where that table holds the calls behind `socketcall`, by its first argument.
pub const SOCKETCALL_BASE: usize = 512;
/// Where that table holds the calls behind `ipc`, by its first argument.
pub const IPC_BASE: usize = 544;

/// `getpgid`, which the daemon calls to see that the probes still answer.
pub const CANARY: u64 = 121;
