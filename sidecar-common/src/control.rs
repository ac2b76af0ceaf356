//! What the probes keep about all sandboxes.

use bytemuck::Zeroable;

use crate::Shared;
use crate::bounded::at;

const HINTS: usize = 16384;
/// What each sandbox adds to its hint, besides its slot's number.
const ONE: u32 = 1 << 16;

/// The probes' shared state, which the daemon maps.
#[derive(Zeroable)]
#[repr(C, align(4096))]
pub struct Control {
    /// The depths in the cgroup tree at which sandboxes have been enrolled, one in each byte, ended by 0.
    pub levels: Shared<u64>,
    /// Twice the epoch of the programs that are in force, plus 1 if their LSM hooks judge file acts.
    ///
    /// Each start attaches its programs beside the last one's, and takes over with this one write.
    pub reign: Shared<u32>,
    /// The last epoch that was handed out.
    pub epochs: Shared<u32>,
    /// The newest epoch whose LSM programs have been seen to run.
    pub lsm_ran: Shared<u32>,
    /// Which of the two sets of policies is in use.
    pub generation: Shared<u32>,
    /// The daemon's process, whose canary calls the probes answer.
    pub daemon: Shared<u32>,
    /// 1 while the probes stay only for contained sandboxes, and enrol no others.
    pub resting: Shared<u32>,
    /// When the daemon was last known to run.
    pub last_beat: Shared<u64>,
    /// Acts that went unjudged because no scratch buffer was free.
    pub missed: Shared<u64>,
    /// Cgroups made or removed whose event found no room.
    pub lost_changes: Shared<u64>,
    /// By the low bits of a cgroup's id: a sum over the sandboxes that have them. It spares most hash lookups.
    hints: [Shared<u32>; HINTS],
}

/// What the low bits of a cgroup's id tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    /// It is no sandbox.
    Stranger,
    /// If it is one, it has this slot.
    Only(u32),
    /// It must be looked up.
    Several,
}

impl Control {
    /// What is known of `cgroup` without a lookup.
    #[inline(always)]
    pub fn hint(&self, cgroup: u64) -> Hint {
        match at(&self.hints, cgroup as u32).get() {
            0 => Hint::Stranger,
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

    /// Has the probes look for sandboxes at depth `level`. False if they look at eight other depths already.
    #[inline(always)]
    pub fn add_level(&self, level: u8) -> bool {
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
    fn each_depth_is_kept_once_and_a_ninth_is_refused() {
        let control = Control::zeroed();
        assert!([2, 3, 2, 1, 3].into_iter().all(|level| control.add_level(level)));
        assert_eq!(control.levels.get(), 0x02_03_01);
        assert!((4..=8).all(|level| control.add_level(level)));
        assert!(!control.add_level(9));
        assert!(control.add_level(2));
    }

    #[test]
    fn cgroups_that_share_a_hint_are_looked_up_until_one_is_left() {
        let (control, one, other) = (Control::zeroed(), 77, 77 + HINTS as u64);
        control.add_hint(one, 0);
        assert_eq!([control.hint(one), control.hint(78)], [Hint::Only(0), Hint::Stranger]);
        control.add_hint(other, 16383);
        assert_eq!(control.hint(one), Hint::Several);
        control.remove_hint(one, 0);
        assert_eq!(control.hint(other), Hint::Only(16383));
        control.remove_hint(other, 16383);
        assert_eq!(control.hint(other), Hint::Stranger);
    }
}
