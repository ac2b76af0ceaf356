//! Reads a `[[profile.rule]]`, and the default rules.

use std::sync::LazyLock;

use super::patterns::{Parser, Pattern, PatternReader};
use super::value::{Source, Table, Value, span};
use super::{Result, Section, syntax};
use crate::arch::Arch;
use crate::config::pattern::{command, endpoint, path, request, syscall};
use crate::config::{PathPattern, Patterns, Rule, Scope, Target, bounds};
use crate::model::{Act, Level, text};

pub const RULE: Section =
    Section { header: "[[profile.rule]]", keys: DEFAULT_RULE.keys.split_at(1).1 };
const DEFAULT_RULE: Section = Section {
    header: "[[rule]]",
    keys: &[
        "like",
        "name",
        "open",
        "write",
        "delete",
        "overwrite",
        "exec",
        "command",
        "syscall",
        "connect",
        "resolve",
        "listen",
        "request",
        "except",
        "level",
        "deny",
        "count",
        "within",
        "distinct",
        "scope",
        "reads_only",
        "unless_program",
        "expected",
    ],
};

const FILE_ACTS: &[Act] = &[Act::Open, Act::Write, Act::Delete, Act::Overwrite, Act::Exec];
/// The keys that only some event types accept.
const KEY_ACTS: [(&str, &[Act]); 4] = [
    ("distinct", FILE_ACTS),
    ("scope", FILE_ACTS),
    ("reads_only", &[Act::Open]),
    (
        "unless_program",
        &[
            Act::Open,
            Act::Write,
            Act::Delete,
            Act::Overwrite,
            Act::Exec,
            Act::Command,
            Act::Syscall,
        ],
    ),
];
/// How the names of findings that are not rules begin.
const RESERVED: [&str; 5] = ["limit.", "guard.", "novelty.", "gateway.", "snapshot."];

static DEFAULTS: LazyLock<Vec<Rule>> =
    LazyLock::new(|| defaults().expect("a test reads the default rules"));

impl Rule {
    /// The default rules.
    pub fn defaults() -> &'static [Self] {
        &DEFAULTS
    }
}

fn defaults() -> Result<Vec<Rule>> {
    let source = Source::new(include_str!("../default_rules.toml"));
    let document = syntax::parse(&source)?;
    let top = source.root(&document).table(&Section { header: "", keys: &["rule"] })?;
    let mut rules: Vec<Rule> = Vec::new();
    for value in top.read("rule", |rules| rules.tables("rule"))?.unwrap_or_default() {
        let table = value.table(&DEFAULT_RULE)?;
        let like = table.read("like", Value::text)?;
        let subject = match rules.iter().find(|rule| Some(&rule.name) == like.as_ref()) {
            Some(rule) => (rule.act, rule.target.clone(), rule.unless_program.clone()),
            None => subject(value, &table)?,
        };
        rules.push(Rule { is_default: true, line: 0, ..with_subject(value, &table, subject)? });
    }
    Ok(rules)
}

pub fn rule(value: Value<'_>) -> Result<Rule> {
    let table = value.table(&RULE)?;
    with_subject(value, &table, subject(value, &table)?)
}

/// What a rule matches: its event type, its patterns, and the programs that it exempts.
type Subject = (Act, Target, Vec<PathPattern>);

fn with_subject(
    value: Value<'_>,
    table: &Table<'_>,
    (act, target, unless_program): Subject,
) -> Result<Rule> {
    let name = super::name(table, value)?;
    if let Some(prefix) = RESERVED.iter().find(|prefix| name.starts_with(**prefix)) {
        return Err(value.problem(format!(
            "names that start with {prefix:?} are kept for built-in findings; rename the rule"
        )));
    }
    let scope: Scope = table.choice("scope", Scope::ALL)?.unwrap_or_default();
    let destroys = matches!(act, Act::Delete | Act::Overwrite);
    if let Some(key) = table.get("scope").filter(|_| scope.is_host_files() && !destroys) {
        return Err(key.problem(format!(
            "the scope {scope} does not apply to {act}, only to delete, overwrite; use host_mount"
        )));
    }
    Ok(Rule {
        name,
        act,
        target,
        level: table.choice("level", Level::ALL)?.unwrap_or(Level::Warning),
        deny: table.read("deny", Value::flag)?.unwrap_or(false),
        count: table.read("count", |value| value.number(1..=u32::MAX.into()))?.unwrap_or(1) as u32,
        within: table.read("within", span)?,
        distinct: table.read("distinct", Value::flag)?.unwrap_or(false),
        scope,
        reads_only: table.read("reads_only", Value::flag)?.unwrap_or(false),
        unless_program,
        expected: table.read("expected", phrase)?.filter(|phrase| !phrase.is_empty()),
        is_default: false,
        line: value.line(),
    })
}

fn phrase(value: Value<'_>) -> Result<String> {
    let phrase = value.text()?.split_whitespace().collect::<Vec<_>>().join(" ");
    if phrase.len() > bounds::PHRASE_BYTES {
        return Err(value.problem(format!(
            "expected is longer than the limit of {} bytes; shorten it",
            bounds::PHRASE_BYTES
        )));
    }
    Ok(text::printable(phrase.trim_end_matches('.')).into_owned())
}

fn subject(value: Value<'_>, table: &Table<'_>) -> Result<Subject> {
    let names = |acts: &[Act]| acts.iter().map(|act| act.name()).collect::<Vec<_>>().join(", ");
    let mut given = Act::ALL.iter().filter_map(|&act| Some((act, table.get(act.name())?)));
    let Some((act, list)) = given.next() else {
        return Err(
            value.problem(format!("this rule names no act; add one of {}", names(Act::ALL)))
        );
    };
    if let Some((other, second)) = given.next() {
        return Err(second.problem(format!(
            "this rule has both {act} and {other}; give each a rule of its own"
        )));
    }
    for (key, acts) in KEY_ACTS {
        if let Some(stray) = table.get(key).filter(|_| !acts.contains(&act)) {
            return Err(stray.problem(format!(
                "{key} does not apply to {act}, only to {}; remove it",
                names(acts)
            )));
        }
    }

    let reader = PatternReader { keeps_empty_braces: act == Act::Command, count: 0 };
    let mut lists = Lists { any: list, except: table.get("except"), reader };
    let target = match act {
        Act::Open | Act::Write | Act::Delete | Act::Overwrite | Act::Exec => {
            Target::Paths(lists.both(path::patterns)?)
        }
        Act::Command => Target::Commands(lists.both(command::patterns)?),
        Act::Connect => Target::Endpoints(lists.both(endpoint::destinations)?),
        Act::Listen => Target::Endpoints(lists.both(endpoint::listeners)?),
        Act::Resolve => Target::Names(lists.both(endpoint::names)?),
        Act::Request => Target::Requests(lists.both(request::patterns)?),
        Act::Syscall => {
            let mut calls = lists.both(syscall::calls)?;
            syscall::complete(&mut calls.any, &mut calls.except, Arch::HOST);
            Target::Syscalls(calls)
        }
    };
    Ok((act, target, lists.reader.list(table.get("unless_program"), path::patterns)?))
}

/// A rule's lists of patterns, which are counted together.
struct Lists<'a> {
    any: Value<'a>,
    except: Option<Value<'a>>,
    reader: PatternReader,
}

impl Lists<'_> {
    fn both<P: Pattern>(&mut self, parse: Parser<P>) -> Result<Patterns<P>> {
        let any = self.reader.list(Some(self.any), parse)?;
        Ok(Patterns { any, except: self.reader.list(self.except, parse)? })
    }
}
