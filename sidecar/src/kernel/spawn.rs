//! The two things that the daemon needs of libc itself.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Has `command`'s child move itself into cgroups before it calls exec, so that it is watched from its first instruction.
///
/// `entries` are their `cgroup.procs` files. The child is killed if this thread ends first.
pub fn enter_before_exec(command: &mut Command, entries: Vec<File>) {
    let enter = move || {
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        entries.iter().try_for_each(|entry| Ok(rustix::io::write(entry, b"0").map(drop)?))
    };
    // SAFETY: the closure makes only plain syscalls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(enter) };
}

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
