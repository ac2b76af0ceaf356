//! Reports what the daemon puts commands together from: forks, exits, changes to files, and standard input.

use aya_ebpf::bindings::BPF_NOEXIST;
use bytemuck::Zeroable;
use sidecar_common::bounded::{at, repeat};
use sidecar_common::event::{MAX_PATH_BYTES, flag, kind};
use sidecar_common::net::Address;
use sidecar_common::policy::FileOp;
use sidecar_common::slot::Slot;
use sidecar_common::{hash_step, header};

use crate::abi::{S_IFMT, S_IFREG};
use crate::kernel::{self, Pointer, follow};
use crate::maps::{CONTROL, Find, PROCESSES, ProcessState};
use crate::probe::{Probe, with_probe};

/// The events for one process's files in a second. Further changes are counted, and told at its exit.
const FILES_A_SECOND: u16 = 256;
/// How much of a process's standard input is hashed. Of the rest, the length counts.
const HASHED_INPUT: u64 = MAX_PATH_BYTES as u64 - 1;
/// The bits above these are the kernel's flags.
const NANOSECONDS: u32 = (1 << 30) - 1;

/// The current process's state, which is made if need be.
#[inline(always)]
fn own_state() -> Option<&'static ProcessState> {
    PROCESSES.find(&kernel::current_pid()).or_else(|| {
        add_state();
        PROCESSES.find(&kernel::current_pid())
    })
}

#[inline(never)]
fn add_state() {
    let _ = PROCESSES.insert(kernel::current_pid(), ProcessState::zeroed(), BPF_NOEXIST.into());
}

#[inline(always)]
fn take_input_flag(state: &ProcessState) -> u16 {
    let has_input = state.has_input.get() as u16;
    state.has_input.set(0);
    has_input.wrapping_mul(flag::AFTER_INPUT)
}

/// The daemon's last heartbeat, which is near enough for a rate limit, and cheaper than the clock.
#[inline(always)]
fn about_now() -> u64 {
    CONTROL.find(&0).map_or(0, |control| control.last_beat.get())
}

/// Reports that the current process has made the process `child`.
#[inline(always)]
pub fn forked(slot: &'static Slot, child: u32) {
    with_probe(slot, kind::FORK, |probe| {
        header!(probe.context(), pid).set(child);
        header!(probe.context(), ppid).set(kernel::current_pid());
        if let Some(state) = PROCESSES.find(&kernel::current_pid()) {
            probe.flag(take_input_flag(state));
        }
        probe.report(false);
    });
}

/// Reports the end of the current process.
#[inline(always)]
pub fn exited(slot: &'static Slot) {
    with_probe(slot, kind::EXIT, |probe| {
        let (context, pid) = (probe.context(), kernel::current_pid());
        header!(context, pid).set(pid);
        header!(context, number).set(follow!(kernel::current_task(), task_exit_code as u32) as u16);
        if let Some(state) = PROCESSES.find(&pid) {
            let count = |place: usize| u64::from(state.unlisted[place].get());
            header!(context, address).set(Address(count(0) | count(1) << 32, count(2)));
            header!(context, cookie)
                .set(state.input_hash.get().wrapping_add(state.input_bytes.get()));
            let _ = PROCESSES.remove(pid);
        }
        probe.report(false);
    });
}

/// Tells the event of an exec what its standard input and output are.
#[inline(always)]
pub fn add_streams(probe: &Probe) {
    let id = |descriptor| follow!(kernel::open_file(descriptor), file_inode, inode_number as u32);
    header!(probe.context(), slot).set(id(0) & 0xffff | id(1) << 16);
}

/// Notes that the current process has read `length` bytes from its standard input into `buffer`, or 0 if it has none.
///
/// Two runs of `python -` differ only in this.
#[inline(never)]
pub fn read_input(probe: &Probe, buffer: u64, length: u64) {
    let Some(state) = own_state() else { return };
    state.has_input.set(1);
    let room = HASHED_INPUT.saturating_sub(state.input_bytes.add(length));
    let (data, wanted) = (&probe.context().data, length.min(room) as u32);
    if wanted == 0 {
        return;
    }
    if buffer == 0 || !kernel::copy::<MAX_PATH_BYTES, _, _>(data, 0, wanted, Pointer::User(buffer))
    {
        // What was not seen must not pass for the same as before.
        return state.input_hash.set(kernel::now());
    }
    repeat(wanted, move |position| {
        state.input_hash.update(|hash| hash_step(hash, data.at(position).get()));
        true
    });
}

/// Reports the context's operation, if it changed a file. `is_open` is whether it was an open.
#[inline(never)]
pub fn report_change(probe: &Probe, is_open: bool) {
    let context = probe.context();
    let op = header!(context, detail).get();
    let is_write = op == FileOp::Write as u8 || op == FileOp::Update as u8;
    let is_gone = op == FileOp::Delete as u8 || op == FileOp::RenameFrom as u8;
    let dentry = header!(context, cookie).get();
    if is_write && is_open && follow!(dentry, dentry_inode, inode_mode as u16) & S_IFMT != S_IFREG {
        return;
    }
    let Some(state) = own_state() else { return };
    let now = about_now();
    if is_write && is_open && state.last_written.get() == dentry ^ now {
        return;
    }
    state.last_written.set(if is_open { dentry ^ now } else { 0 });
    if !state.allowance.take(now, FILES_A_SECOND)
        || !send(probe, kind::CHANGE, take_input_flag(state))
    {
        at(&state.unlisted, u32::from(is_write) | u32::from(is_gone) << 1).add(1);
    }
}

/// Reports the file that the current process has opened for reading, if it has changed since the daemon's mark.
///
/// This is how an edit from outside the sandbox shows.
#[inline(never)]
pub fn report_if_changed(probe: &Probe) {
    let cookie = header!(probe.context(), cookie);
    let dentry = cookie.get();
    let inode = follow!(dentry, dentry_inode as u64);
    let seconds = follow!(inode, inode_changed as u64);
    if seconds >= probe.matcher.slot.config.changed_since.get()
        && follow!(inode, inode_mode as u16) & S_IFMT == S_IFREG
        && own_state().is_some_and(|state| state.allowance.take(about_now(), FILES_A_SECOND))
    {
        let rest = follow!(inode, inode_changed_nanoseconds as u32) & NANOSECONDS;
        cookie.set(seconds.wrapping_mul(1_000_000_000).wrapping_add(rest.into()));
        send(probe, kind::READ_CHANGED, 0);
        cookie.set(dentry);
    }
}

/// Sends the context's path as an event of another kind, and says whether there was room.
#[inline(never)]
fn send(probe: &Probe, kind: u8, flags: u16) -> bool {
    let context = probe.context();
    probe.stamp();
    probe.flag(flags);
    header!(context, kind).set(kind);
    header!(context, pid).set(kernel::current_pid());
    header!(context, program).set(0);
    header!(context, arguments).set(0);
    let is_sent = probe.offer(false);
    header!(context, kind).set(kind::FILE);
    header!(context, flags).update(|flags| flags & !flag::AFTER_INPUT);
    is_sent
}
