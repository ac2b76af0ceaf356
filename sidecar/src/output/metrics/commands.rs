//! Counts commands, and the files that they changed.

use std::collections::BTreeMap;

use sidecar_core::model::CommandRecord;

use super::histogram::{COMMAND_BOUNDS, Histogram};
use crate::output::commands::{CommandOutcome, counts};

/// The most commands of one sandbox whose inner commands are remembered. A further one counts their files again.
const MAX_ENCLOSING: usize = 64;

/// How many commands had each of [`CommandOutcome::ALL`].
pub type Outcomes = [u64; CommandOutcome::ALL.len()];

/// The commands of a profile.
#[derive(Clone)]
pub struct ProfileCommands {
    pub outcomes: Outcomes,
    pub durations: Histogram,
    /// By kind of change.
    pub files: [u64; 3],
}

impl Default for ProfileCommands {
    fn default() -> Self {
        Self {
            outcomes: Outcomes::default(),
            durations: Histogram::new(COMMAND_BOUNDS),
            files: [0; 3],
        }
    }
}

/// The commands of a sandbox.
#[derive(Clone, Default)]
pub struct SandboxCommands {
    pub outcomes: Outcomes,
    /// By a command's number: the files that its inner commands have been counted for. Its own record has them too.
    inner_files: BTreeMap<u64, [u64; 3]>,
}

impl SandboxCommands {
    /// Counts `command` here, and for its sandbox's `profile`.
    pub fn count(&mut self, profile: &mut ProfileCommands, command: &CommandRecord) {
        let outcome = CommandOutcome::of(command) as usize;
        self.outcomes[outcome] += 1;
        profile.outcomes[outcome] += 1;
        profile.durations.observe(command.duration);

        let files = counts(command.files.counts);
        let counted = self.inner_files.remove(&command.number).unwrap_or_default();
        for (kind, total) in profile.files.iter_mut().enumerate() {
            *total += files[kind].saturating_sub(counted[kind]);
        }
        if let Some(parent) = command.parent
            && (self.inner_files.len() < MAX_ENCLOSING || self.inner_files.contains_key(&parent))
        {
            for (kind, total) in self.inner_files.entry(parent).or_default().iter_mut().enumerate()
            {
                *total += files[kind].max(counted[kind]);
            }
        }
    }

    /// Keeps the counts for a new run of the sandbox, which numbers its commands afresh.
    pub fn restart(&mut self) {
        self.inner_files.clear();
    }
}
