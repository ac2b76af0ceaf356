//! Chooses the sandboxes that a replay reports on.

use globset::GlobMatcher;
use sidecar_core::model::SandboxRef;

/// A sandbox must match at least one value in each list that is not empty.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Profile names, as the replayed config assigns them.
    pub profiles: Vec<String>,
    /// Globs over sandbox names, or prefixes of sandbox ids.
    pub sandboxes: Vec<GlobMatcher>,
}

impl Filter {
    /// Whether the filter matches every sandbox.
    pub fn is_empty(&self) -> bool {
        self.profiles.is_empty() && self.sandboxes.is_empty()
    }

    pub(super) fn takes(&self, sandbox: &SandboxRef) -> bool {
        /// A shorter text, such as `db`, is a name that many ids begin with by chance.
        const MIN_ID_PREFIX: usize = 4;
        let names = |glob: &GlobMatcher| {
            let text = glob.glob().glob();
            glob.is_match(&sandbox.name)
                || text.len() >= MIN_ID_PREFIX && sandbox.id.starts_with(text)
        };
        (self.profiles.is_empty() || self.profiles.contains(&sandbox.profile))
            && (self.sandboxes.is_empty() || self.sandboxes.iter().any(names))
    }
}
