//! Tells keys from what only has their shape: placeholders, identifiers, and chance runs in base64.

use std::ops::Range;

/// How much of a key's surroundings is looked at.
const CONTEXT: usize = 24;
/// A prefix this long does not come about by chance.
const TELLING_PREFIX: usize = 7;

/// Whether text was sent as it is, or has been decoded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layer {
    Plain,
    Decoded,
}

fn is_base64(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/-_".contains(byte)
}

fn can_be_chance(prefix: &str) -> bool {
    prefix.len() < TELLING_PREFIX && prefix.as_bytes().iter().all(is_base64)
}

/// How often the case changes from one letter to the next.
pub fn case_changes(text: &[u8]) -> usize {
    let cases =
        || text.iter().filter(|byte| byte.is_ascii_alphabetic()).map(u8::is_ascii_uppercase);
    cases().zip(cases().skip(1)).filter(|(this, next)| this != next).count()
}

/// Whether a prefix after `before` is just part of a longer word, as `sk-` is in `task-`, or of base64.
pub fn continues_word(before: &[u8], prefix: &str, layer: Layer) -> bool {
    let length = before.iter().rev().take(CONTEXT).take_while(|byte| is_base64(byte)).count();
    let run = &before[before.len() - length..];
    let is_weak = prefix.len() < TELLING_PREFIX && prefix.as_bytes()[0].is_ascii_alphanumeric();
    let Some(last) = run.last().filter(|_| is_weak) else { return false };
    // Decoding at a secret's alignment makes a few stray bytes of what stands before its digits.
    let is_stray = layer == Layer::Decoded && before.len() <= 3;
    let is_padding = length >= 8 && run[length - 8..].iter().all(|byte| byte == last);
    if is_stray || ends_with_colour_code(before) || is_padding && *last != b'A' {
        return false;
    }
    let is_capitals = |byte: &u8| byte.is_ascii_uppercase() || byte.is_ascii_digit();
    let fits_word =
        prefix.len() <= 3 || is_capitals(last) && prefix.as_bytes().iter().all(is_capitals);
    last.is_ascii_alphanumeric() && fits_word
        || can_be_chance(prefix) && case_changes(run) >= (length / 6).clamp(2, 3)
}

/// Whether `text` ends as the codes `ESC [32m` and `ESC [K` do, whose last letter belongs to no word.
fn ends_with_colour_code(text: &[u8]) -> bool {
    let [start @ .., b'm' | b'K'] = text else { return false };
    let mut before = start.iter().rev().take(CONTEXT);
    before.find(|byte| !byte.is_ascii_digit() && **byte != b';') == Some(&b'[')
}

/// Whether what follows a key makes it the start of a line of base64. None if `after` is too short to say.
pub fn continues_as_base64(after: &[u8], prefix: &str) -> Option<bool> {
    if !can_be_chance(prefix) {
        return Some(false);
    }
    let length = after.iter().take(CONTEXT).take_while(|byte| is_base64(byte)).count();
    if length >= 8 && case_changes(&after[..length]) >= 3 {
        return Some(true);
    }
    (length < after.len() || length == CONTEXT).then_some(false)
}

/// Whether `text` is short words joined up, as in `npm_config_fetch_retry_maxtimeout`.
pub fn is_phrase(text: &[u8]) -> bool {
    let is_word = |word: &[u8]| {
        let letters = word.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
        letters < 16
            && case_changes(word.get(1..).unwrap_or_default()) == 0
            && word.len() - letters <= 2
            && word[letters..].iter().all(u8::is_ascii_digit)
    };
    text.split(|byte| b"-_./".contains(byte)).all(is_word)
}

/// Whether `text` is like `xxxxxxxx`, `YOUR_API_KEY` or what overwriting leaves.
pub fn is_placeholder(text: &[u8]) -> bool {
    let is_filler = |run: &&[u8]| run.len() >= 4 && b"xX0*.".contains(&run[0]);
    let filler: usize = text.chunk_by(u8::eq).filter(is_filler).map(<[u8]>::len).sum();
    let has =
        |word: &str| text.windows(word.len()).any(|it| it.eq_ignore_ascii_case(word.as_bytes()));
    let rest =
        text.iter().filter(|byte| byte.is_ascii_alphanumeric()).count().saturating_sub(filler);
    filler * 2 >= text.len() && rest < 16
        || rest < 24 && has("REDACTED")
        || !text.iter().any(u8::is_ascii_digit)
            && case_changes(text) * 3 < text.len()
            && ["your", "placeholder", "changeme"].into_iter().any(has)
}

/// The body of an ordinary key. A full stop after it ends the sentence.
pub fn key(body: &[u8]) -> Option<Range<usize>> {
    let end = body.iter().rposition(|&byte| byte != b'.')? + 1;
    (!is_placeholder(&body[..end]) && !is_phrase(&body[..end])).then_some(0..end)
}

/// The body of a key whose prefix also begins identifiers, as `re_` does.
pub fn mixed_key(body: &[u8]) -> Option<Range<usize>> {
    key(body).filter(|_| body.iter().any(u8::is_ascii_digit) && case_changes(body) > 0)
}

/// The lines of a private key, without what stands before the first.
pub fn private_key(body: &[u8]) -> Option<Range<usize>> {
    let start =
        body.iter().position(|byte| byte.is_ascii_alphanumeric() || b"+/".contains(byte))?;
    let is_real = body.len() - start >= 20 && case_changes(body) > 0 && !is_placeholder(body);
    is_real.then_some(start..body.len())
}

/// The password in `PASSWORD@`. Examples and tests use words and variables, and real ones have more to them.
///
/// What goes on past the `@` is an image's tag and digest.
pub fn url_password(body: &[u8]) -> Option<Range<usize>> {
    let password = body.strip_suffix(b"@")?;
    let is_word = password.len() < 16
        && !password.iter().any(u8::is_ascii_digit)
        && case_changes(&password[1..]) == 0
        && password.iter().filter(|byte| !byte.is_ascii_alphabetic()).count() <= 1;
    let is_variable = b"$%".contains(&password[0]) && is_phrase(&password[1..]);
    let is_example = [&b"password"[..], b"secret", b"pass"].iter().any(|word| {
        let rest = password.strip_prefix(*word);
        rest.is_some_and(|rest| rest.len() <= 3 || rest.len() == 5 && rest.ends_with(b"word"))
    });
    let is_name = password.contains(&b'_') && is_phrase(password);
    let digits = password.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let is_port =
        (2..=5).contains(&digits) && password.get(digits).is_some_and(|it| b"?,;|".contains(it));
    let is_real =
        !(is_port || is_word || is_variable || is_example || is_name || is_placeholder(password));
    is_real.then_some(0..password.len())
}
