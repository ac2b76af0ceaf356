//! The log's lines, checkpoints and bundles, starting from a signed log whose private keys are gone.

use std::fs;
use std::sync::{Arc, LazyLock};

use serde_json::Value;
use sidecar::output::journal::line::{self, Link, inert};
use sidecar::output::journal::read::Record;
use sidecar::output::journal::{Checkpoint, Outside, PublicKey, Verdict, bundle};
use sidecar_core::model::Entry;
use sidecar_core::model::text::printable;

macro_rules! fixture {
    ($name:literal) => {
        include_str!(concat!("../../sidecar/tests/log/v1/", $name))
    };
}

const LINES: [&str; 2] =
    [fixture!("log/0000000000000000.jsonl"), fixture!("log/0000000000000007.jsonl")];
const CHECKPOINTS: [&str; 3] = [
    fixture!("log/0000000000000000.checkpoint"),
    fixture!("log/0000000000000007.checkpoint"),
    fixture!("log/checkpoint"),
];
static KEYS: LazyLock<[PublicKey; 2]> = LazyLock::new(|| {
    [fixture!("first.pub"), fixture!("keys/log.pub")].map(|key| PublicKey::parse(key).expect(key))
});

fn lines() -> impl Iterator<Item = &'static str> {
    LINES.into_iter().flat_map(str::lines)
}

pub fn seeds() -> Vec<Vec<u8>> {
    lines().chain(CHECKPOINTS).chain([fixture!("incident.bundle")]).map(Vec::from).collect()
}

pub fn check(input: &[u8]) -> bool {
    check_inert(input);
    check_record(input) | check_checkpoint(input) | check_bundle(input)
}

#[track_caller]
fn assert_printable(text: &str) {
    assert_eq!(printable(text), text);
}

fn check_inert(input: &[u8]) {
    let shown = inert(input);
    assert_printable(str::from_utf8(&shown).expect("it is text"));
    if let Ok(value) = serde_json::from_slice::<Value>(input) {
        assert_eq!(serde_json::from_slice(&shown).ok(), Some(value), "it is the same JSON");
    }
}

fn check_record(input: &[u8]) -> bool {
    let link = Link::of(input);
    let quick = link.as_ref().and_then(Link::time_and_kind);
    let Some(record) = Record::parse(input) else { return false };
    assert_printable(&record.summary());
    assert!(link.is_none_or(|link| link.seq == record.seq), "both readers see one place");
    if let Some((time, kind)) = quick.filter(|_| !input.contains(&b'\\')) {
        assert_eq!(kind, record.kind.as_bytes());
        assert_eq!(String::from_utf8_lossy(time).parse().ok(), Some(record.time));
    }

    let Some(body) = record.body() else { return true };
    let entry = Entry { time: record.time, sandbox: record.sandbox.clone().map(Arc::new), body };
    let mut written = Vec::new();
    line::encode(&entry, &Default::default(), &mut written);
    assert_printable(str::from_utf8(&written).expect("a line is text"));
    assert!(Link::of(&written).is_some_and(|link| link.follows(&Default::default())));
    let again = Record::parse(&written).expect("what is written is read");
    assert_eq!((&again.kind, &again.sandbox), (&record.kind, &record.sandbox));
    assert!(again.body().is_some(), "what is written is understood");
    true
}

fn check_checkpoint(input: &[u8]) -> bool {
    let Some(checkpoint) = str::from_utf8(input).ok().and_then(Checkpoint::parse) else {
        return false;
    };
    if KEYS.iter().any(|key| checkpoint.is_signed_by(key)) {
        let mut genuine = CHECKPOINTS.into_iter().filter_map(Checkpoint::parse);
        // Signatures by unknown keys may be added, so the text can differ.
        let is_same = |mut one: Checkpoint| {
            one.text.clone_from(&checkpoint.text);
            one == checkpoint
        };
        assert!(genuine.any(is_same), "a forged checkpoint passes");
    }
    true
}

fn check_bundle(input: &[u8]) -> bool {
    // The file is the slow part, and no mutation escapes the format's name into something that means the same.
    if !String::from_utf8_lossy(input).contains("sidecar-bundle") {
        return false;
    }
    let file = tempfile::NamedTempFile::new().expect("making a file");
    fs::write(&file, input).expect("writing a file");
    let outside = Outside { key: Some(KEYS[0].clone()), checkpoints: Vec::new() };
    let Ok(checked) = bundle::verify(file.path(), &outside) else { return false };
    checked.to_string().split('\n').for_each(assert_printable);
    if checked.verdict == Verdict::Tampered {
        return false;
    }
    let rows = input.split(|&byte| byte == b'\n').filter(|row| !row.trim_ascii().is_empty());
    let rows: Vec<_> = rows.skip(1).collect();
    assert_eq!(checked.records, rows.len() as u64);
    for row in rows.into_iter().flat_map(serde_json::from_slice::<Value>) {
        let record = row.get("record").or(row.get(0)).and_then(Value::as_str);
        assert!(lines().any(|line| Some(line) == record), "a forged record passes");
    }
    true
}
