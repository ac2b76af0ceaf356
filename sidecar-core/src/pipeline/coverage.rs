//! Which of a profile's rules cannot be applied or enforced in a sandbox, given its coverage.

use crate::config::{Profile, Rule};
use crate::model::{Act, Capability, Coverage, DaemonRecord, EventKind};

crate::model::named! {
    /// Why a rule does not fully work in one sandbox.
    pub enum Shortfall {
        /// The events that the rule matches are not monitored there.
        CannotApply = "cannot_apply",
        /// It raises its alerts, and denies nothing.
        CannotDeny = "cannot_deny",
    }
}

/// Why `rule` does not fully work with `coverage`, if it does not.
pub fn shortfall(rule: &Rule, coverage: &Coverage) -> Option<Shortfall> {
    let kind = match rule.act {
        Act::Open | Act::Write | Act::Delete | Act::Overwrite => EventKind::Files,
        Act::Exec | Act::Command => EventKind::Programs,
        Act::Syscall => EventKind::Syscalls,
        Act::Connect | Act::Resolve | Act::Listen => EventKind::Network,
        Act::Request => EventKind::Requests,
    };
    // A source that only reports gives opens, execs, syscalls and connects, and no domain names.
    let is_unreported = || {
        matches!(rule.act, Act::Delete | Act::Overwrite | Act::Resolve | Act::Listen)
            || rule.names_domains()
    };
    match coverage.of(kind)? {
        Capability::Unseen | Capability::Counted => Some(Shortfall::CannotApply),
        Capability::Reported if is_unreported() => Some(Shortfall::CannotApply),
        Capability::Reported if rule.deny => Some(Shortfall::CannotDeny),
        _ => None,
    }
}

/// The parts of `profile`'s gateway that cannot apply with `coverage`, as `status` names them.
pub fn gateway_shortfalls(profile: &Profile, coverage: &Coverage) -> &'static [&'static str] {
    let is_unseen = coverage.of(EventKind::Requests).is_some_and(|it| it < Capability::Reported);
    match (profile.gateway.is_some() && is_unseen, profile.secrets.is_empty()) {
        (false, _) => &[],
        (true, true) => &["gateway"],
        (true, false) => &["gateway", "gateway.secrets"],
    }
}

/// Names the gateway and the user-defined rules, where they cannot apply or cannot deny. Empty if all can.
pub fn describe_shortfalls(profile: &Profile, coverage: &Coverage) -> String {
    let clause = |rule: &Rule| {
        Some(match shortfall(rule, coverage)? {
            Shortfall::CannotApply => format!("the rule {} cannot apply to it", rule.name),
            Shortfall::CannotDeny => format!("the rule {} alerts and cannot deny", rule.name),
        })
    };
    let user_defined = profile.rules.iter().filter(|rule| !rule.is_default);
    let gateway = match gateway_shortfalls(profile, coverage) {
        [] => None,
        [_] => Some("the profile's gateway cannot apply to it, so its requests are not read"),
        _ => Some(
            "the profile's gateway and secrets cannot apply to it, so its requests are not read and keep their placeholders",
        ),
    };
    gateway
        .map(String::from)
        .into_iter()
        .chain(user_defined.filter_map(clause))
        .collect::<Vec<_>>()
        .join("; ")
}

/// The record for the sandbox `name`, whose coverage has become `coverage`.
pub fn change_record(name: &str, coverage: &Coverage) -> DaemonRecord {
    let message = format!("the coverage of {name} has changed: {}", coverage.describe().join("; "));
    let details = [("coverage".to_owned(), serde_json::json!(coverage))].into_iter().collect();
    DaemonRecord { event: "coverage".into(), message, details }
}
