//! Dormant sandboxes: contained, but with no `Breaker` because they stopped, match no profile, or this is a dry run.

use std::collections::BTreeMap;

use super::containment::Contained;
use crate::model::{Description, RunState};

/// The most that are remembered. Past it, the oldest is forgotten.
const MAX_DORMANT: usize = 4096;

pub struct DormantSandboxes {
    /// Oldest first.
    all: Vec<Contained>,
    /// The run state of each one that still has processes, by id.
    states: BTreeMap<String, RunState>,
}

impl DormantSandboxes {
    pub fn new(all: Vec<Contained>) -> Self {
        Self { all, states: BTreeMap::new() }
    }

    pub fn all(&self) -> &[Contained] {
        &self.all
    }

    pub fn add(&mut self, contained: Contained) {
        self.all.drain(..(self.all.len() + 1).saturating_sub(MAX_DORMANT));
        self.all.push(contained);
    }

    /// The one of which `run` is a new run.
    pub fn find(&self, run: &Description) -> Option<&Contained> {
        self.all.iter().find(|contained| contained.sandbox.is(run))
    }

    /// Takes out the first that `is_it` picks.
    pub fn remove(&mut self, is_it: impl Fn(&Contained) -> bool) -> Option<Contained> {
        let index = self.all.iter().position(is_it)?;
        Some(self.all.remove(index))
    }

    pub fn update_states(&mut self, state_of: impl Fn(&Contained) -> RunState) {
        self.states.clear();
        for contained in &self.all {
            let state = state_of(contained);
            if state != RunState::Stopped {
                self.states.insert(contained.sandbox.id.clone(), state);
            }
        }
    }

    pub fn state(&self, id: &str) -> RunState {
        self.states.get(id).copied().unwrap_or(RunState::Stopped)
    }
}
