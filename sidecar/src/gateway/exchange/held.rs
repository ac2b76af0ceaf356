//! Puts the real values of held secrets in place of their placeholders.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::HeaderMap;
use hyper::header::{HOST, HeaderValue};

use super::tally::Tally;

/// Changes the headers of a request that goes over verified TLS.
pub fn put_in(headers: &mut HeaderMap, tally: &Tally) {
    let to = tally.connection.dialled.named(&tally.name);
    for (held, real) in tally.scanners.inspection.secrets_for(&to) {
        let mut is_used = false;
        for (_, value) in headers.iter_mut().filter(|(name, _)| **name != HOST) {
            if let Some(mut changed) = replace(value, &held.placeholder, real) {
                // HTTP/2 then keeps it out of its compression, whose sizes could give it away.
                changed.set_sensitive(true);
                (*value, is_used) = (changed, true);
            }
        }
        if is_used {
            tally.note(|record| record.placeholders.push(held.placeholder.clone()));
        }
    }
}

/// `value` with `real` for `placeholder`, also inside Basic authentication, if it has one.
fn replace(value: &HeaderValue, placeholder: &str, real: &str) -> Option<HeaderValue> {
    let text = str::from_utf8(value.as_bytes()).ok()?;
    let swap = |text: &str| text.contains(placeholder).then(|| text.replace(placeholder, real));
    let in_basic = || {
        let (scheme, login) =
            text.split_once(' ').filter(|it| it.0.eq_ignore_ascii_case("basic"))?;
        let login = String::from_utf8(BASE64_STANDARD.decode(login.trim()).ok()?).ok()?;
        Some(format!("{scheme} {}", BASE64_STANDARD.encode(swap(&login)?)))
    };
    swap(text).or_else(in_basic)?.try_into().ok()
}
