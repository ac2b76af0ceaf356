//! Finds the words of a command that the words before them mark as secrets.

use std::ops::Range;

use super::markup;
use super::names::{ends_with, in_name, is_secret_name, run};
use super::syntax::value;
use crate::model::text::base_name;

/// Flags whose value is a secret for one program only: the program, a word that must come first, and the flag.
const FLAGS: [(&str, &str, &str); 33] = [
    ("curl", "", "-u"),
    ("curl", "", "--user"),
    ("curl", "", "--proxy-user"),
    ("curl", "", "-b"),
    ("sshpass", "", "-p"),
    ("redis-cli", "", "-a"),
    ("docker", "login", "-p"),
    ("podman", "login", "-p"),
    ("twine", "", "-p"),
    ("mongosh", "", "-p"),
    ("mysql", "", "-p"),
    ("mysqldump", "", "-p"),
    ("mysqladmin", "", "-p"),
    ("mariadb", "", "-p"),
    ("helm", "login", "-p"),
    ("skopeo", "login", "-p"),
    ("buildah", "login", "-p"),
    ("nerdctl", "login", "-p"),
    ("az", "login", "-p"),
    ("oc", "login", "-p"),
    ("useradd", "", "-p"),
    ("usermod", "", "-p"),
    ("sqlcmd", "", "-P"),
    ("ldapsearch", "", "-w"),
    ("ldapadd", "", "-w"),
    ("ldapmodify", "", "-w"),
    ("keytool", "", "-storepass"),
    ("keytool", "", "-keypass"),
    ("redis-server", "", "--requirepass"),
    ("gh", "secret", "--body"),
    ("gh", "secret", "-b"),
    ("az", "secret", "--value"),
    ("aws", "secretsmanager", "--secret-string"),
];
/// Programs that store a setting with `config … NAME VALUE`.
const CONFIGURABLE: [&str; 14] = [
    "git", "npm", "pnpm", "yarn", "pip", "pip3", "poetry", "composer", "bundle", "aws", "gcloud",
    "gh", "glab", "pulumi",
];

/// Finds the values of flags in text that a shell would split into commands and words.
pub fn in_commands(text: &str, secrets: &mut Vec<Range<usize>>) {
    let bytes = text.as_bytes();
    let (mut command, mut start) = (FlagScanner::default(), 0);
    while start < bytes.len() {
        if b";|&\n()` \t".contains(&bytes[start]) {
            if !b" \t".contains(&bytes[start]) {
                command = FlagScanner::default();
            }
            start += 1;
            continue;
        }
        let mut end = run(bytes, start, |byte| !b";|&\n()` \t".contains(byte));
        let quotes = run(bytes, start, |byte| b"\"'[".contains(byte));
        if let Some(from) = command.next_word(text[quotes..end].trim_end_matches(['"', '\'', ',']))
        {
            let whole =
                value(bytes, if from == 0 || quotes > start { start } else { start + from }, false);
            secrets.push(whole.start.max(quotes + from).min(whole.end)..whole.end);
            end = end.max(whole.end);
        }
        start = end;
    }
}

/// What the words of a command so far say about the next one.
#[derive(Default)]
pub struct FlagScanner {
    /// The last program seen that is in [`FLAGS`], and its subcommand from that table, such as `login`.
    program: Option<(&'static str, &'static str)>,
    /// Whether one of [`CONFIGURABLE`] has been seen, and then its `config`.
    is_configurable: bool,
    is_configuring: bool,
    expects: Option<Expected>,
    /// Whether the last word was `--name` or `--key`, and whether one of those has named a secret for `--value`.
    expects_name: bool,
    has_secret_name: bool,
    htpasswd: Htpasswd,
}

/// The words of `htpasswd -b [FILE] USER SECRET` so far.
#[derive(Default)]
struct Htpasswd {
    is_running: bool,
    has_password: bool,
    /// How many more arguments stand before the password.
    to_skip: usize,
}

impl Htpasswd {
    /// Takes in a word, and says whether it is the password.
    fn next_word(&mut self, word: &str) -> bool {
        if !self.is_running {
            let is_running = word == "htpasswd" || word.ends_with("bin/htpasswd");
            *self = Self { is_running, has_password: false, to_skip: 2 };
        } else if self.to_skip == 0 && !(word.starts_with('-') && word.len() <= 2) {
            self.is_running = false;
            return self.has_password;
        } else if word.starts_with('-') {
            self.has_password |= word.contains('b');
            // `-C` takes a number, and with `-n` there is no file.
            self.to_skip += usize::from(word.ends_with('C'));
            self.to_skip = self.to_skip.saturating_sub(usize::from(word.contains('n')));
        } else {
            self.to_skip -= 1;
        }
        false
    }
}

#[derive(Clone, Copy)]
enum Expected {
    Secret,
    UserAndSecret,
}

impl FlagScanner {
    /// Finds `--name SECRET_NAME --value SECRET`, and the last argument of `htpasswd -b FILE USER SECRET`.
    fn by_earlier_words(&mut self, word: &str) -> Option<usize> {
        let (flag, value) = word.split_once('=').map_or((word, None), |(f, v)| (f, Some(v)));
        let is_naming = ["--name", "--key"].contains(&flag);
        let name = if std::mem::take(&mut self.expects_name) {
            Some(word)
        } else {
            value.filter(|_| is_naming)
        };
        self.has_secret_name |= name.is_some_and(markup::names_secret);
        self.expects_name = is_naming && value.is_none();
        match (flag, value) {
            ("--value", None) if self.has_secret_name => self.expects = Some(Expected::Secret),
            ("--value", Some(_)) if self.has_secret_name => return Some(flag.len() + 1),
            _ => {}
        }
        self.htpasswd.next_word(word).then_some(0)
    }

    /// Finds the name in `git config NAME SECRET`. `name` is what follows the word's last slash.
    fn names_secret_setting(&mut self, word: &str, name: &str) -> bool {
        self.is_configuring |= self.is_configurable && ["config", "configure"].contains(&word);
        self.is_configurable |= CONFIGURABLE.contains(&name);
        self.is_configuring && !word.contains('=') && is_secret_name(name)
    }

    /// Consumes a word, and returns the offset at which a secret starts in it.
    pub fn next_word(&mut self, word: &str) -> Option<usize> {
        let secret = |expected, start: usize| match expected {
            Expected::Secret => Some(start),
            Expected::UserAndSecret => word[start..].find(':').map(|colon| start + colon + 1),
        };
        if let Some(expected) =
            self.expects.take().filter(|_| !word.starts_with("--") && !word.is_empty())
        {
            return secret(expected, 0);
        }
        if let Some(from) = self.by_earlier_words(word) {
            return Some(from);
        }
        if !word.starts_with('-') {
            let name = base_name(word);
            if let Some((program, ..)) = FLAGS.iter().find(|(program, ..)| *program == name) {
                self.program = Some((program, ""));
            } else if let Some((program, first, _)) = FLAGS
                .iter()
                .find(|(program, first, _)| *first == word && self.program == Some((*program, "")))
            {
                self.program = Some((program, first));
            }
            if self.names_secret_setting(word, name) {
                self.expects = Some(Expected::Secret);
            }
            // As in `npm config set _authToken X` and `aws configure set aws_secret_access_key X`.
            if word == "Bearer" || ends_with(word, "_authtoken") || word == "aws_secret_access_key"
            {
                self.expects = Some(Expected::Secret);
            }
            return None;
        }
        if word.as_bytes().iter().all(in_name) && is_secret_name(word) && word != "--with-token" {
            self.expects = Some(Expected::Secret);
            return None;
        }
        let (program, subcommand) = self.program?;
        let applies = |(known, first, flag): &&(&str, &str, &str)| {
            *known == program
                && (first.is_empty() || *first == subcommand)
                && word
                    .strip_prefix(flag)
                    .is_some_and(|rest| flag.len() == 2 || rest.is_empty() || rest.starts_with('='))
        };
        let (.., flag) = FLAGS.iter().find(applies)?;
        let has_user = *flag == "-u" || flag.ends_with("user");
        let expected = if has_user { Expected::UserAndSecret } else { Expected::Secret };
        if program == "sshpass" {
            // The next `-p` is the port of the ssh that it runs.
            self.program = None;
        }
        if word.len() > flag.len() {
            return secret(expected, flag.len() + usize::from(flag.len() > 2));
        }
        // For MySQL's clients a bare `-p` asks for the password, and the next word is the database.
        self.expects =
            Some(expected).filter(|_| !program.starts_with("mysql") && program != "mariadb");
        None
    }
}
