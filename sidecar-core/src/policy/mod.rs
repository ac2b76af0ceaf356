//! A config's rules, compiled for the matcher that the probes and the daemon share.

mod automaton;
mod compile;
mod evaluator;
mod glob;
mod kinds;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use evaluator::{CredentialReader, Evaluator, place, reversed};
use sidecar_common::automaton::Arena;
use sidecar_common::policy::Policy;

use crate::config::{Config, ConfigError, Profile, Selection};
use crate::model::{Description, OnCritical};

/// A config, the sandboxes that it is applied to, and its rules in the kernel's form.
pub struct Rulebook {
    /// The config.
    pub config: Config,
    /// Which sandboxes are watched.
    pub selection: Selection,
    /// One for each of the config's profiles, then the one that the built-in profiles share.
    policies: Vec<Policy>,
    arena: Box<Arena>,
    cells_used: usize,
}

impl Rulebook {
    /// Compiles the config's rules.
    pub fn new(config: Config, selection: Selection) -> Result<Self, ConfigError> {
        let mut compiler = compile::Compiler::default();
        let built_in = Profile::built_in("default", OnCritical::Pause);
        let mut policies = Vec::new();
        // Compile the built-in rules first, so that a full table is always blamed on a user's rule.
        for profile in [&built_in].into_iter().chain(config.profiles.iter().map(Arc::as_ref)) {
            policies.push(*compiler.policy(profile).map_err(|refusal| {
                match profile.rules.get(refusal.rule) {
                    Some(rule) => config.rule_error(rule, refusal.what, refusal.fix),
                    None => ConfigError::new(
                        &config.file,
                        profile.line,
                        "the kernel's matching tables are full",
                        refusal.fix,
                    ),
                }
            })?);
        }
        policies.rotate_left(1);
        let mut arena: Box<Arena> = bytemuck::zeroed_box();
        arena[..compiler.cells.len()].copy_from_slice(&compiler.cells);
        Ok(Self { config, selection, policies, arena, cells_used: compiler.cells.len() })
    }

    /// For each policy, the names of its rules in the order of their bits.
    pub fn rule_names(&self) -> Vec<Vec<String>> {
        let built_in = Profile::built_in("default", OnCritical::Pause);
        let profiles = self.config.profiles.iter().map(Arc::as_ref).chain([&built_in]);
        profiles
            .map(|profile| profile.rules.iter().map(|rule| rule.name.clone()).collect())
            .collect()
    }

    /// The profile under which `sandbox` is watched, or `None` if it is left alone.
    pub fn profile_for(&self, sandbox: &Description) -> Option<Arc<Profile>> {
        self.selection.profile_for(&self.config, sandbox)
    }

    /// The index of `profile`'s policy in [`Self::policies`].
    pub fn index_of(&self, profile: &Arc<Profile>) -> usize {
        self.config
            .profiles
            .iter()
            .position(|own| Arc::ptr_eq(own, profile))
            .unwrap_or(self.config.profiles.len())
    }

    /// Every policy.
    pub fn policies(&self) -> &[Policy] {
        &self.policies
    }

    /// The part of the arena that the policies' automata fill.
    pub fn cells(&self) -> &[u16] {
        &self.arena[..self.cells_used]
    }
}
