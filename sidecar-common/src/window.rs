//! Counts a rule's recent hits, for `count` and `within`.

use bytemuck::{Pod, Zeroable};

use crate::Shared;
use crate::bounded::{at, is_zero};

/// Up to this count, each hit's time is kept. Above it, hits are summed in this many time buckets.
pub const EXACT_COUNT: u32 = 8;

const TAG_BITS: u32 = 16;
const TAG: u64 = (1 << TAG_BITS) - 1;
const SUM_BITS: u32 = 32;
const SUM: u64 = (1 << SUM_BITS) - 1;

/// When a rule starts to fire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Threshold {
    /// The number of hits at which the rule fires.
    pub count: u64,
    /// The nanoseconds within which those hits must fall.
    pub within: u64,
}

/// One rule's recent hits in one sandbox.
#[derive(Default, Zeroable)]
#[repr(C)]
pub struct Window {
    /// Either hits (a time with a tag in its low bits) or buckets (the bucket's number above its sum).
    marks: [Shared<u64>; EXACT_COUNT as usize],
    next: Shared<u32>,
}

impl Window {
    /// Counts a hit. With `distinct`, one whose `tag` is in the window already is not counted again.
    #[inline(always)]
    pub fn count(&self, threshold: &Threshold, now: u64, tag: u16, distinct: bool) {
        if threshold.count > u64::from(EXACT_COUNT) {
            let part = part(threshold, now);
            let mark = at(&self.marks, part as u32);
            let old = mark.get();
            if old >> SUM_BITS == part || !mark.exchange(old, (part << SUM_BITS) | 1) {
                mark.add(1);
            }
        } else if !distinct
            || self
                .sum(|mark| recent(threshold, now, mark) & is_zero((mark ^ u64::from(tag)) & TAG))
                == 0
        {
            at(&self.marks, self.next.add(1)).set((now | (1 << TAG_BITS)) & !TAG | u64::from(tag));
        }
    }

    /// Whether the hits in the window reach the threshold.
    ///
    /// Past [`EXACT_COUNT`] the window is up to an eighth shorter than asked for, so that no rule fires early.
    #[inline(always)]
    pub fn reached(&self, threshold: &Threshold, now: u64) -> bool {
        let hits = if threshold.count > u64::from(EXACT_COUNT) {
            let part = part(threshold, now);
            self.sum(|mark| {
                (mark & SUM)
                    * is_zero((part.wrapping_sub(mark >> SUM_BITS) & SUM) / u64::from(EXACT_COUNT))
            })
        } else {
            self.sum(|mark| recent(threshold, now, mark))
        };
        hits >= threshold.count
    }

    /// Forgets every hit.
    pub fn clear(&self) {
        self.marks.iter().for_each(|mark| mark.set(0));
    }

    #[inline(always)]
    fn sum(&self, worth: impl Fn(u64) -> u64) -> u64 {
        self.marks.iter().fold(0, |sum, mark| sum.wrapping_add(worth(mark.get())))
    }
}

#[inline(always)]
fn part(threshold: &Threshold, now: u64) -> u64 {
    (now / (threshold.within / u64::from(EXACT_COUNT)).max(1)) & SUM
}

#[inline(always)]
fn recent(threshold: &Threshold, now: u64, mark: u64) -> u64 {
    // Dividing by four keeps the difference clear of the sign bit, also for a mark slightly in the future.
    let age = (now >> 2).wrapping_sub(mark >> 2);
    (age.wrapping_sub(threshold.within >> 2) >> 63) & !is_zero(mark)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn acts(
        count: u64,
        within: u64,
        distinct: bool,
        hits: impl IntoIterator<Item = (u64, u16)>,
    ) -> Vec<bool> {
        let (window, threshold) = (Window::default(), Threshold { count, within });
        let hit = |(time, tag)| {
            window.count(&threshold, time, tag, distinct);
            window.reached(&threshold, time)
        };
        hits.into_iter().map(hit).collect()
    }

    #[test]
    fn a_rule_acts_from_the_nth_hit_within_its_window() {
        let hits = [0, 30, 61, 62, 63, 200].map(|second| (second * SECOND, 0));
        assert_eq!(acts(3, 60 * SECOND, false, hits), [false, false, false, true, true, false]);
        assert_eq!(acts(3, u64::MAX, false, hits), [false, false, true, true, true, true]);
    }

    #[test]
    fn one_file_counts_once_for_a_distinct_rule() {
        let hits = [1, 1, 2, 1, 2, 3, 1].map(|tag| (5 * SECOND, tag));
        assert_eq!(
            acts(3, 60 * SECOND, true, hits),
            [false, false, false, false, false, true, true]
        );
    }

    #[test]
    fn a_large_count_acts_on_time_and_never_early() {
        let paced = |gap: u64| (0..200).map(move |hit| (77 * SECOND + hit * gap, 0));
        let first = |hits: Vec<bool>| hits.iter().position(|&acts| acts);
        assert_eq!(first(acts(20, 10 * SECOND, false, paced(SECOND / 1000))), Some(19));
        assert_eq!(first(acts(20, 10 * SECOND, false, paced(SECOND * 45 / 100))), Some(19));
        assert_eq!(first(acts(20, 10 * SECOND, false, paced(SECOND * 53 / 100))), None);
        assert_eq!(first(acts(100, u64::MAX, false, paced(1000 * SECOND))), Some(99));
    }
}
