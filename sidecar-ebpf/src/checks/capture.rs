//! Turns the flows that the gateway must see towards its listener, and stops those that would go round it.

use sidecar_common::event::{flag, kind};
use sidecar_common::header;
use sidecar_common::net::{Flow, UDP, capture, turned};
use sidecar_common::slot::mode;

use crate::probe::Probe;

const QUIC_PORT: u16 = 443;

/// What becomes of a TCP connect. Any other value is the gateway's port.
pub mod route {
    pub const REFUSED: u32 = 0;
    pub const DIRECT: u32 = 1 << 16;
}

/// The [`route`] of the allowed connect that was just evaluated, from the network namespace with this cookie.
#[inline(always)]
pub fn route_connect(probe: &Probe, namespace: u64) -> u32 {
    let slot = probe.matcher.slot;
    if probe.context().capture.get() == capture::NONE {
        return route::DIRECT;
    }
    let port = slot.gateway_port.get();
    if port == 0 {
        return if slot.config.has(mode::DENY) { route::REFUSED } else { route::DIRECT };
    }
    let Some(flow) = probe.scratch.flow.find() else { return route::REFUSED };
    let is_served = slot.gateway_namespaces.iter().any(|served| served.get() == namespace);
    flow.turned.set(if is_served { turned::YES } else { turned::EARLY });
    port
}

/// Tells the daemon where a turned flow's SYN comes from, so that it knows the connection when it accepts it.
///
/// False if the SYN must be dropped. TCP sends it again after a second.
#[inline(always)]
pub fn announce(probe: &Probe, flow: &Flow) -> bool {
    let (context, packet) = (probe.context(), &probe.scratch.packet);
    header!(context, kind).set(kind::TURNED);
    header!(context, address).set(packet.local.get());
    header!(context, number).set(packet.local_port.get());
    if flow.turned.exchange(turned::EARLY, turned::YES) {
        probe.flag(flag::REFUSED);
    }
    probe.offer(true) && !probe.stopped()
}

/// Whether the packet that was just evaluated, which no connect has routed, would go round the gateway.
///
/// That is QUIC, whose clients then use TCP, and TCP from a raw socket.
#[inline(always)]
pub fn is_bypass(probe: &Probe) -> bool {
    let (context, wanted) = (probe.context(), probe.context().capture.get());
    let is_other_datagram =
        header!(context, detail).get() == UDP && header!(context, number).get() != QUIC_PORT;
    wanted != capture::NONE
        && header!(context, number).get() != 0
        && (wanted & capture::INSPECT != 0 || !is_other_datagram)
        && probe.matcher.slot.config.has(mode::DENY)
}
