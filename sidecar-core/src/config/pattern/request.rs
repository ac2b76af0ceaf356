//! Patterns over HTTP requests, written `METHOD HOST/PATH`.

use ipnet::IpNet;

use super::endpoint;
use super::hosts::{EndpointPattern, NamedDestination};
use super::url_path::UrlGlob;
use crate::config::error::quoted;

/// A set of requests.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RequestPattern {
    /// The method in upper case, or `None` for any.
    pub method: Option<String>,
    /// The hosts and ports.
    pub endpoint: EndpointPattern,
    /// The paths.
    pub path: UrlGlob,
}

impl RequestPattern {
    /// Whether it covers some path of a request with `method` that is sent `to` there.
    pub fn concerns(&self, method: &str, to: &NamedDestination<'_>) -> bool {
        self.method.as_ref().is_none_or(|own| own.eq_ignore_ascii_case(method))
            && self.endpoint.matches(to)
    }
}

/// The patterns that `text`, which has no braces left, stands for.
pub fn patterns(text: &str) -> Result<Vec<RequestPattern>, String> {
    super::check_length(text)?;
    // A query or a URL may hold a password, so neither is repeated.
    if let Some((before, _)) = text.split_once(['?', '#']).filter(|_| !text.contains("://")) {
        return Err(format!("a rule does not see the query; write {}", quoted(before)));
    }
    if text.contains("://") {
        return Err("a URL is not a pattern; write the method, host and path, like \"GET api.example.com/v1/**\"".into());
    }
    let (method, target) = text.split_once(char::is_whitespace).ok_or_else(|| {
        let example = if is_method(text) { format!("{text} */**") } else { format!("* {text}") };
        format!("{} is not METHOD HOST/PATH; write it like {}", quoted(text), quoted(&example))
    })?;
    if !is_method(method) {
        return Err(format!(
            "{} in {} is not a method; write one such as GET, several as {{GET,HEAD}}, or * for any",
            quoted(method),
            quoted(text)
        ));
    }
    let (host, path) = target.trim_start().split_at(host_length(target.trim_start()));
    if host.is_empty() {
        let example = quoted(&format!("{method} *{path}"));
        return Err(format!("{} has no host; write {example} for any host", quoted(text)));
    }
    let path = UrlGlob::new(if path.is_empty() { "/**" } else { path }, text)?;
    let method = (method != "*").then(|| method.to_ascii_uppercase());
    let pattern =
        |endpoint| RequestPattern { method: method.clone(), endpoint, path: path.clone() };
    Ok(endpoint::destinations(host)?.into_iter().map(pattern).collect())
}

fn is_method(text: &str) -> bool {
    let is_name = text.bytes().all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(&byte));
    text == "*" || is_name && !text.is_empty()
}

/// Where the path starts in `target`. The slash of a network, as in `10.0.0.0/8/v1`, is a part of the host.
fn host_length(target: &str) -> usize {
    let slash_after =
        |start: usize| target[start..].find('/').map_or(target.len(), |at| start + at);
    let first =
        slash_after(if target.starts_with('[') { target.find(']').unwrap_or(0) } else { 0 });
    if first == target.len() {
        return first;
    }
    let second = slash_after(first + 1);
    let port = target[first..second].find(':').map_or(second, |at| first + at);
    let is_network =
        target[..port].parse::<IpNet>().is_ok_and(|network| network == network.trunc());
    if is_network { second } else { first }
}
