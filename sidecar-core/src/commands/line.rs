//! Reads a command's arguments: what kind of program it runs, and what in them changes from run to run.

use std::collections::BTreeSet;

use crate::model::text::base_name;
use crate::model::{Process, Script};

const SHELLS: [&str; 8] = ["sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "fish"];
/// Programs that only start another, and wait for it.
const WRAPPERS: [&str; 14] = [
    "tini",
    "docker-init",
    "catatonit",
    "dumb-init",
    "timeout",
    "time",
    "su",
    "sudo",
    "runuser",
    "bwrap",
    "unshare",
    "flock",
    "strace",
    "xvfb-run",
];
/// Without their version numbers.
const INTERPRETERS: [&str; 11] =
    ["python", "pypy", "node", "deno", "bun", "ruby", "perl", "php", "lua", "Rscript", "java"];
/// Programs with which one looks whether something is ready yet.
const PROBES: [&str; 24] = [
    "test",
    "[",
    "ls",
    "stat",
    "cat",
    "head",
    "tail",
    "grep",
    "wc",
    "jq",
    "sleep",
    "ps",
    "pgrep",
    "kill",
    "ss",
    "netstat",
    "lsof",
    "curl",
    "wget",
    "nc",
    "ping",
    "pg_isready",
    "redis-cli",
    "mysqladmin",
];
const TEMPORARY_FOLDERS: [&str; 3] = ["/tmp/", "/var/tmp/", "/dev/shm/"];

/// What a program does about starting others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProgramKind {
    /// A shell that reads its commands from its standard input.
    InteractiveShell,
    /// A shell that was given its commands with `-c`.
    ShellLine,
    /// A shell that runs a file.
    ShellScript,
    /// It runs one other program.
    Wrapper,
    /// Any other.
    Other,
}

/// The name that a program was started by, and its further arguments.
pub fn name_and_arguments(argv: &[String]) -> (&str, &[String]) {
    match argv {
        [first, rest @ ..] if base_name(first) == "busybox" => name_and_arguments(rest),
        // A login shell's name begins with a dash.
        [first, rest @ ..] => (base_name(first).trim_start_matches('-'), rest),
        [] => ("", &[]),
    }
}

/// For a shell: its kind, and the text or the file that it was given.
fn shell(argv: &[String]) -> Option<(ProgramKind, Option<&str>)> {
    let (name, arguments) = name_and_arguments(argv);
    if !SHELLS.contains(&name) {
        return None;
    }
    let (mut kind, mut arguments) = (ProgramKind::ShellScript, arguments.iter());
    while let Some(argument) = arguments.next() {
        if ["--rcfile", "--init-file"].contains(&argument.as_str()) {
            arguments.next();
        } else if !argument.starts_with(['-', '+']) {
            return Some((kind, Some(argument)));
        } else if !argument.starts_with("--") {
            if argument.contains('s') {
                break;
            }
            if argument.contains('c') {
                kind = ProgramKind::ShellLine;
            }
            if argument.ends_with(['o', 'O']) {
                arguments.next();
            }
        }
    }
    Some((ProgramKind::InteractiveShell, None))
}

/// What kind of program was started with `argv`.
pub fn kind_of(argv: &[String]) -> ProgramKind {
    match shell(argv) {
        Some((kind, _)) => kind,
        None if WRAPPERS.contains(&name_and_arguments(argv).0) => ProgramKind::Wrapper,
        None => ProgramKind::Other,
    }
}

/// Whether the program that was started with `argv` only looks at something, or starts another.
pub fn is_probe(argv: &[String]) -> bool {
    matches!(kind_of(argv), ProgramKind::ShellLine | ProgramKind::Wrapper)
        || PROBES.contains(&name_and_arguments(argv).0)
}

/// The command as a person would type it.
pub fn as_typed(argv: &[String]) -> String {
    match shell(argv) {
        // Words after the text are its `$0` and `$@`, which may be all that the command is about.
        Some((ProgramKind::ShellLine, Some(text))) if argv.last().is_some_and(|it| it == text) => {
            text.trim().into()
        }
        _ => argv.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" "),
    }
}

fn quoted(word: &str) -> String {
    if word.is_empty() || word.contains(char::is_whitespace) {
        format!("'{}'", word.replace('\'', r"'\''"))
    } else {
        word.into()
    }
}

/// The script that `process` runs, if its name is of the sort that changes from run to run.
pub fn renamed_script(process: &Process) -> Option<&str> {
    let (name, arguments) = name_and_arguments(&process.argv);
    let script = match shell(&process.argv) {
        Some((ProgramKind::ShellScript, script)) => script?,
        Some(_) => return None,
        None if INTERPRETERS.contains(&name.trim_end_matches(|it: char| !it.is_alphabetic())) => {
            let is_inline = |word: &&String| ["-c", "-m", "-e", "-"].contains(&word.as_str());
            let mut words = arguments.iter().take_while(|word| !is_inline(word));
            words.find(|word| !word.starts_with('-') && *word != "run")?
        }
        None => return None,
    };
    let name = base_name(script);
    let may_change = name.contains(|it: char| it.is_ascii_digit())
        || name.starts_with("tmp")
        || is_in_temporary_folder(script);
    may_change.then_some(script)
}

fn is_in_temporary_folder(path: &str) -> bool {
    TEMPORARY_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// Whether `name` looks made up by `mktemp`, Python's `tempfile`, a shell's here-document, a UUID or a hash.
fn is_random(name: &str) -> bool {
    let stem =
        name.strip_prefix("tmp.").or(name.strip_prefix("sh-thd.")).or(name.strip_prefix("tmp"));
    let has_random_stem =
        stem.and_then(|rest| rest.split('.').next()).is_some_and(|it| it.len() >= 6);
    let mut runs = name.split(|it: char| !it.is_ascii_hexdigit() && it != '-');
    has_random_stem || runs.any(|run| run.len() >= 16)
}

/// Whether `path` lies in a temporary folder, under a name that was made up.
pub fn is_temporary(path: &str) -> bool {
    is_in_temporary_folder(path) && path.split('/').skip(2).any(is_random)
}

/// `line` with a star for each temporary name, and for the name of each of `scripts`.
pub fn folded(line: &str, scripts: &BTreeSet<Script>) -> String {
    let is_separator = |it: char| it.is_whitespace() || "'\"=<>;|&(),".contains(it);
    let mut folded = String::with_capacity(line.len());
    for piece in line.split_inclusive(is_separator) {
        let word = piece.trim_end_matches(is_separator);
        let is_temporary = is_in_temporary_folder(word);
        for (place, name) in word.split('/').enumerate() {
            let varies =
                is_temporary && is_random(name) || scripts.iter().any(|script| script.name == name);
            folded += if place == 0 { "" } else { "/" };
            folded += if varies { "*" } else { name };
        }
        folded += &piece[word.len()..];
    }
    folded
}

#[cfg(test)]
mod tests {
    use super::*;

    fn argv(line: &str) -> Vec<String> {
        line.split(' ').map(|word| word.replace('~', " ")).collect()
    }

    #[test]
    fn shells_are_told_apart_by_where_their_commands_come_from() {
        use ProgramKind::*;
        for (line, kind) in [
            ("-bash", InteractiveShell),
            ("/bin/bash --norc --rcfile /etc/rc -i", InteractiveShell),
            ("busybox sh -s one", InteractiveShell),
            ("bash -lc ls", ShellLine),
            ("bash -euo pipefail -c ls", ShellLine),
            ("/bin/sh -e ./run.sh -c", ShellScript),
            ("timeout 60 sh -c ls", Wrapper),
            ("python3 -c pass", Other),
        ] {
            assert_eq!(kind_of(&argv(line)), kind, "{line}");
        }
    }

    #[test]
    fn a_line_loses_its_shell_and_keeps_its_words_apart() {
        assert_eq!(as_typed(&argv("bash -lc pytest~-x")), "pytest -x");
        assert_eq!(as_typed(&argv("sh -c wc~$0 a.txt")), "sh -c 'wc $0' a.txt");
    }

    #[test]
    fn only_made_up_names_in_temporary_folders_are_folded() {
        let fold = |line| folded(line, &BTreeSet::new());
        assert_eq!(
            fold("cd /tmp/tmp.Xy12ab && t --out=/tmp/tmpa_9kq2zz.xml"),
            "cd /tmp/* && t --out=/tmp/*"
        );
        for kept in [
            "gzip /tmp/data/file_017.txt",
            "git cherry-pick 0123456789abcdef0123",
            "cat /data/6f1c2a34-9b7e-4c1d-8a2b-0c9d8e7f6a5b.json",
        ] {
            assert_eq!(fold(kept), kept);
        }
    }

    #[test]
    fn a_script_is_an_interpreters_first_operand() {
        let script = |line| {
            let process = Process { argv: argv(line), ..Process::default() };
            renamed_script(&process).map(str::to_owned)
        };
        assert_eq!(script("python3.12 -u step_7.py in_1.csv").as_deref(), Some("step_7.py"));
        assert_eq!(script("sh /tmp/x").as_deref(), Some("/tmp/x"));
        for line in ["python3 -m py_compile f1.py", "python3 each.py f1.py", "wc f1.py"] {
            assert_eq!(script(line), None, "{line}");
        }
    }
}
