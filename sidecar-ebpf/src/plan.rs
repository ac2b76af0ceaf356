//! Describes a syscall that gets a closer look: what it does, and which of its arguments name files.

use sidecar_common::policy::FileOp;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Plain,
    Fork,
    Open,
    OpenHow,
    Names,
    Rename2,
    /// Sets the size of an open file.
    Resize,
    /// Asks about a path.
    Stat,
    Socket,
    Connect,
    Listen,
    Ptrace,
    Ring,
    /// Changes mounts or enters a namespace.
    Mount,
    Read,
    ReadLink,
    Fcntl,
    Wait,
    WaitId,
}

/// A path among a syscall's arguments.
#[derive(Clone, Copy)]
pub struct Name {
    pub op: FileOp,
    /// The index of the `dirfd` argument, or `NONE`. For a read, the index of the source descriptor.
    pub folder: u8,
    /// The index of the path argument, or `NONE`. For an open, that of the flags; for a read, that of the buffer.
    pub string: u8,
}

pub const NONE: u8 = 6;

#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct Plan(pub Kind, pub [Name; 2]);
