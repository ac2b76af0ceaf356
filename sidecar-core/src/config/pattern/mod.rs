//! From a pattern as it was written to the checked patterns that it stands for.
//!
//! Each parser's error says what is wrong and how to fix it. The caller adds the line number.

pub mod command;
pub mod endpoint;
pub mod hosts;
pub mod path;
pub mod request;
pub mod syscall;
pub mod url_path;

use std::iter::Peekable;
use std::str::Chars;

use super::bounds::{PATTERN_BYTES, RULE_PATTERNS};
use super::error::quoted;

/// Refuses a pattern that is empty or too long.
pub fn check_length(text: &str) -> Result<(), String> {
    match text.len() {
        0 => Err("a pattern is empty; remove it, or write \"*\" for everything".into()),
        1..=PATTERN_BYTES => Ok(()),
        _ => Err(format!(
            "{} is longer than the limit of {PATTERN_BYTES} bytes; shorten it with a *",
            quoted(text)
        )),
    }
}

/// The error for a rule with more patterns than it may have.
pub fn too_many() -> String {
    format!(
        "this table passes the limit of {RULE_PATTERNS} patterns, with braces expanded; use wildcards, or split a rule in two"
    )
}

/// Every text that `{a,b}` in `text` stands for.
pub fn expand(text: &str) -> Result<Vec<String>, String> {
    check_length(text)?;
    if text.starts_with('!') {
        return Err(format!("{} cannot be negated with \"!\"; put it under except", quoted(text)));
    }
    Braces { text, rest: text.chars().peekable() }.sequence(false)
}

struct Braces<'a> {
    text: &'a str,
    rest: Peekable<Chars<'a>>,
}

impl Braces<'_> {
    fn sequence(&mut self, is_nested: bool) -> Result<Vec<String>, String> {
        let mut texts = vec![String::new()];
        while let Some(c) = self.rest.next_if(|c| !(is_nested && matches!(c, ',' | '}'))) {
            let choices = match c {
                '{' => self.choices()?,
                '}' => return Err(self.unpaired()),
                _ => vec![self.literal(c)],
            };
            if texts.len() * choices.len() > RULE_PATTERNS {
                return Err(too_many());
            }
            if let [only] = &choices[..] {
                texts.iter_mut().for_each(|text| text.push_str(only));
            } else {
                texts = texts
                    .iter()
                    .flat_map(|text| choices.iter().map(move |choice| format!("{text}{choice}")))
                    .collect();
            }
        }
        Ok(texts)
    }

    fn choices(&mut self) -> Result<Vec<String>, String> {
        let mut choices = Vec::new();
        loop {
            choices.extend(self.sequence(true)?);
            match self.rest.next() {
                _ if choices.len() > RULE_PATTERNS => return Err(too_many()),
                // People put a space after a comma.
                Some(',') => while self.rest.next_if_eq(&' ').is_some() {},
                Some(_) => return Ok(choices),
                None => return Err(self.unpaired()),
            }
        }
    }

    /// The character, escape or class that starts with `first`. Braces mean nothing inside those.
    fn literal(&mut self, first: char) -> String {
        let mut literal = String::from(first);
        if first == '\\' {
            literal.extend(self.rest.next());
        } else if first == '[' {
            literal.extend(self.rest.next_if(|c| matches!(c, '!' | '^')));
            literal.extend(self.rest.next());
            while let Some(c) = self.rest.next_if(|&c| c != ']') {
                literal.push(c);
            }
        }
        literal
    }

    fn unpaired(&self) -> String {
        format!(
            "a brace in {} has no partner; write {{a,b}}, or [{{] for the brace itself",
            quoted(self.text)
        )
    }
}

/// Whether `text` fits `pattern`, in which `*` stands for any run of characters.
pub fn wildcard(pattern: &str, text: &str) -> bool {
    let Some((first, others)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = others.rsplit_once('*').unwrap_or(("", others));
    let between = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    between
        .and_then(|rest| {
            middle.split('*').try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))
        })
        .is_some()
}
