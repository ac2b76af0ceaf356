//! The keys and values of the network's maps.

use core::net::{IpAddr, Ipv6Addr};

use bytemuck::{Pod, Zeroable};

use crate::Shared;

/// An IPv6 address, or an IPv4 address in mapped form, so that both forms of an address get the same verdict.
#[derive(Clone, Copy, Debug, Default, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Address(pub u64, pub u64);

impl PartialEq for Address {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        (self.0 ^ other.0) | (self.1 ^ other.1) == 0
    }
}

impl Address {
    /// Docker's embedded resolver. Its port 53 is rewritten to a random one before the egress hook.
    pub const EMBEDDED_RESOLVER: Self = Self::v4(u32::from_ne_bytes([127, 0, 0, 11]));
    /// `::`.
    pub const NONE: Self = Self(0, 0);

    /// From an IPv4 address in network order.
    #[inline(always)]
    pub const fn v4(address: u32) -> Self {
        Self(0, 0xffff_0000 | ((address as u64) << 32))
    }

    /// Where a connect to this address goes: the unspecified address means the loopback.
    #[inline(always)]
    pub fn as_destination(self) -> Self {
        if self == Self::NONE {
            Self(0, 1 << 56)
        } else if self == Self::v4(0) {
            Self::v4(u32::from_ne_bytes([127, 0, 0, 1]))
        } else {
            self
        }
    }

    /// Whether it is an IPv4 address.
    #[inline(always)]
    pub fn is_v4(self) -> bool {
        self.0 | (self.1 as u32 ^ 0xffff_0000) as u64 == 0
    }

    /// Whether it is in `127.0.0.0/8`, or is `::1`.
    #[inline(always)]
    pub fn is_loopback(self) -> bool {
        self.0 == 0 && (self.1 == 1 << 56 || self.1 & 0xff_ffff_ffff == 0x7f_ffff_0000)
    }
}

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        bytemuck::cast(match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
            IpAddr::V6(address) => address.octets(),
        })
    }
}

impl From<Address> for IpAddr {
    fn from(address: Address) -> Self {
        Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(address)).to_canonical()
    }
}

/// IP's number for TCP.
pub const TCP: u8 = 6;
/// IP's number for UDP.
pub const UDP: u8 = 17;
/// The port of DNS.
pub const DNS_PORT: u16 = 53;

/// A flow's key. A TCP socket has one flow, keyed by its cookie alone; other sockets have one per remote endpoint.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct FlowKey {
    /// The socket's cookie.
    pub cookie: u64,
    /// The remote address.
    pub address: Address,
    /// The remote port.
    pub port: u64,
}

impl FlowKey {
    /// The key of a socket itself, and so of a TCP socket's flow.
    #[inline(always)]
    pub const fn socket(cookie: u64) -> Self {
        Self { cookie, address: Address::NONE, port: 0 }
    }
}

/// What is known of a flow.
#[derive(Zeroable)]
#[repr(C)]
pub struct Flow {
    /// The sandbox's cgroup.
    pub cgroup: Shared<u64>,
    /// The time of its last packet.
    pub last: Shared<u64>,
    /// Payload bytes sent.
    pub bytes_out: Shared<u64>,
    /// Payload bytes received.
    pub bytes_in: Shared<u64>,
    /// The remote address.
    pub address: Shared<Address>,
    /// How often the sandbox began to send: at first, and then after each reply.
    pub requests: Shared<u32>,
    /// The revision of the config that last evaluated the flow.
    pub evaluated: Shared<u32>,
    /// On a stream, the sequence number after the last byte counted: received, then sent.
    pub counted: [Shared<u32>; 2],
    /// The remote port.
    pub port: Shared<u16>,
    /// 1 if the sandbox is not known to have begun it, so that `connect` rules do not apply.
    pub passive: Shared<u8>,
    /// Why its packets are dropped, as [`denied`] bits.
    pub denied: Shared<u8>,
    /// 1 if the last payload went out. For a datagram socket itself, its [`socket_role`].
    pub speaking: Shared<u32>,
    /// Whether it was turned towards the gateway, as a [`turned`] value.
    pub turned: Shared<u32>,
    /// For a datagram socket itself, how many destinations it has [`asked`] for. The address and port are the first.
    pub asked: Shared<u32>,
}

/// The values of [`Flow::asked`].
pub mod asked {
    /// More than one, or it is not known.
    pub const SEVERAL: u32 = 0;
    /// None yet.
    pub const NOTHING: u32 = 1;
    /// One, or only the sandbox's resolvers.
    pub const ONE: u32 = 2;
}

/// The values of [`Flow::turned`].
pub mod turned {
    /// It goes where it was sent.
    pub const NO: u32 = 0;
    /// The gateway listens in its network namespace.
    pub const YES: u32 = 1;
    /// The gateway does not listen there yet. Its first SYN is dropped, which gives the daemon a second.
    pub const EARLY: u32 = 2;
}

/// What a datagram socket is known to be.
pub mod socket_role {
    /// Nothing yet.
    pub const UNKNOWN: u32 = 0;
    /// A client, or a listener that has been reported.
    pub const SETTLED: u32 = 1;
    /// Bound to a chosen port. Clients do that too, so it is a listener only once an unsolicited datagram arrives.
    pub const BOUND: u32 = 2;
}

/// Why a flow is turned towards the gateway, as bits.
pub mod capture {
    /// It is not.
    pub const NONE: u64 = 0;
    /// An allow-list admits it by a domain, so its server name is checked.
    pub const CHECK_NAME: u64 = 1;
    /// Its destination is inspected.
    pub const INSPECT: u64 = 2;
}

/// The bits of [`Flow::denied`].
pub mod denied {
    /// A rule denies its destination, for as long as that rule stands.
    pub const DESTINATION: u8 = 1;
    /// The flow carried a refused query. TCP cannot skip those bytes, and would retransmit them.
    pub const QUERY: u8 = 2;
}

impl Flow {
    /// How many of a segment's bytes are new to this stream, so that those sent again count once.
    #[inline(always)]
    pub fn advance(&self, out: bool, sequence: u32, length: u32) -> u32 {
        // No TCP window is this wide, so a segment this far off is the first seen, or a stray one.
        const FAR: u32 = 1 << 26;
        let (counted, end) = (&self.counted[usize::from(out)], sequence.wrapping_add(length));
        let ahead = end.wrapping_sub(counted.get());
        if counted.get() == 0 || ahead.wrapping_add(FAR) > 2 * FAR {
            counted.set(end);
            return length;
        }
        // An empty segment can lie past a FIN, which uses a sequence number but carries no byte.
        if length == 0 || ahead > FAR {
            return 0;
        }
        counted.set(end);
        ahead
    }
}

/// The value of a [`NamedAddress`]: its domain groups for each policy generation, then 1 once connected to.
pub type Names<T> = [T; 3];

/// The key of an address that one sandbox has resolved.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct NamedAddress {
    /// The sandbox's cgroup.
    pub cgroup: u64,
    /// The address.
    pub address: Address,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_streams_bytes_count_once_in_any_order_and_across_the_wrap() {
        for first in [7, u32::MAX - 150] {
            let flow = Flow::zeroed();
            let segments = [(0, 0), (100, 100), (0, 100), (100, 100), (150, 100), (251, 0)];
            let new =
                segments.map(|(at, length)| flow.advance(true, first.wrapping_add(at), length));
            assert_eq!(new, [0, 200, 0, 0, 50, 0]);
        }
    }
}
