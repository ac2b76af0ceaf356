//! Globs as deterministic automata, whose tables lie in one arena.

use bytemuck::{Pod, Zeroable};

use crate::bounded::at;

/// How many cells the arena has.
pub const CELLS: usize = 1 << 20;
/// The tables of every automaton of one config.
pub type Arena = [u16; CELLS];

/// The state from which nothing can match.
pub const DEAD: u32 = 0;
/// How many automata one set of patterns can be split into.
pub const MAX_AUTOMATA: usize = 8;

/// What a state says about each group of patterns. A row starts with these masks, in four cells each.
#[derive(Clone, Copy)]
pub enum Answer {
    /// The text so far matches.
    Matches,
    /// The text so far is a parent folder of a path that a pattern names.
    Above,
    /// Some longer text matches.
    Reaches,
}

/// The cells at the start of a row that hold its answers.
pub const ANSWER_CELLS: usize = 12;

/// Where an automaton's tables are.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Automaton {
    /// The first of 256 cells that give each byte's column in a row. The rows follow, one for each state.
    pub columns: u32,
    /// The cells in a row.
    pub stride: u32,
    /// The first state.
    pub start: u32,
    /// The number of the group that the lowest bit of an answer stands for.
    pub first_group: u32,
}

impl Automaton {
    /// The state after `byte`.
    #[inline(always)]
    pub fn step(&self, arena: &Arena, state: u32, byte: u8) -> u32 {
        let column = *at(arena, self.columns.wrapping_add(byte.into()));
        (*at(arena, self.row(state).wrapping_add(column.into()))).into()
    }

    /// The groups for which `answer` holds in `state`.
    #[inline(always)]
    pub fn groups(&self, arena: &Arena, state: u32, answer: Answer) -> u64 {
        let first = self.row(state).wrapping_add(answer as u32 * 4);
        let part = |part: u32| u64::from(*at(arena, first.wrapping_add(part))) << (16 * part);
        (part(0) | part(1) | part(2) | part(3)).wrapping_shl(self.first_group)
    }

    #[inline(always)]
    fn row(&self, state: u32) -> u32 {
        self.columns.wrapping_add(256).wrapping_add(state.wrapping_mul(self.stride))
    }
}

/// Up to 64 groups of patterns. They are spread over a few automata where one would grow too large.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct GlobSet {
    /// How many automata are in use.
    pub count: u32,
    /// The automata.
    pub automata: [Automaton; MAX_AUTOMATA],
}
