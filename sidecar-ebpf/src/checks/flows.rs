//! Evaluates destinations and listeners, and opens flows.

use sidecar_common::bounded::wrap;
use sidecar_common::event::{flag, kind};
use sidecar_common::header;
use sidecar_common::net::{Address, DNS_PORT, NamedAddress, TCP, UDP};
use sidecar_common::policy::peer;
use sidecar_common::share::Table;
use sidecar_common::slot::Counter;

use crate::checks::capture::{self, route};
use crate::checks::{credentials, shares};
use crate::kernel;
use crate::maps::{FLOWS, Find, NAMED, PEERS};
use crate::probe::{Probe, Timing};
use crate::task::sandbox;

/// The port that a sandbox asked for, whatever NAT has made of it.
#[inline(always)]
pub fn asked_port(address: Address, port: u16) -> u16 {
    if address == Address::EMBEDDED_RESOLVER { DNS_PORT } else { port }
}

/// The `connect` rules that fire on the context's destination. With `count`, this counts as a hit.
#[inline(never)]
pub fn connect_rules(probe: &Probe, count: bool) -> u64 {
    let (context, matcher) = (probe.context(), &probe.matcher);
    let (cgroup, address) = (header!(context, cgroup).get(), header!(context, address).get());
    // DNS on a raw socket cannot be parsed, so only TCP and UDP sockets are exempt.
    let readable =
        header!(context, detail).get() == UDP || header!(context, flags).get() & flag::STREAM != 0;
    if header!(context, number).get() == DNS_PORT
        && readable
        && matcher.slot.config.is_resolver(address)
    {
        context.capture.set(sidecar_common::net::capture::NONE);
        return 0;
    }
    let names = NAMED.find(&NamedAddress { cgroup, address }).map_or(0, |names| {
        names[2].set(1);
        names[wrap::<2>(matcher.policy.generation as usize)].get()
    });
    let owner = PEERS.find(&address).map(|owner| owner.get()).filter(|&owner| owner != cgroup);
    let peer = owner.map_or(peer::NONE, sandbox::as_peer);
    matcher.acting(matcher.endpoint_rules(matcher.policy.connect, names, peer), count)
}

/// Evaluates the context's destination, and opens a flow to it under the draft's key unless it is refused.
///
/// `CAN_TURN` is whether the caller can turn the flow towards the gateway.
#[inline(always)]
pub fn connect<const CAN_TURN: bool>(probe: &Probe) -> bool {
    let acting = connect_rules(probe, true);
    if acting != 0 && probe.conclude::<false>(acting, Timing::Before)
        || !CAN_TURN && capture::is_bypass(probe)
    {
        return false;
    }
    sandbox::count(probe.matcher.slot, Counter::Connects, 1);
    open_flow(probe);
    true
}

/// Identifies the current config. The policy's number alone would repeat with every second reload.
#[inline(always)]
pub fn revision(probe: &Probe) -> u32 {
    (probe.matcher.slot.config.revision.get() << 16)
        | u32::from(header!(probe.context(), policy).get())
}

/// Gives the context's datagram socket the role `to`, if it has the role `from`, and says whether it had.
#[inline(always)]
pub fn change_role(probe: &Probe, from: u32, to: u32) -> bool {
    let draft = &probe.scratch.flow;
    draft.set_key(header!(probe.context(), cookie).get(), Address::NONE, 0);
    draft.find().is_some_and(|socket| socket.speaking.exchange(from, to))
}

/// Stores a flow to the context's remote endpoint under the draft's key.
#[inline(never)]
pub fn keep_flow(probe: &Probe) {
    let (context, draft) = (probe.context(), &probe.scratch.flow);
    kernel::clear(&draft.value);
    draft.value.cgroup.set(header!(context, cgroup).get());
    draft.value.last.set(header!(context, time).get());
    draft.value.address.set(header!(context, address).get());
    draft.value.port.set(header!(context, number).get());
    draft.value.evaluated.set(revision(probe));
    draft
        .value
        .passive
        .set((header!(context, flags).get() & (flag::INBOUND | flag::FOUND_OPEN) != 0).into());
    shares::set_entry::<{ Table::Flows as usize }, _, _>(probe, &FLOWS, draft.key(), &draft.value);
}

/// Like [`keep_flow`], and also reports the flow to the daemon.
#[inline(always)]
pub fn open_flow(probe: &Probe) {
    keep_flow(probe);
    probe.report(probe.matcher.slot.has_hit.get() != 0);
}

/// The `listen` rules that fire on the context's address and port. With `count`, this counts as a hit.
#[inline(always)]
pub fn listen_rules(probe: &Probe, count: bool) -> u64 {
    probe
        .matcher
        .acting(probe.matcher.endpoint_rules(probe.matcher.policy.listen, 0, peer::NONE), count)
}

/// Evaluates and reports the current process's listener at the context's address and port. False if it is refused.
///
/// Unless it is `listening` already, it is a bound socket, which may yet connect: then only denials apply.
#[inline(always)]
pub fn listen<const SIGNALS: bool>(probe: &Probe, listening: bool) -> bool {
    let acting = listen_rules(probe, listening);
    if !listening && !probe.denies(acting) {
        return true;
    }
    probe.name_process();
    probe.add_arguments();
    let refused = acting != 0 && probe.conclude::<SIGNALS>(acting, Timing::Before);
    if !refused {
        probe.report(false);
    }
    !refused
}

/// Evaluates a TCP connect by the current process, and gives its [`route`].
#[inline(always)]
pub fn connect_stream(
    probe: &Probe,
    cookie: u64,
    address: Address,
    port: u16,
    namespace: impl FnOnce() -> u64,
) -> u32 {
    let address = address.as_destination();
    probe.set_endpoint(kind::FLOW, address, asked_port(address, port), TCP);
    probe.flag(flag::STREAM);
    header!(probe.context(), cookie).set(cookie);
    probe.scratch.flow.set_key(cookie, Address::NONE, 0);
    probe.name_process();
    probe.add_arguments();
    if !connect::<true>(probe) {
        return route::REFUSED;
    }
    probe.matcher.note_connect();
    credentials::follow_to_destination(probe);
    capture::route_connect(probe, namespace())
}
