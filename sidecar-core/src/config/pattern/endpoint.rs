//! Reads patterns over addresses, ports and domain names.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::ops::RangeInclusive;

use ipnet::{IpNet, Ipv4Net};

use super::hosts::{EndpointPattern, Host, NamePattern};
use crate::config::error::quoted;

const LOOPBACK: [IpNet; 2] = [
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(127, 0, 0, 0)), 8),
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::LOCALHOST), 128),
];

/// The destinations that `text` stands for in a `connect` rule.
pub fn destinations(text: &str) -> Result<Vec<EndpointPattern>, String> {
    if is_bare_port(text) {
        return Err(format!(
            "{} has no host; write \"*:{text}\" for that port on any host",
            quoted(text)
        ));
    }
    endpoints(text)
}

/// The destinations that `text` stands for in `inspect`, where no port means those of HTTP and HTTPS.
pub fn inspected(text: &str) -> Result<Vec<EndpointPattern>, String> {
    let found = destinations(text)?;
    if split_port(text).1.is_some() {
        return Ok(found);
    }
    let on_web_ports = |pattern: EndpointPattern| {
        [80, 443].map(|port| EndpointPattern { ports: port..=port, ..pattern.clone() })
    };
    Ok(found.into_iter().flat_map(on_web_ports).collect())
}

/// The local addresses that `text` stands for in a `listen` rule.
pub fn listeners(text: &str) -> Result<Vec<EndpointPattern>, String> {
    let found = if is_bare_port(text) { endpoints(&format!(":{text}")) } else { endpoints(text) }?;
    if found.iter().any(|pattern| !matches!(pattern.host, Host::Any | Host::Network(_))) {
        return Err(format!(
            "{} is not a local address; write a port, or an address such as \"0.0.0.0:8080\"",
            quoted(text)
        ));
    }
    Ok(found)
}

/// The names that `text` stands for in a `resolve` rule.
pub fn names(text: &str) -> Result<Vec<NamePattern>, String> {
    if let Some((host, _)) = url_parts(text) {
        return Err(format!("{} is a URL; write the name alone: {}", quoted(text), quoted(host)));
    }
    if network(text).is_some() {
        return Err(format!(
            "{} is an address, and resolve takes names; put it in a connect rule",
            quoted(text)
        ));
    }
    if let Some((host, _)) = text.split_once(':') {
        return Err(format!(
            "{} has a port, and a lookup has none; write {}",
            quoted(text),
            quoted(host)
        ));
    }
    Ok(vec![name(text)?])
}

fn is_bare_port(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-')
}

fn endpoints(text: &str) -> Result<Vec<EndpointPattern>, String> {
    super::check_length(text)?;
    if let Some((host, port)) = url_parts(text) {
        // A URL may hold a password, so it is not repeated.
        return Err(format!(
            "a URL is not a pattern; write its host and port: {}",
            quoted(&format!("{host}:{port}"))
        ));
    }
    let (host, port) = split_port(text);
    let port = port.unwrap_or("*");
    let ports = ports(port).ok_or_else(|| {
        format!("{} in {} is not a port; write 443, 8000-9000 or *, and put an IPv6 address in brackets", quoted(port), quoted(text))
    })?;
    let hosts = hosts(host.trim())?;
    Ok(hosts.into_iter().map(|host| EndpointPattern { host, ports: ports.clone() }).collect())
}

fn split_port(text: &str) -> (&str, Option<&str>) {
    let with_port = |(host, port)| (host, Some(port));
    if let Some(inner) = text.strip_prefix('[') {
        let portless = (inner.strip_suffix(']').unwrap_or(text), None);
        return inner.split_once("]:").map_or(portless, with_port);
    }
    // A profile's name may hold a colon.
    let is_port = |port: &str| !text.starts_with('@') || port == "*" || is_bare_port(port.trim());
    text.rsplit_once(':')
        .filter(|(_, port)| network(text).is_none() && is_port(port))
        .map_or((text, None), with_port)
}

/// The host and port of `text`, if it is a URL with or without its scheme.
fn url_parts(text: &str) -> Option<(&str, &str)> {
    let has_path = |(host, _): &(&str, &str)| {
        !host.contains("::")
            && host.contains(|c: char| c.is_ascii_alphabetic())
            && host.contains('.')
    };
    let schemeless = || text.split_once('/').filter(has_path).map(|_| ("https", text));
    let (scheme, rest) = text.split_once("://").or_else(schemeless)?;
    let authority = rest.split(['/', '?', '#']).next()?.rsplit('@').next()?;
    let usual_port = match scheme.to_lowercase().as_str() {
        "https" | "wss" => "443",
        "http" | "ws" => "80",
        "ssh" => "22",
        _ => "*",
    };
    let with_port = authority.rsplit_once(':').filter(|(_, port)| is_bare_port(port));
    Some(with_port.unwrap_or((authority, usual_port)))
}

fn ports(text: &str) -> Option<RangeInclusive<u16>> {
    if text.trim() == "*" {
        return Some(0..=u16::MAX);
    }
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.trim().parse().ok()?..=last.trim().parse().ok()?;
    (!range.is_empty()).then_some(range)
}

fn hosts(text: &str) -> Result<Vec<Host>, String> {
    let is_numeric = text.bytes().all(|byte| byte.is_ascii_digit() || b".*/-".contains(&byte));
    match (text.to_lowercase().as_str(), network(text)) {
        (_, Some(network)) => Ok(vec![Host::Network(network)]),
        ("" | "*", _) => Ok(vec![Host::Any]),
        ("localhost", _) => Ok(LOOPBACK.map(Host::Network).into()),
        ("@sandboxes", _) => Ok(vec![Host::Sandboxes]),
        _ if text.starts_with('@') => Ok(vec![Host::Profile(text[1..].into())]),
        _ if text.contains([':', '[']) || (is_numeric && text.contains(char::is_numeric)) => {
            Err(format!(
                "{} is not an address or a network; write it like \"10.1.2.3\", \"10.1.0.0/16\" or \"[fd00::/8]:443\"",
                quoted(text)
            ))
        }
        _ => Ok(vec![Host::Name(name(text)?)]),
    }
}

fn network(text: &str) -> Option<IpNet> {
    let network = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))?;
    let mapped = match (network, network.addr().to_canonical()) {
        (IpNet::V6(_), IpAddr::V4(address)) => network
            .prefix_len()
            .checked_sub(96)
            .and_then(|length| Ipv4Net::new(address, length).ok()),
        _ => None,
    };
    Some(mapped.map_or(network, IpNet::V4).trunc())
}

fn name(text: &str) -> Result<NamePattern, String> {
    let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_*".contains(&byte))
    };
    if name.len() <= 253 && name.split('.').all(is_label) {
        return Ok(NamePattern(name));
    }
    let fix = if name.starts_with('.') {
        format!("write {} for the names below it", quoted(&format!("*{name}")))
    } else if name.contains([',', ' ']) {
        "give each name its own quotes, as in [\"a.com\", \"b.com\"]".to_owned()
    } else if name.is_ascii() {
        "write it like \"api.example.com\" or \"*.example.com\"".to_owned()
    } else {
        "write its ASCII form, which starts with xn--".to_owned()
    };
    Err(format!("{} is not a domain name; {fix}", quoted(text)))
}
