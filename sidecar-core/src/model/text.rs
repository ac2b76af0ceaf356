//! Turns a sandbox's bytes, and numbers, into text that is safe and easy to read.

use std::borrow::Cow;
use std::fmt::Write;
use std::time::Duration;

/// Writes any bytes as text, so that different bytes give different text.
///
/// A byte that is not UTF-8 becomes `\xNN`, and so does a backslash that would read as such an escape.
pub fn from_bytes(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        let mut rest = chunk.valid();
        while let Some((before, after)) = rest.split_once('\\') {
            text.push_str(before);
            text.push_str(if escaped_byte(after).is_some() { "\\x5c" } else { "\\" });
            rest = after;
        }
        text.push_str(rest);
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// The bytes that [`from_bytes`] made `text` from.
pub fn to_bytes(text: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('\\') {
        bytes.extend_from_slice(before.as_bytes());
        let escaped = escaped_byte(after);
        bytes.push(escaped.unwrap_or(b'\\'));
        rest = if escaped.is_some() { &after[3..] } else { after };
    }
    bytes.extend_from_slice(rest.as_bytes());
    bytes
}

fn escaped_byte(after_backslash: &str) -> Option<u8> {
    let digits = after_backslash.strip_prefix('x')?.get(..2)?;
    digits
        .bytes()
        .all(|digit| digit.is_ascii_hexdigit())
        .then(|| u8::from_str_radix(digits, 16).ok())?
}

/// Makes text safe to print: control characters, and those that hide or reorder text, are shown as escapes.
pub fn printable(text: &str) -> Cow<'_, str> {
    fn acts(c: char) -> bool {
        c.is_control()
            || matches!(c, '\u{061c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
    }
    if !text.contains(acts) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if acts(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    Cow::Owned(shown)
}

/// Cuts the middle out of text that is longer than `most` characters.
pub fn abridged(text: &str, most: usize) -> Cow<'_, str> {
    let length = text.chars().count();
    if length <= most {
        return Cow::Borrowed(text);
    }
    let keep = most.saturating_sub(1) / 2;
    Cow::Owned(
        text.chars().take(keep).chain(['…']).chain(text.chars().skip(length - keep)).collect(),
    )
}

/// The last part of `path`.
pub fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// A number with about three significant digits at least, and commas between thousands.
pub fn number(value: f64) -> String {
    let size = value.abs();
    if size < 99.95 {
        let decimals = if size >= 1.0 || size == 0.0 {
            1
        } else {
            (1.0 - size.log10().floor()).min(6.0) as usize
        };
        return format!("{value:.decimals$}")
            .trim_end_matches('0')
            .trim_end_matches('.')
            .to_owned();
    }
    let digits = format!("{size:.0}");
    let mut text = String::from(if value < 0.0 { "-" } else { "" });
    for (place, digit) in digits.chars().enumerate() {
        if place > 0 && (digits.len() - place) % 3 == 0 {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// A size in binary units, such as `1.5 GiB`.
pub fn bytes(value: f64) -> String {
    const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
    let unit =
        (1..UNITS.len()).take_while(|&unit| value.abs() >= 1024f64.powi(unit as i32)).count();
    format!("{} {}", number(value / 1024f64.powi(unit as i32)), UNITS[unit])
}

/// A span in its two largest units, such as `1h 30m`.
pub fn span(span: Duration) -> String {
    let seconds = span.as_secs();
    let pair = |large: u64, large_unit: &str, small: u64, small_unit: &str| match small {
        0 => format!("{large}{large_unit}"),
        _ => format!("{large}{large_unit} {small}{small_unit}"),
    };
    match seconds {
        0 => format!("{}ms", number(span.as_secs_f64() * 1e3)),
        1..60 => format!("{}s", number(span.as_secs_f64())),
        60..3600 => pair(seconds / 60, "m", seconds % 60, "s"),
        3600..86400 => pair(seconds / 3600, "h", seconds % 3600 / 60, "m"),
        _ => pair(seconds / 86400, "d", seconds % 86400 / 3600, "h"),
    }
}

/// Such as `1 file` or `1,200 files`.
pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", number(count as f64), if count == 1 { one } else { many })
}

/// A count of files and folders.
pub fn paths(count: u64) -> String {
    counted(count, "path", "paths")
}

/// Such as `1 sandbox` or `2 sandboxes`.
pub fn sandboxes(count: usize) -> String {
    format!("{count} {}", if count == 1 { "sandbox" } else { "sandboxes" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_come_back_from_their_text() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let bytes: Vec<u8> = (0..random.usize(..9))
                .map(|_| b"\\\\xx5cf+\xff\xc3\xa9\n"[random.usize(..12)])
                .collect();
            assert_eq!(to_bytes(&from_bytes(&bytes)), bytes);
        }
        assert_eq!(from_bytes(b"a\\b\xff\\xff"), r"a\b\xff\x5cxff");
    }

    #[test]
    fn escapes_and_reordering_marks_are_shown_not_obeyed() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é"), r"a\u{1b}[2J\n\u{202e}é");
    }

    #[test]
    fn numbers_read_as_people_write_them() {
        let shown = [0.0, 0.00116, 0.5, 10.0, 49.96, 99.96, 1234567.8].map(number);
        assert_eq!(shown, ["0", "0.0012", "0.5", "10", "50", "100", "1,234,568"]);
        assert_eq!(bytes(1536.0 * 1024.0 * 1024.0), "1.5 GiB");
        assert_eq!(
            [0.015, 2.5, 5400.0].map(|s| span(Duration::from_secs_f64(s))),
            ["15ms", "2.5s", "1h 30m"]
        );
        assert_eq!(abridged("abcdefghij", 5), "ab…ij");
    }
}
