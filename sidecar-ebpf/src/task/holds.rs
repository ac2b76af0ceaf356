//! Stops processes until the daemon lets them go on.

use sidecar_common::bounded::{at, repeat};
use sidecar_common::slot::{MAX_HELD, Slot};

use crate::kernel::{self, follow};

/// Holds the current process.
#[inline(never)]
pub fn hold(slot: &Slot) {
    // The note comes first, so that no process is ever stopped without the daemon's being able to know.
    let (place, task) = (slot.held_count.add(1), kernel::current_task());
    at(&slot.held, place).set(kernel::current_pid());
    let is_traced = follow!(task, task_traced as u32) != 0;
    let parent = if is_traced { 0 } else { follow!(task, task_parent, task_tgid as u32) };
    at(&slot.held_parents, place).set(parent);
    kernel::stop();
}

/// Holds the current process, which has just learned that a child has stopped, if one of its children is held.
///
/// A shell with job control would give the command up. The daemon has it wait again when it lets both go on.
#[inline(always)]
pub fn hold_parent(slot: &Slot) {
    repeat(slot.held_count.get().min(MAX_HELD as u32), move |place| {
        let is_its_child = at(&slot.held_parents, place).exchange(kernel::current_pid(), 0);
        if is_its_child {
            hold(slot);
        }
        !is_its_child
    });
}
