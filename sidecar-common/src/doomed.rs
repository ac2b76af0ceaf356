//! Marks on the processes that a denial has stopped, and that die once the daemon has written their notice.
//!
//! A mark holds a process's id, and above it the time in units of about a millisecond. The id gives its place.

use crate::Shared;
use crate::bounded::at;
use crate::slot::Slot;

/// After this many nanoseconds a doomed process is killed with no notice.
const TIMEOUT: u64 = 1_000_000_000;
const TIME_SHIFT: u32 = 20;

#[inline(always)]
fn place(slot: &Slot, pid: u32) -> &Shared<u64> {
    at(&slot.doomed, pid)
}

/// Marks the process `pid`, unless its place is taken.
#[inline(always)]
pub fn mark(slot: &Slot, pid: u32, now: u64) -> bool {
    let is_marked = place(slot, pid).exchange(0, now >> TIME_SHIFT << 32 | u64::from(pid));
    if is_marked {
        slot.doomed_count.add(1);
    }
    is_marked
}

/// Whether the process `pid` is marked.
#[inline(always)]
pub fn is_marked(slot: &Slot, pid: u32) -> bool {
    pid != 0 && place(slot, pid).get() as u32 == pid
}

/// Removes the mark of the process `pid`, if it has one.
#[inline(always)]
pub fn unmark(slot: &Slot, pid: u32) {
    let mark = place(slot, pid).get();
    if mark as u32 == pid && place(slot, pid).exchange(mark, 0) {
        slot.doomed_count.add(u32::MAX);
    }
}

/// Each marked process, and whether it has waited too long for its notice.
pub fn marked(slot: &Slot, now: u64) -> impl Iterator<Item = (u32, bool)> {
    let marks = slot.doomed.iter().map(Shared::get).filter(|&mark| mark != 0);
    marks.map(move |mark| {
        let age = ((now >> TIME_SHIFT) as u32).wrapping_sub((mark >> 32) as u32) as i32;
        (mark as u32, age > (TIMEOUT >> TIME_SHIFT) as i32)
    })
}
