//! From a baseline to a least-privilege profile and a seccomp profile.

mod choose;
pub(super) mod command;
mod kept;
mod paths;
mod profile;
mod seccomp;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use choose::choose;
use kept::Kept;
use serde::Serialize;
use sidecar_core::arch::Arch;
use sidecar_core::config::Config;
use sidecar_core::detect::learned::{Baseline, BaselineKey, ThingKind};
use sidecar_core::model::text;

/// Why nothing can be suggested.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The state folder has no baseline.
    #[error(
        "there is no baseline yet; run the work under `sidecar watch` first, and check --state-dir"
    )]
    NoBaseline,
    /// No baseline has the profile and image that were asked for.
    #[error("no baseline has that profile and image; choose one of:\n{0}")]
    NoMatch(String),
    /// Several baselines match.
    #[error("there are several baselines; choose one of:\n{0}")]
    Several(String),
    /// The baseline has learned nothing.
    #[error(
        "the baseline {0} has learned nothing yet; run the work under `sidecar watch`, which saves every 10s"
    )]
    Empty(BaselineKey),
    /// The baseline's profile has a name that no config can give.
    #[error(
        "the baseline {0} has no valid profile name; export it, mend the name and merge it back"
    )]
    Unnamed(BaselineKey),
}

/// What a baseline suggests.
#[derive(Debug, Serialize)]
pub struct Suggestion {
    /// The baseline.
    #[serde(flatten)]
    pub key: BaselineKey,
    /// Whether the baseline is warm.
    pub warm: bool,
    /// Whether the rules deny, besides reporting.
    pub deny: bool,
    /// A config with the profile, as TOML. It has the others only if the profile names one of them.
    pub config: String,
    /// A seccomp profile in Docker's format.
    pub seccomp: serde_json::Value,
    /// What to know before using either.
    pub warnings: Vec<String>,
}

/// Suggests profiles that allow what `baseline` has learned. If it may be incomplete, rules deny only with `force`.
///
/// `others` are the other baselines. The profile's settings in `config` are kept.
pub fn suggest(
    key: &BaselineKey,
    baseline: &Baseline,
    others: &[&BaselineKey],
    config: &Config,
    force: bool,
) -> Result<Suggestion, Error> {
    let is_empty = |kind| baseline.known(kind).patterns().len() == 0;
    if is_empty(ThingKind::Syscall) {
        return Err(Error::Empty(key.clone()));
    }
    let present = config.profile(&key.profile);
    let warmth =
        baseline.warmth(&present.map(|profile| profile.baseline.clone()).unwrap_or_default());
    let learned = text::span(Duration::from_secs(warmth.learned.as_secs()));

    let mut warnings = Vec::new();
    if !warmth.is_warm() {
        warnings.push(format!(
            "the baseline is not warm: it has learned from {learned} of the {} that it needs, and may lack some of the work",
            text::span(warmth.needed)
        ));
    }
    if is_empty(ThingKind::Program) {
        warnings.push("the baseline never saw a program start, so it lacks the work's start-up; restart a sandbox under watch".into());
    }
    let deny = force || warnings.is_empty();
    if !deny {
        warnings.push("the rules only report; --deny makes them deny".into());
    }
    let (siblings, other_images): (Vec<&BaselineKey>, Vec<_>) = others
        .iter()
        .filter(|&&other| other != key)
        .partition(|other| other.profile == key.profile);
    if !siblings.is_empty() {
        let images: Vec<&str> = siblings.iter().map(|sibling| sibling.image.as_str()).collect();
        warnings.push(format!(
            "the profile also takes {}, whose work these rules do not cover; narrow its match with `images`",
            some_of(&images)
        ));
    }
    if present.is_none() && !other_images.is_empty() {
        warnings.push("the profile's config is not known; if it has one, give it with --config to keep its match".into());
    }
    let kept = Kept::of(config, &key.profile, !other_images.is_empty());

    let profiles = profile::with_rules(baseline, deny, (&kept.start, &kept.end), &mut warnings);
    let seccomp =
        seccomp::profile(Arch::HOST, baseline.known(ThingKind::Syscall).patterns(), &mut warnings);
    let config = profile::head(key, &learned, &warnings) + &profiles;
    Config::parse(&config, "").map_err(|_| Error::Unnamed(key.clone()))?;
    Ok(Suggestion { key: key.clone(), warm: warmth.is_warm(), deny, config, seccomp, warnings })
}

/// The first few of `names`, for a warning.
fn some_of(names: &[&str]) -> String {
    const MOST: usize = 8;
    let shown: Vec<_> =
        names.iter().take(MOST).map(|name| format!("{:?}", text::abridged(name, 80))).collect();
    match names.len().saturating_sub(MOST) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
