//! Single operations through io_uring, each on a ring of its own.

use std::ffi::{CStr, c_long};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use crate::numbers::MMAP;
use crate::sys;

const IO_URING_SETUP: c_long = 425;
const IO_URING_ENTER: c_long = 426;
const OP_CONNECT: u8 = 16;
const OP_OPENAT: u8 = 18;
const ENTER_GETEVENTS: usize = 1;
const OFFSET_RINGS: usize = 0;
const OFFSET_ENTRIES: usize = 0x1000_0000;

// Indices into `io_uring_params`, read as 32-bit words.
const SUBMISSION_TAIL: usize = 11;
const COMPLETIONS: usize = 25;

/// `io_uring_sqe`.
#[repr(C)]
#[derive(Default)]
struct Entry {
    opcode: u8,
    flags_and_priority: [u8; 3],
    fd: RawFd,
    offset: u64,
    address: u64,
    rest: [u64; 5],
}

pub fn open(path: &CStr) -> io::Result<OwnedFd> {
    let address = path.as_ptr() as u64;
    let fd = submit(Entry { opcode: OP_OPENAT, fd: sys::AT_FDCWD, address, ..Entry::default() })?;
    // SAFETY: a new descriptor has no other owner.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

pub fn connect(socket: &impl AsRawFd, peer: &[u8]) -> io::Result<()> {
    let (fd, address, offset) = (socket.as_raw_fd(), peer.as_ptr() as u64, peer.len() as u64);
    submit(Entry { opcode: OP_CONNECT, fd, address, offset, ..Entry::default() }).map(drop)
}

fn submit(entry: Entry) -> io::Result<i32> {
    const READ_WRITE: usize = 3;
    const SHARED: usize = 1;
    let mut parameters = [0u32; 30];
    // SAFETY: `parameters` has the size of `io_uring_params`. Both rings of one entry fit in the
    // page mapped, at the offsets that the kernel gave, and it touches them only during the enter
    // call. The submission array starts zeroed, which names our one entry. Both operations only
    // read the memory that `entry` points to.
    let result = unsafe {
        let ring = sys::descriptor(IO_URING_SETUP, &[1, parameters.as_mut_ptr() as usize])?;
        let fd = ring.as_raw_fd() as usize;
        let map = |offset| sys::call(MMAP, &[0, 4096, READ_WRITE, SHARED, fd, offset]);
        let rings = map(OFFSET_RINGS)?;
        (map(OFFSET_ENTRIES)? as *mut Entry).write_volatile(entry);
        ((rings + parameters[SUBMISSION_TAIL] as usize) as *mut u32).write_volatile(1);
        sys::call(IO_URING_ENTER, &[fd, 1, 1, ENTER_GETEVENTS])?;
        ((rings + parameters[COMPLETIONS] as usize + 8) as *const i32).read_volatile()
    };
    if result < 0 { Err(io::Error::from_raw_os_error(-result)) } else { Ok(result) }
}
