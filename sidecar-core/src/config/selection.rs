//! Which sandboxes are watched, and under which profile.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use super::{CgroupGlob, Config, Match, PROFILE_LABEL, Profile, bounds};
use crate::model::{Description, EngineKind, OnCritical};

const DEFAULT: &str = "default";

/// The agent frameworks that are observed with no config, and how their containers are known.
static FRAMEWORKS: LazyLock<Vec<Arc<Profile>>> = LazyLock::new(|| {
    let text = include_str!("frameworks.toml");
    Config::parse(text, "frameworks.toml").expect("a test reads the frameworks").profiles
});

/// What `watch`'s flags select. Any one selector is enough.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Every container.
    pub all: bool,
    /// Sandboxes by name, image, label or cgroup.
    pub globs: Match,
}

impl Selection {
    /// Whether no flag was given.
    pub fn is_empty(&self) -> bool {
        !self.all && self.globs.is_empty()
    }

    /// The known frameworks' profiles, which apply only where neither a flag nor the config says what to watch.
    pub fn frameworks(&self, config: &Config) -> &'static [Arc<Profile>] {
        if self.is_empty() && config.profiles.is_empty() { &FRAMEWORKS } else { &[] }
    }

    /// The profile under which `sandbox` is watched, or `None` if it is left alone.
    pub fn profile_for(&self, config: &Config, sandbox: &Description) -> Option<Arc<Profile>> {
        let first_match = |profiles| first_match(profiles, sandbox);
        if let Some(name) = &sandbox.profile {
            return config.profile(name).cloned().or_else(|| Some(config.built_in.named(DEFAULT)));
        }
        if !self.is_empty() {
            return self
                .selects(sandbox)
                .then(|| first_match(&config.profiles).unwrap_or_else(|| fallback(config)));
        }
        if !config.profiles.is_empty() {
            return first_match(&config.profiles);
        }
        match sandbox.labels.get(PROFILE_LABEL) {
            Some(label) => Some(config.built_in.named(&name_from_label(label))),
            None if sandbox.engine == EngineKind::Cgroup => None,
            None => first_match(&FRAMEWORKS),
        }
    }

    /// The profiles that `sandbox` could match, while its image's other names are not yet known.
    pub fn profiles_for_any_image(
        &self,
        config: &Config,
        sandbox: &Description,
    ) -> Vec<Arc<Profile>> {
        if !self.is_empty() && !self.selects(sandbox) && self.globs.images.is_empty() {
            return Vec::new();
        }
        let is_unconfigured = self.is_empty() && config.profiles.is_empty();
        let profiles: &[Arc<Profile>] = match is_unconfigured {
            true if sandbox.labels.contains_key(PROFILE_LABEL) => &[],
            true => &FRAMEWORKS,
            false => &config.profiles,
        };
        let earlier = profiles.iter().take_while(|profile| !profile.matches(sandbox));
        let possible = earlier.filter(|profile| {
            profile.matching.as_ref().is_some_and(|it| it.holds_for_some_image(sandbox))
        });
        let otherwise = match self.is_empty() {
            true => self.profile_for(config, sandbox),
            false => first_match(profiles, sandbox).or_else(|| Some(fallback(config))),
        };
        possible.cloned().chain(otherwise).collect()
    }

    /// The image name to show for `sandbox`: one that by itself selects the same profile, or else the first.
    pub fn image_name(&self, config: &Config, sandbox: &Description) -> Option<String> {
        let profile = |sandbox: &_| self.profile_for(config, sandbox).map(|it| it.name.clone());
        let (own, mut alone) =
            (profile(sandbox), Description { image_names: Vec::new(), ..sandbox.clone() });
        let mut names = sandbox.image_names.iter().filter(|name| !name.starts_with("sha256:"));
        let deciding = names.clone().find(|name| {
            alone.image.clone_from(name);
            profile(&alone) == own
        });
        deciding.or_else(|| names.next()).cloned()
    }

    /// Where to look for plain cgroups: the flags' patterns, and the profiles'.
    pub fn cgroup_patterns<'a>(&'a self, config: &'a Config) -> Vec<&'a CgroupGlob> {
        self.globs.cgroups.iter().chain(config.cgroup_patterns()).collect()
    }

    fn selects(&self, sandbox: &Description) -> bool {
        self.all || self.globs.holds_in_part(sandbox)
    }
}

impl Config {
    /// The `cgroups` of every profile's `match`.
    pub fn cgroup_patterns(&self) -> impl Iterator<Item = &CgroupGlob> {
        self.profiles
            .iter()
            .flat_map(|profile| &profile.matching)
            .flat_map(|matching| &matching.cgroups)
    }
}

/// The first of `profiles` that matches. Where two tags of one image have a profile each, the tag asked for decides.
fn first_match(profiles: &[Arc<Profile>], sandbox: &Description) -> Option<Arc<Profile>> {
    let mut matching = profiles.iter().filter(|profile| profile.matches(sandbox));
    let first = matching.next()?;
    let is_by_other_name = (first.matching.as_ref())
        .is_some_and(|it| !it.images.is_empty() && !it.names_image_of(sandbox));
    let named = matching
        .filter(|_| is_by_other_name)
        .find(|profile| profile.matching.as_ref().is_some_and(|it| it.names_image_of(sandbox)));
    Some(named.unwrap_or(first).clone())
}

/// The profile for a sandbox that a flag selects and no profile matches.
fn fallback(config: &Config) -> Arc<Profile> {
    let without_match = || config.profiles.iter().find(|profile| profile.matching.is_none());
    config
        .profile(DEFAULT)
        .or_else(without_match)
        .cloned()
        .unwrap_or_else(|| config.built_in.named(DEFAULT))
}

/// Sanitises a label's value: it is untrusted, and a profile's name goes into metrics and file names.
fn name_from_label(label: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || "_.".contains(c) { c } else { '-' };
    let name: String = label.chars().take(bounds::NAME_BYTES).map(plain).collect();
    match name.trim_matches(['-', '.']) {
        "" => DEFAULT.to_owned(),
        // One name must not stand for two profiles, of which one pauses and one does not.
        name if FRAMEWORKS.iter().any(|framework| framework.name == name) => {
            format!("{name}-guarded")
        }
        name => name.to_owned(),
    }
}

/// A cache of the built-in profiles, so that a name always gives the same one.
#[derive(Clone, Debug, Default)]
pub(super) struct BuiltIn(Arc<Mutex<BTreeMap<String, Arc<Profile>>>>);

impl BuiltIn {
    fn named(&self, name: &str) -> Arc<Profile> {
        let mut made = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let has_room = made.keys().filter(|name| *name != DEFAULT).count() < bounds::LABEL_PROFILES;
        let name = if has_room || made.contains_key(name) { name } else { DEFAULT };
        let make = || Arc::new(Profile::built_in(name, OnCritical::Pause));
        made.entry(name.to_owned()).or_insert_with(make).clone()
    }
}
