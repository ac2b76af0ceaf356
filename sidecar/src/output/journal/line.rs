//! A record as one line of JSON.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io::Write as _;

use serde::{Deserialize, Serialize};
use sidecar_core::model::text::printable;
use sidecar_core::model::{Body, Entry, SandboxRef};
use tlog_tiles::Hash;

use super::tree::Tree;

/// The longest line that is written or read, with its newline.
pub const MAX_LINE_BYTES: usize = 1 << 20;

const OPENING: &[u8] = br#"{"v":1,"seq":"#;
const BEFORE_PREV: &[u8] = br#","prev":""#;

/// A hash in lower-case hex.
pub type Hex = [u8; 64];

/// Writes `hash` as records hold it.
pub fn hex(hash: &Hash) -> Hex {
    const DIGITS: &[u8; 16] = b"0123456789abcdef";
    let mut text = [0; 64];
    for (pair, byte) in text.chunks_exact_mut(2).zip(hash.0) {
        pair[0] = DIGITS[usize::from(byte >> 4)];
        pair[1] = DIGITS[usize::from(byte & 15)];
    }
    text
}

/// Appends the line that makes `entry` the next record of `tree`, without a newline.
pub fn encode(entry: &Entry, tree: &Tree, out: &mut Vec<u8>) {
    #[derive(Serialize)]
    struct Rest<'a> {
        #[serde(flatten)]
        body: &'a Body,
        #[serde(skip_serializing_if = "Option::is_none")]
        sandbox: Option<&'a SandboxRef>,
    }

    out.extend_from_slice(OPENING);
    let _ = write!(out, "{}", tree.size);
    out.extend_from_slice(BEFORE_PREV);
    out.extend_from_slice(&hex(&tree.last));
    let _ = write!(out, r#"","time":"{:.6}""#, entry.time);
    let rest = out.len();
    serde_json::to_writer(
        &mut *out,
        &Rest { body: &entry.body, sandbox: entry.sandbox.as_deref() },
    )
    .expect("every key of a record is a string");
    out[rest] = b',';
    if let Cow::Owned(escaped) = inert(&out[rest..]) {
        out.truncate(rest);
        out.extend_from_slice(&escaped);
    }
}

/// The same JSON, with escapes for the characters that JSON allows and terminals or line splitters act on.
pub fn inert(json: &[u8]) -> Cow<'_, [u8]> {
    // Without an early exit this loop is vectorised.
    if json.iter().fold(true, |plain, byte| plain & (b' '..=b'~').contains(byte)) {
        return Cow::Borrowed(json);
    }
    let mut escaped = String::with_capacity(json.len() + 16);
    for c in String::from_utf8_lossy(json).chars() {
        if matches!(printable(c.encode_utf8(&mut [0; 4])), Cow::Borrowed(_)) {
            escaped.push(c);
        } else if matches!(c, '\t' | '\r' | '\n') {
            // JSON allows these only between values, where an escape would break it.
            escaped.push(' ');
        } else {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(escaped, "\\u{unit:04x}");
            }
        }
    }
    Cow::Owned(escaped.into_bytes())
}

/// The fields that chain a record to the one before.
pub struct Link<'a> {
    /// The record's number in the log.
    pub seq: u64,
    /// The hash of the line before, in hex.
    pub prev: &'a [u8],
    /// The rest of the line, in which `time` and `kind` come first.
    pub rest: &'a [u8],
}

impl<'a> Link<'a> {
    /// Reads the fields from a stored line, without a JSON parser if the line has the writer's layout.
    pub fn of(line: &'a [u8]) -> Option<Self> {
        Self::as_written(line).or_else(|| {
            #[derive(Deserialize)]
            struct Fields<'a> {
                seq: u64,
                prev: &'a str,
            }
            let Fields { seq, prev } = serde_json::from_slice(line).ok()?;
            Some(Self { seq, prev: prev.as_bytes(), rest: line })
        })
    }

    fn as_written(line: &'a [u8]) -> Option<Self> {
        let after = line.strip_prefix(OPENING).filter(|_| line.ends_with(b"}"))?;
        let (digits, after) = after.split_at(after.iter().position(|byte| !byte.is_ascii_digit())?);
        let (prev, rest) = after.strip_prefix(BEFORE_PREV)?.split_at_checked(64)?;
        let seq = str::from_utf8(digits).ok()?.parse().ok()?;
        rest.starts_with(b"\"").then_some(Self { seq, prev, rest })
    }

    /// Whether this is the record that comes next in `tree`.
    pub fn follows(&self, tree: &Tree) -> bool {
        self.seq == tree.size && self.prev == hex(&tree.last)
    }

    /// The record's `time` and `kind`, if they stand where the writer puts them.
    pub fn time_and_kind(&self) -> Option<(&'a [u8], &'a [u8])> {
        let (time, after) = self.rest.strip_prefix(br#"","time":""#)?.split_at_checked(27)?;
        let after = after.strip_prefix(br#"","kind":""#)?;
        Some((time, &after[..after.iter().position(|&byte| byte == b'"')?]))
    }
}
