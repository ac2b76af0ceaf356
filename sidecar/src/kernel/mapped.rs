//! One value of an array map, mapped into this process.

use std::ops::Deref;
use std::os::fd::AsFd;
use std::ptr::NonNull;

use bytemuck::Zeroable;
use rustix::mm::{self, MapFlags, ProtFlags};

/// A view of a value that the probes use too. Only the values in use are mapped, since each counts as resident memory.
pub struct Mapped<T> {
    value: NonNull<T>,
    pages: Pages,
}

/// The whole pages that hold one value of a map. Where pages are larger than 4 KiB, they hold parts of others too.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Pages {
    /// Where they start in the map.
    offset: usize,
    /// How many of their bytes lie before the value.
    lead: usize,
    length: usize,
}

impl Pages {
    fn around(index: u32, size: usize, page_size: usize) -> Self {
        let start = index as usize * size;
        let lead = start % page_size;
        Self { offset: start - lead, lead, length: (lead + size).next_multiple_of(page_size) }
    }
}

impl<T: Zeroable> Mapped<T> {
    /// Maps the value at `index`. Any bits must be valid for `T`, and what the probes write must lie in `Shared` cells.
    pub(super) fn new(map: impl AsFd, index: u32) -> rustix::io::Result<Self> {
        // The kernel spaces values by multiples of 8 bytes, and no page is smaller than 4 KiB.
        const { assert!(size_of::<T>().is_multiple_of(8) && align_of::<T>() <= 4096) };
        let pages = Pages::around(index, size_of::<T>(), rustix::param::page_size());
        let (access, offset) = (ProtFlags::READ | ProtFlags::WRITE, pages.offset as u64);
        // SAFETY: the kernel chooses the address, so no other memory is replaced.
        let start = unsafe {
            mm::mmap(std::ptr::null_mut(), pages.length, access, MapFlags::SHARED, map, offset)
        }?;
        let value = NonNull::new(start.wrapping_byte_add(pages.lead).cast());
        Ok(Self { value: value.ok_or(rustix::io::Errno::NOMEM)?, pages })
    }

    /// Overwrites the value's start with `bytes`, and the rest with zeros. No probe may be using it.
    pub(super) fn overwrite(self, bytes: &[u8]) {
        // SAFETY: the mapping is this long, and owning `self` rules out any reference into it.
        let value = unsafe {
            std::slice::from_raw_parts_mut(self.value.as_ptr().cast::<u8>(), size_of::<T>())
        };
        let (start, rest) = value.split_at_mut(bytes.len());
        start.copy_from_slice(bytes);
        rest.fill(0);
    }
}

impl<T> Deref for Mapped<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the value is aligned, stays mapped as long as `self` lives, and is a valid `T` as `new` demands.
        unsafe { self.value.as_ref() }
    }
}

impl<T> Drop for Mapped<T> {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and no reference into it outlives `self`.
        let _ = unsafe {
            mm::munmap(self.value.as_ptr().byte_sub(self.pages.lead).cast(), self.pages.length)
        };
    }
}

#[cfg(test)]
mod tests {
    use sidecar_common::slot::Slot;

    use super::*;

    #[test]
    fn a_value_lies_in_whole_pages_of_any_size_and_none_is_past_the_maps_end() {
        let size = size_of::<Slot>();
        for page in [4 << 10, 16 << 10, 64 << 10] {
            for index in 0..100 {
                let Pages { offset, lead, length } = Pages::around(index, size, page);
                assert!(offset.is_multiple_of(page) && lead < page);
                assert_eq!(offset + lead, index as usize * size);
                assert_eq!(offset + length, ((index as usize + 1) * size).next_multiple_of(page));
            }
        }
        let pages = Pages { offset: 0, lead: 60 << 10, length: 128 << 10 };
        assert_eq!(Pages::around(3, 20 << 10, 64 << 10), pages);
    }
}
