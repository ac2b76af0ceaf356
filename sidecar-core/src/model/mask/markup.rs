//! Finds the secrets in XML and YAML, and those whose name is itself a value, as in `name: TOKEN` and `value: SECRET`.

use std::ops::Range;

use super::names::{ends_with, in_name, is_secret_name, run};
use super::syntax::{line_break, value};
use crate::model::text::base_name;

/// How many words back from a name its value is looked for.
const MAX_VALUE_WORDS: usize = 16;

/// Finds `<password>SECRET</password>`.
pub fn in_elements(text: &str, secrets: &mut Vec<Range<usize>>) {
    let bytes = text.as_bytes();
    for open in memchr::memchr_iter(b'<', bytes) {
        let end = run(bytes, open + 1, |byte| in_name(byte) || *byte == b':');
        let name = text[open + 1..end].rsplit(':').next().unwrap_or_default();
        if is_secret_name(name) || name.eq_ignore_ascii_case("pwd") {
            secrets.extend(content(text, end));
        }
    }
}

/// The text of the element whose start tag goes on at `from`, unless it holds elements or is a placeholder.
fn content(text: &str, from: usize) -> Option<Range<usize>> {
    const CDATA: &str = "<![CDATA[";
    let bytes = text.as_bytes();
    let close = run(bytes, from, |byte| !b"<>".contains(byte));
    if bytes.get(close) != Some(&b'>') || bytes[close - 1] == b'/' {
        return None;
    }
    let start = run(bytes, close + 1, u8::is_ascii_whitespace);
    if let Some(data) = text[start..].strip_prefix(CDATA) {
        return Some(
            start + CDATA.len()..text.len() - data.len() + data.find("]]>").unwrap_or(data.len()),
        );
    }
    let end = run(bytes, start, |&byte| byte != b'<');
    // An argument that was cut short lacks the end tag, and so does `usage: login <password> [host]`.
    let is_cut_short = end == bytes.len()
        && start == close + 1
        && text[start..].starts_with(char::is_alphanumeric);
    let is_closed = ["</", "<\\/"].iter().any(|tag| text[end..].starts_with(tag));
    (is_closed || is_cut_short).then(|| start..start + text[start..end].trim_end().len())
}

/// The runs of name characters.
fn tokens(bytes: &[u8]) -> Vec<Range<usize>> {
    let (mut tokens, mut start) = (Vec::new(), 0);
    while start < bytes.len() {
        let end = run(bytes, start, |byte| in_name(byte) || *byte == b'/');
        if end > start {
            tokens.push(start..end);
        }
        let is_escape = matches!(bytes[end..], [b'\\', b'n' | b't' | b'r', ..]);
        start = end + 1 + usize::from(is_escape);
    }
    tokens
}

/// Whether `text` names a secret, also as the end of a path such as `/prod/db/password`.
pub fn names_secret(text: &str) -> bool {
    is_secret_name(base_name(text))
}

/// Finds the value that goes with a `name` or `key` that names a secret, in YAML, JSON, XML and flags.
pub fn in_pairs(text: &str, secrets: &mut Vec<Range<usize>>) {
    let bytes = text.as_bytes();
    if !(text.contains("alue") || text.contains("VALUE") || text.contains("key=")) {
        return;
    }
    let tokens = tokens(bytes);
    let token = |at: usize| tokens.get(at).map_or("", |token| &text[token.clone()]);
    for at in 0..tokens.len() {
        if !(ends_with(token(at), "name") || ends_with(token(at), "key"))
            || token(at).starts_with('/')
            || !names_secret(token(at + 1))
        {
            continue;
        }
        // An end tag or a type may stand between, and a list's dash begins the next pair.
        let skipped = match token(at + 2) {
            tag if tag.starts_with('/') => 1,
            key if ends_with(key, "type") => 2,
            _ => 0,
        };
        let next = at + 2 + skipped;
        let is_next =
            |at: usize, next: usize| !text[tokens[at].end..tokens[next].start].contains(['{', '}']);
        if ends_with(token(next), "value") && is_next(at + 1, next) {
            secrets.extend(value_after(text, tokens[next].end, true));
        } else if token(at) == "key" && bytes[tokens[at].end] == b'=' {
            secrets.extend(content(text, tokens[at + 1].end));
        }
        // Keys come in any order, so the value may stand just before.
        let earlier =
            (at.saturating_sub(MAX_VALUE_WORDS)..at).rfind(|&earlier| token(earlier) == "value");
        let secret = earlier.and_then(|earlier| value_after(text, tokens[earlier].end, false));
        secrets.extend(secret.filter(|secret| {
            let gap = text.get(secret.end..tokens[at].start);
            gap.is_some_and(|gap| {
                gap.replace("\\n", "").bytes().all(|byte| b" \t\r\n,\\\"'".contains(&byte))
            })
        }));
    }
}

/// The value of the key that ends at `end`. With `may_be_flag`, a space alone may part them.
fn value_after(text: &str, end: usize, may_be_flag: bool) -> Option<Range<usize>> {
    let bytes = text.as_bytes();
    let closed = run(bytes, end, |byte| b"\\\"'".contains(byte));
    let sign = run(bytes, closed, |&byte| byte == b' ');
    let spaced = |from| run(bytes, from, |&byte| byte == b' ');
    match bytes.get(sign)? {
        b'>' => content(text, end),
        b':' if closed == end => Some(scalar(bytes, end, spaced(sign + 1))),
        b':' | b'=' => Some(value(bytes, spaced(sign + 1), false)),
        _ => (may_be_flag && text[..end].ends_with("-value")).then(|| value(bytes, sign, false)),
    }
}

/// The YAML value at `from`, of the key that `key` is in: in quotes, to the end of the line, or the block below.
pub fn scalar(bytes: &[u8], key: usize, from: usize) -> Range<usize> {
    let line_end =
        |start| (start..bytes.len()).find(|&at| line_break(bytes, at) > 0).unwrap_or(bytes.len());
    let end = line_end(from);
    let line = bytes[..key].iter().rposition(|&byte| byte == b'\n').map(|newline| newline + 1);
    match (bytes[from..end].trim_ascii_end(), line) {
        ([b'|' | b'>'] | [b'|' | b'>', b'-' | b'+'], _) if bytes.get(end) == Some(&b'\n') => {
            let indent = |start| run(bytes, start, |&byte| byte == b' ') - start;
            let (start, mut end) = (end + 1, end);
            let line = line.unwrap_or(0);
            let outer = run(bytes, line, |byte| b" -".contains(byte)) - line;
            while end < bytes.len() && indent(end + 1) > outer {
                end = run(bytes, end + 1, |&byte| byte != b'\n');
            }
            (start + indent(start)).min(end)..end
        }
        // On a line of its own, a plain value may hold spaces. Within a command it is one word.
        ([first, ..], Some(line))
            if bytes[line..key].iter().skip_while(|byte| b" -".contains(byte)).all(in_name)
                && !b"\"'\\[{".contains(first) =>
        {
            let plain = bytes[from..end].trim_ascii_end();
            // The quote that closes the shell's word is not part of it.
            let quote =
                plain.windows(2).position(|pair| matches!(pair, [b'"' | b'\'', b' ' | b')']));
            from..from + quote.unwrap_or(plain.len())
        }
        _ => {
            let word = value(bytes, from, false);
            if word.start == from { from..word.end.min(end) } else { word }
        }
    }
}

/// Finds the values under the `data` or `stringData` of a Kubernetes Secret, whatever their names.
pub fn in_manifests(text: &str, secrets: &mut Vec<Range<usize>>) {
    if !text.contains("kind: Secret") {
        return;
    }
    let (bytes, mut start) = (text.as_bytes(), 0);
    for document in text.split_inclusive("\n---") {
        let is_secret = document.lines().any(|line| line.trim() == "kind: Secret");
        let mut data_indent = None;
        for line in document.split_inclusive('\n') {
            let indent = line.len() - line.trim_start_matches(' ').len();
            if is_secret && ["data:", "stringData:"].contains(&line.trim()) {
                data_indent = Some(indent);
            } else if data_indent.is_none_or(|outer| indent <= outer) {
                data_indent = data_indent.filter(|_| line.trim().is_empty());
            } else if let Some(colon) = line.find(": ") {
                let from = run(bytes, start + colon + 1, |&byte| byte == b' ');
                secrets.push(scalar(bytes, start + colon, from));
            }
            start += line.len();
        }
    }
}
