//! Stops processes until the daemon lets them go on.

use sidecar_common::bounded::{at, repeat};
use sidecar_common::slot::{MAX_HELD, Slot};

use crate::kernel::{self, follow};

/// Holds the current process.
#[inline(always)]
pub fn hold(slot: &Slot) {
    hold_in_wait(slot, 0);
}

/// The same, with an entry for [`Slot::held_waits`].
#[inline(never)]
fn hold_in_wait(slot: &Slot, wait: u64) {
    // Record the pid first, so that the daemon can find every stopped process.
    let (place, task) = (slot.held_count.add(1), kernel::current_task());
    at(&slot.held, place).set(kernel::current_pid());
    at(&slot.held_waits, place).set(wait);
    let is_traced = follow!(task, task_traced as u32) != 0;
    let parent = if is_traced { 0 } else { follow!(task, task_parent, task_tgid as u32) };
    at(&slot.held_parents, place).set(parent);
    kernel::stop();
}

/// Holds the current process if one of its children is held. Called when its `wait` has reported a stop.
///
/// A shell with job control would abandon the command. The daemon restarts the `wait` when it releases both.
#[inline(always)]
pub fn hold_parent(slot: &Slot, first_argument: u32) {
    repeat(slot.held_count.get().min(MAX_HELD as u32), move |place| {
        let is_its_child = at(&slot.held_parents, place).exchange(kernel::current_pid(), 0);
        if is_its_child {
            let thread = aya_ebpf::helpers::bpf_get_current_pid_tgid() << 32;
            hold_in_wait(slot, thread | u64::from(first_argument));
        }
        !is_its_child
    });
}
