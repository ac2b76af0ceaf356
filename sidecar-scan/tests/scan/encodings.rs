//! Secrets under one or two encodings, and what overwriting them leaves.

use base64::prelude::*;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::samples::{Sample, samples};
use crate::{once, redacted, scanner};

pub const KNOWN: [&str; 4] = [
    "hunter2!",
    "p@ss w/rd+\"q\\n%41&<7",
    "pässwörd-🔑-ünïcode",
    "0f1e2d3c4b5a69788796a5b4c3d2e1f0",
];

fn wrapped(text: &str, width: usize, gap: &str) -> String {
    let lines = text.as_bytes().chunks(width).map(|line| str::from_utf8(line).unwrap());
    lines.collect::<Vec<_>>().join(gap)
}

fn hex(text: &str) -> String {
    text.bytes().map(|byte| format!("{byte:02x}")).collect()
}

fn form(text: &str) -> String {
    let encoded = |byte: u8| match byte {
        b' ' => "+".into(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(encoded).collect()
}

fn in_json(text: &str) -> String {
    json!({"a": [1, text], "b": true}).to_string()
}

fn base64(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

pub const ENCODINGS: [fn(&str) -> String; 21] = [
    |text| text.into(),
    base64,
    |text| BASE64_URL_SAFE_NO_PAD.encode(text),
    |text| format!("/upload/v{}/x", base64(&format!("{text}\n"))),
    |text| wrapped(&base64(text), 76, "\n"),
    |text| wrapped(&base64(text), 64, "\r\n    "),
    hex,
    |text| wrapped(&hex(text).to_uppercase(), 60, "\n"),
    |text| wrapped(&hex(text), 2, " "),
    form,
    |text| text.bytes().map(|byte| format!("%{byte:02x}")).collect(),
    |text| form(&form(text).replace('+', "%20")),
    |text| in_json(text).replace('/', "\\/"),
    |text| {
        format!("\"{}\"", text.encode_utf16().map(|c| format!("\\u{c:04x}")).collect::<String>())
    },
    |text| in_json(&in_json(text)),
    |text| form(&in_json(text)),
    |text| in_json(&wrapped(&base64(text), 76, "\n")).replace('/', "\\/"),
    |text| form(&wrapped(&base64(text), 76, "\n")),
    |text| base64(&in_json(text)),
    |text| base64(&base64(text)),
    |text| in_json(&hex(&base64(text))),
];

pub fn secrets(random: &mut Rng) -> Vec<Sample> {
    let known =
        KNOWN.map(|value| Sample { kind: "known", text: value.into(), secret: value.into() });
    samples(random).into_iter().chain(known).collect()
}

/// Whether `after` is JSON wherever `before` is, in its strings too.
pub fn assert_same_structure(before: &str, after: &str) {
    fn compare(before: &Value, after: &Value) {
        match (before, after) {
            (Value::String(before), Value::String(after)) if before.starts_with('{') => {
                assert_same_structure(before, after);
            }
            (Value::Array(before), Value::Array(after)) => {
                assert_eq!(before.len(), after.len());
                before.iter().zip(after).for_each(|(before, after)| compare(before, after));
            }
            (Value::Object(before), Value::Object(after)) => {
                let same = before.iter().filter_map(|(key, value)| Some((value, after.get(key)?)));
                same.for_each(|(before, after)| compare(before, after));
            }
            _ => assert_eq!(std::mem::discriminant(before), std::mem::discriminant(after)),
        }
    }
    if let Ok(value @ (Value::Object(_) | Value::String(_))) = serde_json::from_str(before) {
        let parsed = serde_json::from_str(after);
        compare(&value, &parsed.unwrap_or_else(|error| panic!("{error}:\n{before}\n{after}")));
    }
}

#[test]
fn every_secret_is_found_in_every_encoding_at_every_alignment() {
    let scanner = scanner(&KNOWN);
    for (seed, before) in ["", "A=", "K = ", &"PATH=/bin\n".repeat(5)].into_iter().enumerate() {
        for Sample { kind, text, .. } in secrets(&mut Rng::with_seed(seed as u64)) {
            for (number, encode) in ENCODINGS.iter().enumerate() {
                let encoded = encode(&format!("{before}{text}\nHOME=/root"));
                let (result, found) = redacted(&scanner, &encoded);
                assert_eq!(found, once(kind), "encoding {number} of {text}: {encoded}");
                assert_eq!(scanner.find(result.as_bytes()), [], "{result}");
                assert_same_structure(&encoded, &result);
            }
        }
    }
}

#[test]
fn the_rest_of_a_run_still_decodes() {
    let (scanner, secret) = (scanner(&KNOWN), KNOWN[3]);
    for shift in 0..60 {
        let before = "?".repeat(shift);
        let text = format!("{before}{secret}~~~ and more");
        let sent = in_json(&form(&wrapped(&base64(&text), 76, "\n")));
        let result: Value = serde_json::from_str(&redacted(&scanner, &sent).0).unwrap();
        let digits = result["a"][1].as_str().unwrap().replace("%0A", "");
        let digit = |part: &str| {
            let byte = u8::from_str_radix(&part[..2], 16).unwrap();
            format!("{}{}", char::from(byte), &part[2..])
        };
        let mut parts = digits.split('%');
        let digits = parts.next().unwrap().to_owned() + &parts.map(digit).collect::<String>();
        let decoded = BASE64_STANDARD.decode(digits).unwrap();
        assert!(decoded.starts_with(before.as_bytes()) && decoded.ends_with(b"~~~ and more"));
        let kept = decoded[shift..].iter().zip(secret.bytes()).filter(|(now, was)| *now == was);
        assert!(kept.count() < 4);

        let expected = hex(&text.replace(secret, &crate::filler(secret)));
        assert_eq!(redacted(&scanner, &hex(&text)).0, expected);
    }
}

#[test]
fn the_word_after_a_run_is_kept() {
    let key = base64(&format!("ghp_{}", "Ab1".repeat(13) + "cd"));
    for word in ["and", "then", "More", "a", "done"] {
        assert!(
            redacted(&scanner(&[]), &format!("{key} {word}")).0.ends_with(&format!("X {word}"))
        );
    }
}
