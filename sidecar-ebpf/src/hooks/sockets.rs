//! The hooks on sockets. They run in the caller's context, so they know the process.
//!
//! A UDP connect sends nothing, and glibc makes many just to sort addresses, so datagrams are evaluated as packets.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::macros::{cgroup_sock, cgroup_sock_addr};
use aya_ebpf::programs::{SockAddrContext, SockContext};
use sidecar_common::event::kind;
use sidecar_common::header;
use sidecar_common::net::{Address, FlowKey, TCP, UDP, asked, socket_role, turned};

use crate::abi::{SOCK_DGRAM, SOCK_STREAM};
use crate::checks::capture::route;
use crate::checks::{flows, services};
use crate::epoch;
use crate::maps::{FLOWS, Find, SANDBOXES, SLOTS};
use crate::probe::with_probe;
use crate::task::runtime;

/// Reads a field of a program's context. The verifier wants each read whole, and straight from the context's pointer.
macro_rules! ctx_field {
    ($pointer:expr, $($field:tt)+) => {{
        let pointer = $pointer;
        // SAFETY: the pointer is one that the kernel gave this program, and the verifier checks the field.
        unsafe { (&raw const (*pointer).$($field)+).read_volatile() }
    }};
}

/// Reads an IPv6 address from a program's context.
macro_rules! ctx_field_v6 {
    ($pointer:expr, $field:ident) => {{
        let word = |low: u32, high: u32| u64::from(low) | (u64::from(high) << 32);
        let first = word(
            $crate::hooks::sockets::ctx_field!($pointer, $field[0]),
            $crate::hooks::sockets::ctx_field!($pointer, $field[1]),
        );
        Address(
            first,
            word(
                $crate::hooks::sockets::ctx_field!($pointer, $field[2]),
                $crate::hooks::sockets::ctx_field!($pointer, $field[3]),
            ),
        )
    }};
}
pub(crate) use {ctx_field, ctx_field_v6};

#[inline(always)]
pub fn cookie(ctx: &impl EbpfContext) -> u64 {
    // SAFETY: the pointer is the program's context.
    unsafe { helpers::bpf_get_socket_cookie(ctx.as_ptr()) }
}

#[inline(always)]
fn port(ctx: &SockAddrContext) -> u16 {
    u16::from_be(ctx_field!(ctx.sock_addr, user_port) as u16)
}

/// Writes a field of a program's context, whole and straight to the context's pointer.
macro_rules! set_ctx_field {
    ($pointer:expr, $value:expr, $($field:tt)+) => {{
        let (pointer, value) = ($pointer, $value);
        // SAFETY: the pointer is one that the kernel gave this program, and the verifier checks the field.
        unsafe { (&raw mut (*pointer).$($field)+).write_volatile(value) }
    }};
}

#[inline(always)]
fn endpoint<const V6: bool>(ctx: &SockAddrContext) -> Address {
    match V6 {
        true => ctx_field_v6!(ctx.sock_addr, user_ip6),
        false => Address::v4(ctx_field!(ctx.sock_addr, user_ip4)),
    }
}

#[inline(always)]
fn set_endpoint<const V6: bool>(ctx: &SockAddrContext, address: Address, port: u16) {
    if V6 {
        set_ctx_field!(ctx.sock_addr, address.0 as u32, user_ip6[0]);
        set_ctx_field!(ctx.sock_addr, (address.0 >> 32) as u32, user_ip6[1]);
        set_ctx_field!(ctx.sock_addr, address.1 as u32, user_ip6[2]);
        set_ctx_field!(ctx.sock_addr, (address.1 >> 32) as u32, user_ip6[3]);
    } else {
        set_ctx_field!(ctx.sock_addr, (address.1 >> 32) as u32, user_ip4);
    }
    set_ctx_field!(ctx.sock_addr, port.to_be().into(), user_port);
}

#[inline(always)]
fn connect<const V6: bool>(ctx: &SockAddrContext) -> i32 {
    if ctx_field!(ctx.sock_addr, type_) != SOCK_STREAM {
        services::note_destination(cookie(ctx), endpoint::<V6>(ctx), port(ctx));
        return 1;
    }
    let Some(slot) = runtime::acting() else { return 1 };
    if slot.cut.get() != 0 {
        return 0;
    }
    // SAFETY: the pointer is the program's context.
    let namespace = || unsafe { helpers::bpf_get_netns_cookie(ctx.as_ptr()) };
    let route = with_probe(slot, kind::FLOW, |probe| {
        flows::connect_stream(probe, cookie(ctx), endpoint::<V6>(ctx), port(ctx), namespace)
    });
    let route = route.unwrap_or(route::DIRECT);
    if route as u16 != 0 {
        let unspecified = if endpoint::<V6>(ctx).is_v4() { Address::v4(0) } else { Address::NONE };
        set_endpoint::<V6>(ctx, unspecified.as_destination(), route as u16);
    }
    verdict(route != route::REFUSED)
}

#[inline(always)]
fn send<const V6: bool>(ctx: &SockAddrContext) -> i32 {
    // The port is 0 only where a connected socket sends with a control message, and names no destination.
    if port(ctx) != 0 {
        services::note_destination(cookie(ctx), endpoint::<V6>(ctx), port(ctx));
    }
    1
}

/// Has a socket that was turned towards the gateway show the peer that it asked for.
#[inline(always)]
fn name_peer<const V6: bool>(ctx: &SockAddrContext) -> i32 {
    if let Some(flow) = FLOWS.find(&FlowKey::socket(cookie(ctx)))
        && flow.turned.get() != turned::NO
    {
        set_endpoint::<V6>(ctx, flow.address.get(), flow.port.get());
    }
    1
}

#[inline(always)]
fn bind<const V6: bool>(ctx: &SockAddrContext) -> i32 {
    // Clients bind too, but to port 0.
    let Some(slot) = runtime::acting().filter(|_| port(ctx) != 0) else { return 1 };
    let allowed = with_probe(slot, kind::LISTEN, |probe| {
        let datagrams = ctx_field!(ctx.sock_addr, type_) == SOCK_DGRAM;
        probe.set_endpoint(
            kind::LISTEN,
            endpoint::<V6>(ctx),
            port(ctx),
            if datagrams { UDP } else { TCP },
        );
        header!(probe.context(), cookie).set(cookie(ctx));
        let allowed = flows::listen::<false>(probe, false);
        if allowed && datagrams {
            flows::change_role(probe, socket_role::UNKNOWN, socket_role::BOUND);
            header!(probe.context(), kind).set(kind::BOUND);
            probe.name_process();
            probe.add_arguments();
            probe.report(false);
        }
        allowed
    });
    verdict(allowed != Some(false))
}

/// 1 to allow and 0 to refuse, in a form in which the verifier sees those bounds.
#[inline(always)]
pub fn verdict(allowed: bool) -> i32 {
    sidecar_common::bounded::wrap::<2>(allowed.into()) as i32
}

#[cgroup_sock_addr(connect4)]
pub fn connect4(ctx: SockAddrContext) -> i32 {
    connect::<false>(&ctx)
}

#[cgroup_sock_addr(connect6)]
pub fn connect6(ctx: SockAddrContext) -> i32 {
    connect::<true>(&ctx)
}

#[cgroup_sock_addr(sendmsg4)]
pub fn sendmsg4(ctx: SockAddrContext) -> i32 {
    send::<false>(&ctx)
}

#[cgroup_sock_addr(sendmsg6)]
pub fn sendmsg6(ctx: SockAddrContext) -> i32 {
    send::<true>(&ctx)
}

#[cgroup_sock_addr(getpeername4)]
pub fn getpeername4(ctx: SockAddrContext) -> i32 {
    name_peer::<false>(&ctx)
}

#[cgroup_sock_addr(getpeername6)]
pub fn getpeername6(ctx: SockAddrContext) -> i32 {
    name_peer::<true>(&ctx)
}

#[cgroup_sock_addr(bind4)]
pub fn bind4(ctx: SockAddrContext) -> i32 {
    bind::<false>(&ctx)
}

#[cgroup_sock_addr(bind6)]
pub fn bind6(ctx: SockAddrContext) -> i32 {
    bind::<true>(&ctx)
}

/// Tells the daemon who owns a socket whose flows begin in the packet hooks, where no process is known.
#[cgroup_sock(sock_create)]
pub fn sock_create(ctx: SockContext) -> i32 {
    if let Some(slot) = runtime::acting().filter(|_| ctx_field!(ctx.sock, type_) != SOCK_STREAM) {
        with_probe(slot, kind::SOCKET, |probe| {
            header!(probe.context(), cookie).set(cookie(&ctx));
            probe.scratch.flow.set_key(cookie(&ctx), Address::NONE, 0);
            probe.name_process();
            probe.add_arguments();
            flows::keep_flow(probe);
            if let Some(socket) = probe.scratch.flow.find() {
                socket.asked.set(asked::NOTHING);
            }
            probe.report(false);
        });
    }
    1
}

#[cgroup_sock(sock_release)]
pub fn sock_release(ctx: SockContext) -> i32 {
    if epoch::control().is_none() {
        return 1;
    }
    let key = FlowKey::socket(cookie(&ctx));
    if let Some(slot) =
        FLOWS.find(&key).and_then(|flow| SLOTS.find(SANDBOXES.find(&flow.cgroup.get())?))
    {
        if ctx_field!(ctx.sock, type_) != SOCK_STREAM {
            let _ = FLOWS.remove(key);
        }
        with_probe(slot, kind::CLOSED, |probe| {
            header!(probe.context(), cookie).set(key.cookie);
            probe.report(false);
        });
    }
    1
}
