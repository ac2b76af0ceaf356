//! The kernel's constants that several probes need, and that are the same on every architecture.

pub const AF_UNIX: u16 = 1;
pub const AF_INET: u16 = 2;
pub const AF_INET6: u16 = 10;
pub const SOCK_STREAM: u32 = 1;
pub const SOCK_DGRAM: u32 = 2;
pub const SOCK_RAW: u32 = 3;

pub const FMODE_WRITE: u32 = 2;
pub const O_TRUNC: u32 = 0o1000;
