//! The hooks on packets: they count traffic, evaluate datagrams, and drop everything once a sandbox is cut off.

use aya_ebpf::bindings::__sk_buff;
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::cgroup_skb;
use aya_ebpf::programs::SkBuffContext;
use sidecar_common::event::{flag, kind};
use sidecar_common::net::{Address, DNS_PORT, Flow, TCP, UDP, denied, socket_role};
use sidecar_common::slot::Counter;
use sidecar_common::{Shared, header};

use crate::flows::asked_port;
use crate::kernel::follow;
use crate::probe::{Probe, Timing, with_probe};
use crate::sandbox;
use crate::sockets::{AF_INET, SOCK_DGRAM, SOCK_STREAM, cookie, ctx_field, ctx_field_v6, verdict};

const SOCK_RAW: u32 = 3;
const ESTABLISHED: u32 = 1;
const LISTEN: u32 = 10;
const SYN: u8 = 0x02;
const ACK: u8 = 0x10;
const LOOPBACK_INTERFACE: u32 = 1;
/// Turns a cgroup's id into the cookie under which the connections that its listeners were offered are noted.
pub const OFFERED: u64 = 1 << 63;

/// What the hooks need of a packet and its socket.
#[repr(C)]
pub struct Packet {
    raw: [Shared<u64>; 5],
    /// The socket's address. The verifier allows no arithmetic on it until it has been stored.
    sock: Shared<u64>,
    local: Shared<Address>,
    /// The address that the socket is bound to.
    bound: Shared<Address>,
    /// Where the payload starts.
    pub start: Shared<u32>,
    /// The payload's length.
    pub length: Shared<u32>,
    /// The sequence number of the payload's first byte.
    pub sequence: Shared<u32>,
    socket_type: Shared<u32>,
    state: Shared<u32>,
    interface: Shared<u32>,
    /// The size of each datagram, where one call sent several.
    pub segment: Shared<u32>,
    local_port: Shared<u16>,
    tcp_flags: Shared<u8>,
}

impl Packet {
    #[inline(always)]
    pub fn is_stream(&self) -> bool {
        self.socket_type.get() == SOCK_STREAM
    }

    #[inline(always)]
    pub fn is_syn(&self) -> bool {
        self.tcp_flags.get() & SYN != 0
    }

    /// Whether the kernel sent it by itself. A network namespace has raw sockets for IPv6's neighbour discovery and
    /// multicast reports, which belong to the cgroup that made the namespace, and have no file.
    #[inline(always)]
    fn is_kernels_own(&self) -> bool {
        self.socket_type.get() == SOCK_RAW && {
            let socket = follow!(self.sock.get(), sock_socket as u64);
            socket != 0 && follow!(socket, socket_file as u64) == 0
        }
    }

    /// Loads `size` bytes from `offset`, or zeros, and gives their first word.
    #[inline(always)]
    pub fn load(&self, buffer: *mut __sk_buff, offset: u32, size: u32) -> u64 {
        // SAFETY: the pointer is the program's context, and the verifier holds the size to the scratch buffer.
        unsafe { helpers::bpf_skb_load_bytes(buffer.cast(), offset, self.raw.as_ptr() as _, size) };
        self.raw[0].get()
    }
}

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
            !probe.read_socket(buffer) || {
                probe.read_headers::<OUT>(buffer);
                probe.evaluate_packet::<OUT>(buffer)
            }
        })
    };
    // The packet that trips the breaker is the first to be dropped.
    slot.cut.get() == 0 && passes() != Some(false) && slot.cut.get() == 0
}

impl Probe {
    #[inline(always)]
    fn read_socket(&self, buffer: *mut __sk_buff) -> bool {
        let packet = &self.scratch.packet;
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
    fn read_headers<const OUT: bool>(&self, buffer: *mut __sk_buff) {
        let packet = &self.scratch.packet;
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
        self.aim(kind::FLOW, if OUT { destination } else { source }, 0, protocol);
        packet.local_port.set(0);
        packet.tcp_flags.set(0);
        if protocol == TCP || protocol == UDP {
            let first = if protocol == TCP {
                packet.load(buffer, start, 16)
            } else {
                packet.load(buffer, start, 8)
            };
            let (from, to) = (u16::from_be(first as u16), u16::from_be((first >> 16) as u16));
            let far = header!(self.context(), address).get();
            header!(self.context(), number).set(asked_port(far, if OUT { to } else { from }));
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
    fn evaluate_packet<const OUT: bool>(&self, buffer: *mut __sk_buff) -> bool {
        let (context, packet, draft) = (self.context(), &self.scratch.packet, &self.scratch.flow);
        if OUT {
            self.watch_for_forgery();
        }
        if packet.is_stream() {
            self.flag(flag::STREAM);
            if packet.state.get() == LISTEN {
                return OUT || !packet.is_syn() || self.offer_connection();
            }
        }
        self.key_flow();
        if draft.find().is_none() && !self.begin::<OUT>() {
            return false;
        }
        let Some(flow) = draft.find() else {
            // A query whose flow found no memory would pass unread.
            return !OUT || header!(context, number).get() != DNS_PORT || packet.length.get() == 0;
        };
        if packet.is_stream() {
            self.aim(kind::FLOW, flow.address.get(), flow.port.get(), TCP);
        }
        if OUT && flow.passive.get() == 0 && flow.evaluated.get() != self.revision() {
            flow.evaluated.set(self.revision());
            let now = u8::from(self.denies(self.connect_rules(false))) * denied::DESTINATION;
            flow.denied.update(|before| before & denied::QUERY | now);
        }
        if flow.denied.get() != 0 {
            return false;
        }
        let readable = packet.is_stream() || header!(context, detail).get() == UDP;
        if flow.port.get() == DNS_PORT && readable && !self.read_dns::<OUT>(buffer) {
            if OUT && packet.is_stream() && self.stopped() {
                flow.denied.set(denied::QUERY);
            }
            return false;
        }
        self.account::<OUT>(flow);
        true
    }

    #[inline(always)]
    fn key_flow(&self) {
        let (context, draft) = (self.context(), &self.scratch.flow);
        if self.scratch.packet.is_stream() {
            draft.set_key(header!(context, cookie).get(), Address::NONE, 0);
        } else {
            draft.set_key(
                header!(context, cookie).get(),
                header!(context, address).get(),
                header!(context, number).get(),
            );
        }
    }

    #[inline(always)]
    fn key_offer(&self) {
        let context = self.context();
        self.scratch.flow.set_key(
            header!(context, cgroup).get() | OFFERED,
            header!(context, address).get(),
            header!(context, number).get(),
        );
    }

    /// Answers in the resolver's name that come from the sandbox itself must open nothing.
    #[inline(always)]
    fn watch_for_forgery(&self) {
        let (packet, slot) = (&self.scratch.packet, self.matcher.slot);
        if asked_port(packet.local.get(), packet.local_port.get()) == DNS_PORT {
            let source = packet.local.get();
            if source == Address::EMBEDDED_RESOLVER || slot.config.is_resolver(source) {
                slot.forged.set(header!(self.context(), time).get());
            }
        }
    }

    /// Whether a rule denies listening where this packet's socket does. It leaves the context aimed there.
    #[inline(always)]
    fn listener_is_denied(&self) -> bool {
        let packet = &self.scratch.packet;
        header!(self.context(), address).set(packet.bound.get());
        header!(self.context(), number).set(packet.local_port.get());
        self.denies(self.listen_rules(false))
    }

    /// Evaluates the socket that an unsolicited datagram has come to, as a listener. False if it is denied.
    ///
    /// It looks like a client until now, so this is when it is reported.
    #[inline(always)]
    fn hear_datagram(&self) -> bool {
        let (context, packet) = (self.context(), &self.scratch.packet);
        let settles = |from| self.change_role(from, socket_role::SETTLED);
        if !settles(socket_role::UNKNOWN) && !settles(socket_role::BOUND) {
            return !self.listener_is_denied();
        }
        self.aim(kind::LISTEN, packet.bound.get(), packet.local_port.get(), UDP);
        let acting = self.listen_rules(true);
        if acting != 0 && self.conclude::<false>(acting, Timing::Before) {
            return false;
        }
        self.report(false);
        header!(context, flags).set(0);
        true
    }

    /// Notes a connection that a listener is offered, so that its flow is known to be inbound.
    #[inline(always)]
    fn offer_connection(&self) -> bool {
        self.key_offer();
        let denied = self.listener_is_denied();
        if !denied {
            self.keep_flow();
        }
        !denied
    }

    /// Opens a flow for a packet that has none, if it should have one. False if the packet is to be dropped.
    #[inline(never)]
    fn begin<const OUT: bool>(&self) -> bool {
        let (context, packet) = (self.context(), &self.scratch.packet);
        if OUT && packet.is_kernels_own() {
            return true;
        }
        if OUT && (!packet.is_stream() || packet.tcp_flags.get() & (SYN | ACK) == SYN) {
            if !packet.is_stream() {
                self.change_role(socket_role::UNKNOWN, socket_role::SETTLED);
                self.key_flow();
            }
            return self.connect();
        }
        if packet.is_stream() {
            if packet.state.get() != ESTABLISHED {
                // A closed socket can send on after its flow was logged, and that must still be counted and read.
                if OUT && packet.length.get() != 0 {
                    self.flag(flag::FOUND_OPEN);
                    self.keep_flow();
                }
                return true;
            }
            self.key_offer();
            self.flag(if self.scratch.flow.remove() { flag::INBOUND } else { flag::FOUND_OPEN });
            self.key_flow();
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
            if !self.hear_datagram() {
                return false;
            }
            self.aim(kind::FLOW, far, port, UDP);
            self.key_flow();
            self.flag(flag::INBOUND);
        }
        header!(context, slot).set(packet.local_port.get().into());
        self.open_flow();
        true
    }

    #[inline(always)]
    fn account<const OUT: bool>(&self, flow: &Flow) {
        let (slot, packet) = (self.matcher.slot, &self.scratch.packet);
        let mut length = packet.length.get();
        if packet.is_stream() {
            length = flow.advance(OUT, packet.sequence.get(), length);
        }
        let length = u64::from(length);
        flow.last.set(header!(self.context(), time).get());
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
            self.pass_ceiling(kind::BYTE_CEILING, slot.total(Counter::BytesOut));
        }
    }
}
