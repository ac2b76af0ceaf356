//! A config's rules, compiled for the matcher that the probes and the daemon share.

mod automaton;
mod compile;
mod evaluator;
mod glob;
mod kinds;
mod rates;
mod requests;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use evaluator::{CredentialReader, Evaluator, place, reversed};
pub use rates::RateLimiter;
pub use requests::{RequestRules, connect_rules};
use sidecar_common::automaton::Arena;
use sidecar_common::policy::Policy;

use crate::config::{Config, ConfigError, Profile, Rule, Selection};
use crate::model::{Description, OnCritical};

/// A config, the sandboxes that it is applied to, and its rules in the kernel's form.
pub struct Rulebook {
    /// The config.
    pub config: Config,
    /// Which sandboxes are watched.
    pub selection: Selection,
    /// The config's profiles, one that stands for all with just the default rules, and the frameworks' that have others.
    profiles: Vec<Arc<Profile>>,
    /// One for each of those.
    policies: Vec<Policy>,
    arena: Box<Arena>,
    cells_used: usize,
}

impl Rulebook {
    /// Compiles the config's rules.
    pub fn new(config: Config, selection: Selection) -> Result<Self, ConfigError> {
        let mut compiler = compile::Compiler::default();
        let mut profiles = vec![Arc::new(Profile::built_in("default", OnCritical::Pause))];
        let frameworks = selection.frameworks(&config).iter();
        profiles.extend(frameworks.filter(|it| it.rules != Rule::defaults()).cloned());
        let built_in = profiles.len();
        profiles.extend(config.profiles.iter().cloned());
        let mut policies = Vec::new();
        // Compile the built-in rules first, so that a full table is always blamed on a user's rule.
        for profile in &profiles {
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
        compiler.fingerprint(&mut policies);
        policies.rotate_left(built_in);
        profiles.rotate_left(built_in);
        let mut arena: Box<Arena> = bytemuck::zeroed_box();
        arena[..compiler.cells.len()].copy_from_slice(&compiler.cells);
        Ok(Self { config, selection, profiles, policies, arena, cells_used: compiler.cells.len() })
    }

    /// For each policy, the names of its rules in the order of their bits.
    pub fn rule_names(&self) -> Vec<Vec<String>> {
        self.profiles
            .iter()
            .map(|profile| profile.rules.iter().map(|rule| rule.name.clone()).collect())
            .collect()
    }

    /// The profile under which `sandbox` is watched, or `None` if it is left alone.
    pub fn profile_for(&self, sandbox: &Description) -> Option<Arc<Profile>> {
        self.selection.profile_for(&self.config, sandbox)
    }

    /// The index of `profile`'s policy in [`Self::policies`].
    pub fn index_of(&self, profile: &Arc<Profile>) -> usize {
        self.profiles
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
