//! Finds the passwords in lines of `.netrc` and `.pgpass`, wherever those lines stand.

use std::ops::Range;

use super::names::{in_name, run};
use super::syntax::{line_break, value};

/// The words from `start` on. A quote, or a `\n` or `\t` as `printf` takes it, parts them as a space does.
pub fn words(bytes: &[u8], mut start: usize) -> Vec<Range<usize>> {
    let gap = |at: usize| match bytes[at..] {
        [b'\\', b'n' | b't' | b'r' | b'"', ..] => 2,
        [b' ' | b'\t' | b'\r' | b'\n' | b'"' | b'\'', ..] => 1,
        _ => 0,
    };
    let mut words: Vec<Range<usize>> = Vec::new();
    while start < bytes.len() {
        if gap(start) > 0 {
            start += gap(start);
            continue;
        }
        let follows_password = words.last().is_some_and(|last| &bytes[last.clone()] == b"password");
        let word = match bytes[..start] {
            [.., b' ', b'"' | b'\''] if follows_password => value(bytes, start - 1, false),
            _ => start..(start..bytes.len()).find(|&at| gap(at) > 0).unwrap_or(bytes.len()),
        };
        start = word.end;
        words.push(word);
    }
    words
}

/// Which of `words` are the passwords of netrc entries.
pub fn netrc_passwords(words: &[impl AsRef<str>]) -> Vec<usize> {
    let word = |at: usize| words.get(at).map(AsRef::as_ref);
    let (mut passwords, mut at) = (Vec::new(), 0);
    while let Some(first) = word(at) {
        at += 1;
        // "state machine and password reset" is no entry: it has neither a host's name nor a login.
        let mut is_entry = match first {
            "machine" => word(at).is_some_and(|host| host.contains('.') || host == "localhost"),
            "default" => false,
            _ => continue,
        };
        let (mut key, mut found) = (at + usize::from(first == "machine"), Vec::new());
        while let (Some(name), Some(_)) = (word(key), word(key + 1)) {
            match name {
                "login" | "user" => is_entry = true,
                "password" => found.push(key + 1),
                "account" | "port" | "protocol" => {}
                _ => break,
            }
            key += 2;
            at = key;
        }
        passwords.extend(found.into_iter().filter(|_| is_entry));
    }
    passwords
}

pub fn in_netrc(text: &str, secrets: &mut Vec<Range<usize>>) {
    if text.contains("password") && (text.contains("machine") || text.contains("default")) {
        let ranges = words(text.as_bytes(), 0);
        let words: Vec<&str> = ranges.iter().map(|word| &text[word.clone()]).collect();
        secrets.extend(netrc_passwords(&words).into_iter().map(|at| ranges[at].clone()));
    }
}

/// Finds `HOST:PORT:DATABASE:USER:SECRET`.
pub fn in_pgpass(text: &str, is_one_word: bool, secrets: &mut Vec<Range<usize>>) {
    let bytes = text.as_bytes();
    let in_field = |byte: &u8| in_name(byte) || b"*${}@/".contains(byte);
    let mut done = 0;
    for colon in memchr::memchr_iter(b':', bytes) {
        if colon < done {
            continue;
        }
        let start = colon - bytes[..colon].iter().rev().take_while(|byte| in_field(byte)).count();
        let (mut fields, mut from) = ([""; 4], start);
        let is_whole = fields.iter_mut().all(|field| {
            let end = run(bytes, from, in_field);
            (*field, from) = (&text[from..end], end + 1);
            !field.is_empty() && bytes.get(end) == Some(&b':')
        });
        let before = start.checked_sub(1).map(|before| bytes[before]);
        if !is_whole || before == Some(b':') || !is_pgpass(fields) {
            continue;
        }
        let ends = |&at: &usize| {
            line_break(bytes, at) > 0
                || match before {
                    Some(quote @ (b'"' | b'\'')) => bytes[at] == quote,
                    Some(b'\n') => false,
                    None if is_one_word => false,
                    _ => b" \t\"'".contains(&bytes[at]),
                }
        };
        done = (from..bytes.len()).find(ends).unwrap_or(bytes.len());
        secrets.push(from..done);
    }
}

/// Tells `.pgpass` fields from addresses, times, port mappings and the lines of `/etc/passwd`.
fn is_pgpass(fields @ [_, port, database, user]: [&str; 4]) -> bool {
    let is_port =
        port == "*" || port.starts_with('$') || port.parse::<u16>().is_ok_and(|port| port > 1023);
    let is_name = |name: &str| !name.starts_with(|c: char| c.is_ascii_digit() || c == '/');
    let is_hex =
        |field: &&str| field.len() <= 4 && field.bytes().all(|byte| byte.is_ascii_hexdigit());
    // `$A:$B:$C:$D:$E` is a search path.
    let is_variables =
        fields.iter().filter(|field| field.starts_with('$')).count() > 1 && !port.contains("PORT");
    is_port
        && is_name(database)
        && is_name(user)
        && !fields.iter().all(is_hex)
        && !(is_variables && port.starts_with('$'))
}
