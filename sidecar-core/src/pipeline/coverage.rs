//! Which of a profile's rules cannot be applied or enforced in a sandbox, given its coverage.

use std::collections::BTreeMap;

use super::Turn;
use super::sandbox::Sandbox;
use crate::config::{EndpointPattern, Host, Rule, Target};
use crate::model::{Act, Body, Capability, Coverage, DaemonRecord, EventKind, GapRecord};

crate::model::named! {
    /// Why a rule does not fully work in one sandbox.
    pub enum Shortfall {
        /// The events that the rule matches are not monitored there.
        CannotApply = "cannot_apply",
        /// It raises its alerts, and denies nothing.
        CannotDeny = "cannot_deny",
    }
}

/// Whether `rule` has domain patterns, which can only be matched if the sandbox's DNS lookups are seen.
fn names_domains(rule: &Rule) -> bool {
    let Target::Endpoints(patterns) = &rule.target else { return false };
    let is_domain = |pattern: &EndpointPattern| matches!(pattern.host, Host::Name(_));
    patterns.any.iter().chain(&patterns.except).any(is_domain)
}

impl Sandbox {
    pub fn shortfall(&self, rule: &Rule) -> Option<Shortfall> {
        let kind = match rule.act {
            Act::Open | Act::Write | Act::Delete => EventKind::Files,
            Act::Exec => EventKind::Programs,
            Act::Syscall => EventKind::Syscalls,
            Act::Connect | Act::Resolve | Act::Listen => EventKind::Network,
        };
        // A gVisor trace reports opens, execs, syscalls and connects, but no domain names.
        let is_untraced =
            || matches!(rule.act, Act::Delete | Act::Resolve | Act::Listen) || names_domains(rule);
        match self.coverage.of(kind)? {
            Capability::Unseen | Capability::Counted => Some(Shortfall::CannotApply),
            Capability::Reported if is_untraced() => Some(Shortfall::CannotApply),
            Capability::Reported if rule.deny => Some(Shortfall::CannotDeny),
            _ => None,
        }
    }

    pub fn shortfalls(&self) -> BTreeMap<String, Shortfall> {
        let rules = self.profile.rules.iter();
        rules.filter_map(|rule| Some((rule.name.clone(), self.shortfall(rule)?))).collect()
    }
}

impl Turn<'_> {
    /// Updates the sandbox's coverage, and logs any change.
    pub fn change_coverage(&mut self, coverage: Coverage) {
        if coverage == self.sandbox.coverage {
            return;
        }
        let (name, clauses) = (&self.sandbox.reference.name, coverage.describe());
        let message = format!("the coverage of {name} has changed: {}", clauses.join("; "));
        let details = [("coverage".to_owned(), serde_json::json!(coverage))].into_iter().collect();
        self.record(Body::Daemon(DaemonRecord { event: "coverage".into(), message, details }));
        self.sandbox.coverage = coverage;
        self.log_shortfalls();
    }

    /// Logs the user-defined rules that cannot apply or cannot deny, if that list has changed.
    pub fn log_shortfalls(&mut self) {
        let sandbox = &mut *self.sandbox;
        let written = sandbox.profile.rules.iter().filter(|rule| !rule.is_default);
        let told = |rule: &Rule| {
            Some(match sandbox.shortfall(rule)? {
                Shortfall::CannotApply => format!("the rule {} cannot apply to it", rule.name),
                Shortfall::CannotDeny => format!("the rule {} alerts and cannot deny", rule.name),
            })
        };
        let message = written.filter_map(told).collect::<Vec<_>>().join("; ");
        if std::mem::replace(&mut sandbox.shortfalls_logged, message.clone()) != message
            && !message.is_empty()
        {
            self.record(Body::Gap(GapRecord { lost: "rules".into(), count: None, message }));
        }
    }
}
