//! What is opt-in: personal data, a server's internals, and the user's patterns.

use fastrand::Rng;
use serde_json::{Value, json};
use sidecar_scan::{Options, Rules};

use crate::encodings::assert_same_structure;
use crate::{filler, once, personal, redacted, scanner, scanner_with};

fn of_user(pattern: &str) -> Options {
    Options { patterns: vec![("mine".into(), pattern.into())], ..Options::default() }
}

fn assert_finds(options: &Options, cases: &[(&str, &str)], honest: &str) {
    let opted_in = scanner_with(options, &[]);
    for (kind, value) in cases {
        let text = format!("It is {value}, 12 times.");
        assert_eq!(redacted(&opted_in, &text), (text.replace(value, &filler(value)), once(kind)));
        assert_eq!(scanner(&[]).find(text.as_bytes()), []);
    }
    assert_eq!(redacted(&opted_in, honest).0, honest);
}

#[test]
fn personal_data_needs_its_checksum() {
    let cases = [
        ("card", "4111111111111111"),
        ("card", "5555 5555 5555 4444"),
        ("card", "3782-822463-10005"),
        ("iban", "DE89370400440532013000"),
        ("iban", "GB82 WEST 1234 5698 7654 32"),
        ("email", "jo.doe+a@mail.example.org"),
        ("phone", "+44 20 7946 0958"),
        ("phone", "+1 (415) 555-0132"),
        ("phone", "+14155550132"),
        ("phone", "(415) 555-0132"),
        ("phone", "415-555-0132"),
    ];
    let honest = "4111111111111112, 0.4111111111111111, 1700000000000, DE89370400440532013001, \
        git@github.com:a/b, react@18.2.0, logo@2x.png, 2024-01-15 10:30:00 +0100, 192.168.100.200";
    assert_finds(&personal(), &cases, honest);
}

#[test]
fn a_bare_number_stays_a_number() {
    let scanner = scanner_with(&personal(), &[]);
    let text = r#"{"a": 4111111111111111, "b": [1,4111111111111111], "c": "4111111111111111"}"#;
    let expected = r#"{"a": 1000000000000000, "b": [1,1000000000000000], "c": "REDACTEDXXXXXXXX"}"#;
    assert_eq!(redacted(&scanner, text).0, expected);
    assert_eq!(redacted(&scanner, &json!([text]).to_string()).0, json!([expected]).to_string());
}

#[test]
fn internal_addresses_are_told_from_public_ones_and_from_code() {
    let addresses = "10.0.3.17 172.20.1.1 192.168.0.1 127.0.0.1 169.254.0.9 fd12:3456::1 fe80::1 \
        db.prod.internal api.default.svc.cluster.local nas-1.local";
    let cases: Vec<_> = addresses.split(' ').map(|text| ("internal_address", text)).collect();
    let honest =
        "8.8.8.8 172.32.0.1 10.0.19041.1 1.10.0.0.1 jdk.internal.misc threading.local() a::1";
    assert_finds(&Options { internal_addresses: true, ..Options::default() }, &cases, honest);
}

#[test]
fn stack_traces_go_and_the_json_around_them_stays() {
    let traces = [
        "Traceback (most recent call last):\n  File \"/srv/hidden.py\", line 3, in <module>\n    hidden(\"a\", \"b\")\n  File \"/srv/hidden.py\", line 1, in hidden\nValueError: hidden",
        "java.lang.Error: no\n\tat com.hidden.A.run(A.java:12)\n\tat java.base/hidden.B.<init>(Native Method)\n\t... 3 more",
        "Error: no\n    at hidden (/srv/hidden.js:1:2)\n    at async Object.<anonymous> (node:hidden:3:4)\n    at /srv/hidden.js:5:6",
        "goroutine 1 [running]:\nmain.hidden(0x1)\n\t/srv/hidden.go:8 +0x1d\nmain.main()\n\t/srv/hidden.go:3",
        "thread 'main' panicked at src/hidden.rs:2:5:\nno\nstack backtrace:\n   0: hidden::main\n      at ./src/hidden.rs:2:5",
        "System.Exception: no\n   at Hidden.A.Run(String hidden) in /srv/hidden.cs:line 9\n   at Hidden.B.Main()",
        "/srv/hidden.rb:2:in `run': no (RuntimeError)\n\tfrom /srv/hidden.rb:5:in `<main>'",
        "Stack trace:\n#0 /srv/hidden.php(3): hidden()\n#1 {main}\n  thrown in /srv/hidden.php on line 2",
    ];
    let scanner = scanner_with(&Options { stack_traces: true, ..Options::default() }, &[]);
    for trace in traces {
        let result = redacted(&scanner, &format!("Before\n{trace}\n\nAfter")).0;
        assert!(result.starts_with("Before\n") && result.ends_with("\n\nAfter"), "{result}");
        assert!(!result.to_lowercase().contains("hidden"), "{result}");
        let answer = json!({"error": trace, "more": "kept\nwhole", "status": 500});
        for text in [answer.to_string(), format!("{answer:#}")] {
            let result = redacted(&scanner, &text).0;
            assert!(!result.to_lowercase().contains("hidden"), "{result}");
            let result: Value = serde_json::from_str(&result).expect(&result);
            assert_eq!((&result["more"], &result["status"]), (&answer["more"], &answer["status"]));
        }
    }
    let honest = "Look at main.rs:3, at foo(bar) or at the File \"a\" in goroutine 1.";
    assert_eq!(redacted(&scanner, honest).0, honest);
}

#[test]
fn a_users_pattern_is_counted_by_its_name() {
    assert_finds(&of_user(r"\bEMP-\d{6}\b"), &[("mine", "EMP-123456")], "TEMP-123456 EMP-1234567");
    assert_finds(&of_user(r"(?i)projekt [äö]\p{L}+"), &[("mine", "Projekt Öl")], "Projekt A");
    assert_finds(&of_user(r"CORP\\[a-z]+"), &[("mine", r"CORP\nina")], "CORP");
}

#[test]
fn a_pattern_that_cannot_work_is_refused_by_name() {
    let cases = [("(", "unclosed"), ("a*", "empty"), ("a{600}", "512"), ("[ab]*a[ab]{30}", "MiB")];
    for (pattern, why) in cases {
        let error = Rules::new(&of_user(pattern)).unwrap_err();
        assert!(error.contains("\"mine\"") && error.contains(why), "{error}");
    }
}

fn random_json(random: &mut Rng, depth: u8) -> Value {
    let parts =
        ["a", "b", "n", "u00", "1", " ", "\"", "\\", "\n", "é", "🔑", "%", "22", ",", ":", "}"];
    let text = |random: &mut Rng| -> String {
        (0..random.usize(..8)).map(|_| parts[random.usize(..parts.len())]).collect()
    };
    let items = 0..random.usize(..4);
    match random.u8(..if depth == 0 { 4 } else { 7 }) {
        0 => [json!(true), json!(null), json!(-0.5e-11), json!(101)][random.usize(..4)].clone(),
        1..4 => text(random).into(),
        4 => items.map(|_| random_json(random, depth - 1)).collect(),
        5 => items.map(|_| (text(random), random_json(random, depth - 1))).collect(),
        _ => json!({"a": random_json(random, depth - 1)}).to_string().into(),
    }
}

#[test]
fn no_pattern_can_break_json() {
    let patterns =
        ["a.*", "(?s)b.{3}", r"\d+", "[a-z]+", "\"", r"\\.", r"\W{2}", "%", "1.{9}", ",."];
    let mut random = Rng::with_seed(4);
    for pattern in patterns {
        let scanner = scanner_with(&of_user(pattern), &[]);
        for _ in 0..2000 {
            let value = json!({"k": random_json(&mut random, 4)});
            let text = if random.bool() { value.to_string() } else { format!("{value:#}") };
            let text = if random.bool() { text } else { text.replace('🔑', r"\ud83d\udd11") };
            assert_same_structure(&text, &redacted(&scanner, &text).0);
        }
    }
}
