//! A profile: which sandboxes it matches, and the rules, limits and responses that apply to them.

use std::time::Duration;

use super::{
    BaselineSettings, GatewaySettings, HeldSecret, Limits, Match, Rule, Scope, SnapshotSettings,
    Webhook,
};
use crate::model::{Act, Description, Level, OnCritical};

/// The label by which a container names its profile.
pub const PROFILE_LABEL: &str = "sidecar.profile";

/// The settings for a group of sandboxes.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    /// Its name.
    pub name: String,
    /// Which sandboxes it matches. If `None`, it matches those that name it in their `sidecar.profile` label.
    pub matching: Option<Match>,
    /// What a critical alert does.
    pub on_critical: OnCritical,
    /// Whether the default rules, and the default guards on resources, apply.
    pub default_rules: bool,
    /// Whether commands that are repeated with no progress raise alerts.
    pub loops: bool,
    /// How long a sandbox that tripped on a rate stays paused before it is resumed automatically, once.
    pub resume_after: Option<Duration>,
    /// How long a resumed sandbox must stay quiet for its breaker to close.
    pub close_after: Duration,
    /// How long a tripped sandbox stays paused before it is killed.
    pub kill_after: Option<Duration>,
    /// Folders that count as work folders, besides the sandbox's own working directory.
    pub work: Vec<String>,
    /// How its sandboxes' host folders are saved, if they are.
    pub snapshot: Option<SnapshotSettings>,
    /// The service that pauses, resumes and kills its sandboxes, if not their engine.
    pub executor: Option<Webhook>,
    /// How its baselines are learned and evaluated.
    pub baseline: BaselineSettings,
    /// Its budgets.
    pub limits: Limits,
    /// How its traffic passes the gateway, if it does.
    pub gateway: Option<GatewaySettings>,
    /// The secrets that the gateway holds for its sandboxes.
    pub secrets: Vec<HeldSecret>,
    /// Its own rules, then the default rules that they do not replace.
    pub rules: Vec<Rule>,
    /// Its line in the config file, or 0 for a built-in profile.
    pub line: usize,
}

impl Profile {
    /// A profile with the default rules and guards, and nothing else.
    pub fn built_in(name: &str, on_critical: OnCritical) -> Self {
        Self {
            name: name.to_owned(),
            matching: None,
            on_critical,
            default_rules: true,
            loops: true,
            resume_after: None,
            close_after: Duration::from_secs(60),
            kill_after: None,
            work: Vec::new(),
            snapshot: None,
            executor: None,
            baseline: BaselineSettings::default(),
            limits: Limits::default(),
            gateway: None,
            secrets: Vec::new(),
            rules: Rule::defaults().to_vec(),
            line: 0,
        }
    }

    /// Whether it denies or contains, and does not only observe.
    pub fn enforces(&self) -> bool {
        self.on_critical != OnCritical::None
            || self.gateway.is_some()
            || self.snapshot.is_some()
            || self.rules.iter().any(|rule| rule.deny)
    }

    /// Whether a container's first program must wait for the daemon before these rules can be trusted.
    pub fn must_hold_start(&self, knows_folders: bool) -> bool {
        // A flow that is opened before the gateway listens would never be read, and a file may go before it is saved.
        if self.gateway.is_some() || self.snapshot.is_some() {
            return true;
        }
        self.rules.iter().any(|rule| {
            // Denials on the network need its probes and the resolver, which can be supplied only once the cgroup is there.
            let needs_network =
                rule.deny && matches!(rule.act, Act::Connect | Act::Resolve | Act::Listen);
            // Without the resolver, an honest first lookup would trip the breaker.
            let needs_resolver = rule.level == Level::Critical
                && self.on_critical != OnCritical::None
                && matches!(rule.act, Act::Connect | Act::Resolve);
            // An inspection that comes after `docker run`'s start is answered only when the workload runs. Until then,
            // access to its work folder would look like a sweep, and deletes on a host mount like deletes of its own files.
            let needs_folders = rule.scope != Scope::Anywhere
                && (rule.deny || self.on_critical != OnCritical::None);
            needs_network || needs_resolver || needs_folders && !knows_folders
        })
    }

    /// Whether the files that `rule` matches are tracked as credentials.
    pub fn follows(&self, rule: &Rule) -> bool {
        self.default_rules && matches!(rule.name.as_str(), "credential-read" | "credential-in-work")
    }

    /// Whether the profile matches `sandbox`, regardless of earlier profiles.
    pub fn matches(&self, sandbox: &Description) -> bool {
        match &self.matching {
            Some(matching) => matching.holds(sandbox),
            None => sandbox.labels.get(PROFILE_LABEL).is_some_and(|name| name.trim() == self.name),
        }
    }
}
