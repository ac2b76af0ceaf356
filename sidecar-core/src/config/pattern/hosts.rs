//! Sets of hosts and ports, and the destinations that they cover.

use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;

use crate::model::Request;

/// A domain name in lower case and without a final dot, in which `*` stands for any run of characters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NamePattern(pub String);

/// A set of addresses and ports.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EndpointPattern {
    /// The addresses.
    pub host: Host,
    /// The ports.
    pub ports: RangeInclusive<u16>,
}

/// A set of addresses.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    /// Every address.
    Any,
    /// A network, or one address. An IPv4-mapped one is held as IPv4.
    Network(IpNet),
    /// The addresses that the sandbox's resolver gave for these names.
    Name(NamePattern),
    /// The addresses of other sandboxes, written `@sandboxes`.
    Sandboxes,
    /// The addresses of the other sandboxes under this profile, written `@NAME`.
    Profile(String),
}

impl NamePattern {
    /// Whether it covers `name`, which is in lower case and has no final dot.
    pub fn matches(&self, name: &str) -> bool {
        super::wildcard(&self.0, name)
    }

    fn overlaps(&self, other: &Self) -> bool {
        let ends = |name: &Self| Some((name.0.find('*')?, name.0.rfind('*')? + 1));
        let Some(((a_head, a_tail), (b_head, b_tail))) = ends(self).zip(ends(other)) else {
            return self.matches(&other.0) || other.matches(&self.0);
        };
        // With a star in each, only what lies before the first and after the last can disagree.
        let (a, b) = (&self.0, &other.0);
        (a.starts_with(&b[..b_head]) || b.starts_with(&a[..a_head]))
            && (a.ends_with(&b[b_tail..]) || b.ends_with(&a[a_tail..]))
    }
}

impl Host {
    /// Whether it is `*`, or another spelling of that.
    pub fn is_everyone(&self) -> bool {
        match self {
            Self::Any => true,
            Self::Network(network) => network.prefix_len() == 0,
            Self::Name(name) => name.0.bytes().all(|byte| b"*.".contains(&byte)),
            Self::Sandboxes | Self::Profile(_) => false,
        }
    }

    /// Whether some destination could be in both. A name can lead to any address.
    fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Name(a), Self::Name(b)) => a.overlaps(b),
            (Self::Network(a), Self::Network(b)) => a.contains(b) || b.contains(a),
            (Self::Profile(a), Self::Profile(b)) => a == b,
            _ => true,
        }
    }
}

/// A destination as the gateway knows it, by the one name that the client gives.
#[derive(Clone, Copy, Debug)]
pub struct NamedDestination<'a> {
    /// The name, in lower case and without a final dot. It is empty if the client gave none.
    pub name: &'a str,
    /// The address.
    pub address: IpAddr,
    /// The port.
    pub port: u16,
    /// The profile of the other sandbox that has the address.
    pub peer_profile: Option<&'a str>,
}

impl<'a> From<&'a Request> for NamedDestination<'a> {
    fn from(request: &'a Request) -> Self {
        Self {
            name: request.domain.trim_end_matches('.'),
            address: request.address.to_canonical(),
            port: request.port,
            peer_profile: request.peer_profile.as_deref(),
        }
    }
}

impl EndpointPattern {
    /// Whether some destination could be covered both by it and by one of `others`.
    pub fn overlaps_any(&self, others: &[Self]) -> bool {
        others.iter().any(|Self { host, ports }| {
            ports.start() <= self.ports.end()
                && self.ports.start() <= ports.end()
                && self.host.overlaps(host)
        })
    }

    /// Whether it covers `to`.
    pub fn matches(&self, to: &NamedDestination<'_>) -> bool {
        self.ports.contains(&to.port)
            && match &self.host {
                Host::Any => true,
                Host::Network(network) => network.contains(&to.address),
                Host::Name(name) => name.matches(to.name),
                Host::Sandboxes => to.peer_profile.is_some(),
                Host::Profile(name) => to.peer_profile == Some(name),
            }
    }
}

impl fmt::Display for EndpointPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Any => f.write_str("*")?,
            Host::Name(name) => f.write_str(&name.0)?,
            Host::Sandboxes => f.write_str("@sandboxes")?,
            Host::Profile(name) => write!(f, "@{name}")?,
            Host::Network(network) => {
                let is_one = network.prefix_len() == network.max_prefix_len();
                let text = if is_one { network.addr().to_string() } else { network.to_string() };
                if network.addr().is_ipv6() { write!(f, "[{text}]") } else { f.write_str(&text) }?;
            }
        }
        match (*self.ports.start(), *self.ports.end()) {
            (0, u16::MAX) => Ok(()),
            (first, last) if first == last => write!(f, ":{first}"),
            (first, last) => write!(f, ":{first}-{last}"),
        }
    }
}
