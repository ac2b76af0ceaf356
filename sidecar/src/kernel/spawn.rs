//! What a child does between fork and exec, and this process's own signals.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::thread::{self, CapabilitySet, CapabilitySets, Gid, Uid};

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

/// Has `command`'s child take these ids before it calls exec. Any user but root also loses every capability, every
/// descriptor past standard error, and the means to gain privileges through programs such as sudo.
///
/// Call it before [`enter_before_exec`]: a change of user clears the signal that kills the child with its parent.
pub fn switch_user_before_exec(command: &mut Command, uid: u32, gid: u32, groups: &[u32]) {
    let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
    let groups: Vec<Gid> = groups.iter().copied().map(Gid::from_raw).collect();
    // The child has one thread, so these calls change the whole process.
    let switch = move || {
        thread::set_thread_groups(&groups)?;
        thread::set_thread_res_gid(gid, gid, gid)?;
        thread::set_thread_res_uid(uid, uid, uid)?;
        if uid.is_root() {
            return Ok(());
        }
        // The inheritable set outlasts a change of user, and with some securebits so do the others.
        let none = CapabilitySet::empty();
        let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
        thread::set_capabilities(None, sets)?;
        thread::set_no_new_privs(true)?;
        let (first, last, flags) = (3u32, u32::MAX, libc::CLOSE_RANGE_CLOEXEC);
        // SAFETY: it takes no pointer, and only marks the descriptors, which stay open until the exec.
        match unsafe { libc::syscall(libc::SYS_close_range, first, last, flags) } {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        }
    };
    // SAFETY: the closure makes only plain syscalls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(switch) };
}

/// Keeps a terminal from stopping this process, for Ctrl-Z or for reading or writing in the background.
pub fn ignore_terminal_stops() {
    for signal in [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU] {
        // SAFETY: no handler is installed.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}
