//! The probes' global state, shared by all sandboxes.

use bytemuck::Zeroable;

use crate::Shared;
use crate::bounded::at;
use crate::slot::Slot;

const HINTS: usize = 16384;
/// What each sandbox adds to its hint, besides its slot's number.
const ONE: u32 = 1 << 16;

/// The probes' shared state, which the daemon maps.
#[derive(Zeroable)]
#[repr(C, align(4096))]
pub struct Control {
    /// Up to eight depths in the cgroup tree at which there are sandboxes, one in each byte, ended by 0.
    pub levels: Shared<u64>,
    /// How many sandboxes lie at other depths. While there is one, the probes try every depth.
    pub unlisted: Shared<u32>,
    /// Twice the active programs' epoch, plus 1 if their LSM hooks evaluate file operations.
    ///
    /// A new daemon attaches its programs beside the old ones, and takes over by writing this field.
    pub active_epoch: Shared<u32>,
    /// The last epoch that was handed out.
    pub epochs: Shared<u32>,
    /// The newest epoch whose LSM programs have been seen to run.
    pub lsm_ran: Shared<u32>,
    /// Which of the two sets of policies is in use.
    pub generation: Shared<u32>,
    /// The daemon's process, whose canary calls the probes answer.
    pub daemon: Shared<u32>,
    /// 1 while the daemon has too few descriptors to write a notice.
    pub lacks_descriptors: Shared<u32>,
    /// 1 while the probes stay loaded only for contained sandboxes, and enrol no others.
    pub resting: Shared<u32>,
    /// The time of the daemon's last heartbeat.
    pub last_beat: Shared<u64>,
    /// The kernel's address for the thread that makes the canary calls, which is also the one that reads hits.
    pub daemon_task: Shared<u64>,
    /// Events that were not evaluated because no scratch buffer was free.
    pub missed: Shared<u64>,
    /// Cgroup creation and removal events that were lost to a full ring.
    pub lost_changes: Shared<u64>,
    /// By [`Table`](crate::share::Table): the number of keys in all sandboxes' queues.
    pub queued: [Shared<u32>; 4],
    /// By depth: how many sandboxes need that depth to stay in `levels`.
    listed: [Shared<u32>; 256],
    /// By the low bits of a cgroup id: the sum of `ONE` + slot over matching sandboxes. Saves most hash lookups.
    hints: [Shared<u32>; HINTS],
}

/// What the low bits of a cgroup's id say about the cgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    /// The cgroup is not a sandbox.
    Unmonitored,
    /// If the cgroup is a sandbox, this is its slot.
    Only(u32),
    /// Several sandboxes share these bits, so a hash lookup is needed.
    Several,
}

impl Control {
    /// What is known of `cgroup` without a lookup.
    #[inline(always)]
    pub fn hint(&self, cgroup: u64) -> Hint {
        match at(&self.hints, cgroup as u32).get() {
            0 => Hint::Unmonitored,
            sum if sum < 2 * ONE => Hint::Only(sum % ONE),
            _ => Hint::Several,
        }
    }

    /// Notes that `cgroup` is about to be enrolled in `slot`.
    #[inline(always)]
    pub fn add_hint(&self, cgroup: u64, slot: u32) {
        at(&self.hints, cgroup as u32).add(ONE + slot);
    }

    /// Undoes [`Self::add_hint`].
    pub fn remove_hint(&self, cgroup: u64, slot: u32) {
        at(&self.hints, cgroup as u32).add((ONE + slot).wrapping_neg());
    }

    /// Has the probes look for the sandbox in `slot` at depth `level`.
    #[inline(always)]
    pub fn add_depth(&self, slot: &Slot, level: u32) {
        slot.level.set(level);
        // Count first, so that a concurrent `remove_depth` sees this sandbox.
        at(&self.listed, level).add(1);
        if !u8::try_from(level).is_ok_and(|level| self.add_level(level)) {
            at(&self.listed, level).add(u32::MAX);
            self.unlisted.add(1);
            slot.is_unlisted.set(1);
        }
    }

    /// Undoes [`Self::add_depth`]. A depth with no sandbox left is removed from the list.
    pub fn remove_depth(&self, slot: &Slot) {
        let (level, listed) = (slot.level.get(), at(&self.listed, slot.level.get()));
        if slot.is_unlisted.get() != 0 {
            self.unlisted.add(u32::MAX);
            return;
        }
        if listed.add(u32::MAX) != 1 {
            return;
        }
        // A probe may be enrolling a sandbox at this depth, so have the probes try every depth meanwhile.
        self.unlisted.add(1);
        loop {
            let levels = self.levels.get();
            let others =
                levels.to_be_bytes().into_iter().filter(|&other| u32::from(other) != level);
            if self
                .levels
                .exchange(levels, others.fold(0, |kept, other| kept << 8 | u64::from(other)))
            {
                break;
            }
        }
        if listed.get() == 0 || self.add_level(level as u8) {
            self.unlisted.add(u32::MAX);
        }
    }

    /// Adds `level` to `levels`. False if eight other depths are listed already.
    #[inline(always)]
    fn add_level(&self, level: u8) -> bool {
        const LOW_BITS: u64 = u64::MAX / 0xff;
        for _ in 0..4 {
            let levels = self.levels.get();
            let differences = levels ^ (LOW_BITS * u64::from(level));
            let known = differences.wrapping_sub(LOW_BITS) & !differences & (LOW_BITS << 7) != 0;
            if known
                || (levels >> 56 == 0
                    && self.levels.exchange(levels, (levels << 8) | u64::from(level)))
            {
                return true;
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_depth_is_listed_once_and_is_given_back_with_its_last_sandbox() {
        let control = Control::zeroed();
        let enrol = |level| {
            let slot = Box::new(Slot::zeroed());
            control.add_depth(&slot, level);
            slot
        };
        let [first, _, second, _] = [2, 3, 2, 1].map(enrol);
        assert_eq!(control.levels.get(), 0x02_03_01);
        let [_, _, _, _, _, ninth, deepest] = [4, 5, 6, 7, 8, 9, 300].map(enrol);
        assert_eq!(control.unlisted.get(), 2);
        [first, ninth, deepest].iter().for_each(|slot| control.remove_depth(slot));
        assert_eq!((control.levels.get(), control.unlisted.get()), (0x02_03_01_04_05_06_07_08, 0));
        control.remove_depth(&second);
        enrol(9);
        assert_eq!((control.levels.get(), control.unlisted.get()), (0x03_01_04_05_06_07_08_09, 0));
    }

    #[test]
    fn cgroups_that_share_a_hint_are_looked_up_until_one_is_left() {
        let (control, one, other) = (Control::zeroed(), 77, 77 + HINTS as u64);
        control.add_hint(one, 0);
        assert_eq!([control.hint(one), control.hint(78)], [Hint::Only(0), Hint::Unmonitored]);
        control.add_hint(other, 16383);
        assert_eq!(control.hint(one), Hint::Several);
        control.remove_hint(one, 0);
        assert_eq!(control.hint(other), Hint::Only(16383));
        control.remove_hint(other, 16383);
        assert_eq!(control.hint(other), Hint::Unmonitored);
    }
}
