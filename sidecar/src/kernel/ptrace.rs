//! Looks into another process's thread, through `/proc` and `ptrace`.

use std::ffi::{c_int, c_uint, c_void};
use std::fs::{self, File};
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::fs::FileExt;
use std::ptr::null_mut;

/// The number that `/proc` gives for a thread that is in no syscall.
pub const NO_CALL: i64 = -1;

/// The syscall that a thread is in, with its second and third arguments. `None` while it runs.
pub fn call_of(thread: u32) -> Option<(i64, [u64; 2])> {
    let line = fs::read_to_string(format!("/proc/{thread}/syscall")).ok()?;
    let words: Vec<&str> = line.split_whitespace().collect();
    let value = |at: usize| u64::from_str_radix(words.get(at)?.strip_prefix("0x")?, 16).ok();
    match words.first()?.parse().ok()? {
        NO_CALL => Some((NO_CALL, [0; 2])),
        number => Some((number, [value(2)?, value(3)?])),
    }
}

/// Four bytes of the thread's memory.
pub fn word_at(thread: u32, address: u64) -> Option<u32> {
    let mut word = [0; 4];
    File::open(format!("/proc/{thread}/mem")).ok()?.read_exact_at(&mut word, address).ok()?;
    Some(u32::from_ne_bytes(word))
}

/// A thread that the current one traces, and has stopped.
pub struct Tracee(u32);

impl Tracee {
    /// Stops `thread` for as long as `work` takes. Blocks for as long as the thread is frozen.
    pub fn with(thread: u32, work: impl FnOnce(&Self) -> io::Result<()>) -> io::Result<()> {
        let tracee = Self(thread);
        tracee.order(libc::PTRACE_SEIZE)?;
        let outcome = tracee.stop().and_then(|()| work(&tracee));
        tracee.order(libc::PTRACE_DETACH).and(outcome)
    }

    pub fn id(&self) -> u32 {
        self.0
    }

    fn stop(&self) -> io::Result<()> {
        self.order(libc::PTRACE_INTERRUPT)?;
        // SAFETY: the status pointer may be null.
        match unsafe { libc::waitpid(self.0.cast_signed(), null_mut(), libc::__WALL) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    /// Reads one set of registers. Those that a 32-bit thread lacks read as zero.
    ///
    /// # Safety
    /// Any bits must be valid for `T`.
    pub unsafe fn registers<T>(&self, set: c_int) -> io::Result<T> {
        let mut value = MaybeUninit::<T>::zeroed();
        let mut place =
            libc::iovec { iov_base: value.as_mut_ptr().cast(), iov_len: size_of::<T>() };
        // SAFETY: the kernel writes only inside `place`, and the caller vouches for what it writes.
        unsafe {
            self.request(libc::PTRACE_GETREGSET, set, (&raw mut place).cast())?;
            Ok(value.assume_init())
        }
    }

    /// Writes one set of registers.
    pub fn set_registers<T>(&self, set: c_int, value: &T) -> io::Result<()> {
        let start = std::ptr::from_ref(value).cast_mut().cast();
        let mut place = libc::iovec { iov_base: start, iov_len: size_of::<T>() };
        // SAFETY: the kernel only reads `value`, and updates the length in `place`.
        unsafe { self.request(libc::PTRACE_SETREGSET, set, (&raw mut place).cast()) }
    }

    fn order(&self, request: c_uint) -> io::Result<()> {
        // SAFETY: no memory is named.
        unsafe { self.request(request, 0, null_mut()) }
    }

    /// # Safety
    /// `data` must be what `request` takes.
    unsafe fn request(&self, request: c_uint, set: c_int, data: *mut c_void) -> io::Result<()> {
        let (request, thread) = (request as usize, self.id() as usize);
        // SAFETY: the caller's promise.
        match unsafe { libc::syscall(libc::SYS_ptrace, request, thread, set as usize, data) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}
