//! Evaluates what the gateway sees: requests against `request` rules, and TLS names against `connect` rules.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use sidecar_common::window::Window;

use super::compile::threshold;
use crate::config::{
    EndpointPattern, NamedDestination, Patterns, Profile, Reading, RequestPattern, Rule, Target,
    UrlGlob,
};
use crate::model::{Act, Moment, Request};

/// Evaluates one sandbox's requests, and keeps the counts of its `request` rules.
#[derive(Default)]
pub struct RequestRules {
    /// By the rule's name: a hash of what it counts, and its hits.
    counts: HashMap<String, (u64, Window)>,
}

impl RequestRules {
    /// Counts `request` against `profile`'s rules, and returns the indexes of the rules that fire.
    pub fn evaluate(&mut self, profile: &Profile, request: &Request, now: Moment) -> Vec<usize> {
        let to = NamedDestination::from(request);
        let readings = LazyCell::new(|| Reading::all(&request.path));
        let mut fired = Vec::new();
        for (index, rule) in profile.rules.iter().enumerate() {
            let Target::Requests(patterns) = &rule.target else { continue };
            let [any, except] = [&patterns.any, &patterns.except].map(|list| {
                let concerned = list.iter().filter(|it| it.concerns(&request.method, &to));
                concerned.map(|pattern| &pattern.path).collect::<Vec<_>>()
            });
            let is_hit = !any.is_empty()
                && !except.iter().any(|glob| glob.is_everything())
                && readings.as_ref().is_none_or(|readings| hits(&any, &except, readings));
            if is_hit && (rule.count <= 1 || self.count(profile, rule, patterns, now)) {
                fired.push(index);
            }
        }
        fired
    }

    /// Forgets every hit.
    pub fn reset_counts(&mut self) {
        self.counts.clear();
    }

    /// Counts a hit on `rule`, and says whether it has reached its count.
    fn count(
        &mut self,
        profile: &Profile,
        rule: &Rule,
        patterns: &Patterns<RequestPattern>,
        now: Moment,
    ) -> bool {
        let mut hasher = DefaultHasher::new();
        (&patterns.any, &patterns.except, rule.count, rule.within).hash(&mut hasher);
        let version = hasher.finish();
        if self.counts.get(&rule.name).is_none_or(|(counted, _)| *counted != version) {
            self.counts.retain(|name, _| profile.rules.iter().any(|rule| rule.name == *name));
            self.counts.insert(rule.name.clone(), (version, Window::default()));
        }
        let ((_, window), threshold) = (&self.counts[&rule.name], threshold(rule));
        window.count(&threshold, now.0, 0, false);
        window.reached(&threshold, now.0)
    }
}

/// Whether some server would read the path as one that is in `any` and not in `except`.
fn hits(any: &[&UrlGlob], except: &[&UrlGlob], readings: &[Reading]) -> bool {
    readings.iter().any(|reading| {
        // Storage APIs and registries put `%2F` inside one name. That alone takes no path out of an exception, so it
        // counts only for a pattern that the path as sent gets past.
        let is_settled =
            |glob: &UrlGlob| reading.is_split && glob.matches_in_any_case(&readings[0]);
        any.iter().any(|glob| glob.matches_in_any_case(reading) && !is_settled(glob))
            && !except.iter().any(|glob| glob.matches(reading))
    })
}

/// The indexes of `profile`'s `connect` rules that match `to`. Those that fire only after several hits are left out.
pub fn connect_rules(profile: &Profile, to: &NamedDestination<'_>) -> Vec<usize> {
    let covers = |list: &[EndpointPattern]| list.iter().any(|pattern| pattern.matches(to));
    let matches = |rule: &Rule| match &rule.target {
        Target::Endpoints(patterns) if rule.act == Act::Connect && rule.count <= 1 => {
            covers(&patterns.any) && !covers(&patterns.except)
        }
        _ => false,
    };
    (0..profile.rules.len()).filter(|&index| matches(&profile.rules[index])).collect()
}
