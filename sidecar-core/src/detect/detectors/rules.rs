//! Turns hits on a profile's rules into findings.

use crate::config::Rule;
use crate::detect::detector::{Context, Detector};
use crate::detect::input::{Hit, Input, outranks};
use crate::model::{Delivery, Enforcement, Finding, Level};
use crate::policy::CredentialReader;
use crate::wording;

#[derive(Default)]
pub struct RuleHits;

impl Detector for RuleHits {
    fn observe(&mut self, input: Input<'_>, context: &mut Context<'_>) -> Vec<Finding> {
        match input {
            Input::Hit(hit) => hit.rules().map(|rule| finding(rule, hit, context)).collect(),
            Input::UnsentHits { rule, count } => Vec::from_iter(unsent(rule, count, context)),
            _ => Vec::new(),
        }
    }
}

fn finding(rule: &Rule, hit: &Hit<'_>, context: &Context<'_>) -> Finding {
    let mut finding = wording::rule_finding(rule, Some(hit.event), hit.enforcement);
    let is_client_login = hit.enforcement == Enforcement::Reported
        && rule.is_default
        && context.profile.follows(rule)
        && context.rulebook.reader(hit.event) == CredentialReader::Client;
    if is_client_login {
        finding.level = Level::Info;
    }
    let outranks = hit.outranked_by(rule).map(|other| other.name.clone()).collect();
    finding.delivery = Delivery::RuleHit { outranks, threshold: rule.count.into() };
    finding
}

/// The finding for hits that were only counted. They are taken to be like the rule's last hit.
fn unsent(name: &str, count: u32, context: &Context<'_>) -> Option<Finding> {
    let Context { profile, recent, .. } = context;
    let rule = profile.rules.iter().find(|rule| rule.name == name)?;
    let covers_them = |other: &Rule| outranks(other, rule) && recent.last_of(&other.name).is_some();
    if profile.rules.iter().any(covers_them) {
        return None;
    }
    let finding = match recent.last_of(name) {
        // The level of a credential's read depends on the program that read it.
        Some(last) if profile.follows(rule) => last.clone(),
        Some(last) => Finding { level: rule.level, ..last.clone() },
        None => wording::rule_finding(rule, None, Enforcement::Reported),
    };
    Some(Finding { delivery: Delivery::Deduplicated { count: count.into() }, ..finding })
}
