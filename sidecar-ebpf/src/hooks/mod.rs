//! The programs that the daemon attaches, a file for each family.

mod cgroups;
mod lsm;
mod packets;
mod processes;
mod signals;
mod sockets;
mod syscalls;
