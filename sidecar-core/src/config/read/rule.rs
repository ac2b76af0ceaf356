//! Reads a `[[profile.rule]]`.

use serde::Deserialize;
use toml::Spanned;

use super::context::{Context, Fault, Result};
use super::scalar::{AboveZero, Flag, Number, Word};
use super::table::{Section, Table};
use super::value::Value;
use crate::config::bounds::{PHRASE_BYTES, RULE_PATTERNS};
use crate::config::pattern::{self, endpoint, path, syscall};
use crate::config::units::Span;
use crate::config::{Patterns, Rule, Scope, Target};
use crate::model::{Act, Level, text};

const FILE_ACTS: &[Act] = &[Act::Open, Act::Write, Act::Delete, Act::Exec];
const PROGRAM_ACTS: &[Act] = &[Act::Open, Act::Write, Act::Delete, Act::Exec, Act::Syscall];
/// How the names of findings that are not rules begin.
const RESERVED: [&str; 3] = ["limit.", "guard.", "novelty."];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Keys {
    name: Option<Value>,
    open: Option<Value>,
    write: Option<Value>,
    delete: Option<Value>,
    exec: Option<Value>,
    syscall: Option<Value>,
    connect: Option<Value>,
    resolve: Option<Value>,
    listen: Option<Value>,
    except: Option<Value>,
    level: Option<Word<Level>>,
    deny: Flag,
    count: Option<Number<1, { u32::MAX as u64 }>>,
    within: Option<AboveZero<Span>>,
    distinct: Option<Spanned<Flag>>,
    scope: Option<Spanned<Word<Scope>>>,
    reads_only: Option<Spanned<Flag>>,
    unless_program: Option<Value>,
    expected: Option<Value>,
}

impl Section for Keys {
    const HEADER: &str = "[[profile.rule]]";
}

pub fn rule(table: &Table<Keys>, context: &mut Context<'_>) -> Result<Rule> {
    let (act, list) = act(table)?;
    check_keys_apply(table, act)?;
    let mut lists = Lists { context, count: 0 };
    let target = lists.target(act, list, table.except.as_ref())?;
    let unless_program = lists.one(table.unless_program.as_ref(), path::patterns)?;

    let name = table.name("rule", table.name.as_ref())?;
    if let Some(prefix) = RESERVED.iter().find(|prefix| name.starts_with(**prefix)) {
        return Err(table.fault(format!(
            "names that start with {prefix:?} are kept for built-in findings; rename the rule"
        )));
    }
    Ok(Rule {
        name,
        act,
        target,
        level: table.level.map_or(Level::Warning, |word| word.0),
        deny: table.deny.0,
        count: table.count.map_or(1, |number| number.0 as u32),
        within: table.within.map(AboveZero::duration),
        distinct: table.distinct.as_ref().is_some_and(|flag| flag.get_ref().0),
        scope: table.scope.as_ref().map_or(Scope::Anywhere, |word| word.get_ref().0),
        reads_only: table.reads_only.as_ref().is_some_and(|flag| flag.get_ref().0),
        unless_program,
        expected: table.expected.as_ref().map_or(Ok(None), phrase)?,
        is_default: false,
        line: context.line(table.offset()),
    })
}

/// The one event type that the rule names, and its patterns.
fn act(table: &Table<Keys>) -> Result<(Act, &Value)> {
    let list = |act| match act {
        Act::Open => &table.open,
        Act::Write => &table.write,
        Act::Delete => &table.delete,
        Act::Exec => &table.exec,
        Act::Syscall => &table.syscall,
        Act::Connect => &table.connect,
        Act::Resolve => &table.resolve,
        Act::Listen => &table.listen,
    };
    let mut given = Act::ALL.iter().filter_map(|&act| Some((act, list(act).as_ref()?)));
    match (given.next(), given.next()) {
        (Some(only), None) => Ok(only),
        (Some((first, _)), Some((second, list))) => Err(list.fault(format!(
            "this rule has both {first} and {second}; give each a rule of its own"
        ))),
        (None, _) => {
            Err(table.fault(format!("this rule names no act; add one of {}", names(Act::ALL))))
        }
    }
}

fn check_keys_apply(keys: &Keys, act: Act) -> Result<()> {
    let limited = [
        ("distinct", keys.distinct.as_ref().map(|it| it.span().start), FILE_ACTS),
        ("scope", keys.scope.as_ref().map(|it| it.span().start), FILE_ACTS),
        ("reads_only", keys.reads_only.as_ref().map(|it| it.span().start), &[Act::Open]),
        ("unless_program", keys.unless_program.as_ref().map(Value::offset), PROGRAM_ACTS),
    ];
    for (key, offset, acts) in limited {
        if let Some(offset) = offset
            && !acts.contains(&act)
        {
            let message =
                format!("{key} does not apply to {act}, only to {}; remove it", names(acts));
            return Err(Fault::new(offset, message));
        }
    }
    Ok(())
}

fn names(acts: &[Act]) -> String {
    acts.iter().map(|act| act.name()).collect::<Vec<_>>().join(", ")
}

fn phrase(value: &Value) -> Result<Option<String>> {
    let phrase = value.text()?.split_whitespace().collect::<Vec<_>>().join(" ");
    if phrase.len() > PHRASE_BYTES {
        return Err(value.fault(format!(
            "expected is longer than the limit of {PHRASE_BYTES} bytes; shorten it"
        )));
    }
    let phrase = text::printable(phrase.trim_end_matches('.'));
    Ok((!phrase.is_empty()).then(|| phrase.into_owned()))
}

type Parser<P> = fn(&str) -> Result<Vec<P>, String>;

/// Reads a rule's lists of patterns, which are counted together.
struct Lists<'a, 'text> {
    context: &'a mut Context<'text>,
    count: usize,
}

impl Lists<'_, '_> {
    fn target(&mut self, act: Act, any: &Value, except: Option<&Value>) -> Result<Target> {
        Ok(match act {
            Act::Open | Act::Write | Act::Delete | Act::Exec => {
                Target::Paths(self.both(any, except, path::patterns)?)
            }
            Act::Connect => Target::Endpoints(self.both(any, except, endpoint::destinations)?),
            Act::Listen => Target::Endpoints(self.both(any, except, endpoint::listeners)?),
            Act::Resolve => Target::Names(self.both(any, except, endpoint::names)?),
            Act::Syscall => {
                let mut calls = self.both(any, except, syscall::calls)?;
                for list in [&mut calls.any, &mut calls.except] {
                    list.sort_unstable();
                    list.dedup();
                    list.shrink_to_fit();
                }
                Target::Syscalls(calls)
            }
        })
    }

    fn both<P>(
        &mut self,
        any: &Value,
        except: Option<&Value>,
        parse: Parser<P>,
    ) -> Result<Patterns<P>> {
        Ok(Patterns { any: self.one(Some(any), parse)?, except: self.one(except, parse)? })
    }

    fn one<P>(&mut self, list: Option<&Value>, parse: Parser<P>) -> Result<Vec<P>> {
        let mut patterns = Vec::new();
        for item in list.map(Value::items).unwrap_or_default() {
            let texts = pattern::expand(item.pattern()?).map_err(|message| item.fault(message))?;
            self.count += texts.len();
            if self.count > RULE_PATTERNS {
                return Err(item.fault(pattern::too_many()));
            }
            if !self.context.admit(&texts) {
                return Err(item.fault(
                    "the file's patterns pass the limit of 4 MiB, with braces expanded; use wildcards",
                ));
            }
            for text in texts {
                patterns.extend(parse(&text).map_err(|message| item.fault(message))?);
            }
        }
        Ok(patterns)
    }
}
