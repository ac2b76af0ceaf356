//! Kills the processes that the probes have stopped for a denial, after their notice.

use sidecar_common::doomed;
use sidecar_common::slot::Slot;

use crate::kernel::{self, Set};
use crate::registry::Sandbox;
use crate::sandbox::{Cgroup, Hierarchy, Signal};

/// Writes `notice` to the process `pid` and kills it, if it still waits for that.
pub fn end(sandbox: &mut Sandbox, pid: u32, notice: Option<&str>) {
    let Some(cgroup) = sandbox.cgroup.as_ref().filter(|_| doomed::is_marked(&sandbox.slot, pid))
    else {
        return;
    };
    if let Some(notice) = notice {
        cgroup.notify(&[pid], notice);
    }
    kill(&sandbox.slot, cgroup, pid);
    sandbox.last_doom = Some(kernel::now());
}

/// Kills a sandbox's doomed processes, with no notice.
pub fn end_all(slot: &Slot, cgroup: Option<&Cgroup>) {
    let Some(cgroup) = cgroup else { return };
    doomed::marked(slot, kernel::now().0).for_each(|(pid, _)| kill(slot, cgroup, pid));
}

/// Kills those whose hit has not come in time, and says whether others still wait.
pub fn end_overdue(slot: &Slot, cgroup: Option<&Cgroup>) -> bool {
    let Some(cgroup) = cgroup.filter(|_| slot.doomed_count.get() != 0) else { return false };
    let (overdue, waiting): (Vec<_>, Vec<_>) =
        doomed::marked(slot, kernel::now().0).partition(|&(_, is_overdue)| is_overdue);
    overdue.into_iter().for_each(|(pid, _)| kill(slot, cgroup, pid));
    !waiting.is_empty()
}

/// Kills those that a crashed daemon left to the probes in `set`, which are about to be unloaded.
pub fn end_abandoned(set: &Set, hierarchy: &Hierarchy) {
    for (id, slot) in set.slots_with_doomed() {
        end_all(&slot, hierarchy.with_ids(|it| it == id).first());
    }
}

fn kill(slot: &Slot, cgroup: &Cgroup, pid: u32) {
    // The probes remove a mark as its process exits, unless that has left the cgroup.
    if matches!(cgroup.signal(pid, Signal::KILL), Ok(false)) && cgroup.can_signal() {
        doomed::unmark(slot, pid);
    }
}
