//! Reads lists of patterns, with their braces expanded, within the bounds on their number and size.

use super::Result;
use super::value::Value;
use crate::config::error::{quoted, suggestion};
use crate::config::{
    CommandPattern, EndpointPattern, Host, NamePattern, PathPattern, RequestPattern, bounds,
    pattern,
};
use crate::model::syscall::Syscall;

/// Gives the patterns that one text stands for.
pub type Parser<P> = fn(&str) -> std::result::Result<Vec<P>, String>;

/// A kind of pattern.
pub trait Pattern {
    /// The profile that it names, if any.
    fn profile(&self) -> Option<&str> {
        None
    }
}

impl Pattern for CommandPattern {}
impl Pattern for NamePattern {}
impl Pattern for PathPattern {}
impl Pattern for Syscall {}

impl Pattern for EndpointPattern {
    fn profile(&self) -> Option<&str> {
        if let Host::Profile(name) = &self.host { Some(name) } else { None }
    }
}

impl Pattern for RequestPattern {
    fn profile(&self) -> Option<&str> {
        self.endpoint.profile()
    }
}

/// Reads lists whose patterns are counted together.
#[derive(Default)]
pub struct PatternReader {
    /// Whether `{}` stands for itself, as `find` and `xargs` take it.
    pub keeps_empty_braces: bool,
    pub count: usize,
}

impl PatternReader {
    pub fn list<P: Pattern>(
        &mut self,
        list: Option<Value<'_>>,
        parse: Parser<P>,
    ) -> Result<Vec<P>> {
        let mut patterns = Vec::new();
        for item in list.map(Value::items).unwrap_or_default() {
            let mut written = item.pattern()?;
            if self.keeps_empty_braces {
                written = written.replace("{}", r"\{\}");
            }
            let texts = pattern::expand(&written).map_err(|message| item.problem(message))?;
            self.count += texts.len();
            if self.count > bounds::RULE_PATTERNS {
                return Err(item.problem(pattern::too_many()));
            }
            let bytes = &item.source.expanded_bytes;
            bytes.set(bytes.get() + texts.iter().map(String::len).sum::<usize>());
            if bytes.get() > bounds::EXPANDED_BYTES {
                return Err(item.problem("the file's patterns pass the limit of 4 MiB, with braces expanded; use wildcards"));
            }
            for text in texts {
                let parsed = parse(&text).map_err(|message| item.problem(message))?;
                parsed
                    .iter()
                    .filter_map(P::profile)
                    .try_for_each(|name| check_profile(item, name))?;
                patterns.extend(parsed);
            }
        }
        Ok(patterns)
    }
}

fn check_profile(item: Value<'_>, name: &str) -> Result<()> {
    let names = item.source.profile_names.borrow();
    if names.iter().any(|known| known == name) {
        return Ok(());
    }
    let names = names.iter().take(bounds::PROFILES).map(String::as_str).chain(["sandboxes"]);
    let groups: Vec<_> = names.map(|name| format!("@{name}")).collect();
    let fix =
        suggestion(&format!("@{name}"), &groups.iter().map(String::as_str).collect::<Vec<_>>());
    Err(item.problem(format!("no profile is called {}; {fix}", quoted(name))))
}
