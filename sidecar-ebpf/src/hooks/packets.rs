//! The hooks on packets: they count traffic, evaluate datagrams, and drop everything once a sandbox is cut off.

use aya_ebpf::bindings::__sk_buff;
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::cgroup_skb;
use aya_ebpf::programs::SkBuffContext;
use sidecar_common::event::{flag, kind};
use sidecar_common::header;
use sidecar_common::net::{Address, DNS_PORT, Flow, TCP, UDP, denied, socket_role, turned};
use sidecar_common::slot::Counter;

use crate::abi::{AF_INET, SOCK_DGRAM};
use crate::checks::flows::{self, asked_port};
use crate::checks::{capture, lookups, services};
use crate::hooks::sockets::{cookie, ctx_field, ctx_field_v6, verdict};
use crate::maps::OFFERED;
use crate::probe::{Probe, Timing, with_probe};
use crate::scratch::{ACK, SYN};
use crate::task::sandbox;

const ESTABLISHED: u32 = 1;
const LISTEN: u32 = 10;
const LOOPBACK_INTERFACE: u32 = 1;

#[cgroup_skb(egress)]
pub fn egress(ctx: SkBuffContext) -> i32 {
    verdict(passes::<true>(&ctx))
}

#[cgroup_skb(ingress)]
pub fn ingress(ctx: SkBuffContext) -> i32 {
    verdict(passes::<false>(&ctx))
}

#[inline(always)]
fn passes<const OUT: bool>(ctx: &SkBuffContext) -> bool {
    let buffer = ctx.skb.skb;
    let Some(slot) = sandbox::of_packet(buffer) else { return true };
    let passes = || {
        with_probe(slot, kind::FLOW, |probe| {
            header!(probe.context(), cookie).set(cookie(ctx));
            !read_socket(probe, buffer) || {
                read_headers::<OUT>(probe, buffer);
                evaluate_packet::<OUT>(probe, buffer)
            }
        })
    };
    // The packet that trips the breaker is the first to be dropped.
    slot.cut.get() == 0 && passes() != Some(false) && slot.cut.get() == 0
}

#[inline(always)]
fn read_socket(probe: &Probe, buffer: *mut __sk_buff) -> bool {
    let packet = &probe.scratch.packet;
    let sock = ctx_field!(buffer, __bindgen_anon_2.sk);
    if sock.is_null() {
        return false;
    }
    // SAFETY: the pointer is the packet's own socket.
    let sock = unsafe { helpers::bpf_sk_fullsock(sock) };
    if sock.is_null() {
        return false;
    }
    packet.socket_type.set(ctx_field!(sock, type_));
    packet.sock.set(sock as u64);
    packet.state.set(ctx_field!(sock, state));
    packet.bound.set(Address::v4(ctx_field!(sock, src_ip4)));
    if ctx_field!(sock, family) != AF_INET.into() {
        packet.bound.set(ctx_field_v6!(sock, src_ip6));
    }
    packet.length.set(ctx_field!(buffer, len));
    packet.interface.set(ctx_field!(buffer, ifindex));
    packet.segment.set(ctx_field!(buffer, gso_size));
    true
}

#[inline(never)]
fn read_headers<const OUT: bool>(probe: &Probe, buffer: *mut __sk_buff) {
    let packet = &probe.scratch.packet;
    let word = |number: usize| packet.raw[number].get();
    let first = packet.load(buffer, 0, 20);
    let (source, destination, protocol, mut start) = if first as u8 >> 4 == 4 {
        (
            Address::v4((word(1) >> 32) as u32),
            Address::v4(word(2) as u32),
            (word(1) >> 8) as u8,
            (first as u32 & 15) * 4,
        )
    } else {
        packet.load(buffer, 0, 40);
        (Address(word(1), word(2)), Address(word(3), word(4)), (first >> 48) as u8, 40)
    };
    packet.local.set(if OUT { source } else { destination });
    probe.set_endpoint(kind::FLOW, if OUT { destination } else { source }, 0, protocol);
    packet.local_port.set(0);
    packet.tcp_flags.set(0);
    if protocol == TCP || protocol == UDP {
        let first = if protocol == TCP {
            packet.load(buffer, start, 16)
        } else {
            packet.load(buffer, start, 8)
        };
        let (from, to) = (u16::from_be(first as u16), u16::from_be((first >> 16) as u16));
        let far = header!(probe.context(), address).get();
        header!(probe.context(), number).set(asked_port(far, if OUT { to } else { from }));
        packet.local_port.set(if OUT { from } else { to });
        if protocol == TCP {
            packet.tcp_flags.set((word(1) >> 40) as u8);
            // A SYN takes up one sequence number.
            let sequence = u32::from_be((first >> 32) as u32);
            packet.sequence.set(sequence.wrapping_add(packet.is_syn().into()));
            start += ((word(1) >> 36) as u32 & 15) * 4;
        } else {
            start += 8;
        }
    }
    packet.start.set(start);
    packet.length.update(|length| length.saturating_sub(start));
}

#[inline(always)]
fn evaluate_packet<const OUT: bool>(probe: &Probe, buffer: *mut __sk_buff) -> bool {
    let (context, packet, draft) = (probe.context(), &probe.scratch.packet, &probe.scratch.flow);
    if OUT {
        watch_for_forgery(probe);
    }
    if packet.is_stream() {
        probe.flag(flag::STREAM);
        if packet.state.get() == LISTEN {
            return OUT || !packet.is_syn() || offer_connection(probe);
        }
    }
    key_flow(probe);
    if draft.find().is_none() && !find_by_service::<OUT>(probe) && !begin::<OUT>(probe) {
        return false;
    }
    let Some(flow) = draft.find() else {
        // A query whose flow found no memory would pass unread.
        return !OUT || header!(context, number).get() != DNS_PORT || packet.length.get() == 0;
    };
    if packet.is_stream() {
        probe.set_endpoint(kind::FLOW, flow.address.get(), flow.port.get(), TCP);
    }
    if OUT && flow.passive.get() == 0 && flow.evaluated.get() != flows::revision(probe) {
        flow.evaluated.set(flows::revision(probe));
        let now = u8::from(probe.denies(flows::connect_rules(probe, false))) * denied::DESTINATION;
        flow.denied.update(|before| before & denied::QUERY | now);
    }
    if flow.denied.get() != 0 {
        return false;
    }
    if OUT && flow.turned.get() != turned::NO && packet.is_syn() {
        return capture::announce(probe, flow);
    }
    let readable = packet.is_stream() || header!(context, detail).get() == UDP;
    if flow.port.get() == DNS_PORT && readable && !lookups::read_dns::<OUT>(probe, buffer) {
        if OUT && packet.is_stream() && probe.stopped() {
            flow.denied.set(denied::QUERY);
        }
        return false;
    }
    account::<OUT>(probe, flow);
    true
}

#[inline(always)]
fn key_flow(probe: &Probe) {
    let (context, draft) = (probe.context(), &probe.scratch.flow);
    if probe.scratch.packet.is_stream() {
        draft.set_key(header!(context, cookie).get(), Address::NONE, 0);
    } else {
        draft.set_key(
            header!(context, cookie).get(),
            header!(context, address).get(),
            header!(context, number).get(),
        );
    }
}

/// Whether the packet has a flow once its endpoint is the one that its socket asked for.
#[inline(always)]
fn find_by_service<const OUT: bool>(probe: &Probe) -> bool {
    services::restore_service::<OUT>(probe);
    key_flow(probe);
    probe.scratch.flow.find().is_some()
}

#[inline(always)]
fn key_offer(probe: &Probe) {
    let context = probe.context();
    probe.scratch.flow.set_key(
        header!(context, cgroup).get() | OFFERED,
        header!(context, address).get(),
        header!(context, number).get(),
    );
}

/// Notes when the sandbox spoofs its resolver's address, so that forged DNS answers allow nothing.
#[inline(always)]
fn watch_for_forgery(probe: &Probe) {
    let (packet, slot) = (&probe.scratch.packet, probe.matcher.slot);
    let source = packet.local.get();
    if asked_port(source, packet.local_port.get()) == DNS_PORT
        && (source == Address::EMBEDDED_RESOLVER || slot.config.is_resolver(source))
        || !packet.is_stream() && services::is_from_resolver(probe)
    {
        slot.forged.set(header!(probe.context(), time).get());
    }
}

/// Whether a rule denies listening on this packet's socket. Leaves that address and port in the context.
#[inline(always)]
fn listener_is_denied(probe: &Probe) -> bool {
    let packet = &probe.scratch.packet;
    header!(probe.context(), address).set(packet.bound.get());
    header!(probe.context(), number).set(packet.local_port.get());
    probe.denies(flows::listen_rules(probe, false))
}

/// Evaluates a socket that received an unsolicited datagram as a listener. False if it is denied.
///
/// Until now the socket looked like a client, so this is when it is reported.
#[inline(always)]
fn check_datagram_listener(probe: &Probe) -> bool {
    let (context, packet) = (probe.context(), &probe.scratch.packet);
    let settles = |from| flows::change_role(probe, from, socket_role::SETTLED);
    if !settles(socket_role::UNKNOWN) && !settles(socket_role::BOUND) {
        return !listener_is_denied(probe);
    }
    probe.set_endpoint(kind::LISTEN, packet.bound.get(), packet.local_port.get(), UDP);
    let acting = flows::listen_rules(probe, true);
    if acting != 0 && probe.conclude::<false>(acting, Timing::Before) {
        return false;
    }
    probe.report(false);
    header!(context, flags).set(0);
    true
}

/// Records a SYN sent to a listener, so that its flow is known to be inbound. False if the listener is denied.
#[inline(always)]
fn offer_connection(probe: &Probe) -> bool {
    key_offer(probe);
    let denied = listener_is_denied(probe);
    if !denied {
        flows::keep_flow(probe);
    }
    !denied
}

/// Opens a flow for a packet that has none, if it should have one. False if the packet is to be dropped.
#[inline(never)]
fn begin<const OUT: bool>(probe: &Probe) -> bool {
    let (context, packet) = (probe.context(), &probe.scratch.packet);
    if OUT && packet.is_kernels_own() {
        return true;
    }
    if OUT && (!packet.is_stream() || packet.tcp_flags.get() & (SYN | ACK) == SYN) {
        if !packet.is_stream() {
            flows::change_role(probe, socket_role::UNKNOWN, socket_role::SETTLED);
            key_flow(probe);
        }
        return flows::connect::<false>(probe);
    }
    if packet.is_stream() {
        if packet.state.get() != ESTABLISHED {
            // A closed socket can send on after its flow was logged, and that must still be counted and read.
            if OUT && packet.length.get() != 0 {
                probe.flag(flag::FOUND_OPEN);
                flows::keep_flow(probe);
            }
            return true;
        }
        key_offer(probe);
        probe.flag(if probe.scratch.flow.remove() { flag::INBOUND } else { flag::FOUND_OPEN });
        key_flow(probe);
    } else {
        let (far, port) = (header!(context, address).get(), header!(context, number).get());
        // An inbound flow lets answers out unevaluated, so the sandbox must not be able to send itself one.
        let spoofed = packet.interface.get() == LOOPBACK_INTERFACE
            && !far.is_loopback()
            && far != packet.local.get();
        if packet.socket_type.get() != SOCK_DGRAM
            || header!(context, detail).get() != UDP
            || spoofed
        {
            return true;
        }
        if !check_datagram_listener(probe) {
            return false;
        }
        probe.set_endpoint(kind::FLOW, far, port, UDP);
        key_flow(probe);
        probe.flag(flag::INBOUND);
    }
    header!(context, slot).set(packet.local_port.get().into());
    flows::open_flow(probe);
    true
}

#[inline(always)]
fn account<const OUT: bool>(probe: &Probe, flow: &Flow) {
    let (slot, packet) = (probe.matcher.slot, &probe.scratch.packet);
    let mut length = packet.length.get();
    if packet.is_stream() {
        length = flow.advance(OUT, packet.sequence.get(), length);
    }
    let length = u64::from(length);
    flow.last.set(header!(probe.context(), time).get());
    if length == 0 {
        return;
    }
    if !OUT {
        flow.bytes_in.add(length);
        flow.speaking.set(0);
        return sandbox::count(slot, Counter::BytesIn, length);
    }
    flow.bytes_out.add(length);
    sandbox::count(slot, Counter::BytesOut, length);
    if flow.speaking.exchange(0, 1) {
        flow.requests.add(1);
        sandbox::count(slot, Counter::Requests, u64::from(flow.passive.get() == 0));
    }
    let ceiling = slot.config.byte_ceiling.get();
    if ceiling != 0 && slot.total(Counter::BytesOut) > ceiling {
        probe.pass_ceiling(kind::BYTE_CEILING, slot.total(Counter::BytesOut));
    }
}
