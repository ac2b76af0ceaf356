//! What the probes send through the rings: a header, then its text, program, arguments and current folder.

use bytemuck::{Pod, Zeroable};

use crate::net::Address;

/// The longest path that is kept whole.
pub const MAX_PATH_BYTES: usize = 8192;
/// The most bytes of arguments that are kept.
pub const MAX_ARGUMENT_BYTES: usize = 4096;

/// The two rings. Rule hits have their own, so that nothing else can crowd them out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ring {
    /// Everything but hits.
    Events,
    /// Rule hits, and exceeded ceilings.
    Hits,
}

/// The kinds of event. Events on the hits ring use the same kinds, and have `rules` set.
pub mod kind {
    /// A cgroup was made. The text is its path, and `number` its depth.
    pub const MADE: u8 = 1;
    /// A sandbox's cgroup was removed.
    pub const REMOVED: u8 = 2;
    /// A file operation or an exec. The text is the path, and `detail` the `FileOp`.
    pub const FILE: u8 = 3;
    /// The syscall `number` was made.
    pub const SYSCALL: u8 = 4;
    /// A socket other than a TCP one was made.
    pub const SOCKET: u8 = 5;
    /// A flow began. `number` is the remote port, and `detail` the protocol.
    pub const FLOW: u8 = 6;
    /// A socket was closed.
    pub const CLOSED: u8 = 7;
    /// A name was asked for. The text is the name.
    pub const LOOKUP: u8 = 8;
    /// A resolver gave `address` for the name in the text.
    pub const ANSWER: u8 = 9;
    /// A socket listens. `number` is its port, and `detail` the protocol.
    pub const LISTEN: u8 = 10;
    /// The ceiling on live tasks was exceeded. `cookie` is the task count.
    pub const TASK_CEILING: u8 = 11;
    /// The ceiling on bytes sent was exceeded. `cookie` is the byte count.
    pub const BYTE_CEILING: u8 = 12;
    /// The daemon made its canary call. The text is its program's path.
    pub const CANARY: u8 = 13;
    /// A datagram socket was bound to the port `number`. It may yet turn out a client or a listener.
    pub const BOUND: u8 = 14;
    /// A general-purpose tool is sending a credential to `address`. The text is its path, and `slot` its `mark` bits.
    pub const EXFILTRATION: u8 = 15;
    /// A flow that was turned towards the gateway sends a SYN from `address` and the port `number`. With `REFUSED`,
    /// the SYN is dropped, since the gateway does not listen there yet.
    pub const TURNED: u8 = 16;
    /// The process `ppid` made the process `pid`.
    pub const FORK: u8 = 32;
    /// A process ended. `number` is its wait status, `cookie` a hash of its standard input, and `address` holds the
    /// numbers of files that it created, changed and deleted with no event.
    pub const EXIT: u8 = 33;
    /// A process changed the file in the text. `detail` is the `FileOp`.
    pub const CHANGE: u8 = 34;
    /// A process read the file in the text, which had changed lately: `cookie` nanoseconds after the Unix epoch.
    pub const READ_CHANGED: u8 = 35;
}

/// The bits of [`Header::flags`].
pub mod flag {
    /// The path comes from the syscall's argument, so symlinks in it are not resolved.
    pub const UNRESOLVED: u16 = 1;
    /// The path's end is missing.
    pub const SHORTENED: u16 = 2;
    /// The path's start is missing too, because it was too deep to walk.
    pub const HEADLESS: u16 = 4;
    /// The arguments' end is missing.
    pub const ARGUMENTS_SHORTENED: u16 = 8;
    /// The remote end began the flow.
    pub const INBOUND: u16 = 16;
    /// The operation was refused.
    pub const REFUSED: u16 = 32;
    /// The process was killed.
    pub const KILLED: u16 = 64;
    /// The flow belongs to a TCP socket, so its key is the socket's cookie alone.
    pub const STREAM: u16 = 128;
    /// The flow was open before it was first seen.
    pub const FOUND_OPEN: u16 = 256;
    /// The process that forked, or changed a file, has read its standard input since it last did either.
    pub const AFTER_INPUT: u16 = 1 << 15;
}

/// The start of every event.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// When, on the monotonic clock.
    pub time: u64,
    /// The sandbox's cgroup.
    pub cgroup: u64,
    /// The rules that fired.
    pub rules: u64,
    /// The socket's cookie.
    pub cookie: u64,
    /// The remote address, or the listener's. For a file, the first half is the file's identity, or 0.
    pub address: Address,
    /// The acting process, or 0 where no process is known.
    pub pid: u32,
    /// The parent of that process.
    pub ppid: u32,
    /// For a cgroup that was made, its slot. For an inbound flow, the port that it came to. For an exec, the low
    /// 16 bits of the inode numbers of its standard input and, above those, its standard output.
    pub slot: u32,
    /// The policy that evaluated the event.
    pub policy: u16,
    /// [`flag`] bits.
    pub flags: u16,
    /// A port, a syscall or a depth.
    pub number: u16,
    /// The bytes of text.
    pub text: u16,
    /// The bytes of the program's path.
    pub program: u16,
    /// The bytes of arguments, each ended by a zero.
    pub arguments: u16,
    /// How much of the text is the process's current folder, if the file lies in that.
    pub current_folder: u16,
    /// One of [`kind`].
    pub kind: u8,
    /// A file operation or a protocol.
    pub detail: u8,
    /// For an exec, the bytes of the current folder's path.
    pub cwd: u16,
    /// Unused.
    pub padding: u16,
}
