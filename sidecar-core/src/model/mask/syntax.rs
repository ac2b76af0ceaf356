//! Where a secret begins and ends in shell words, source code, URLs and SQL.

use std::ops::Range;

use super::names::{ends_with, in_name, is_secret_name, run};

/// How far a closing bracket is looked for.
const MAX_GROUP: usize = 1024;
/// Functions that take a name and its value.
const SETTERS: [&str; 5] = ["setdefault", "setenv", "putenv", "setproperty", "set_var"];

fn is_quote(byte: &u8) -> bool {
    b"\"'".contains(byte)
}

/// The length of the line break at `at`, real or written `\n` as for `printf`. Zero if there is none.
pub fn line_break(bytes: &[u8], at: usize) -> usize {
    match bytes[at..] {
        [b'\n' | b'\r', ..] => 1,
        [b'\\', b'n', ..] => 2,
        _ => 0,
    }
}

/// The value that begins at `from`: what is within its quotes, or else up to the end of the word.
pub fn value(bytes: &[u8], from: usize, in_query: bool) -> Range<usize> {
    let prefixed = matches!(bytes[from..], [b'b' | b'f' | b'r' | b'$', b'"' | b'\'', ..]);
    let open = from + usize::from(prefixed && !in_query);
    let quote = run(bytes, open, |&byte| byte == b'\\');
    let Some(&mark) = bytes.get(quote).filter(|byte| is_quote(byte)) else {
        let ends: &[u8] = if in_query { b" \t\r\n\"'&#;" } else { b" \t\r\n\"';" };
        let word_end = |start| run(bytes, start, |byte| !ends.contains(byte));
        return match group_end(bytes, from).filter(|_| !in_query) {
            Some(end) if bytes[from..end].iter().any(is_quote) => from..end,
            Some(end) => from..word_end(end),
            None => from..word_end(from),
        };
    };
    let start = quote + if bytes[quote..].starts_with(&[mark; 3]) { 3 } else { 1 };
    start..closing(bytes, start, &bytes[open..start])
}

/// Where `quotes` next stand unescaped. An argument that was cut short may lack them.
fn closing(bytes: &[u8], start: usize, quotes: &[u8]) -> usize {
    let closes = |&end: &usize| bytes[end..].starts_with(quotes) && bytes[end - 1] != b'\\';
    (start..bytes.len()).find(closes).unwrap_or(bytes.len())
}

/// The end of a tuple, list, object or call that begins at `from`, as in `('me', 'secret')` or `Basic(...)`.
fn group_end(bytes: &[u8], from: usize) -> Option<usize> {
    let open = run(bytes, from, in_name);
    bytes.get(open).filter(|byte| b"([{".contains(byte))?;
    let (mut depth, mut quoted) = (0, None);
    for (place, &byte) in bytes.iter().enumerate().skip(open).take(MAX_GROUP) {
        match (quoted, byte) {
            (Some(mark), _) => quoted = Some(mark).filter(|&mark| mark != byte),
            (None, b'"' | b'\'') => quoted = Some(byte),
            (None, b'(' | b'[' | b'{') => depth += 1,
            (None, b')' | b']' | b'}') if depth == 1 => return Some(place + 1),
            (None, b')' | b']' | b'}') => depth -= 1,
            _ => {}
        }
    }
    None
}

/// What stands before the `@` in a URL, given the text after its `://`.
pub fn user_and_password(rest: &str) -> Option<&str> {
    let bytes = rest.as_bytes();
    let part_end = |start| run(bytes, start, |byte| !b"/?# \t\n\"'".contains(byte));
    let mut end = part_end(0);
    if !rest[..end].contains('@') {
        // People leave `/`, `?` and `#` unescaped in passwords. What follows the colon is then no port.
        let (host, port) = rest[..end].split_once(':')?;
        if host.starts_with('[') || port.parse::<u16>().is_ok() || port.starts_with(['$', '{']) {
            return None;
        }
        end = part_end(run(bytes, end, |byte| !b"@ \t\n\"'".contains(byte)));
    }
    rest[..end].rsplit_once('@').map(|(user, _)| user)
}

/// Finds the value in `setenv("NAME", "SECRET")` and its like.
pub fn in_setters(text: &str, secrets: &mut Vec<Range<usize>>) {
    let bytes = text.as_bytes();
    for open in memchr::memchr_iter(b'(', bytes) {
        if SETTERS.iter().any(|setter| ends_with(&text[..open], setter)) {
            let start = run(bytes, open + 1, |byte| b" \\\"'".contains(byte));
            let end = run(bytes, start, in_name);
            let comma = run(bytes, end, |byte| b" \\\"'".contains(byte));
            if is_secret_name(&text[start..end]) && bytes.get(comma) == Some(&b',') {
                secrets.push(value(bytes, run(bytes, comma + 1, |&byte| byte == b' '), false));
            }
        }
    }
}

/// Finds SQL's `PASSWORD 'SECRET'` and `IDENTIFIED BY SECRET`.
pub fn in_sql(text: &str, secrets: &mut Vec<Range<usize>>) {
    let bytes = text.as_bytes();
    let (mut start, mut before, mut of_account, mut identified) = (0, "", false, false);
    while start < bytes.len() {
        let end = run(bytes, start, in_name);
        if end == start {
            start += 1;
            continue;
        }
        let word = &text[start..end];
        let is = |known: &str| word.eq_ignore_ascii_case(known);
        of_account |= is("user") || is("role");
        identified |= is("identified");
        start = end;
        // In lower case and with no account named, it is as likely `grep password 'a file'`.
        if word == "PASSWORD" || of_account && is("password") || identified && is("by") {
            let from = run(bytes, end, |byte| b" \t\n(".contains(byte));
            let bare = is("by") && before.eq_ignore_ascii_case("identified");
            let secret = sql_string(bytes, from).or(bare.then(|| value(bytes, from, false)));
            if let Some(secret) = secret.filter(|_| from > end) {
                start = secret.end;
                secrets.push(secret);
            }
        }
        before = word;
    }
}

/// What is within the string at `from`. A shell may have spelt its quote as `'\''`, and SQL doubles one inside it.
fn sql_string(bytes: &[u8], from: usize) -> Option<Range<usize>> {
    let from = from + usize::from(matches!(bytes[from..], [b'E' | b'N', b'\'', ..]));
    let spellings: [&[u8]; 6] = [br"'\''", br#"'"'"'"#, br"\'", br#"\""#, b"'", b"\""];
    let quote = spellings.into_iter().find(|quote| bytes[from..].starts_with(quote))?;
    let start = from + quote.len();
    let mut end = closing(bytes, start, quote);
    while bytes.get(end + quote.len()..).is_some_and(|rest| rest.starts_with(quote)) {
        end = closing(bytes, end + 2 * quote.len(), quote);
    }
    Some(start..end)
}
