//! Payment cards, IBANs, e-mail addresses and phone numbers. In a form, `+` stands for a space.

use std::ops::Range;

use super::Pattern;
use crate::options::Personal;

/// With the decimals that make it a measurement.
const CARD: &str =
    r"[2-6]\d{3}(\d{9,15}|([ +-]\d{4}){3}([ +-]\d{3})?|[ +-]\d{6}[ +-]\d{4,5})(\b|\.\d)";
const IBAN: &str = r"[A-Z]{2}\d\d([A-Z0-9]{11,30}|([ +][A-Z0-9]{4}){2,7}([ +][A-Z0-9]{1,3})?)\b";
const EMAIL: &str = r"\w[\w.+-]{0,63}@([A-Za-z0-9-]+\.)+[A-Za-z]{2,}";
/// International, North American, and national with a leading zero.
const PHONE: &str = concat!(
    r"(\+[1-9]\d{0,2}[ .-]?(\(\d{1,4}\)[ .-]?)?\d([ .-]?\d){5,12}",
    r"|(1[ .-])?(\([2-9]\d\d\) ?\d{3}[ .-]|[2-9]\d\d(-\d{3}-|\.\d{3}\.| \d{3}[ -]))\d{4}",
    r"|0[1-9]\d{1,3} \d{3,4} ?\d{3,4}|0[1-9]( \d\d){4})\b",
);
/// What follows the `@` in the names of files, as in `logo@2x.png`.
const EXTENSIONS: [&str; 9] = ["png", "jpg", "jpeg", "gif", "svg", "webp", "js", "css", "service"];

pub fn pattern(kind: Personal) -> Pattern {
    match kind {
        Personal::Card => Pattern::built_in("card", CARD, card),
        Personal::Iban => Pattern::built_in("iban", IBAN, iban),
        Personal::Email => Pattern::built_in("email", EMAIL, email),
        Personal::Phone => Pattern::built_in("phone", PHONE, phone),
    }
}

fn digits(text: &[u8]) -> Vec<u32> {
    text.iter().filter_map(|&byte| char::from(byte).to_digit(10)).collect()
}

/// Whether the number at `start` is the end of a decimal, a version or an id.
fn is_number_tail(text: &[u8], start: usize) -> bool {
    matches!(text[..start], [.., before, b'.' | b'-'] if before.is_ascii_digit())
}

/// The first of `range` and its starts up to a separator that is valid. A match may take in the next word.
fn longest(text: &[u8], range: Range<usize>, is_valid: fn(&[u8]) -> bool) -> Option<Range<usize>> {
    let separators = range.clone().rev().filter(|&at| !text[at].is_ascii_alphanumeric());
    let mut ends = std::iter::once(range.end).chain(separators);
    ends.find(|&end| is_valid(&text[range.start..end])).map(|end| range.start..end)
}

fn card(text: &[u8], range: Range<usize>) -> Option<Range<usize>> {
    if is_number_tail(text, range.start) || text[range.clone()].contains(&b'.') {
        return None;
    }
    longest(text, range, |number| {
        let digits = digits(number);
        let is_issued = matches!(
            (&digits[..], digits.len()),
            ([4, ..], 13 | 16 | 19)
                | ([5, 0..=8, ..] | [2, 2..=7, ..], 16)
                | ([3, 4 | 7, ..], 15)
                | ([3, 0 | 6 | 8 | 9, ..], 14 | 16)
                | ([3, 5, ..] | [6, ..], 16..=19)
        );
        let luhn = |(place, digit): (usize, &u32)| match place % 2 {
            0 => *digit,
            _ => digit * 2 % 10 + digit / 5,
        };
        is_issued && digits.iter().rev().enumerate().map(luhn).sum::<u32>() % 10 == 0
    })
}

fn iban(text: &[u8], range: Range<usize>) -> Option<Range<usize>> {
    longest(text, range, |iban| {
        let values: Vec<u32> = iban.iter().filter_map(|&b| char::from(b).to_digit(36)).collect();
        let append =
            |rest: u32, value: &u32| (rest * if *value < 10 { 10 } else { 100 } + value) % 97;
        // No country's code is within A to F but these, and upper-case hex is common.
        let is_hex = iban.iter().all(u8::is_ascii_hexdigit)
            && ![b"AD", b"AE", b"BA", b"BE", b"DE", b"EE"]
                .iter()
                .any(|code| iban.starts_with(*code));
        (15..=34).contains(&values.len())
            && !(is_hex || values.len() == 32 && iban.iter().all(u8::is_ascii_hexdigit))
            && values[4..].iter().chain(&values[..4]).fold(0, append) == 1
    })
}

fn email(text: &[u8], range: Range<usize>) -> Option<Range<usize>> {
    let address = &text[range.clone()];
    let last = address.rsplit(|&byte| byte == b'.').next()?;
    let is_file = EXTENSIONS.iter().any(|extension| extension.as_bytes() == last);
    (!is_file && !address.starts_with(b"git@")).then_some(range)
}

fn phone(text: &[u8], range: Range<usize>) -> Option<Range<usize>> {
    let number = &text[range.clone()];
    let is_decimal = number[0] == b'+' && number.iter().filter(|&&byte| byte == b'.').count() == 1;
    let is_phone = (9..=15).contains(&digits(number).len()) && !is_decimal;
    (is_phone && !is_number_tail(text, range.start)).then_some(range)
}
