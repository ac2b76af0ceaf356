//! The kernel's side of containment: a sandbox's network is cut, and its offending processes are held with SIGSTOP.

use std::time::Duration;

use sidecar_common::doomed::is_marked;
use sidecar_common::slot::{Slot, mode};

use super::doomed;
use crate::kernel::rewind;
use crate::registry::Sandbox;
use crate::sandbox::Cgroup;
use sidecar_core::model::Moment;

/// How long a parent that saw a doomed child stop is given to come to its own stop, where its `wait` can be restarted.
const TIME_TO_STOP: Duration = Duration::from_millis(20);

/// Cuts a sandbox's network.
pub fn cut(sandbox: &Sandbox) {
    // A cut would stop no packet of a guest-kernel sandbox, and would hold its runtime's programs.
    if sandbox.traits().shares_kernel {
        sandbox.slot.cut.set(1);
    }
}

/// Restores a sandbox's network, continues its held processes, and resets its rules' counts.
pub fn release(sandbox: &mut Sandbox) {
    // Its workload may run from here on, so no later cut is that of its start.
    sandbox.slot.config.flags.update(|flags| flags & !mode::START_CUT);
    reset(&sandbox.slot);
    match std::mem::take(&mut sandbox.may_hold_unknown) {
        true => {
            sandbox.cgroup.iter().for_each(|it| continue_undoomed(&sandbox.slot, it, it.pids()))
        }
        false => continue_held(&sandbox.slot, sandbox.cgroup.as_ref()),
    }
}

/// Like [`release`], for a cgroup that is not watched.
pub fn release_slot(slot: &Slot, cgroup: Option<&Cgroup>) {
    reset(slot);
    doomed::end_all(slot, cgroup);
    continue_held(slot, cgroup);
}

fn reset(slot: &Slot) {
    slot.reset_counts();
    slot.over_ceiling.set(0);
    slot.cut.set(0);
}

/// Keeps the probes from denying or holding anything more in a cgroup.
pub fn disarm(slot: &Slot) {
    slot.config.flags.update(|flags| flags & !(mode::DENY | mode::HOLD));
}

/// Lets go of the parents that saw a doomed child stop, a moment after it was killed.
pub fn release_parents(sandbox: &mut Sandbox, now: Moment) {
    if sandbox.last_doom.take_if(|time| now.since(*time) >= TIME_TO_STOP).is_some() {
        forget_held(sandbox);
    }
}

/// Does what is left of earlier holds, once a second.
pub fn tidy(sandbox: &Sandbox) {
    let is_dooming = doomed::end_overdue(&sandbox.slot, sandbox.cgroup.as_ref());
    if !is_dooming && sandbox.last_doom.is_none() {
        forget_held(sandbox);
    }
}

/// Repeats the last release's SIGCONT, in case it raced with a probe stopping a process, then clears the held pids.
pub fn forget_held(Sandbox { slot, cgroup, .. }: &Sandbox) {
    let count = slot.held_count.get();
    // Signalling needs file descriptors. With none free, the pids must stay in the slot.
    if count > 0 && slot.cut.get() == 0 && cgroup.as_ref().is_none_or(Cgroup::can_signal) {
        continue_held(slot, cgroup.as_ref());
        // A doomed process's parent may have yet to see it stop.
        if slot.doomed_count.get() == 0 {
            slot.held_count.exchange(count, 0);
        }
    }
}

/// Sends SIGCONT to the processes that the probes have stopped. Their pids stay in the slot.
fn continue_held(slot: &Slot, cgroup: Option<&Cgroup>) {
    let (Some(cgroup), count) = (cgroup, slot.held_count.get() as usize) else { return };
    let listed = slot.held.get(..count).map(|held| held.iter().map(|pid| pid.get()).collect());
    continue_undoomed(slot, cgroup, listed.unwrap_or_else(|| cgroup.pids()));
}

fn continue_undoomed(slot: &Slot, cgroup: &Cgroup, mut pids: Vec<u32>) {
    pids.retain(|&pid| !is_marked(slot, pid));
    cgroup.continue_each(pids, &rewind::held_waits(slot));
}
