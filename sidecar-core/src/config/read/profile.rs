//! Reads a `[[profile]]`.

use std::str::FromStr;

use super::value::{Value, at_most, span};
use super::{Result, Section, engine, gateway, limits, rule, secret, snapshot};
use crate::config::error::suggestion;
use crate::config::pattern::path;
use crate::config::units::Span;
use crate::config::{
    EndpointPattern, GatewaySettings, Host, LabelGlob, Match, Profile, Rule, Target, bounds,
};
use crate::model::{Act, OnCritical};

pub const PROFILE: Section = Section {
    header: "[[profile]], above its other tables",
    keys: &[
        "name",
        "match",
        "on_critical",
        "default_rules",
        "loops",
        "resume_after",
        "close_after",
        "kill_after",
        "work",
        "snapshot",
        "executor",
        "baseline",
        "limits",
        "gateway",
        "secret",
        "rule",
    ],
};
pub const MATCH: Section = Section {
    header: "match = { … }",
    keys: &["names", "except_names", "images", "labels", "cgroups", "namespaces"],
};
pub fn profile(value: Value<'_>) -> Result<Profile> {
    let table = value.table(&PROFILE)?;
    let usual = Profile::built_in(&super::name(&table, value)?, OnCritical::Pause);
    let default_rules = table.read("default_rules", Value::flag)?.unwrap_or(usual.default_rules);
    let written = table.read("rule", |rules| rules.tables("profile.rule"))?.unwrap_or_default();
    let on_critical = table.choice("on_critical", OnCritical::ALL)?;
    let gateway = table.read("gateway", gateway::gateway)?;
    let secrets = table.read("secret", |list| secret::secrets(list, gateway.as_ref()))?;
    let profile = Profile {
        name: usual.name,
        matching: table.read("match", matching)?,
        on_critical: on_critical.unwrap_or(usual.on_critical),
        default_rules,
        loops: table.read("loops", Value::flag)?.unwrap_or(usual.loops),
        resume_after: table.read("resume_after", span)?,
        close_after: table
            .read("close_after", Value::parse::<Span>)?
            .map_or(usual.close_after, |span| span.0),
        kill_after: table.read("kill_after", span)?,
        work: table.read("work", work)?.unwrap_or_default(),
        snapshot: table.read("snapshot", snapshot::snapshot)?.flatten(),
        executor: table.read("executor", engine::executor)?,
        baseline: table.read("baseline", Value::deserialize)?.unwrap_or_default(),
        limits: table
            .read("limits", |value| limits::limits(value, gateway.as_ref()))?
            .unwrap_or_default(),
        secrets: secrets.unwrap_or_default(),
        rules: rules(&written, default_rules, gateway.as_ref())?,
        gateway,
        line: value.line(),
    };
    if let Some((value, gateway)) = table.get("gateway").zip(profile.gateway.as_ref()) {
        let in_rules: usize = profile.rules.iter().map(address_patterns).sum();
        if in_rules + addresses_among(&gateway.inspect) > bounds::ADDRESS_PATTERNS {
            return Err(too_many_addresses(value));
        }
    }
    Ok(profile)
}

fn work(value: Value<'_>) -> Result<Vec<String>> {
    at_most(bounds::WORK_FOLDERS, value, value.items())?
        .into_iter()
        .map(|item| item.parse_with(path::folder))
        .collect()
}

fn matching(value: Value<'_>) -> Result<Match> {
    let table = value.table(&MATCH)?;
    Ok(Match {
        names: table.read("names", globs)?.unwrap_or_default(),
        except_names: table.read("except_names", globs)?.unwrap_or_default(),
        images: table.read("images", globs)?.unwrap_or_default(),
        labels: table.read("labels", labels)?.unwrap_or_default(),
        namespaces: table.read("namespaces", globs)?.unwrap_or_default(),
        cgroups: table.read("cgroups", globs)?.unwrap_or_default(),
    })
}

fn globs<G: FromStr<Err = String>>(value: Value<'_>) -> Result<Vec<G>> {
    let texts = value.items().into_iter().map(|item| Ok((item, item.pattern()?)));
    compile(value, texts.collect::<Result<_>>()?)
}

fn compile<G: FromStr<Err = String>>(
    value: Value<'_>,
    texts: Vec<(Value<'_>, String)>,
) -> Result<Vec<G>> {
    if texts.is_empty() {
        return Err(value.problem(format!(
            "{} is empty, so nothing would match; give it a value, or leave the key out",
            value.key
        )));
    }
    let texts = at_most(bounds::MATCH_VALUES, value, texts)?;
    texts
        .into_iter()
        .map(|(item, text)| text.parse().map_err(|message| item.problem(message)))
        .collect()
}

fn labels(value: Value<'_>) -> Result<Vec<LabelGlob>> {
    let mut texts = Vec::new();
    gather_labels("", value, &mut texts)?;
    compile(value, texts)
}

/// TOML reads `{ com.example.team = "a" }` as tables within tables, which are joined again here.
fn gather_labels<'a>(
    key: &str,
    value: Value<'a>,
    texts: &mut Vec<(Value<'a>, String)>,
) -> Result<()> {
    for item in value.items() {
        match item.entries() {
            None if key.is_empty() => texts.push((item, item.pattern()?)),
            None => texts.push((item, format!("{key}={}", item.text()?))),
            Some(entries) => {
                for entry in entries {
                    gather_labels(
                        format!("{key}.{}", entry.key).trim_start_matches('.'),
                        entry,
                        texts,
                    )?;
                }
            }
        }
        if texts.len() > bounds::MATCH_VALUES {
            break;
        }
    }
    Ok(())
}

/// A profile's own rules, then the default rules that none of them replaces.
fn rules(
    written: &[Value<'_>],
    with_defaults: bool,
    gateway: Option<&GatewaySettings>,
) -> Result<Vec<Rule>> {
    let mut defaults: Vec<&Rule> = Rule::defaults().iter().filter(|_| with_defaults).collect();
    let mut own: Vec<(Value<'_>, Rule)> = Vec::new();
    for &value in written {
        let rule = rule::rule(value)?;
        if let Some((_, first)) = own.iter().find(|(_, first)| first.name == rule.name) {
            return Err(super::duplicate(value, &rule.name, first.line));
        }
        if own.len() == bounds::RULES + Rule::defaults().len() {
            return Err(too_many_rules(value, 0));
        }
        defaults.retain(|default| default.name != rule.name);
        own.push((value, rule));
    }

    let mut rules = Vec::new();
    let mut addresses: usize = defaults.iter().copied().map(address_patterns).sum();
    for (value, rule) in own {
        if rule.target.is_empty() {
            warn_if_idle(value, &rule.name);
            continue;
        }
        if rule.act == Act::Request && gateway.is_none() {
            return Err(value.problem("only the gateway sees requests; add [profile.gateway], with this rule's hosts under inspect"));
        }
        if rules.len() + defaults.len() == bounds::RULES {
            return Err(too_many_rules(value, defaults.len()));
        }
        addresses += address_patterns(&rule);
        if addresses > bounds::ADDRESS_PATTERNS {
            return Err(too_many_addresses(value));
        }
        rules.push(rule);
    }
    rules.extend(defaults.into_iter().cloned());
    Ok(rules)
}

fn too_many_rules(value: Value<'_>, defaults: usize) -> super::Problem {
    let counted =
        if defaults > 0 { format!(", counting {defaults} default rules") } else { String::new() };
    value.problem(format!(
        "the profile passes the limit of {} rules{counted}; put more patterns in fewer rules",
        bounds::RULES
    ))
}

fn warn_if_idle(value: Value<'_>, name: &str) {
    let defaults: Vec<_> = Rule::defaults().iter().map(|rule| rule.name.as_str()).collect();
    if !defaults.contains(&name) {
        let fix = suggestion(name, &defaults);
        value.warn(format!("rule {name:?} has an empty list, which only switches off a default rule of that name; {fix}"));
    }
}

fn address_patterns(rule: &Rule) -> usize {
    let Target::Endpoints(patterns) = &rule.target else { return 0 };
    addresses_among(&patterns.any) + addresses_among(&patterns.except)
}

fn addresses_among(patterns: &[EndpointPattern]) -> usize {
    patterns.iter().filter(|pattern| !matches!(pattern.host, Host::Name(_))).count()
}

fn too_many_addresses(value: Value<'_>) -> super::Problem {
    let most = bounds::ADDRESS_PATTERNS;
    value.problem(format!("the profile passes the limit of {most} address and port patterns, the default rules' among them; use networks and port ranges"))
}
