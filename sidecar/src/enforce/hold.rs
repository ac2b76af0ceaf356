//! The kernel's side of containment: a sandbox's network is cut, and its offending processes are held with SIGSTOP.

use sidecar_common::slot::{MAX_HELD, Slot, mode};

use crate::registry::Sandbox;
use crate::sandbox::Cgroup;

/// Cuts a sandbox's network.
pub fn cut(sandbox: &Sandbox) {
    // A cut would stop no packet of a guest-kernel sandbox, and would hold its runtime's programs.
    if sandbox.traits().shares_kernel {
        sandbox.slot.cut.set(1);
    }
}

/// Restores a sandbox's network, continues its held processes, and resets its rules' counts.
pub fn release(sandbox: &mut Sandbox) {
    reset(&sandbox.slot);
    match std::mem::take(&mut sandbox.may_hold_unknown) {
        true => sandbox.cgroup.iter().for_each(Cgroup::continue_all),
        false => continue_held(&sandbox.slot, sandbox.cgroup.as_ref()),
    }
}

/// Like [`release`], for a cgroup that is not watched.
pub fn release_slot(slot: &Slot, cgroup: Option<&Cgroup>) {
    reset(slot);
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

/// Repeats the last release's SIGCONT, in case it raced with a probe stopping a process, then clears the held pids.
pub fn forget_held(Sandbox { slot, cgroup, .. }: &Sandbox) {
    let count = slot.held_count.get();
    // Signalling needs file descriptors. With none free, the pids must stay in the slot.
    if count > 0 && slot.cut.get() == 0 && cgroup.as_ref().is_none_or(Cgroup::can_signal) {
        continue_held(slot, cgroup.as_ref());
        slot.held_count.exchange(count, 0);
    }
}

/// Sends SIGCONT to the processes that the probes have stopped. Their pids stay in the slot.
fn continue_held(slot: &Slot, cgroup: Option<&Cgroup>) {
    let (Some(cgroup), count) = (cgroup, slot.held_count.get() as usize) else { return };
    if count > MAX_HELD {
        cgroup.continue_all();
    } else {
        cgroup.continue_each(slot.held[..count].iter().map(|pid| pid.get()).collect());
    }
}
