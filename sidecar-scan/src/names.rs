//! The names that mean a secret.

/// Names that mean a secret however they are joined to what goes before, as in `PGPASSWORD` or `accessToken`.
const ENDINGS: [&str; 15] = [
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "accountkey",
    "credential",
    "credentials",
    "authorization",
    "cookie",
    "bearer",
];
/// Names that mean a secret only as a word of their own, as in `DB_PASS` and unlike `bypass`.
const WORDS: [&str; 5] = ["pass", "auth", "pat", "jwt", "passin"];
/// Words that make a `key` a secret one, as in `--api-key` and unlike `sort --key`.
const KINDS_OF_KEY: [&str; 12] = [
    "api",
    "access",
    "secret",
    "private",
    "auth",
    "account",
    "license",
    "master",
    "encryption",
    "signing",
    "subscription",
    "app",
];

fn ends_with(text: &str, ending: &str) -> bool {
    let start = text.len().checked_sub(ending.len());
    start.is_some_and(|start| text.as_bytes()[start..].eq_ignore_ascii_case(ending.as_bytes()))
}

/// Whether a variable, flag or field of this name holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    let (before, word) = name.rsplit_once(['-', '_', '.']).unwrap_or(("", name));
    let is = |known: &&str| word.eq_ignore_ascii_case(known);
    let shouted = !before.is_empty() && !name.contains(|c: char| c.is_ascii_lowercase());
    !name.starts_with("--no-")
        && (ENDINGS.iter().any(|ending| ends_with(word, ending))
            || WORDS.iter().any(is)
            || shouted && ["key", "pwd"].iter().any(is)
            || is(&"key") && KINDS_OF_KEY.iter().any(|kind| ends_with(before, kind)))
}
