//! Reads the `[[profile]]` tables.

use std::sync::Arc;

use serde::Deserialize;

use super::context::{Context, Result};
use super::scalar::{AboveZero, Flag, Word};
use super::table::{Section, Table, Tables};
use super::value::Value;
use super::{executor, limits, matching, rule};
use crate::config::bounds::{ADDRESS_PATTERNS, DEFAULT_RULES, PROFILES, RULES, WORK_FOLDERS};
use crate::config::error::suggestion;
use crate::config::pattern::path;
use crate::config::units::Span;
use crate::config::{BaselineSettings, Host, Profile, Rule, Target};
use crate::model::OnCritical;

pub type List = Tables<Keys, PROFILES>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Keys {
    name: Option<Value>,
    r#match: Option<Table<matching::Keys>>,
    on_critical: Option<Word<OnCritical>>,
    default_rules: Option<Flag>,
    resume_after: Option<AboveZero<Span>>,
    close_after: Option<Span>,
    kill_after: Option<AboveZero<Span>>,
    work: Option<Value>,
    executor: Option<Table<executor::Keys>>,
    baseline: Option<Table<BaselineSettings>>,
    limits: Option<Table<limits::Keys>>,
    /// A table that only switches off a default rule does not count as a rule.
    rule: Tables<rule::Keys, { RULES + DEFAULT_RULES }>,
}

impl Section for Keys {
    const HEADER: &str = "[[profile]]";
}

impl Section for BaselineSettings {
    const HEADER: &str = "[profile.baseline]";
}

pub fn profiles(list: &List, context: &mut Context<'_>) -> Result<Vec<Arc<Profile>>> {
    let too_many =
        format!("the file passes the limit of {PROFILES} profiles; merge those that are alike");
    let mut profiles: Vec<Arc<Profile>> = Vec::new();
    for table in list.all(too_many)? {
        let profile = profile(table, context)?;
        if let Some(first) = profiles.iter().find(|first| first.name == profile.name) {
            return Err(table.duplicate("profile", &profile.name, first.line));
        }
        profiles.push(Arc::new(profile));
    }
    Ok(profiles)
}

fn profile(table: &Table<Keys>, context: &mut Context<'_>) -> Result<Profile> {
    let usual = Profile::built_in(&table.name("profile", table.name.as_ref())?, OnCritical::Pause);
    let default_rules = table.default_rules.map_or(usual.default_rules, |flag| flag.0);
    Ok(Profile {
        name: usual.name,
        matching: table.r#match.as_deref().map(matching::matching).transpose()?,
        on_critical: table.on_critical.map_or(usual.on_critical, |word| word.0),
        default_rules,
        resume_after: table.resume_after.map(AboveZero::duration),
        close_after: table.close_after.map_or(usual.close_after, |span| span.0),
        kill_after: table.kill_after.map(AboveZero::duration),
        work: table.work.as_ref().map_or(Ok(usual.work), work_folders)?,
        executor: table.executor.as_ref().map(executor::webhook).transpose()?,
        baseline: table.baseline.as_deref().cloned().unwrap_or(usual.baseline),
        limits: table.limits.as_deref().map_or(usual.limits, |keys| keys.0),
        rules: rules(table.rule.all(too_many_rules(0))?, default_rules, context)?,
        line: context.line(table.offset()),
    })
}

fn work_folders(list: &Value) -> Result<Vec<String>> {
    if list.items().len() > WORK_FOLDERS {
        return Err(list.fault(format!(
            "work passes the limit of {WORK_FOLDERS} values; use fewer and wider ones"
        )));
    }
    list.items().iter().map(|item| item.parse(path::folder)).collect()
}

/// A profile's own rules, then the default rules that none of them replaces.
fn rules(
    tables: &[Table<rule::Keys>],
    with_defaults: bool,
    context: &mut Context<'_>,
) -> Result<Vec<Rule>> {
    let mut defaults: Vec<&Rule> = Rule::defaults().iter().filter(|_| with_defaults).collect();
    let mut own: Vec<Rule> = Vec::new();
    for table in tables {
        let rule = rule::rule(table, context)?;
        if let Some(first) = own.iter().find(|first| first.name == rule.name) {
            return Err(table.duplicate("rule", &rule.name, first.line));
        }
        defaults.retain(|default| default.name != rule.name);
        own.push(rule);
    }

    let mut rules = Vec::new();
    let mut addresses: usize = defaults.iter().copied().map(address_patterns).sum();
    for (table, rule) in tables.iter().zip(own) {
        if rule.target.is_empty() {
            warn_unless_default(table, &rule.name, context);
            continue;
        }
        if rules.len() + defaults.len() == RULES {
            return Err(table.fault(too_many_rules(defaults.len())));
        }
        addresses += address_patterns(&rule);
        if addresses > ADDRESS_PATTERNS {
            return Err(table.fault(format!(
                "the profile passes the limit of {ADDRESS_PATTERNS} address and port patterns, the default rules' among them; use networks and port ranges"
            )));
        }
        rules.push(rule);
    }
    rules.extend(defaults.into_iter().cloned());
    Ok(rules)
}

fn too_many_rules(defaults: usize) -> String {
    let counted =
        if defaults > 0 { format!(", counting {defaults} default rules") } else { String::new() };
    format!(
        "the profile passes the limit of {RULES} rules{counted}; put more patterns in fewer rules"
    )
}

fn warn_unless_default(table: &Table<rule::Keys>, name: &str, context: &mut Context<'_>) {
    let defaults: Vec<_> = Rule::defaults().iter().map(|rule| rule.name.as_str()).collect();
    if !defaults.contains(&name) {
        let fix = suggestion(name, &defaults);
        context.warn(table.offset(), format!("rule {name:?} has an empty list, which only switches off a default rule of that name; {fix}"));
    }
}

fn address_patterns(rule: &Rule) -> usize {
    let Target::Endpoints(patterns) = &rule.target else { return 0 };
    let all = patterns.any.iter().chain(&patterns.except);
    all.filter(|pattern| !matches!(pattern.host, Host::Name(_))).count()
}
