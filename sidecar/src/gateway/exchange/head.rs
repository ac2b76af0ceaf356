//! Checks and scans a request's head.

use hyper::body::Body;
use hyper::header::{CONTENT_LENGTH, COOKIE, HOST, HeaderName, HeaderValue, TRANSFER_ENCODING};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{HeaderMap, Method, StatusCode, Uri};
use sidecar_core::model::Fault;
use sidecar_core::model::text::bytes;
use sidecar_scan::{Found, Match, Mode, Scanner};

use super::session::Session;
use super::tally::{MAX_METHOD_CHARS, Tally};
use super::unread::Unread;
use crate::gateway::refusal::Refusal;
use crate::gateway::upstream::MAX_HEAD_BYTES;

const MAX_NAME_BYTES: usize = 253;
/// How the names of the headers that carry a credential end.
const CREDENTIAL_HEADERS: [&str; 12] = [
    "client-secret",
    "authorization",
    "api-key",
    "apikey",
    "api-token",
    "auth-key",
    "auth-token",
    "access-token",
    "private-token",
    "security-token",
    "subscription-key",
    "vault-token",
];
/// How those end in which an API may take a key of its own.
const KEY_HEADERS: [&str; 5] = ["-token", "-key", "-auth", "-api", "-team"];
/// The most secrets that one credential has: a name and a password.
const SECRETS_IN_A_CREDENTIAL: usize = 2;
/// The parameters in which a signed URL carries its credential.
const SIGNED_URL_PARAMETERS: [&str; 5] =
    ["X-Amz-Credential", "X-Amz-Security-Token", "AWSAccessKeyId", "X-Goog-Credential", "jwt"];

fn bad(why: &str) -> Refusal {
    Refusal::input(StatusCode::BAD_REQUEST, why)
}

/// The host that a request is for, and whether it may ask for that on this connection.
pub fn host(session: &Session, head: &Parts) -> (String, Result<(), Refusal>) {
    let connection = &session.connection;
    let address = || connection.dialled.address.to_string();
    let name = match named_host(head) {
        Ok(name) => name,
        Err(refusal) => return (session.tls_name.clone().unwrap_or_else(address), Err(refusal)),
    };
    match (&session.tls_name, name) {
        (Some(tls_name), Some(name)) if name != *tls_name => {
            let seen = format!("asked {tls_name} for the host {name}");
            (tls_name.clone(), connection.object(Fault::Name, tls_name, seen))
        }
        (Some(tls_name), _) => (tls_name.clone(), Ok(())),
        // Nothing vouches for a name that was not looked up, so rules must not take it at its word.
        (None, name)
            if connection.is_inspected_by_address()
                && !name.as_ref().is_some_and(|name| connection.was_looked_up_as(name)) =>
        {
            (address(), Ok(()))
        }
        (None, name) => {
            let checked = connection.check_name(name.as_deref().unwrap_or_default());
            (name.unwrap_or_else(address), checked)
        }
    }
}

/// The one host that the request's target and its `Host` header name.
fn named_host(head: &Parts) -> Result<Option<String>, Refusal> {
    let mut named: Option<String> = None;
    let headers = head.headers.get_all(HOST).iter().map(|it| Authority::try_from(it.as_bytes()));
    for authority in headers.chain(head.uri.authority().cloned().map(Ok)) {
        let is_plain =
            |it: &Authority| !it.as_str().contains('@') && it.host().len() <= MAX_NAME_BYTES;
        let authority =
            authority.ok().filter(is_plain).ok_or_else(|| bad("its host is not valid"))?;
        let name =
            authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
        if named.as_ref().is_some_and(|earlier| *earlier != name) {
            return Err(bad("it names two hosts"));
        }
        named = Some(name);
    }
    Ok(named)
}

/// Refuses a request whose body could not be scanned.
pub fn check_framing(head: &mut Parts, body: &Unread, tally: &Tally) -> Result<(), Refusal> {
    if head.method == Method::CONNECT || head.method.as_str().len() > MAX_METHOD_CHARS {
        let why = "an inspected host takes no tunnel, and no method that long";
        return Err(Refusal::input(StatusCode::METHOD_NOT_ALLOWED, why));
    }
    let fields = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
    // hyper's bound is on its buffer, which a read may overfill.
    if fields.sum::<usize>() + head.uri.path_and_query().map_or(0, |it| it.as_str().len())
        > MAX_HEAD_BYTES
    {
        let why = format!("its head is larger than {}", bytes(MAX_HEAD_BYTES as f64));
        return Err(Refusal::input(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, why));
    }
    let codings: Vec<_> = head.headers.get_all(TRANSFER_ENCODING).iter().collect();
    match codings[..] {
        [] => {}
        // A server that went by the length would take the rest for a request that nobody had checked.
        [only] if only.as_bytes().eq_ignore_ascii_case(b"chunked") => {
            head.headers.remove(CONTENT_LENGTH);
        }
        _ => return Err(bad("its Transfer-Encoding is other than chunked")),
    }
    check_size(body.size_hint().lower(), tally)
}

/// Refuses a body of `size` bytes, if that is past the profile's bound.
pub fn check_size(size: u64, tally: &Tally) -> Result<(), Refusal> {
    let most = tally.scanners.inspection.settings.max_body;
    if size <= most {
        return Ok(());
    }
    let why = format!(
        "its body, with any compression undone, is larger than max_body, {}",
        bytes(most as f64)
    );
    Err(Refusal::input(StatusCode::PAYLOAD_TOO_LARGE, why))
}

/// Scans the request's target and headers, and redacts them if the profile says so.
pub fn scan(head: &mut Parts, tally: &Tally) -> Result<(), Refusal> {
    let (scanner, mut found) = (&tally.scanners.requests, Found::new());
    let target = head.uri.path_and_query().map_or("", |target| target.as_str());
    let mut leaks = scanner.find(target.as_bytes());
    leaks.retain(|leak| {
        !sidecar_scan::is_own_host(&leak.kind, &tally.name) && !is_signature(target, leak)
    });
    if let Some(redacted) = redact(target.as_bytes(), &leaks, tally.mode(), &mut found) {
        let mut parts = head.uri.clone().into_parts();
        parts.path_and_query = redacted.try_into().ok();
        let uri = parts.path_and_query.is_some().then(|| Uri::from_parts(parts).ok()).flatten();
        head.uri = uri.ok_or_else(|| bad("its URL holds a secret, and cannot be redacted"))?;
    }
    let exempt = |name: &HeaderName, value: &[u8], leaks: &[Match]| {
        is_credential(name, leaks.len()) || is_own_key(name, value, leaks, &tally.name)
    };
    scan_headers(&mut head.headers, scanner, tally.mode(), &mut found, exempt);
    tally.found(found)
}

/// Whether `leak` lies in a parameter that a server put in a signed URL.
fn is_signature(target: &str, leak: &Match) -> bool {
    let before = &target.as_bytes()[..leak.range.start];
    let parameter = before.rsplit(|byte| b"?&".contains(byte)).next().unwrap_or_default();
    let has_name = |name: &&str| {
        parameter.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"="))
    };
    parameter.len() < before.len() && SIGNED_URL_PARAMETERS.iter().any(has_name)
}

/// Whether the header `name`, which holds this many secrets, is a credential in use.
fn is_credential(name: &HeaderName, secrets: usize) -> bool {
    let is_named = || CREDENTIAL_HEADERS.iter().any(|end| name.as_str().ends_with(end));
    name == HOST || secrets <= SECRETS_IN_A_CREDENTIAL && (name == COOKIE || is_named())
}

/// Whether a header is named for a key, and holds just one that no issuer but `host` is known to have made.
fn is_own_key(name: &HeaderName, value: &[u8], leaks: &[Match], host: &str) -> bool {
    let [Match { range, kind, .. }] = leaks else { return false };
    let is_the_hosts =
        sidecar_scan::variable_of(kind).is_some() || sidecar_scan::is_own_host(kind, host);
    let rest = [&value[..range.start], &value[range.end..]].concat();
    is_the_hosts
        && (rest.is_empty() || rest.eq_ignore_ascii_case(b"bearer "))
        && KEY_HEADERS.iter().any(|end| name.as_str().ends_with(end))
}

/// Scans the names and values of `headers`, except those that are `exempt`. One whose name is a secret is removed.
pub fn scan_headers(
    headers: &mut HeaderMap,
    scanner: &Scanner,
    mode: Mode,
    found: &mut Found,
    exempt: impl Fn(&HeaderName, &[u8], &[Match]) -> bool,
) {
    let mut removed = Vec::new();
    for (name, value) in headers.iter_mut() {
        let in_name = scanner.find(name.as_ref());
        removed.extend(redact(name.as_ref(), &in_name, mode, found).map(|_| name.clone()));
        let leaks = scanner.find(value.as_bytes());
        if !leaks.is_empty()
            && !exempt(name, value.as_bytes(), &leaks)
            && let Some(redacted) = redact(value.as_bytes(), &leaks, mode, found)
        {
            *value = redacted.try_into().unwrap_or(HeaderValue::from_static(""));
        }
    }
    removed.into_iter().for_each(|name| drop(headers.remove(name)));
}

/// Counts the `leaks` in `text`, and gives it without them if it must change.
fn redact(text: &[u8], leaks: &[Match], mode: Mode, found: &mut Found) -> Option<Vec<u8>> {
    leaks.iter().for_each(|leak| *found.entry(leak.kind.to_string()).or_default() += 1);
    (!leaks.is_empty() && matches!(mode, Mode::Redact)).then(|| {
        let mut text = text.to_vec();
        leaks.iter().for_each(|leak| sidecar_scan::overwrite(&mut text, leak));
        text
    })
}
