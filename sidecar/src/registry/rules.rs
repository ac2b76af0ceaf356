//! A sandbox's profile, and the one before it, by which the probes' hits are given their rules' names.

use std::sync::Arc;

use sidecar_common::policy::generation_of;
use sidecar_core::config::{Profile, Rule};

/// The rules that the probes have, and just had, for one sandbox.
pub struct Rules {
    profile: Arc<Profile>,
    /// The policy's number and the profile before the last change, for hits that were on their way.
    earlier: Option<(u32, Arc<Profile>)>,
    /// Rules that the probes still have from an earlier daemon, but that are no longer in the config.
    retired: Vec<String>,
}

impl Rules {
    pub(super) fn new(profile: Arc<Profile>) -> Self {
        Self { profile, earlier: None, retired: Vec::new() }
    }

    /// The profile in force.
    pub fn profile(&self) -> &Arc<Profile> {
        &self.profile
    }

    /// The profile of the policy `number`, while the sandbox has the policy `current`.
    pub fn of_policy(&self, number: u32, current: u32) -> &Arc<Profile> {
        match &self.earlier {
            Some((earlier, profile)) if *earlier == number && number != current => profile,
            _ => &self.profile,
        }
    }

    /// The profile of each generation of policies, older first, while the sandbox has the policy `current`.
    pub fn by_generation(&self, current: u32) -> impl Iterator<Item = (usize, &Arc<Profile>)> {
        let own = generation_of(current);
        let earlier = self.earlier.iter().map(move |(_, profile)| (1 - own, profile));
        earlier.chain([(own, &self.profile)])
    }

    /// Whether the probes have a rule called `name` that the config no longer has.
    pub fn is_retired(&self, name: &str) -> bool {
        self.retired.iter().any(|retired| retired == name)
    }

    /// Makes the profile mirror an earlier daemon's policy, which is still in force and has rules with these `names`.
    pub fn mirror(&mut self, names: Vec<String>) {
        let rule = |name: String| {
            self.profile.rules.iter().find(|rule| rule.name == name).cloned().unwrap_or_else(|| {
                self.retired.push(name.clone());
                Rule::matching_nothing(name)
            })
        };
        let rules = names.into_iter().map(rule).collect();
        self.profile = Arc::new(Profile { rules, ..(*self.profile).clone() });
    }

    /// Switches from the policy `current` to `profile`.
    pub(super) fn change(&mut self, current: u32, profile: Arc<Profile>) {
        self.retired.retain(|name| profile.rules.iter().all(|rule| rule.name != *name));
        self.earlier = Some((current, std::mem::replace(&mut self.profile, profile)));
    }
}
