//! Kills the processes that the probes have stopped for a denial, after their notice.

use rustix::process::{Pid, kill_process};
use sidecar_common::doomed;
use sidecar_common::slot::Slot;

use crate::kernel::{self, Set};
use crate::registry::Sandbox;
use crate::sandbox::{Cgroup, Hierarchy, Signal};

/// Writes `notice` to the process `pid` and kills it, if it still waits for that.
pub fn end(sandbox: &mut Sandbox, pid: u32, notice: Option<&str>) {
    if !doomed::is_marked(&sandbox.slot, pid) {
        return;
    }
    if let Some((cgroup, notice)) = sandbox.cgroup.as_ref().zip(notice) {
        cgroup.notify(&[pid], notice);
    }
    kill(&sandbox.slot, sandbox.cgroup.as_ref(), pid);
    sandbox.last_doom = Some(kernel::now());
}

/// Kills a sandbox's doomed processes, with no notice.
pub fn end_all(slot: &Slot, cgroup: Option<&Cgroup>) {
    doomed::marked(slot, kernel::now().0).for_each(|(pid, _)| kill(slot, cgroup, pid));
}

/// Kills those whose hit has not come in time, and says whether others still wait.
pub fn end_overdue(slot: &Slot, cgroup: Option<&Cgroup>) -> bool {
    if slot.doomed_count.get() == 0 {
        return false;
    }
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

fn kill(slot: &Slot, cgroup: Option<&Cgroup>, pid: u32) {
    match cgroup.map(|cgroup| (cgroup.signal(pid, Signal::KILL), cgroup)) {
        Some((Ok(true), _)) => {}
        // The probes remove a mark as its process exits, unless that has left the cgroup.
        Some((Ok(false), cgroup)) if cgroup.can_signal() => doomed::unmark(slot, pid),
        // No descriptor is free to check the id with. A mark that is under a second old vouches for it.
        _ => {
            let is_fresh = doomed::marked(slot, kernel::now().0).any(|mark| mark == (pid, false));
            if let Some(process) = Pid::from_raw(pid as i32).filter(|_| is_fresh) {
                let _ = kill_process(process, Signal::KILL);
            }
        }
    }
}
