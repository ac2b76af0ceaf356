//! Writes to a pipe without waiting, whatever the flags of its open file.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::null_mut;

/// Moves up to `length` bytes from one pipe to another. Fails if that is full, or has no reader: Rust ignores SIGPIPE.
pub fn splice_now(from: BorrowedFd<'_>, to: BorrowedFd<'_>, length: usize) -> io::Result<usize> {
    let (from, to, flags) = (from.as_raw_fd(), to.as_raw_fd(), libc::SPLICE_F_NONBLOCK);
    // SAFETY: the offsets are the only pointers, and must be null for pipes.
    let moved = unsafe { libc::splice(from, null_mut(), to, null_mut(), length, flags) };
    usize::try_from(moved).map_err(|_| io::Error::last_os_error())
}
