//! Gives back the memory that this process no longer needs.

/// Gives freed memory back to the kernel. Reading the kernel's BTF, or a burst of events, takes megabytes for a moment.
pub fn release_memory() {
    // SAFETY: neither call takes a pointer.
    #[cfg(target_env = "gnu")]
    unsafe {
        // Left alone, glibc raises this threshold, and then keeps the megabytes that each reload frees.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
        libc::malloc_trim(0)
    };
}

/// Unmaps this program's code, most of which only a start needs. What runs again is mapped again from the page cache.
pub fn release_code() {
    unsafe extern "C" {
        static __executable_start: u8;
        static etext: u8;
    }
    let (start, end) = (&raw const __executable_start, &raw const etext);
    let pages = (end.addr() - start.addr()) / rustix::param::page_size();
    // SAFETY: the linker puts only headers, constants and code between these symbols. Nothing writes to those, so the
    // file has the same bytes.
    let _ = unsafe {
        rustix::mm::madvise(
            start.cast_mut().cast(),
            pages * rustix::param::page_size(),
            rustix::mm::Advice::LinuxDontNeed,
        )
    };
}
