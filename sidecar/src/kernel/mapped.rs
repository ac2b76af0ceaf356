//! One value of an array map, mapped into this process.

use std::ops::Deref;
use std::os::fd::AsFd;
use std::ptr::NonNull;

use bytemuck::Zeroable;
use rustix::mm::{self, MapFlags, ProtFlags};

/// A view of a value that the probes use too. Only the values in use are mapped, since each counts as resident memory.
pub struct Mapped<T>(NonNull<T>);

impl<T: Zeroable> Mapped<T> {
    /// Maps the value at `index`. Any bits must be valid for `T`, and what the probes write must lie in `Shared` cells.
    pub(super) fn new(map: impl AsFd, index: u32) -> rustix::io::Result<Self> {
        const { assert!(size_of::<T>().is_multiple_of(4096)) };
        let (size, access) = (size_of::<T>(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel chooses the address, so no other memory is replaced.
        let address = unsafe {
            mm::mmap(
                std::ptr::null_mut(),
                size,
                access,
                MapFlags::SHARED,
                map,
                u64::from(index) * size as u64,
            )
        }?;
        NonNull::new(address.cast()).map(Self).ok_or(rustix::io::Errno::NOMEM)
    }

    /// Overwrites the value's start with `bytes`, and the rest with zeros. No probe may be using it.
    pub(super) fn overwrite(self, bytes: &[u8]) {
        // SAFETY: the mapping is this long, and owning `self` rules out any reference into it.
        let value =
            unsafe { std::slice::from_raw_parts_mut(self.0.as_ptr().cast::<u8>(), size_of::<T>()) };
        let (start, rest) = value.split_at_mut(bytes.len());
        start.copy_from_slice(bytes);
        rest.fill(0);
    }
}

impl<T> Deref for Mapped<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mapping is aligned to a page, lives as long as `self`, and holds a valid `T` as `new` demands.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Drop for Mapped<T> {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and no reference into it outlives `self`.
        let _ = unsafe { mm::munmap(self.0.as_ptr().cast(), size_of::<T>()) };
    }
}
