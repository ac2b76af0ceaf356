//! The scanner, on whole texts and on the same texts in chunks, events and messages.

use std::sync::{Arc, LazyLock};

use serde_json::Value;
use sidecar_scan::{Found, Known, Mode, Options, Personal, Rules, Scanner, secrets_in_environment};

static SCANNER: LazyLock<Scanner> = LazyLock::new(|| {
    let options = Options {
        keys: true,
        personal: vec![Personal::Card, Personal::Iban, Personal::Email, Personal::Phone],
        patterns: vec![("mine".into(), "#!.{4}".into())],
        stack_traces: true,
        internal_addresses: true,
    };
    let known = ["hunter22", "a\"b\\c é%41!"];
    let known = known.map(|value| Known { kind: "known".into(), value: value.into() });
    Scanner::new(Arc::new(Rules::new(&options).unwrap()), &known)
});

/// The first byte says how the rest is cut into chunks.
pub fn seeds() -> Vec<Vec<u8>> {
    let body = "Ab1Cd2Ef3".repeat(4);
    let texts = [
        format!(r#"{{"a": "{{\"b\": \"ghp_{body}\"}}", "c": [4111111111111111, "a\"b\\c \u00e9%41!"]}}"#),
        format!("-----BEGIN {0} KEY-----\n{body}\nAb==\n-----END {0} KEY-----", "PRIVATE"),
        format!("a=sk-{body}&aws_secret_access_key={body}Ab12&u=x://a:{body}@b"),
        "aHVudGVy\nMjI= 68756e7465723232 %68unter22 YUhWdWRHVnlNakk9".into(),
        "data: {\"text\":\"hunt\"}\n\ndata: {\"text\":\"er22\"}\n\ndata: hunter22\r\n\r\n".into(),
        r#"["at a.B.c(B.java:1)\n", "jo@a.org +1 415 555 0132 10.0.0.1 db.internal #!é\ud83d\udd11"]"#.into(),
    ];
    texts.map(|text| [b"\x03", text.as_bytes()].concat()).into()
}

fn assert_well_formed(before: &[u8], after: &[u8]) {
    let shown = String::from_utf8_lossy(after);
    assert_eq!(before.len(), after.len());
    assert!(str::from_utf8(before).is_err() || str::from_utf8(after).is_ok(), "{shown}");
    // A number with nothing around it cannot be told from plain text.
    let is_json = |text| serde_json::from_slice(text).is_ok_and(|value: Value| !value.is_number());
    assert!(!is_json(before) || is_json(after), "{shown}");
}

pub fn check(input: &[u8]) -> bool {
    let Some((&size, text)) = input.split_first() else { return false };
    // Small chunks of a long input would slow the fuzzer down.
    let chunks = || text.chunks(usize::from(size).max(1 + text.len() / 64));
    secrets_in_environment(text);
    sidecar_scan::key_bodies(&String::from_utf8_lossy(text));

    let matches = SCANNER.find(text);
    assert!(matches.windows(2).all(|pair| pair[0].range.end <= pair[1].range.start));
    let (mut whole, mut found) = (text.to_vec(), Found::new());
    SCANNER.redact(&mut whole, &mut found);
    assert_well_formed(text, &whole);

    let mut stream = SCANNER.stream(Mode::Redact);
    let mut streamed: Vec<u8> = chunks().flat_map(|chunk| stream.push(chunk)).collect();
    streamed.extend(stream.flush());
    assert_well_formed(text, &streamed);
    assert_eq!(stream.take_found(), found, "chunking changes nothing that is found");

    let mut events = SCANNER.events(Mode::Report);
    let mut reported: Vec<u8> = chunks().flat_map(|chunk| events.push(chunk)).collect();
    reported.extend(events.flush());
    assert_eq!(reported, text);

    let (mut messages, lines) = (SCANNER.messages(Mode::Redact), text.split(|&byte| byte == b'\n'));
    let mut passed: Vec<_> = lines.clone().flat_map(|line| messages.push(line.into())).collect();
    passed.extend(messages.flush());
    assert!(passed.iter().map(Vec::len).eq(lines.map(<[u8]>::len)));
    !found.is_empty()
}
