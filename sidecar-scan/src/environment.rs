//! Picks the secrets out of a process's environment.

use memchr::memmem;

use crate::escapes::Unescaped;
use crate::grams::Starts;
use crate::hits::Hits;
use crate::keys::{self, Layer};
use crate::known::Known;
use crate::names::is_secret_name;

/// The kind of an environment's secrets. Each [`Known`] has it with a colon and the variable's name.
pub const ENVIRONMENT: &str = "environment";
const MAX_NAME_BYTES: usize = 64;
const MAX_VALUES: usize = 128;
/// A shorter value turns up in honest text. Of a longer one, the start is taken.
const MIN_LENGTH: usize = 8;
const MAX_LENGTH: usize = 8192;

/// Words in a name that say that its value is public, or only describes a secret.
const PUBLIC_WORDS: &str = "public pub publishable gpg pgp sha sha1 sha256 sha512 md5 checksum digest \
    fingerprint commit revision version id ids uuid name user username file path dir url uri \
    endpoint host hostname region arn type mode method provider algorithm header prefix ttl \
    timeout expiry expires length sock org organization organisation project workspace tenant \
    branch ref tag test stack sheet spreadsheet folder doc document assistant thread channel bucket";
/// How the ids of a model provider's objects begin.
const ID_PREFIXES: [&str; 6] = ["org-", "proj_", "asst_", "thread_", "vs_", "file-"];
/// Words that make a `KEY` no secret.
const PUBLIC_KEYS: &str =
    "public pub publishable gpg pgp cache partition sort primary routing idempotency";
/// Words that make a `KEY` the name of something, if its value reads like one.
const NAMING_KEYS: &str = "project issue ticket object s3 blob state lock";
/// Words anywhere in a name, as in `SECRET_KEY_BASE` or `TOKEN_2`, that make a value that is no word a secret.
const SECRET_WORDS: &str = "secret secrets password passwd passphrase pass pw token tokens key keys \
    apikey credential credentials creds salt pepper dsn webhook private";
/// Passwords that are also everyday words.
const COMMON: &str = "password postgres postgresql changeme changeit localhost disabled required \
    optional undefined anonymous database development production placeholder rabbitmq keycloak \
    wordpress minioadmin administrator username password1 password123 12345678 123456789 \
    1234567890 redacted";

/// The secret-looking values in `NAME=VALUE` entries, each ended by a zero: at most 128, of 8 to 8,192 bytes.
pub fn secrets_in_environment(environ: &[u8]) -> Vec<Known> {
    let mut known = Vec::new();
    for entry in environ.split(|&byte| byte == 0) {
        let Some(sign) = memchr::memchr(b'=', entry) else { continue };
        let name = String::from_utf8_lossy(&entry[..sign]);
        for value in secrets_in(&name, unquoted(entry[sign + 1..].trim_ascii())) {
            let value = value[..value.len().min(MAX_LENGTH)].to_vec();
            if is_distinctive(&value) && !known.iter().any(|it: &Known| it.value == value) {
                let name = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
                known.push(Known { kind: format!("{ENVIRONMENT}:{name}"), value });
            }
            if known.len() == MAX_VALUES {
                return known;
            }
        }
    }
    known
}

/// The variable that a match of this kind is the value of, if it is one.
pub fn variable_of(kind: &str) -> Option<&str> {
    kind.strip_prefix(ENVIRONMENT)?.strip_prefix(':')
}

/// `docker run --env-file` leaves quotes in.
fn unquoted(value: &[u8]) -> &[u8] {
    match value {
        [open @ (b'"' | b'\''), inner @ .., close] if open == close => inner,
        _ => value,
    }
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed.eq_ignore_ascii_case(word))
}

fn secrets_in(name: &str, value: &[u8]) -> Vec<Vec<u8>> {
    let mut hits = Hits::default();
    keys::search(value, Starts::Anywhere, Layer::Plain, &mut hits);
    let mut secrets: Vec<&[u8]> =
        hits.matches.iter().map(|key| &value[key.range.clone()]).collect();
    let is_url = memmem::find(value, b"://").is_some();
    if is_url {
        secrets.extend(url_credential(value));
    } else if is_whole_secret(name, value) {
        let bare = [&b"Bearer "[..], b"Basic "].iter().find_map(|word| value.strip_prefix(*word));
        secrets.push(bare.unwrap_or(value));
    }
    // As in `Server=db;Password=SECRET`, `?token=SECRET` and `-Dpassword=SECRET`.
    for setting in value.split(|byte| b";&?, ".contains(byte)) {
        if let Some(sign) = memchr::memchr(b'=', setting)
            && let Ok(name) = str::from_utf8(&setting[..sign])
            && (is_secret_name(name) || is_in("pwd sig", name))
            && !is_path(&setting[sign + 1..])
        {
            secrets.push(unquoted(&setting[sign + 1..]));
        }
    }
    let decoded =
        |secret: &[u8]| if is_url { Unescaped::new(secret).text.into() } else { secret.into() };
    secrets.into_iter().map(decoded).collect()
}

/// The password in a URL, or a token in the user's place.
fn url_credential(url: &[u8]) -> Option<&[u8]> {
    let rest = &url[memmem::find(url, b"://")? + 3..];
    let authority = rest.split(|byte| b"/ ".contains(byte)).next()?;
    let user = &authority[..memchr::memrchr(b'@', authority)?];
    match memchr::memchr(b':', user) {
        Some(colon) => Some(&user[colon + 1..]),
        None => Some(user).filter(|user| user.len() >= 20 && !is_words(user)),
    }
}

fn is_whole_secret(name: &str, value: &[u8]) -> bool {
    let words = || name.split(['_', '-', '.']);
    let has = |list| words().any(|word| is_in(list, word));
    let is_naming = (has(NAMING_KEYS) || value.contains(&b'/')) && is_readable(value);
    let is_public_key = has("key keys")
        && !has("private secret")
        && (has(PUBLIC_KEYS) || is_naming && !has("api access"));
    if is_path(value) || is_public_key {
        return false;
    }
    if is_secret_name(name) {
        return true;
    }
    if words().next_back().is_some_and(|last| is_in(PUBLIC_WORDS, last)) {
        return false;
    }
    has(SECRET_WORDS) && !is_words(value) && !value.iter().all(u8::is_ascii_digit)
        || !has(PUBLIC_WORDS)
            && is_random(value)
            && !is_readable(value)
            && !ID_PREFIXES.iter().any(|prefix| value.starts_with(prefix.as_bytes()))
}

/// Base64 can begin with a slash too.
fn is_path(value: &[u8]) -> bool {
    let starts: [&[u8]; 5] = [b"/", b"./", b"../", b"~/", b"${"];
    starts.iter().any(|start| value.starts_with(start)) && !is_random(value)
}

/// Whether `value` is one long token whose letters change case as often as a generated one's.
fn is_random(value: &[u8]) -> bool {
    value.len() >= 20
        && value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-".contains(byte))
        && value.iter().any(u8::is_ascii_digit)
        && !value.split(|byte| b"/_-".contains(byte)).all(|part| part.len() < 12)
        && keys::case_changes(value) * 4 >= value.len()
}

/// Whether `value` is words and numbers, joined by punctuation or by capitals. Those of a generated one are shorter.
fn is_readable(value: &[u8]) -> bool {
    let goes_on = |this: &u8, next: &u8| {
        this.is_ascii_alphabetic() && next.is_ascii_lowercase()
            || this.is_ascii_uppercase() && next.is_ascii_uppercase()
            || this.is_ascii_digit() && next.is_ascii_digit()
    };
    let words = || value.chunk_by(goes_on).filter(|word| word[0].is_ascii_alphanumeric());
    value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"/_-.:".contains(byte))
        && words().all(|word| word.len() < 16)
        && words().map(<[u8]>::len).sum::<usize>() >= 3 * words().count()
}

/// Whether `value` is only words, each in one case or capitalised.
fn is_words(value: &[u8]) -> bool {
    value.split(|byte| b" -_.,".contains(byte)).all(|word| {
        word.len() < 16
            && word.iter().all(u8::is_ascii_alphabetic)
            && keys::case_changes(word.get(1..).unwrap_or_default()) == 0
    })
}

/// Whether overwriting `value` wherever it stands leaves honest text alone.
fn is_distinctive(value: &[u8]) -> bool {
    if value.len() < MIN_LENGTH {
        return false;
    }
    let is_short_words = is_words(value)
        && value.len() < 16
        && (value.len() < 12 || value.iter().all(u8::is_ascii_alphabetic));
    let is_round_number = value.iter().all(u8::is_ascii_digit) && value.ends_with(b"0000");
    // The search for a value that keeps repeating its start would not take linear time.
    let head = &value[..value.len().min(32)];
    let repeats = value.windows(head.len()).filter(|window| *window == head).count() > 16;
    !(is_short_words
        || is_round_number
        || repeats
        || keys::is_placeholder(value)
        || value.iter().all(|byte| *byte == value[0])
        || str::from_utf8(value).is_ok_and(|value| is_in(COMMON, value)))
}
