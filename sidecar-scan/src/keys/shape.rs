//! How a kind of key is described.

use std::ops::Range;

use memchr::memmem;

use super::checks;

pub struct Shape {
    pub kind: &'static str,
    /// What it begins with, parted by `|`. Each has at least three bytes.
    pub prefixes: &'static str,
    /// A pattern for what stands between the prefix and the body. With one, neither is part of the secret.
    pub lead: Option<&'static str>,
    pub body: Body,
    /// The secret part of a matched body, unless it is a placeholder.
    pub secret: fn(&[u8]) -> Option<Range<usize>>,
    /// The issuer's domains, parted by spaces.
    pub hosts: &'static str,
    pub in_log: InLog,
}

pub enum Body {
    /// A class of characters, and how many there are at least.
    Run(&'static str, usize),
    Pattern(&'static str),
    /// Lines of base64 up to an end mark.
    Armour,
}

/// What the log's masking takes for this kind.
pub enum InLog {
    /// A word that has this many characters after the prefix.
    Word(usize),
    /// The rest of the URL.
    Path,
    /// All up to the last `-----END`.
    Block,
    /// What the scanner does.
    Same,
    /// Nothing: the log finds it by its name or its place.
    Nothing,
}

/// A key that is a telling prefix and a run of characters.
pub const fn token(
    kind: &'static str,
    prefixes: &'static str,
    class: &'static str,
    least: usize,
    hosts: &'static str,
) -> Shape {
    let body = Body::Run(class, least);
    Shape { body, in_log: InLog::Word(least), ..shaped(kind, prefixes, "", hosts) }
}

/// A key with more structure, or with a prefix that other words have too.
pub const fn shaped(
    kind: &'static str,
    prefixes: &'static str,
    body: &'static str,
    hosts: &'static str,
) -> Shape {
    let body = Body::Pattern(body);
    Shape { kind, prefixes, lead: None, body, secret: checks::key, hosts, in_log: InLog::Same }
}

/// A private key.
pub const fn armoured(kind: &'static str, prefixes: &'static str) -> Shape {
    Shape { body: Body::Armour, in_log: InLog::Block, ..shaped(kind, prefixes, "", "") }
}

impl Shape {
    pub const fn after(self, lead: &'static str) -> Self {
        Self { lead: Some(lead), ..self }
    }

    pub const fn checked(self, secret: fn(&[u8]) -> Option<Range<usize>>) -> Self {
        Self { secret, ..self }
    }

    pub const fn in_log(self, in_log: InLog) -> Self {
        Self { in_log, ..self }
    }

    pub fn needs_pattern_in_log(&self) -> bool {
        matches!(self.in_log, InLog::Same)
    }

    /// What the log hides after the prefix at `start..from`, going by `in_log` alone.
    pub fn rough_body(&self, text: &[u8], start: usize, from: usize) -> Option<Range<usize>> {
        let run = |test: &dyn Fn(&u8) -> bool| {
            from..from + text[from..].iter().take_while(|byte| test(byte)).count()
        };
        let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_.".contains(byte);
        match self.in_log {
            InLog::Word(least)
                if text[start] == b'.' || !text[..start].last().is_some_and(in_word) =>
            {
                let has_slashes = matches!(self.body, Body::Run(class, _) if class.contains('/'));
                let word = run(&|byte| in_word(byte) || has_slashes && b"+/=".contains(byte));
                (word.len() >= least && !checks::is_phrase(&text[word.clone()])).then_some(word)
            }
            InLog::Path => Some(run(&|byte| !b" \t\r\n\"';".contains(byte))),
            InLog::Block => {
                let rest = &text[from..];
                let mark =
                    [&b"-----"[..], b" BLOCK-----"].into_iter().find(|m| rest.starts_with(m))?;
                let end = memmem::rfind(&rest[mark.len()..], b"-----END");
                Some(from + mark.len()..end.map_or(text.len(), |end| from + mark.len() + end))
            }
            _ => None,
        }
    }
}
