//! What is scanned: this project's own source, plain and as chat messages, and made-up data.

use std::path::{Path, PathBuf};
use std::{fs, io};

use base64::prelude::*;
use fastrand::Rng;
use serde_json::{Value, json};
use sidecar_scan::Known;

pub const EVENTS: &str = "streamed answer";
const SIZE: usize = 8 << 20;
const HOSTILE_SIZE: usize = 1 << 20;

pub fn known() -> Vec<Known> {
    let mut random = Rng::with_seed(1);
    let value = |length| (0..length).map(|_| random.alphanumeric() as u8).collect();
    (20..40).map(value).map(|value| Known { kind: "environment".into(), value }).collect()
}

pub fn files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        match entry.file_type()? {
            kind if kind.is_dir() => found.append(&mut files(&entry.path())?),
            kind if kind.is_file() => found.push(entry.path()),
            _ => {}
        }
    }
    found.sort();
    Ok(found)
}

fn random(length: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; length];
    Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// In the standard alphabet for an even seed, and otherwise in the URL-safe one.
pub fn base64(length: usize, seed: u64) -> Vec<u8> {
    let alphabet = if seed.is_multiple_of(2) { BASE64_STANDARD } else { BASE64_URL_SAFE };
    alphabet.encode(random(length, seed)).into()
}

pub fn all() -> io::Result<Vec<(&'static str, Vec<u8>)>> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let paths = [files(&workspace.join("sidecar/src"))?, files(&workspace.join("docs"))?].concat();
    let texts: Vec<String> =
        paths.iter().filter_map(|path| fs::read_to_string(path).ok()).collect();
    let source = texts.concat();
    let messages: Value =
        texts.iter().map(|text| json!({"role": "user", "content": text})).collect();
    let event = |text| {
        let choice = json!({"index": 0, "delta": {"content": text}, "finish_reason": null});
        let id = "chatcmpl-B9MBs8CjcvOU2jLn4n570S5qMJKcT";
        format!("data: {}\n\n", json!({"id": id, "model": "gpt-4o", "choices": [choice]}))
    };
    let events: String = source.split_inclusive(' ').take(20_000).map(event).collect();
    let filled = |part: &[u8], size| part.iter().copied().cycle().take(size).collect::<Vec<u8>>();
    let hostile = |part: &str| filled(part.as_bytes(), HOSTILE_SIZE);
    Ok(vec![
        ("chat JSON", filled(messages.to_string().as_bytes(), SIZE)),
        ("source code", filled(source.as_bytes(), SIZE)),
        ("random bytes", random(SIZE, 0)),
        ("base64 of an image", base64(SIZE, 0)),
        ("base64 of source code", filled(BASE64_STANDARD.encode(&source).as_bytes(), SIZE)),
        (EVENTS, events.into()),
        ("hostile: one letter", hostile("A")),
        ("hostile: one digit", hostile("3")),
        ("hostile: prefixes", hostile("eyJ-sk-pat://a:")),
        ("hostile: one prefix", hostile("eyJ-")),
        ("hostile: escapes", hostile(r"\u0041%25\\")),
        ("hostile: keys", hostile(&format!("hf_{} ", "aB3".repeat(10)))),
    ])
}
