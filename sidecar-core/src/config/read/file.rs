//! Reads a config file, and normalises its encoding and line ends.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::OFlags;

use super::{Problem, Result};
use crate::config::bounds::FILE_BYTES;

/// The text of the file at `path`.
pub fn text(path: &Path) -> Result<String> {
    let bytes = bytes(path).map_err(|error| {
        let message = match error.kind() {
            ErrorKind::NotFound => {
                "no such file; check the path in --config or SIDECAR_CONFIG".to_owned()
            }
            ErrorKind::IsADirectory => "this is a folder; name the TOML file in it".to_owned(),
            ErrorKind::PermissionDenied => {
                "permission denied; make the file readable, or run with sudo".to_owned()
            }
            _ => format!("cannot be read: {error}; check the path in --config or SIDECAR_CONFIG"),
        };
        Problem::new(0, message)
    })?;
    check_size(bytes.len())?;
    decode(&bytes)
}

fn bytes(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a FIFO that has no writer would block for ever. Reads do block, for the sake of `--config <(…)`.
    let file = File::options()
        .read(true)
        .custom_flags(OFlags::NONBLOCK.bits().cast_signed())
        .open(path)?;
    rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
    let mut bytes = Vec::new();
    (&file).take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.is_empty() && std::os::unix::fs::FileTypeExt::is_fifo(&file.metadata()?.file_type()) {
        // A reload of a pipe that was read at the start must not pass for a config with no profiles.
        return Err(io::Error::other("it is a pipe with nothing in it"));
    }
    Ok(bytes)
}

pub(super) fn check_size(bytes: usize) -> Result<()> {
    if bytes > FILE_BYTES {
        return Err(Problem::new(
            0,
            "the file is larger than the limit of 1 MiB; check that it is the config, or use wildcards in place of long lists",
        ));
    }
    Ok(())
}

fn decode(bytes: &[u8]) -> Result<String> {
    let not_text =
        |line| Problem::new(line, "this is not UTF-8 or UTF-16 text; save the config as UTF-8");
    let unit: fn([u8; 2]) -> u16 = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => u16::from_be_bytes,
        _ => return eight_bit(bytes).map_err(not_text),
    };
    let (pairs, odd) = bytes.as_chunks();
    let text: Option<String> =
        char::decode_utf16(pairs.iter().copied().map(unit)).map(|c| c.ok()).collect();
    text.filter(|text| odd.is_empty() && !text.contains('\0')).ok_or_else(|| not_text(0))
}

/// Decodes UTF-8, or returns the first invalid line's number. Invalid bytes are tolerated only in comments.
fn eight_bit(bytes: &[u8]) -> std::result::Result<String, usize> {
    for (place, line) in bytes.split(|&byte| byte == b'\n').enumerate() {
        let Some(start) = line.utf8_chunks().next() else { continue };
        let is_quoted =
            |text: &str| text.matches('"').count() % 2 == 1 || text.matches('\'').count() % 2 == 1;
        let in_comment = start.valid().split_once('#').is_some_and(|(code, _)| !is_quoted(code));
        if line.contains(&0) || !(start.invalid().is_empty() || in_comment) {
            return Err(place + 1);
        }
    }
    Ok(String::from_utf8_lossy(bytes).into_owned())
}

/// Drops what editors and web pages add: a BOM, other line ends, an end-of-file mark, and no-break spaces as indent.
pub fn tidy(text: &str) -> String {
    let text = text
        .trim_end_matches('\x1a')
        .replace("\r\r\n", "\n")
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let lines =
        text.lines().map(|line| line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}'));
    lines.flat_map(|line| [line, "\n"]).collect()
}
