//! The scanner, from outside. Keys are made at run time, so that none stands in the source.

mod encodings;
mod environment;
mod keys;
mod patterns;
mod samples;
mod streams;

use std::sync::Arc;

use sidecar_scan::{Found, Known, Options, Personal, Rules, Scanner};

fn scanner_with(options: &Options, known: &[&str]) -> Scanner {
    let known = known.iter().map(|value| Known { kind: "known".into(), value: (*value).into() });
    Scanner::new(Arc::new(Rules::new(options).unwrap()), &known.collect::<Vec<_>>())
}

fn scanner(known: &[&str]) -> Scanner {
    scanner_with(&Options { keys: true, ..Options::default() }, known)
}

fn personal() -> Options {
    let personal = vec![Personal::Card, Personal::Iban, Personal::Email, Personal::Phone];
    Options { personal, ..Options::default() }
}

fn redacted(scanner: &Scanner, text: &str) -> (String, Found) {
    let (mut bytes, mut found) = (text.as_bytes().to_vec(), Found::new());
    scanner.redact(&mut bytes, &mut found);
    (String::from_utf8(bytes).expect("it is still UTF-8"), found)
}

fn once(kind: &str) -> Found {
    Found::from([(kind.into(), 1)])
}

/// What stands in the place of `secret`.
fn filler(secret: &str) -> String {
    format!("{:X<1$.1$}", "REDACTED", secret.len())
}
