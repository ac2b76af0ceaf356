//! Reads the body of a private key, as PEM, OpenSSH and PGP write it, and as source code and listings quote it.

use crate::automaton::Attempt;

/// A line of at least this many digits is part of a key wherever it ends. A shorter one needs the end mark.
const LONG_LINE: usize = 16;
const MAX_SHORT_LINES: usize = 8;
const END: &[u8] = b"-----END";
const HEADERS: [&[u8]; 5] = [b"Proc-Type:", b"DEK-Info:", b"Version:", b"Comment:", b"Charset:"];

fn is_digit(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/=".contains(byte)
}

/// Reads from just after the begin mark, over at most `limit` bytes.
pub fn attempt(whole: &[u8], start: usize, limit: usize) -> Attempt {
    let text = &whole[..whole.len().min(start + limit)];
    let run = |from: usize, test: fn(&u8) -> bool| {
        from + text[from..].iter().take_while(|byte| test(byte)).count()
    };
    let (mut at, mut end, mut last_line, mut short_lines) = (start, None, None, 0);
    while at < text.len() {
        let rest = &text[at..];
        let may_be = |mark: &[u8]| rest.starts_with(mark) || mark.starts_with(rest);
        if rest.starts_with(END) {
            return Attempt {
                end: last_line.filter(|_| end.is_some()),
                read_to: at,
                is_partial: false,
            };
        } else if end.is_none() && HEADERS.into_iter().any(may_be) {
            at = run(at, |byte| !b"\n\"".contains(byte));
        } else if may_be(END) {
            at = text.len();
        } else if rest[0].is_ascii_whitespace() || b"\"',#>*|:-".contains(&rest[0]) {
            at += 1;
        } else if is_digit(&rest[0]) {
            let line = &text[at..run(at, is_digit)];
            at += line.len();
            // Line numbers, and the plus signs of diffs and of joined strings.
            if line.len() < LONG_LINE && line.iter().all(|byte| b"0123456789+".contains(byte)) {
                continue;
            }
            last_line = Some(at);
            if line.len() >= LONG_LINE && short_lines == 0 {
                end = last_line;
            } else if at < text.len() {
                short_lines += 1;
                if end.is_none() || short_lines > MAX_SHORT_LINES {
                    break;
                }
            }
        } else {
            break;
        }
    }
    Attempt { end, read_to: at, is_partial: at == whole.len() }
}
