//! Remembers the automata's states along the last path, so that the folders which the next one shares are not matched
//! again.
//!
//! The key is the path's own bytes and the tables' fingerprint, and no dentry or mount. So a rename, a mount or a reused
//! dentry has nothing to outdate. Each [`MatchContext`] has its own cache, and one probe at a time uses that.

use bytemuck::Zeroable;

use crate::Shared;
use crate::automaton::MAX_AUTOMATA;
use crate::bounded::{at, is_zero};
#[cfg(doc)]
use crate::matcher::MatchContext;
use crate::matcher::{Data, STRIDE};

/// How many strides at a path's start are remembered.
const STRIDES: u32 = 8;

/// The start of the last path, and where each automaton stood after each stride of it.
#[derive(Zeroable)]
#[repr(C)]
pub struct PrefixCache {
    fingerprint: Shared<u64>,
    text: [[Shared<u64>; 2]; STRIDES as usize],
    /// How many whole strides the path has, and how many of them it shares with the one before.
    strides: Shared<u32>,
    shared: Shared<u32>,
    /// By automaton: how many of its states belong to this path. An automaton stops where nothing can match any more.
    known: [Shared<u32>; MAX_AUTOMATA],
    states: [[Shared<u16>; STRIDES as usize]; MAX_AUTOMATA],
}

const _: () = assert!(STRIDE == 16);

impl PrefixCache {
    /// Takes the next path, of `length` bytes, for the automata with this `fingerprint`.
    #[inline(always)]
    pub(crate) fn take(&self, fingerprint: u64, path: &Data, length: u32) {
        // Branches here would multiply the verifier's work.
        let (mut differences, mut shared) = (self.fingerprint.get() ^ fingerprint, 0);
        self.fingerprint.set(fingerprint);
        self.strides.set(length / STRIDE);
        for (number, stride) in (0..).zip(&self.text) {
            for (half, kept) in (0..).zip(stride) {
                let word = path.word(2 * number + half);
                differences |= kept.get() ^ word;
                kept.set(word);
            }
            shared += is_zero(differences);
        }
        self.shared.set(shared as u32);
    }

    /// The position from which the automaton `number` must go on, and its state there unless that is the start.
    #[inline(always)]
    pub(crate) fn resume(&self, number: u32) -> Option<(u32, u32)> {
        let known = at(&self.known, number);
        known.set(known.get().min(self.shared.get()).min(self.strides.get()));
        let last = known.get().checked_sub(1)?;
        Some(((last + 1) * STRIDE, at(at(&self.states, number), last).get().into()))
    }

    /// Notes the `state` of the automaton `number` after the whole stride that starts at `position`.
    #[inline(always)]
    pub(crate) fn note(&self, number: u32, position: u32, state: u32) {
        let stride = position / STRIDE;
        if stride < STRIDES {
            at(at(&self.states, number), stride).set(state as u16);
            at(&self.known, number).set(stride + 1);
        }
    }
}
