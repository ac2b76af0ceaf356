//! Reads a config file, and normalises its encoding and line ends.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};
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
    // A BOM overrides this. TOML starts with an ASCII character, which in UTF-16 has a zero byte.
    let assumed = match bytes {
        [1..=0x7f, 0, ..] => UTF_16LE,
        [0, 1..=0x7f, ..] => UTF_16BE,
        _ => UTF_8,
    };
    let (text, _, has_errors) = assumed.decode(bytes);
    let is_damaged = |line: &str| line.contains('\0') || has_errors && has_bad_byte_in_code(line);
    match text.lines().position(is_damaged) {
        Some(index) => Err(Problem::new(
            index + 1,
            "this is not UTF-8 or UTF-16 text; save the config as UTF-8",
        )),
        None => Ok(text.into_owned()),
    }
}

/// Bytes of another encoding do no harm in a comment, but would change what a value means.
fn has_bad_byte_in_code(line: &str) -> bool {
    let Some((before, _)) = line.split_once(char::REPLACEMENT_CHARACTER) else { return false };
    let is_quoted =
        |text: &str| text.matches('"').count() % 2 == 1 || text.matches('\'').count() % 2 == 1;
    before.split_once('#').is_none_or(|(code, _)| is_quoted(code))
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
