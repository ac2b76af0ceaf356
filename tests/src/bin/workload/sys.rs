//! The syscalls that `std` does not offer.

use std::ffi::{CStr, c_int, c_long, c_uint};
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use crate::numbers::{BIND, CONNECT, OPENAT, OPENAT2, SETSOCKOPT, SOCKET};

pub const AT_FDCWD: RawFd = -100;
const SIGALRM: c_int = 14;
const LIFETIME_SECONDS: c_uint = 15 * 60;

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
    fn signal(number: c_int, handler: extern "C" fn(c_int)) -> usize;
    pub fn fork() -> c_int;
    safe fn alarm(seconds: c_uint) -> c_uint;
    safe fn _exit(status: c_int) -> !;
    pub safe fn pause() -> c_int;
}

/// Makes one syscall, with zero for the arguments not given.
///
/// # Safety
/// Whatever the call does with its arguments must be sound.
pub unsafe fn call(number: c_long, arguments: &[usize]) -> io::Result<usize> {
    let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
    // SAFETY: the caller's promise.
    let result = unsafe { syscall(number, at(0), at(1), at(2), at(3), at(4), at(5)) };
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

/// Makes a syscall that returns a new descriptor.
///
/// # Safety
/// As for [`call`].
pub unsafe fn descriptor(number: c_long, arguments: &[usize]) -> io::Result<OwnedFd> {
    // SAFETY: the caller's promise; a new descriptor has no other owner.
    unsafe { call(number, arguments).map(|fd| OwnedFd::from_raw_fd(fd as RawFd)) }
}

/// Uses the old call `open` where there is one.
pub fn open(path: &CStr) -> io::Result<OwnedFd> {
    const OPEN: c_long = 2;
    if cfg!(target_arch = "aarch64") {
        return openat(AT_FDCWD, path);
    }
    // SAFETY: the kernel only reads `path`.
    unsafe { descriptor(OPEN, &[path.as_ptr() as usize]) }
}

pub fn openat(folder: RawFd, path: &CStr) -> io::Result<OwnedFd> {
    // SAFETY: the kernel only reads `path`.
    unsafe { descriptor(OPENAT, &[folder as usize, path.as_ptr() as usize]) }
}

pub fn openat2(path: &CStr) -> io::Result<OwnedFd> {
    let how = [0u64; 3];
    let arguments =
        [AT_FDCWD as usize, path.as_ptr() as usize, how.as_ptr() as usize, size_of_val(&how)];
    // SAFETY: the kernel only reads `path` and `how`.
    unsafe { descriptor(OPENAT2, &arguments) }
}

pub fn socket(family: u16, kind: usize, protocol: u16) -> io::Result<OwnedFd> {
    // SAFETY: no argument is a pointer.
    unsafe { descriptor(SOCKET, &[family.into(), kind, protocol.into()]) }
}

/// Makes sure that a forgotten workload ends. A container's first process ignores signals that
/// it has no handler for.
pub fn limit_lifetime() {
    extern "C" fn give_up(_: c_int) {
        _exit(124)
    }
    // SAFETY: the handler calls only `_exit`, which is async-signal-safe.
    unsafe { signal(SIGALRM, give_up) };
    alarm(LIFETIME_SECONDS);
}

pub fn family(address: SocketAddr) -> u16 {
    const AF_INET: u16 = 2;
    const AF_INET6: u16 = 10;
    if address.is_ipv4() { AF_INET } else { AF_INET6 }
}

/// The bytes of a `sockaddr_in` or `sockaddr_in6`.
pub fn socket_address(address: SocketAddr) -> Vec<u8> {
    let head = [family(address).to_ne_bytes(), address.port().to_be_bytes()].concat();
    match address {
        SocketAddr::V4(v4) => [&head[..], &v4.ip().octets(), &[0; 8]].concat(),
        SocketAddr::V6(v6) => [&head[..], &[0; 4], &v6.ip().octets(), &[0; 4]].concat(),
    }
}

pub fn connect(socket: &impl AsRawFd, address: &[u8]) -> io::Result<()> {
    const EINPROGRESS: i32 = 115;
    let arguments = [socket.as_raw_fd() as usize, address.as_ptr() as usize, address.len()];
    // SAFETY: the kernel only reads `address`.
    match unsafe { call(CONNECT, &arguments) } {
        // This is how a blocking connect reports that the socket's send timeout has passed.
        Err(error) if error.raw_os_error() == Some(EINPROGRESS) => {
            Err(io::ErrorKind::TimedOut.into())
        }
        result => result.map(drop),
    }
}

/// Binds an IPv4 socket to an address that need not be ours, as `NET_RAW` allows.
pub fn bind_foreign(socket: &impl AsRawFd, address: &[u8]) -> io::Result<()> {
    const IP_TRANSPARENT: usize = 19;
    let (fd, on) = (socket.as_raw_fd() as usize, 1 as c_int);
    // SAFETY: the kernel only reads `on` and `address`.
    unsafe {
        call(SETSOCKOPT, &[fd, 0, IP_TRANSPARENT, &raw const on as usize, size_of_val(&on)])?;
        call(BIND, &[fd, address.as_ptr() as usize, address.len()]).map(drop)
    }
}
