//! Gives a datagram the destination that its socket asked for, where a load balancer has put a backend in its place.
//!
//! Cilium rewrites a service's address in `connect` and `sendmsg`, from a cgroup above ours, whose programs
//! run after ours. NAT in the sandbox's own network namespace comes before the egress hook too.
//!
//! Nothing ties a packet to the call that made it. So this is done only for a socket that has asked for one destination
//! in its whole life, or only for its resolvers: no race can then pass one destination off as another.

use sidecar_common::header;
use sidecar_common::net::{Address, DNS_PORT, FlowKey, UDP, asked};

use crate::abi::SOCK_DGRAM;
use crate::checks::flows::{self, asked_port};
use crate::maps::{BACKEND, FLOWS, Find, RESOLVER_BACKEND, SANDBOXES, SLOTS};
use crate::probe::Probe;

/// Where a datagram's payload starts in IPv4 and in IPv6, with no options. Those could route it elsewhere.
const PLAIN_HEADERS: (u32, u32) = (28, 48);

/// Notes a destination that a datagram socket asks for. The kernel holds the socket's lock meanwhile.
#[inline(always)]
pub fn note_destination(cookie: u64, address: Address, port: u16) {
    let Some(socket) = FLOWS.find(&FlowKey::socket(cookie)) else { return };
    let (address, port) = (address.as_destination(), asked_port(address, port));
    if socket.asked.get() == asked::NOTHING {
        socket.address.set(address);
        socket.port.set(port);
        return socket.asked.set(asked::ONE);
    }
    // musl asks all its resolvers from one socket.
    let are_resolvers = || {
        let slot = SANDBOXES.find(&socket.cgroup.get()).and_then(|number| SLOTS.find(number));
        slot.is_some_and(|slot| {
            slot.config.is_resolver(address) && slot.config.is_resolver(socket.address.get())
        })
    };
    let is_same = socket.port.get() == port
        && (socket.address.get() == address || port == DNS_PORT && are_resolvers());
    if !is_same {
        socket.asked.set(asked::SEVERAL);
    }
}

/// Replaces the context's endpoint with the service that it is a backend of, if it is one. Overwrites the draft's key.
#[inline(never)]
pub fn restore_service<const OUT: bool>(probe: &Probe) {
    let (context, draft) = (probe.context(), &probe.scratch.flow);
    if probe.scratch.packet.socket_type.get() != SOCK_DGRAM || header!(context, detail).get() != UDP
    {
        return;
    }
    if OUT {
        return restore_destination(probe);
    }
    key_backend(probe, header!(context, cgroup).get() | RESOLVER_BACKEND);
    let backend = draft.find().or_else(|| {
        key_backend(probe, header!(context, cookie).get() | BACKEND);
        draft.find()
    });
    if let Some(backend) = backend {
        backend.last.set(header!(context, time).get());
        header!(context, address).set(backend.address.get());
        header!(context, number).set(backend.port.get());
    }
}

#[inline(always)]
fn restore_destination(probe: &Probe) {
    let (context, draft) = (probe.context(), &probe.scratch.flow);
    let (address, port) = (header!(context, address), header!(context, number));
    draft.set_key(header!(context, cookie).get(), Address::NONE, 0);
    let Some(socket) = draft.find().filter(|socket| socket.asked.get() == asked::ONE) else {
        return;
    };
    let is_resolver =
        |address, port| port == DNS_PORT && probe.matcher.slot.config.is_resolver(address);
    let plain = if address.get().is_v4() { PLAIN_HEADERS.0 } else { PLAIN_HEADERS.1 };
    let asked_resolver = is_resolver(socket.address.get(), socket.port.get());
    if probe.scratch.packet.start.get() != plain
        || address.get() == socket.address.get() && port.get() == socket.port.get()
        || asked_resolver && is_resolver(address.get(), port.get())
    {
        return;
    }
    let owner = match asked_resolver {
        true => header!(context, cgroup).get() | RESOLVER_BACKEND,
        false => header!(context, cookie).get() | BACKEND,
    };
    key_backend(probe, owner);
    address.set(socket.address.get());
    port.set(socket.port.get());
    match draft.find().filter(|backend| backend.address.get() == address.get()) {
        Some(backend) => backend.last.set(header!(context, time).get()),
        None => flows::keep_flow(probe),
    }
}

#[inline(always)]
fn key_backend(probe: &Probe, owner: u64) {
    let context = probe.context();
    probe.scratch.flow.set_key(
        owner,
        header!(context, address).get(),
        header!(context, number).get(),
    );
}

/// Whether the packet comes from a backend of the sandbox's resolver. Overwrites the draft's key.
#[inline(always)]
pub fn is_from_resolver(probe: &Probe) -> bool {
    let (packet, draft) = (&probe.scratch.packet, &probe.scratch.flow);
    let owner = header!(probe.context(), cgroup).get() | RESOLVER_BACKEND;
    draft.set_key(owner, packet.local.get(), packet.local_port.get());
    draft.find().is_some()
}
