//! The `user:password@` of a URL, which hyper does not send by itself.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::Uri;
use hyper::header::HeaderValue;

/// Removes the `user:password` from `url`, and returns it.
pub fn take(url: &mut Uri) -> Option<String> {
    let (userinfo, address) = url.authority()?.as_str().rsplit_once('@')?;
    let userinfo = if userinfo.contains(':') { userinfo.into() } else { format!("{userinfo}:") };
    let mut parts = url.clone().into_parts();
    parts.authority = Some(address.parse().ok()?);
    *url = Uri::from_parts(parts).ok()?;
    Some(userinfo)
}

/// The header value that logs in as `user:password`.
pub fn basic_auth(userinfo: &[u8]) -> HeaderValue {
    let text = format!("Basic {}", BASE64_STANDARD.encode(userinfo));
    let mut value = HeaderValue::try_from(text).expect("base64 is valid in a header");
    value.set_sensitive(true);
    value
}
