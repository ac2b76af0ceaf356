//! What an answer can give away about its server: stack traces and internal addresses.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::Range;

use super::Pattern;

/// The rest of a line. It stops at the quote that ends a JSON string, which punctuation or white space follows.
const LINE: &str = r#"([^\n"]|"[^\s",:}\]][^\n"]*")*"#;

/// Patterns in which `~` stands for [`LINE`]. Each is a run of frames, so that a message alone is left as it is.
const TRACES: [&str; 7] = [
    // Python, with the exception after the frames.
    r#"(Traceback \(most recent call last\):\s+)?File "[^\n"]+", line \d+~(\n +(File "[^\n"]+", line \d+)?~)*(\n[\w.]+(Error|Exception)~)?"#,
    // Java, Node and .NET.
    r"@(\r?\n[ \t]*(@|\.\.\. \d+ more|Caused by: ~|--- End of ~))*",
    // Go.
    r"goroutine \d+ \[[^\n\]]+\]:(\n~\n\s+[^\s\x22]+:\d+( \+0x[0-9a-f]+)?)+",
    // Rust.
    r"thread '[^\n']*' (\(\d+\) )?panicked at ~|stack backtrace:(\n +(\d+:|at) ~)+",
    // Ruby.
    r"(from )?[\w./-]+\.rb:\d+:in [`']~(\n\s*(from )?[\w./-]+:\d+:in ~)*",
    // PHP.
    r"(Stack trace:\s+)?#\d+ [^\s\x22]+\.php\(\d+\): ~(\n#\d+ ~)*(\n +thrown in ~)?",
    r"in /[^\s\x22]+\.php(:| on line )\d+",
];
/// What `@` stands for: `at a.B.c(B.java:1)`, `at f (/a.js:1:2)`, `at /a.js:1:2` or `at A.B(C c) in /a.cs:line 1`.
const FRAME: &str = concat!(
    r#"at ([\w$./<>@-]+\(([\w$]+\.\w+(:\d+)?|Native Method|Unknown Source)\)"#,
    r#"|(async |new )?[^\s"()]+( \[as \w+\])? \(([^\s"()]+:\d+:\d+|<anonymous>|native)\)"#,
    r#"|(async )?(/|file:|node:)[^\s"()]+:\d+:\d+"#,
    r#"|[A-Z][\w`<>+]*(\.[\w`<>+|\[\],]+)+\([^\n"()]*\)( in [^\n"]+:line \d+)?)"#,
);

/// These take in further digits and dots, so that the check sees a version or a longer number whole.
const IPV4: &str = r"(10|100|127|169|172|192)(\.\d+){3,}";
const IPV6: &str = r"(?i)f[cde][0-9a-f]{2}(:[0-9a-f]{0,4}){2,7}\b|::1\b";
const HOST: &str = r"([a-z0-9][a-z0-9-]*\.)+(internal|local|localdomain|svc|corp|lan|intranet|consul|home\.arpa)(\b|[.(_-]\w)";

pub fn stack_traces() -> impl Iterator<Item = Pattern> {
    TRACES.iter().map(|trace| {
        let pattern = trace.replace('~', LINE).replace('@', FRAME);
        Pattern::built_in("stack_trace", &pattern, |_, range| Some(range))
    })
}

pub fn addresses() -> [Pattern; 3] {
    let kind = "internal_address";
    [
        Pattern::built_in(kind, IPV4, ipv4),
        Pattern::built_in(kind, IPV6, ipv6),
        Pattern::built_in(kind, HOST, host),
    ]
}

fn ipv4(text: &[u8], range: Range<usize>) -> Option<Range<usize>> {
    let address: Ipv4Addr = str::from_utf8(&text[range.clone()]).ok()?.parse().ok()?;
    let is_shared = matches!(address.octets(), [100, 64..128, ..]);
    let is_internal =
        address.is_private() || address.is_loopback() || address.is_link_local() || is_shared;
    (is_internal && !matches!(text[..range.start], [.., b'0'..=b'9', b'.'])).then_some(range)
}

fn ipv6(text: &[u8], range: Range<usize>) -> Option<Range<usize>> {
    let address: Ipv6Addr = str::from_utf8(&text[range.clone()]).ok()?.parse().ok()?;
    let is_internal =
        address.is_unique_local() || address.is_unicast_link_local() || address.is_loopback();
    (is_internal && !text[..range.start].ends_with(b":")).then_some(range)
}

/// Tells `db.internal` from `jdk.internal.misc` and `threading.local`.
fn host(text: &[u8], range: Range<usize>) -> Option<Range<usize>> {
    let name = &text[range.clone()];
    let goes_on = matches!(name, [.., b'.' | b'(' | b'_' | b'-', _]);
    let is_attribute = name.ends_with(b".local")
        && !text[..range.start].ends_with(b"//")
        && name.iter().filter(|byte| !byte.is_ascii_alphabetic()).count() == 1;
    let is_code =
        ["this.", "self.", "com.", "org."].iter().any(|it| name.starts_with(it.as_bytes()));
    (!goes_on && !is_attribute && !is_code).then_some(range)
}
