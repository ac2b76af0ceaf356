//! The numbers under which syscalls are counted and matched.

pub use crate::arch::{CANARY, COMPAT_COUNT, IPC_BASE, SOCKETCALL_BASE};

/// How many numbers there are. Those up to 499 are the architecture's own.
pub const COUNT: usize = 512;
/// `socket`, asked for a packet socket.
pub const PACKET_SOCKET: u16 = 508;
/// `ptrace`, attaching to a process that is not the caller's child.
pub const PTRACE_NON_CHILD: u16 = 509;
/// `io_uring_setup`, where it succeeded.
pub const RING_SET_UP: u16 = 510;
/// Stands for any unknown syscall number.
pub const UNKNOWN: u16 = 511;
