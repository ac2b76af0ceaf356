//! The numbers under which syscalls are counted, matched and stored. They are x86-64's on every architecture.

/// How many numbers there are.
pub const COUNT: usize = 512;
/// The first number that no kernel's own call can have here.
pub const FIRST_RESERVED: u16 = 500;
/// `clone`.
pub const CLONE: u16 = 56;
/// `unlinkat`.
pub const UNLINKAT: u16 = 263;
/// `unlinkat`, of anything but a folder.
pub const UNLINK_FILE: u16 = 505;
/// `unlinkat`, of a folder.
pub const UNLINK_FOLDER: u16 = 506;
/// `clone`, making a process and not a thread.
pub const CLONE_PROCESS: u16 = 507;
/// `socket`, asked for a packet socket.
pub const PACKET_SOCKET: u16 = 508;
/// `ptrace`, attaching to a process that is not the caller's child.
pub const PTRACE_NON_CHILD: u16 = 509;
/// `io_uring_setup`, where it succeeded.
pub const RING_SET_UP: u16 = 510;
/// Stands for any unknown syscall number.
pub const UNKNOWN: u16 = 511;

/// The layout of the table that turns a program's own numbers into ours. A 32-bit program's come first.
pub mod table {
    /// How many entries it has.
    pub const SIZE: usize = 1024;
    /// On x86-64: the calls behind `socketcall`, by its first argument.
    pub const SOCKETCALL: usize = 512;
    /// On x86-64: the calls behind `ipc`, by its first argument.
    pub const IPC: usize = 544;
    /// On arm64: the calls that are private to 32-bit Arm, by their low three bits.
    pub const ARM_PRIVATE: usize = 500;
    /// On arm64: the calls of 64-bit programs.
    pub const ARM64: usize = 512;
}

/// Tells apart the uses of one call that x86-64 has separate calls for: `fork`, `unlink` and `rmdir`.
#[inline(always)]
pub fn form_of(call: u16, first_argument: u64, third_argument: u64) -> Option<u16> {
    const CLONE_THREAD: u64 = 0x1_0000;
    const AT_REMOVEDIR: u64 = 0x200;
    match call {
        CLONE if first_argument & CLONE_THREAD == 0 => Some(CLONE_PROCESS),
        UNLINKAT if third_argument & AT_REMOVEDIR == 0 => Some(UNLINK_FILE),
        UNLINKAT => Some(UNLINK_FOLDER),
        _ => None,
    }
}

/// The call for which [`form_of`] can give `form`.
pub fn call_of(form: u16) -> Option<u16> {
    match form {
        CLONE_PROCESS => Some(CLONE),
        UNLINK_FILE | UNLINK_FOLDER => Some(UNLINKAT),
        _ => None,
    }
}

/// Whether any of `rules`, which are by number, names a form of `call`.
#[inline(always)]
pub fn has_rule_on_form(rules: &[u64; COUNT], call: u16) -> bool {
    match call {
        CLONE => rules[CLONE_PROCESS as usize] != 0,
        UNLINKAT => rules[UNLINK_FILE as usize] | rules[UNLINK_FOLDER as usize] != 0,
        _ => false,
    }
}
