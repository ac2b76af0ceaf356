//! The harness's few calls that `std` lacks.

#![allow(unsafe_code, reason = "namespaces, mounts and signals have no safe wrappers in std")]

use std::ffi::{CStr, c_int};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::ptr;

fn check(result: c_int) -> io::Result<()> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub fn signal(pid: u32, signal: c_int) -> io::Result<()> {
    // SAFETY: no argument is a pointer.
    check(unsafe { libc::kill(pid.cast_signed(), signal) })
}

/// Gives the calling thread a new network namespace, and mounts that the host never sees.
pub fn unshare_network_and_mounts() -> io::Result<()> {
    let slave = libc::MS_REC | libc::MS_SLAVE;
    // SAFETY: the only pointers are a C string and nulls, which a change of propagation ignores.
    unsafe {
        check(libc::unshare(libc::CLONE_NEWNET | libc::CLONE_NEWNS))?;
        check(libc::mount(ptr::null(), c"/".as_ptr(), ptr::null(), slave, ptr::null()))
    }
}

pub fn mount_tmpfs(folder: &CStr) -> io::Result<()> {
    let tmpfs = c"tmpfs".as_ptr();
    // SAFETY: the pointers are C strings, and null for no options.
    check(unsafe { libc::mount(tmpfs, folder.as_ptr(), tmpfs, 0, ptr::null()) })
}

/// Moves the calling thread into `namespace`.
pub fn enter(namespace: &File) -> io::Result<()> {
    // SAFETY: no argument is a pointer.
    check(unsafe { libc::setns(namespace.as_raw_fd(), 0) })
}

/// Has `command` start in `namespace`.
pub fn start_in_namespace(command: &mut Command, namespace: &File) {
    let namespace = namespace.try_clone().expect("duplicating a descriptor");
    // SAFETY: between fork and exec, the closure makes one syscall and allocates nothing.
    unsafe { command.pre_exec(move || enter(&namespace)) };
}

/// Has `command` start in `cgroup`.
pub fn start_in_cgroup(command: &mut Command, cgroup: &Path) {
    let procs = File::options().write(true).open(cgroup.join("cgroup.procs"));
    let mut procs = procs.unwrap_or_else(|error| panic!("{}: {error}", cgroup.display()));
    // SAFETY: between fork and exec, the closure makes one syscall and allocates nothing.
    unsafe { command.pre_exec(move || procs.write_all(b"0")) };
}

/// A new pseudo-terminal: its master, and the side for a program.
pub fn terminal() -> (OwnedFd, OwnedFd) {
    let master =
        File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open("/dev/ptmx");
    let master = master.expect("opening /dev/ptmx");
    let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
    // SAFETY: no argument is a pointer, and the new descriptor has no other owner.
    unsafe {
        check(libc::unlockpt(master.as_raw_fd())).expect("unlocking a terminal");
        let slave = libc::ioctl(master.as_raw_fd(), libc::TIOCGPTPEER, flags);
        check(slave).expect("opening a terminal");
        (master.into(), OwnedFd::from_raw_fd(slave))
    }
}
