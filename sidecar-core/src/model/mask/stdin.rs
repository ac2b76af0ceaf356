//! Finds the secrets that a script feeds to a program's standard input, or writes to a file that is meant for them.

use std::ops::Range;

use super::files;
use super::names::{ends_with, is_secret_name, run};
use super::shell::{self, ShellCommand};
use crate::model::text::base_name;

/// How deep scripts in quotes and here-documents are followed.
const MAX_DEPTH: usize = 4;

/// Programs that read a secret from standard input, and the words that must follow for that.
const READERS: [(&str, &[&str]); 25] = [
    ("passwd", &[]),
    ("smbpasswd", &[]),
    ("saslpasswd2", &[]),
    ("vncpasswd", &[]),
    ("kpasswd", &[]),
    ("mkpasswd", &[]),
    ("htpasswd", &[]),
    ("htdigest", &[]),
    ("adduser", &[]),
    ("kinit", &[]),
    ("su", &["-c"]),
    ("cryptsetup", &[]),
    ("sudo", &["-S"]),
    ("sudo", &["-kS"]),
    ("sudo", &["--stdin"]),
    ("sshpass", &["-d0"]),
    ("openssl", &["passwd"]),
    ("gh", &["secret", "set"]),
    ("docker", &["secret", "create"]),
    ("podman", &["secret", "create"]),
    ("wrangler", &["secret", "put"]),
    ("gcloud", &["secrets"]),
    ("vault", &["login"]),
    ("pass", &["insert"]),
    ("secret-tool", &["store"]),
];
/// Programs that read lines of `USER:SECRET`.
const ACCOUNT_READERS: [&str; 3] = ["chpasswd", "chgpasswd", "newusers"];
/// Words after which, further on, another program is named.
const LAUNCHERS: [&str; 16] = [
    "sudo", "doas", "env", "exec", "command", "timeout", "nohup", "chroot", "busybox", "docker",
    "podman", "kubectl", "ssh", "npx", "if", "RUN",
];
/// How a flag's value says "from standard input".
const STDIN: [&str; 5] = ["-", "0", "stdin", "/dev/stdin", "fd:0"];

/// How a program or a file interprets its input.
#[derive(Clone, Copy, PartialEq)]
enum StdinKind {
    Secret,
    /// A secret if it is one word: a file called `token` may hold anything.
    SecretWord,
    /// Lines with a secret after so many colons.
    Fields(usize),
    /// Words, with a secret after each `password`.
    Netrc,
}

pub fn in_script(text: &str, secrets: &mut Vec<Range<usize>>) {
    if memchr::memchr3(b'|', b'<', b'>', text.as_bytes()).is_some() {
        search(text, 0, MAX_DEPTH, secrets);
    }
}

/// `script` begins at `offset` of the text.
fn search(script: &str, offset: usize, depth: usize, secrets: &mut Vec<Range<usize>>) {
    let bytes = script.as_bytes();
    let commands = shell::commands(bytes);
    let mut found = Vec::new();
    for pipeline in commands.chunk_by(|one, next| one.pipeline == next.pipeline) {
        if let [ShellCommand { documents, here_string: None, file: None, .. }] = pipeline
            && documents.is_empty()
        {
            continue;
        }
        let mut input = None;
        for command in pipeline.iter().rev() {
            let text = |word: &Range<usize>| &script[shell::unquoted(bytes, word.clone())];
            let words: Vec<&str> = command.words.iter().map(text).collect();
            let teed = words.last().copied().filter(|_| arguments_of(&words, "tee").is_some());
            let printed =
                input.or_else(|| teed.or(command.file.as_ref().map(text)).and_then(file_input));
            input = program_input(&words).or(printed);
            if let Some(input) = printed {
                in_printed(script, command, &words, input, &mut found);
            }
            if let Some(input) = input {
                let given = command.here_string.iter().filter_map(|word| literal(script, word));
                for data in given.chain(command.documents.iter().cloned()) {
                    in_data(script, data, input, &mut found);
                }
            }
        }
    }
    secrets.extend(found.into_iter().map(|secret| offset + secret.start..offset + secret.end));
    for command in commands.iter().filter(|_| depth > 0) {
        let words = command.words.iter().chain(&command.here_string);
        let quoted = words.flat_map(|word| shell::inner_scripts(bytes, word.clone()));
        for inner in quoted.chain(command.documents.iter().cloned()) {
            if memchr::memchr3(b'|', b'<', b'>', &bytes[inner.clone()]).is_some() {
                search(&script[inner.clone()], offset + inner.start, depth - 1, secrets);
            }
        }
    }
}

/// Where the arguments of `program` begin, if the command runs it. In `grep passwd` it does not.
fn arguments_of(words: &[&str], program: &str) -> Option<usize> {
    let is_prefix = |word: &&str| word.contains('=') || ["then", "do", "else", "!"].contains(word);
    let first = words.iter().position(|word| !is_prefix(word))?;
    let last = if LAUNCHERS.contains(&base_name(words[first])) { words.len() } else { first + 1 };
    // After a launcher, as in `sudo tee /etc/passwd`, a path is a program only in a folder of programs.
    let is_it = |&at: &usize| {
        base_name(words[at]) == program
            && (at == first || words[at] == program || words[at].contains("bin/"))
    };
    (first..last).find(is_it).map(|at| at + 1)
}

fn program_input(words: &[&str]) -> Option<StdinKind> {
    if ACCOUNT_READERS.iter().any(|reader| arguments_of(words, reader).is_some()) {
        return Some(StdinKind::Fields(1));
    }
    let is_reader = |(reader, needed): &(&str, &[&str])| {
        arguments_of(words, reader).is_some_and(|start| {
            let rest = &words[start..];
            let own = if *reader == "sudo" { sudo_flags(rest) } else { rest };
            needed.iter().all(|word| own.contains(word))
        })
    };
    let is_flag = |at: usize| reads_secret(words[at], words.get(at + 1).copied());
    (READERS.iter().any(is_reader) || (0..words.len()).any(is_flag)).then_some(StdinKind::Secret)
}

/// The arguments that are sudo's own. The rest belong to the program that it runs, as in `sudo pacman -S`.
fn sudo_flags<'a>(arguments: &'a [&'a str]) -> &'a [&'a str] {
    let is_value = |at: usize| at > 0 && ["-u", "-g", "-p"].contains(&arguments[at - 1]);
    let is_own = |&at: &usize| arguments[at].starts_with('-') || is_value(at);
    &arguments[..(0..arguments.len()).take_while(is_own).count()]
}

/// Whether a flag is like `--password-stdin`, `--passphrase-fd 0` or `--token-file=-`.
fn reads_secret(word: &str, next: Option<&str>) -> bool {
    let (flag, value) =
        word.split_once('=').map_or((word, next), |(flag, value)| (flag, Some(value)));
    if !flag.starts_with('-') {
        return false;
    }
    if let Some(name) = ["-from-stdin", "-stdin"].iter().find_map(|end| flag.strip_suffix(end)) {
        return is_secret_name(name);
    }
    let name = ["-file", "-fd"].iter().find_map(|end| flag.strip_suffix(end)).unwrap_or(flag);
    ["--with-token", "--with-api-key"].contains(&flag)
        || is_secret_name(name) && value.is_some_and(|value| STDIN.contains(&value))
}

fn file_input(path: &str) -> Option<StdinKind> {
    let name = base_name(path);
    let stem = name.strip_suffix(".txt").unwrap_or(name);
    if name.ends_with("netrc") || name.ends_with("msmtprc") {
        Some(StdinKind::Netrc)
    } else if name.contains("pgpass") {
        Some(StdinKind::Fields(4))
    } else {
        let endings = ["password", "passphrase", "token", "secret", "api_key", "api-key", "_pass"];
        endings.iter().any(|ending| ends_with(stem, ending)).then_some(StdinKind::SecretWord)
    }
}

/// The text of a word, unless it only names a variable or runs a command: that is no secret, and worth keeping.
fn literal(script: &str, word: &Range<usize>) -> Option<Range<usize>> {
    let inner = shell::unquoted(script.as_bytes(), word.clone());
    let is_expanded =
        !script[word.clone()].starts_with('\'') && is_expansion(&script[inner.clone()]);
    Some(inner).filter(|_| !is_expanded)
}

fn is_expansion(text: &str) -> bool {
    let is_name = |name: &str| {
        name.bytes().all(|byte| byte.is_ascii_uppercase() || b"_{}0123456789".contains(&byte))
    };
    text.strip_prefix('$')
        .is_some_and(|rest| is_name(rest) || rest.starts_with('(') && rest.ends_with(')'))
}

/// Finds the secrets in what `echo` and its like print.
fn in_printed(
    script: &str,
    command: &ShellCommand,
    words: &[&str],
    input: StdinKind,
    secrets: &mut Vec<Range<usize>>,
) {
    let printer = ["echo", "printf", "yes"].iter().find_map(|name| arguments_of(words, name));
    let Some(mut start) = printer else { return };
    let is_printf = base_name(words[start - 1]) == "printf";
    start += words[start..]
        .iter()
        .take_while(|word| ["-n", "-e", "-ne", "-en", "-E", "--"].contains(word))
        .count();
    let is_bare_format = |format: &&&str| {
        is_printf
            && format
                .replace("%s", "")
                .replace("%b", "")
                .replace("\\n", "")
                .bytes()
                .all(|byte| b" :".contains(&byte))
    };
    if let Some(format) = words.get(start).filter(is_bare_format) {
        // In `printf '%s:%s' USER SECRET`, each colon means one leading argument that is not a secret.
        start += 1 + if let StdinKind::Fields(colons) = input {
            format.matches(':').count().min(colons)
        } else {
            0
        };
    }
    let printed = command.words.get(start..).unwrap_or_default();
    for (place, data) in
        printed.iter().enumerate().filter_map(|(place, word)| Some((place, literal(script, word)?)))
    {
        let text = &script[data.clone()];
        match input {
            StdinKind::SecretWord if printed.len() > 1 => {}
            StdinKind::Fields(_) if !text.contains(':') => secrets.push(data),
            StdinKind::Fields(_) if is_printf && place > 0 => secrets.push(data),
            StdinKind::Netrc if place > 0 && words[start + place - 1] == "password" => {
                secrets.push(data)
            }
            // The format's `%s` is the password, and one of these fills it.
            StdinKind::Netrc if is_printf && place > 0 => {
                let before = words[start].split_once("password %s").map(|(before, _)| before);
                secrets.extend(
                    before.filter(|before| before.matches("%s").count() + 1 == place).map(|_| data),
                );
            }
            _ => in_data(script, data, input, secrets),
        }
    }
}

fn in_data(script: &str, data: Range<usize>, input: StdinKind, secrets: &mut Vec<Range<usize>>) {
    let bytes = &script.as_bytes()[..data.end];
    let text = script[data.clone()].trim_end_matches('\n');
    match input {
        StdinKind::SecretWord if text.contains([' ', '\n', '{']) => {}
        StdinKind::Secret | StdinKind::SecretWord => {
            secrets.push(data.start..data.start + text.len())
        }
        StdinKind::Netrc => {
            let words = files::words(bytes, data.start);
            let pairs = words.windows(2).filter(|pair| &script[pair[0].clone()] == "password");
            secrets.extend(pairs.map(|pair| pair[1].clone()));
        }
        StdinKind::Fields(colons) => {
            // A here-document counts as literal, as one with a quoted delimiter is.
            let expands = !matches!(bytes[..data.start].last(), Some(b'\'' | b'\n'));
            let mut start = data.start;
            while start < data.end {
                let mut end = run(bytes, start, |&byte| byte != b'\n');
                // A written `\n` ends the line only before another account or the end. It may be part of a password.
                if let Some((line, rest)) = script[start..end].split_once("\\n")
                    && line.matches(':').count() >= colons
                    && (rest.is_empty() || rest.matches(':').count() >= colons)
                {
                    end = start + line.len();
                }
                let colon = memchr::memchr_iter(b':', &bytes[start..end]).nth(colons - 1);
                let secret = colon.map(|colon| start + colon + 1..end);
                secrets.extend(
                    secret.filter(|secret| !(expands && is_expansion(&script[secret.clone()]))),
                );
                start = end + if bytes.get(end) == Some(&b'\\') { 2 } else { 1 };
            }
        }
    }
}
