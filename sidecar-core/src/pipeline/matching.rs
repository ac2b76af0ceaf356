//! Decides which of a sandbox's rules an event has hit.

use super::coverage::{Shortfall, shortfall};
use super::sandbox::Sandbox;
use crate::config::{Profile, Rule, Scope};
use crate::model::{Event, Level, Metadata, Moment};
use crate::policy::{Evaluator, Rulebook};

/// Matches an event that the probes did not evaluate. Returns the indexes of the profile's rules that it fires.
pub fn evaluate(
    evaluator: &mut Evaluator,
    event: &Event,
    sandbox: &Sandbox,
    rulebook: &Rulebook,
    now: Moment,
) -> Vec<usize> {
    let Sandbox { profile, metadata, coverage, .. } = sandbox;
    let fired = evaluator.evaluate(rulebook, profile, metadata, now, event);
    let applies = |rule: &Rule| shortfall(rule, coverage) != Some(Shortfall::CannotApply);
    fired.filter(|&index| applies(&profile.rules[index])).collect()
}

/// A hit from the probes, corrected for what they could not know.
pub struct ReviewedHit<'a> {
    pub rules: Vec<&'a Rule>,
    /// Whether the probes stopped the sandbox for a critical rule that does not apply after all.
    pub was_stopped_wrongly: bool,
}

/// Reviews a hit on the rules called `names`.
///
/// The probes learn of a repository only after the first `.env` file in it has been read. For that read, the rules on
/// files outside the work folders give way to the default rules on files inside them.
pub fn review_hit<'a>(
    event: &Event,
    names: &[String],
    profile: &'a Profile,
    metadata: &Metadata,
) -> ReviewedHit<'a> {
    let in_work = event.env_file().is_some_and(|path| metadata.is_in_repository(path));
    let is_hit = |rule: &Rule| names.contains(&rule.name);
    let is_mistaken = |rule: &Rule| in_work && rule.scope == Scope::OutsideWork && !rule.deny;
    let dropped: Vec<&Rule> =
        profile.rules.iter().filter(|rule| is_hit(rule) && is_mistaken(rule)).collect();
    let is_substitute =
        |rule: &Rule| !dropped.is_empty() && rule.is_default && rule.scope == Scope::Work;
    let counts = |rule: &&Rule| is_hit(rule) && !is_mistaken(rule) || is_substitute(rule);
    let rules: Vec<&Rule> = profile.rules.iter().filter(counts).collect();

    let any_critical = |rules: &[&Rule]| rules.iter().any(|rule| rule.level == Level::Critical);
    let was_stopped_wrongly = any_critical(&dropped) && !any_critical(&rules);
    ReviewedHit { rules, was_stopped_wrongly }
}
