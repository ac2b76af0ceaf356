//! Hides tokens and passwords before they are stored.
//!
//! A secret is known by its name (`--password X`, `API_KEY=X`, `?token=X`, `Authorization: X`), by its place in a
//! URL, a well-known command or a well-known file, by the program that it is piped to, or by its shape.
//! A lone secret with none of these cannot be told from other text.

mod files;
mod flags;
mod markup;
mod names;
mod shell;
mod stdin;
mod syntax;

use std::borrow::Cow;
use std::ops::Range;

use names::{ends_with, in_name, is_pwd, is_secret_name, run};
use syntax::value;

/// What stands in a secret's place, whatever its length.
pub const MASK: &str = "***";

/// Names that mean a secret in a URL's query.
const IN_QUERIES: [&str; 5] = ["key", "sig", "signature", "code", "pwd"];

/// The arguments in `bytes`, each ended by a zero as the kernel keeps them, with their secrets masked.
pub fn argv(bytes: &[u8]) -> Vec<String> {
    let text = |one: &[u8]| super::text::from_bytes(one.strip_suffix(&[0]).unwrap_or(one));
    let mut argv: Vec<String> = bytes.split_inclusive(|&byte| byte == 0).map(text).collect();
    arguments(&mut argv);
    argv
}

/// Masks the secrets in a program's arguments. Other arguments stay as they are.
pub fn arguments(argv: &mut [String]) {
    let mut command = flags::FlagScanner::default();
    let mut is_script = false;
    for password in files::netrc_passwords(argv) {
        argv[password] = MASK.into();
    }
    for argument in argv {
        let is_one_word = !is_script;
        is_script = argument.starts_with('-') && argument.len() <= 5 && argument.ends_with('c');
        match command.next_word(argument) {
            Some(from) => argument.replace_range(from.., MASK),
            None => {
                if let Cow::Owned(masked) = masked(argument, is_one_word) {
                    *argument = masked;
                }
            }
        }
    }
}

/// Masks the secrets in any text, such as a shell command, a URL or a piece of JSON.
pub fn text(text: &str) -> Cow<'_, str> {
    masked(text, false)
}

/// In one word, the value of a leading `NAME=` runs to the end. In a script, as after `sh -c`, commands follow it.
fn masked(text: &str, is_one_word: bool) -> Cow<'_, str> {
    let mut secrets = Vec::new();
    named(text, is_one_word, &mut secrets);
    secrets.extend(sidecar_scan::key_bodies(text));
    syntax::in_setters(text, &mut secrets);
    // Most arguments are one name or path.
    if !text.bytes().all(|byte| in_name(&byte) || byte == b'/') {
        markup::in_elements(text, &mut secrets);
        markup::in_pairs(text, &mut secrets);
        files::in_pgpass(text, is_one_word, &mut secrets);
        files::in_netrc(text, &mut secrets);
        stdin::in_script(text, &mut secrets);
    }
    if text.contains(' ') {
        markup::in_manifests(text, &mut secrets);
        syntax::in_sql(text, &mut secrets);
        flags::in_commands(text, &mut secrets);
    }
    secrets.retain(|secret| !secret.is_empty());
    if secrets.is_empty() {
        return Cow::Borrowed(text);
    }
    secrets.sort_by_key(|secret| secret.start);
    let (mut masked, mut done) = (String::with_capacity(text.len()), 0);
    for (place, secret) in secrets.into_iter().enumerate() {
        if place == 0 || secret.start > done {
            masked.extend([&text[done..secret.start], MASK]);
        }
        done = done.max(secret.end);
    }
    Cow::Owned(masked + &text[done..])
}

/// Finds `NAME=SECRET`, `NAME: SECRET` and `SCHEME://USER:SECRET@`.
fn named(text: &str, is_one_word: bool, secrets: &mut Vec<Range<usize>>) {
    let bytes = text.as_bytes();
    let mut done = 0;
    for sign in memchr::memchr2_iter(b'=', b':', bytes) {
        if sign < done {
            continue;
        }
        if bytes[sign..].starts_with(b"://") {
            if let Some(user) = syntax::user_and_password(&text[sign + 3..]) {
                // A name with no password is a token in HTTP, and an ordinary account elsewhere.
                let http = ends_with(&text[..sign], "http") || ends_with(&text[..sign], "https");
                let from = user.find(':').map(|colon| colon + 1).or(http.then_some(0));
                secrets.extend(from.map(|from| sign + 3 + from..sign + 3 + user.len()));
                done = sign + 3 + user.len();
            }
            continue;
        }
        let end = sign
            - bytes[..sign]
                .iter()
                .rev()
                .take_while(|byte| {
                    b" \"'\\".contains(byte) || **byte == b']' && bytes[sign] == b'='
                })
                .take(4)
                .count();
        let start = end - bytes[..end].iter().rev().take_while(|byte| in_name(byte)).count();
        let (name, before) = (&text[start..end], start.checked_sub(1).map(|before| bytes[before]));
        let in_query = matches!(before, Some(b'?' | b'&')) && bytes[sign] == b'=';
        let is_query_name = |known: &&str| {
            name.rsplit('-').next().is_some_and(|word| word.eq_ignore_ascii_case(known))
        };
        if !(is_secret_name(name)
            || is_pwd(name, before, &text[sign + 1..])
            || in_query && IN_QUERIES.iter().any(is_query_name))
        {
            continue;
        }
        let spaced = bytes.get(sign + 1) == Some(&b' ');
        let is_long =
            bytes[sign..].starts_with(b":=") || end < sign && bytes[sign..].starts_with(b"=>");
        let is_header = bytes[sign] == b':' && end == sign && !is_long;
        let known_header = ["authorization", "cookie"]
            .iter()
            .chain(&["-key", "-token"])
            .any(|known| ends_with(name, known));
        // Without a space, `auth:latest` is an image and `/run/secret:/secret` a mount.
        if is_header && (before == Some(b'/') || !spaced && !known_header)
            || bytes[sign..].starts_with(b"==")
        {
            continue;
        }
        let from = if bytes[sign] == b':' || end < sign {
            run(bytes, sign + 1 + usize::from(is_long), |&byte| byte == b' ')
        } else {
            sign + 1
        };
        let secret = if is_header && known_header {
            let scheme = ["Bearer ", "Basic ", "token "]
                .into_iter()
                .find(|scheme| text[from..].starts_with(scheme));
            let from = from + scheme.map_or(0, str::len);
            if matches!(bytes.get(from), Some(b'"' | b'\'')) {
                value(bytes, from, false)
            } else {
                from..run(bytes, from, |byte| !b"\"'\r\n".contains(byte))
            }
        } else if is_header {
            markup::scalar(bytes, start, from)
        } else if is_one_word && start == 0 && end == sign && !is_header {
            from..text.len()
        } else {
            value(bytes, from, in_query)
        };
        done = secret.end;
        secrets.push(secret);
    }
}
