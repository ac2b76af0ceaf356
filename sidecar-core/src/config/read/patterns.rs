//! Reads lists of patterns, with their braces expanded, within the bounds on their number and size.

use super::Result;
use super::value::Value;
use crate::config::{bounds, pattern};

/// Gives the patterns that one text stands for.
pub type Parser<P> = fn(&str) -> std::result::Result<Vec<P>, String>;

/// Reads lists whose patterns are counted together.
#[derive(Default)]
pub struct PatternReader {
    /// Whether `{}` stands for itself, as `find` and `xargs` take it.
    pub keeps_empty_braces: bool,
    pub count: usize,
}

impl PatternReader {
    pub fn list<P>(&mut self, list: Option<Value<'_>>, parse: Parser<P>) -> Result<Vec<P>> {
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
                patterns.extend(parsed);
            }
        }
        Ok(patterns)
    }
}
