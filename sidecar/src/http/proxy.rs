//! The proxy that the environment names.

use std::net::IpAddr;

use hyper::Uri;
use hyper::header::HeaderValue;
use percent_encoding::percent_decode_str;

use super::userinfo;

/// The first of these that holds a URL names the proxy, for `http` and `https` alike.
const VARIABLES: [&str; 6] =
    ["ALL_PROXY", "all_proxy", "HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];

/// A proxy that takes `CONNECT`.
#[derive(Clone)]
pub struct Proxy {
    pub url: Uri,
    /// The value for `Proxy-Authorization`.
    pub login: Option<HeaderValue>,
    /// `NO_PROXY`, in lower case.
    exceptions: String,
}

impl Proxy {
    /// The proxy in the environment that `variable` reads. A SOCKS proxy counts as none.
    pub fn find(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let mut url = VARIABLES.into_iter().find_map(|name| parse(&variable(name)?))?;
        if !matches!(url.scheme_str(), Some("http" | "https")) {
            return None;
        }
        let login = userinfo::take(&mut url)
            .map(|encoded| userinfo::basic_auth(&percent_decode_str(&encoded).collect::<Vec<_>>()));
        let exceptions = variable("NO_PROXY").or_else(|| variable("no_proxy")).unwrap_or_default();
        Some(Self { url, login, exceptions: exceptions.to_ascii_lowercase() })
    }

    /// Whether requests to `host` go through the proxy.
    pub fn serves(&self, host: &str) -> bool {
        let host = host.to_ascii_lowercase();
        // Through a proxy, a loopback address would mean the proxy's host.
        !is_loopback(&host) && !self.exceptions.split(',').any(|entry| matches(entry, &host))
    }
}

fn parse(text: &str) -> Option<Uri> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    format!("{scheme}{text}").parse().ok()
}

/// Whether a URL's `host` means this machine.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse();
    host == "localhost" || address.is_ok_and(|address: IpAddr| address.is_loopback())
}

/// Whether an entry of `NO_PROXY` covers `host`. hyper-util's matcher knows neither `*.example.com` nor `10.*`.
fn matches(entry: &str, host: &str) -> bool {
    if entry.starts_with(['*', '.']) {
        host.ends_with(entry.trim_start_matches('*'))
    } else if entry.ends_with(['*', '.']) {
        host.starts_with(entry.trim_end_matches('*'))
    } else {
        host == entry
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(variables: &[(&str, &str)]) -> Option<Proxy> {
        Proxy::find(|name| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
        })
    }

    #[test]
    fn the_first_variable_that_holds_a_url_names_the_proxy() {
        let set = [("ALL_PROXY", ""), ("https_proxy", "me:p%40ss@a:3128"), ("HTTP_PROXY", "b")];
        let proxy = find(&set).unwrap();
        assert_eq!(proxy.url, "http://a:3128/");
        assert_eq!(proxy.login.unwrap(), "Basic bWU6cEBzcw==");
        assert!(find(&[("ALL_PROXY", "socks5://a")]).is_none());
        assert!(find(&[]).is_none());
    }

    #[test]
    fn loopback_and_the_hosts_in_no_proxy_are_reached_directly() {
        let exceptions = "Exact.test,.dot.test,*.star.test,192.0.2.*";
        let proxy = find(&[("HTTPS_PROXY", "a"), ("no_proxy", exceptions)]).unwrap();
        for host in ["localhost", "[::1]", "exact.TEST", "a.dot.test", "a.star.test", "192.0.2.7"] {
            assert!(!proxy.serves(host), "{host}");
        }
        for host in ["a.exact.test", "dot.test", "lodestar.test", "192.0.20.7"] {
            assert!(proxy.serves(host), "{host}");
        }
        assert!(find(&[("HTTPS_PROXY", "a")]).unwrap().serves("sink.test"));
        assert!(!find(&[("HTTPS_PROXY", "a"), ("NO_PROXY", "*")]).unwrap().serves("sink.test"));
    }
}
