//! Finds the real file of a script that was started through a symlink.
//!
//! By the time of `sched_process_exec` the kernel has let go of that file. Its interpreter opens it next, by the
//! name that it was given, or by one that `readlink` has led it to.

use sidecar_common::bounded::{at, repeat};
use sidecar_common::header;
use sidecar_common::policy::FileOp;
use sidecar_common::slot::{MAX_SCRIPTS, Script, Slot};

use crate::checks::files::{self, also};
use crate::kernel;
use crate::path::PATH_MAX;
use crate::probe::Probe;

/// Forgets the pending script of the current process, which has exited.
#[inline(never)]
pub fn forget(slot: &Slot) {
    repeat(MAX_SCRIPTS as u32, move |number| {
        if at(&slot.scripts, number).pid.exchange(kernel::current_pid(), 0) {
            slot.script_count.add(u32::MAX);
        }
        true
    });
}

/// Notes that the current process is about to open the script whose unresolved path is the context's text.
#[inline(never)]
pub fn expect_script(probe: &Probe) {
    let (context, slot) = (probe.context(), probe.matcher.slot);
    probe.matcher.hash_path();
    // If no entry is free, the oldest is replaced.
    repeat(MAX_SCRIPTS as u32, move |turn| {
        let script = at(&slot.scripts, slot.next_script.add(1));
        if script.pid.exchange(0, kernel::current_pid()) {
            slot.script_count.add(1);
        } else if turn + 1 == MAX_SCRIPTS as u32 {
            script.pid.set(kernel::current_pid());
        } else {
            return true;
        }
        script.names.iter().for_each(|name| name.set(context.name_hash.get() as u32));
        script.started_as.set(context.hash.get() as u32);
        false
    });
}

/// The script that the current process is to open, if the user's string at `path` ends in one of its names.
#[inline(always)]
fn script_called(probe: &Probe, path: u64) -> Option<&Script> {
    let script = at(&probe.matcher.slot.scripts, find_script(probe));
    if script.pid.get() != kernel::current_pid() {
        return None;
    }
    let name = probe.scratch.walk.hash_last_name(path, PATH_MAX);
    (script.names[0].get() == name || script.names[1].get() == name).then_some(script)
}

/// The index of the current process's script, or an arbitrary index if it has none.
#[inline(never)]
fn find_script(probe: &Probe) -> u32 {
    let (slot, found) = (probe.matcher.slot, &probe.scratch.found);
    repeat(MAX_SCRIPTS as u32, move |number| {
        found.set(number.into());
        at(&slot.scripts, number).pid.get() != kernel::current_pid()
    });
    found.get() as u32
}

/// Follows a `readlink` of `path`, which has put `length` bytes at `target`.
#[inline(always)]
pub fn follow_script_link(probe: &Probe, path: u64, target: u64, length: u32) {
    if let Some(script) = script_called(probe, path) {
        script.names[1].set(probe.scratch.walk.hash_last_name(target, length.wrapping_add(1)));
    }
}

/// Evaluates the context's file as a program, if opening `path` was an interpreter opening its script.
#[inline(always)]
pub fn evaluate_script(probe: &Probe, path: u64) {
    let Some(script) = script_called(probe, path) else { return };
    probe.matcher.hash_path();
    let is_evaluated = script.started_as.get() == probe.context().hash.get() as u32;
    if script.pid.exchange(kernel::current_pid(), 0) {
        probe.matcher.slot.script_count.add(u32::MAX);
    }
    if !is_evaluated {
        // This is a separate event from the open, so it gets its own timestamp.
        header!(probe.context(), time).set(0);
        files::check_file(probe, FileOp::RunAs, files::program_rules(probe), also::REPORT);
    }
}
