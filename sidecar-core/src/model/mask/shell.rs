//! Splits a shell script into commands, words and here-documents. It expands nothing, and accepts any text.

use std::ops::Range;

use super::names::run;

/// A simple command.
#[derive(Default)]
pub struct ShellCommand {
    /// Its words, with their quotes.
    pub words: Vec<Range<usize>>,
    /// Its here-documents' bodies.
    pub documents: Vec<Range<usize>>,
    /// The word after `<<<`.
    pub here_string: Option<Range<usize>>,
    /// The word after `>` or `>>`.
    pub file: Option<Range<usize>>,
    /// The number of its pipeline. The commands of a group that is piped on share one.
    pub pipeline: usize,
}

#[derive(Clone, Copy)]
enum Operand {
    Delimiter,
    HereString,
    File,
    Other,
}

pub fn commands(bytes: &[u8]) -> Vec<ShellCommand> {
    let mut commands = vec![ShellCommand::default()];
    // The first command of each open group, and of the one that has just closed.
    let (mut groups, mut closed) = (Vec::new(), None);
    let mut delimiters: Vec<(usize, Range<usize>)> = Vec::new();
    let (mut at, mut operand) = (0, None);
    while at < bytes.len() {
        let last = commands.len() - 1;
        let mut pipeline = commands[last].pipeline;
        let is_empty = commands[last].words.is_empty();
        let length = match bytes[at..] {
            [b' ' | b'\t' | b'\r', ..] => {
                at += 1;
                continue;
            }
            [b'\\', b'\n', ..] => {
                at += 2;
                continue;
            }
            [b'#', ..] => {
                at = run(bytes, at, |&byte| byte != b'\n');
                continue;
            }
            [b'<' | b'>', ..] => {
                let (kind, length) = redirection(bytes, at);
                (operand, at) = (Some(kind), at + length);
                continue;
            }
            // The number of a descriptor, as in `2>&1`.
            [b'0'..=b'9', b'<' | b'>', ..] => {
                at += 1;
                continue;
            }
            [b'(', ..] | [b'{', b' ' | b'\n', ..] => {
                groups.push(last + 1);
                pipeline = last + 1;
                1
            }
            [b')', ..] | [b'}', ..] if is_empty || bytes[at] == b')' => {
                (closed, at) = (groups.pop(), at + 1);
                continue;
            }
            [b'|', b'|', ..] | [b'&', b'&', ..] => {
                pipeline = last + 1;
                2
            }
            [b'|', ..] => {
                let group = &mut commands[closed.unwrap_or(last).min(last)..];
                group.iter_mut().for_each(|command| command.pipeline = pipeline);
                1 + usize::from(bytes.get(at + 1) == Some(&b'&'))
            }
            [b'\n', ..] => {
                let mut end = at + 1;
                for (owner, delimiter) in delimiters.drain(..) {
                    let body;
                    (body, end) = document(bytes, end, &bytes[unquoted(bytes, delimiter)]);
                    commands[owner].documents.push(body);
                }
                // A line that ends in `|` goes on.
                pipeline = if is_empty { pipeline } else { last + 1 };
                end - at
            }
            [b';' | b'&', ..] => {
                pipeline = last + 1;
                1
            }
            _ => {
                let word = at..word_end(bytes, at);
                at = word.end;
                match operand.take() {
                    None => commands[last].words.push(word),
                    Some(Operand::Delimiter) => delimiters.push((last, word)),
                    Some(Operand::HereString) => commands[last].here_string = Some(word),
                    Some(Operand::File) => commands[last].file = Some(word),
                    Some(Operand::Other) => {}
                }
                continue;
            }
        };
        (at, operand, closed) = (at + length, None, None);
        commands.push(ShellCommand { pipeline, ..ShellCommand::default() });
    }
    commands
}

/// What the redirection at `at` takes, and how long its sign is.
fn redirection(bytes: &[u8], at: usize) -> (Operand, usize) {
    let is_stderr = bytes[..at].ends_with(b" 2");
    match bytes[at..] {
        [b'<', b'<', b'<', ..] => (Operand::HereString, 3),
        [b'<', b'<', b'-', ..] => (Operand::Delimiter, 3),
        [b'<', b'<', ..] => (Operand::Delimiter, 2),
        [_, b'&', ..] => (Operand::Other, 2),
        [b'>', ..] if !is_stderr => (Operand::File, 1),
        _ => (Operand::Other, 1),
    }
}

/// The body that begins at `start`, and where the script goes on. One that was cut short runs to the end.
fn document(bytes: &[u8], start: usize, delimiter: &[u8]) -> (Range<usize>, usize) {
    let delimiter = delimiter.strip_prefix(b"\\").unwrap_or(delimiter);
    let mut line = start;
    while line < bytes.len() {
        let end = run(bytes, line, |&byte| byte != b'\n');
        if bytes[line..end].trim_ascii() == delimiter {
            return (start..line, bytes.len().min(end + 1));
        }
        line = end + 1;
    }
    (start..bytes.len(), bytes.len())
}

/// The end of the word at `start`, which is one byte long at least.
fn word_end(bytes: &[u8], start: usize) -> usize {
    let (mut at, mut depth) = (start, 0);
    while at < bytes.len() {
        at = match bytes[at..] {
            [b'\\', ..] => at + 2,
            [b'\'' | b'"' | b'`', ..] => quote_end(bytes, at) + 1,
            [b'$', b'(', ..] => {
                depth += 1;
                at + 2
            }
            [b')', ..] if depth > 0 => {
                depth -= 1;
                at + 1
            }
            [byte, ..] if depth == 0 && b" \t\r\n;|&<>()".contains(&byte) => break,
            _ => at + 1,
        };
    }
    at.clamp(start + 1, bytes.len())
}

/// Where the quote at `open` closes, or else the end of the text.
fn quote_end(bytes: &[u8], open: usize) -> usize {
    let mut at = open + 1;
    while at < bytes.len() && bytes[at] != bytes[open] {
        at += if bytes[at] == b'\\' && bytes[open] != b'\'' { 2 } else { 1 };
    }
    at.min(bytes.len())
}

/// A word without the quotes around it, if one pair holds all of it.
pub fn unquoted(bytes: &[u8], word: Range<usize>) -> Range<usize> {
    let open = word.start + usize::from(bytes[word.clone()].starts_with(b"$'"));
    match bytes[open..word.end] {
        [b'\\', b'"', .., b'\\', b'"'] => open + 2..word.end - 2,
        [b'\'' | b'"', ..] if quote_end(bytes, open) + 1 >= word.end => {
            open + 1..quote_end(bytes, open).min(word.end)
        }
        _ => word,
    }
}

/// The parts of a word that may be scripts themselves: those in quotes, and substitutions.
pub fn inner_scripts(bytes: &[u8], word: Range<usize>) -> Vec<Range<usize>> {
    let (mut scripts, mut at) = (Vec::new(), word.start);
    while at < word.end {
        let script = match bytes[at..word.end] {
            [b'\'' | b'"' | b'`', ..] => at + 1..quote_end(bytes, at).min(word.end),
            [b'$', b'(', ..] => at + 2..word.end,
            [byte, ..] => {
                at += if byte == b'\\' { 2 } else { 1 };
                continue;
            }
            [] => break,
        };
        at = script.end + 1;
        scripts.push(script);
    }
    scripts
}
