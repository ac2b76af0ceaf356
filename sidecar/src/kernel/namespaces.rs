//! Network namespaces.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use rustix::thread::{self, CapabilitySet, CapabilitySets, Gid, Uid, UnshareFlags};

/// The cookie by which the probes know the network namespace of `socket`.
pub fn namespace_cookie(socket: impl AsFd) -> io::Result<u64> {
    let (mut cookie, mut size) = (0u64, size_of::<u64>() as libc::socklen_t);
    let (socket, place) = (socket.as_fd().as_raw_fd(), (&raw mut cookie).cast());
    // SAFETY: the kernel writes at most `size` bytes, which `cookie` has.
    match unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_NETNS_COOKIE, place, &mut size)
    } {
        0 => Ok(cookie),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Leaves this process, which must have one thread, an empty network, the user and group `id`, and no capabilities.
/// Other processes of that user cannot read its memory, and it dumps no core.
pub fn isolate(id: u32) -> io::Result<()> {
    // SAFETY: the table of descriptors is not among what is unshared.
    unsafe { thread::unshare_unsafe(UnshareFlags::NEWNET) }?;
    let (uid, gid, none) = (Uid::from_raw(id), Gid::from_raw(id), CapabilitySet::empty());
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(gid, gid, gid)?;
    thread::set_thread_res_uid(uid, uid, uid)?;
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    thread::set_capabilities(None, sets)?;
    thread::set_no_new_privs(true)?;
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}
