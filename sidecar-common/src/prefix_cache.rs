//! Remembers the automata's states along the last path, so that the folders which the next one shares are not matched
//! again.
//!
//! The key is the path's own bytes and the tables' fingerprint, and no dentry or mount. So a rename, a mount or a reused
//! dentry has nothing to outdate. Each `MatchContext` has its own cache, and one probe at a time uses that.
//!
//! Nothing here branches, since Linux 6.1 would verify all that follows once for each way.

use bytemuck::Zeroable;

use crate::Shared;
use crate::automaton::MAX_AUTOMATA;
use crate::bounded::{Buffer, at, black_box, is_zero};

/// The bytes that one iteration of the matcher's loop reads.
pub(crate) const STRIDE: u32 = 16;
/// How many strides at a path's start are remembered.
const STRIDES: u32 = 8;

/// The start of the last path, and where each automaton stood at the start of each stride.
#[derive(Zeroable)]
#[repr(C)]
pub struct PrefixCache {
    fingerprint: Shared<u64>,
    text: [[Shared<u64>; STRIDE as usize / 8]; STRIDES as usize],
    /// How many whole strides the path shares with the one before.
    shared: Shared<u32>,
    /// By automaton: after how many strides of the path its last state stands. It stops where nothing can match any more.
    known: [Shared<u32>; MAX_AUTOMATA],
    states: [[Shared<u16>; 2 * STRIDES as usize]; MAX_AUTOMATA],
}

impl PrefixCache {
    /// Takes the next path, of `length` bytes, for the automata with this `fingerprint`.
    #[inline(always)]
    pub(crate) fn take<const N: usize, const SLACK: usize>(
        &self,
        fingerprint: u64,
        path: &Buffer<N, SLACK>,
        length: u32,
    ) {
        let (mut differences, mut shared) = (self.fingerprint.get() ^ fingerprint, 0);
        self.fingerprint.set(fingerprint);
        for (number, stride) in (0..).zip(&self.text) {
            for (half, kept) in (0..).zip(stride) {
                let word = path.word(number * stride.len() + half);
                differences |= kept.get() ^ word;
                kept.set(word);
            }
            shared += is_zero(differences);
        }
        self.shared.set(least(shared as u32, length / STRIDE));
    }

    /// The position from which the automaton `number`, whose first state is `start`, must go on, and its state there.
    #[inline(always)]
    pub(crate) fn resume(&self, number: u32, start: u32) -> (u32, u32) {
        let states = at(&self.states, number);
        states[0].set(start as u16);
        let strides = least(at(&self.known, number).get(), self.shared.get());
        (strides * STRIDE, at(states, strides).get().into())
    }

    /// Notes the `state` in which the automaton `number` comes to the stride that starts at `position`.
    #[inline(always)]
    pub(crate) fn note(&self, number: u32, position: u32, state: u32) {
        let strides = position / STRIDE;
        // The last place takes the states of a long path, and is never read.
        at(at(&self.states, number), least(strides, STRIDES + 1)).set(state as u16);
        at(&self.known, number).set(strides);
    }
}

/// The lesser of two small numbers, with no branch.
#[inline(always)]
fn least(one: u32, other: u32) -> u32 {
    let difference = black_box(u64::from(one).wrapping_sub(other.into()));
    other.wrapping_add((difference & (difference as i64 >> 63) as u64) as u32)
}
