//! Reads DNS as it passes. An answer is noted before the socket sees it, so the connect that follows never loses a race.

use aya_ebpf::bindings::__sk_buff;
use sidecar_common::bounded::{repeat, wrap};
use sidecar_common::dns::{Found, Reader};
use sidecar_common::event::{flag, kind};
use sidecar_common::header;
use sidecar_common::net::NamedAddress;
use sidecar_common::policy::PROVISIONAL;
use sidecar_common::share::Table;
use sidecar_common::slot::Counter;

use crate::checks::shares;
use crate::kernel::{self, Pointer};
use crate::maps::{ARENAS, Exchange, Find, NAMED, PEERS, POLICIES, QUERIES, STREAMS};
use crate::probe::{Probe, Timing};
use crate::task::sandbox;

/// Reads the packet's payload. False if the packet is to be dropped.
#[inline(always)]
pub fn read_dns<const OUT: bool>(probe: &Probe, buffer: *mut __sk_buff) -> bool {
    let (packet, stream) = (&probe.scratch.packet, &probe.scratch.stream);
    stream.draft.resolver.set(header!(probe.context(), address).get());
    let unreadable = match resume_reading::<OUT>(probe) {
        Resumed::Ready => OUT && !packet.is_stream() && packet.segment.get() != 0,
        Resumed::Lost => true,
        Resumed::Early => return false,
    };
    if unreadable {
        stream.reader.name_length.set(0);
        if OUT && packet.length.get() != 0 {
            query(probe);
        }
        return !probe.stopped();
    }
    repeat(u16::MAX.into(), move |_| {
        let (packet, stream) = (&probe.scratch.packet, &probe.scratch.stream);
        let position = stream.next.get().wrapping_sub(packet.sequence.get());
        if position >= packet.length.get() {
            return false;
        }
        stream.next.update(|next| next.wrapping_add(1));
        match feed(
            &stream.reader,
            packet.load(buffer, packet.start.get().wrapping_add(position), 1) as u8,
        ) {
            Found::Question if OUT => query(probe),
            Found::Question => check_answer(probe),
            Found::Address if !OUT && stream.believed.get() != 0 => note_address(probe),
            _ => {}
        }
        !probe.stopped()
    });
    if packet.is_stream() {
        keep_stream::<OUT>(probe);
    }
    header!(probe.context(), text).set(0);
    !probe.stopped()
}

#[inline(never)]
fn keep_stream<const OUT: bool>(probe: &Probe) {
    let key = Exchange(header!(probe.context(), cookie).get(), OUT.into());
    shares::set_entry::<{ Table::Streams as usize }, _, _>(
        probe,
        &STREAMS,
        &key,
        &probe.scratch.stream,
    );
}

/// Loads the parser's state for this packet's payload into the scratch stream.
#[inline(never)]
fn resume_reading<const OUT: bool>(probe: &Probe) -> Resumed {
    let (packet, stream) = (&probe.scratch.packet, &probe.scratch.stream);
    if !packet.is_stream() || packet.is_syn() {
        stream.next.set(packet.sequence.get());
        stream.believed.set(0);
        stream.reader.begin(if packet.is_stream() { 0 } else { packet.length.get() });
        return Resumed::Ready;
    }
    let Some(kept) = STREAMS.find(&Exchange(header!(probe.context(), cookie).get(), OUT.into()))
    else {
        return Resumed::Lost;
    };
    kernel::fill(stream, kernel::address_of(kept));
    let ahead = packet.sequence.get().wrapping_sub(stream.next.get()) as i32 > 0;
    if ahead && packet.length.get() != 0 { Resumed::Early } else { Resumed::Ready }
}

#[inline(always)]
fn take_name(probe: &Probe, kind: u8) {
    let (context, reader) = (probe.context(), &probe.scratch.stream.reader);
    let length = reader.name_length.get();
    kernel::copy::<256, _, _>(
        &context.data,
        0,
        length,
        Pointer::Kernel(kernel::address_of(&reader.name)),
    );
    header!(context, kind).set(kind);
    header!(context, text).set(length as u16);
}

#[inline(always)]
fn exchange(probe: &Probe) -> Exchange {
    Exchange(header!(probe.context(), cookie).get(), probe.scratch.stream.reader.id.get().into())
}

#[inline(never)]
fn query(probe: &Probe) {
    let (context, matcher, stream) = (probe.context(), &probe.matcher, &probe.scratch.stream);
    sandbox::count(matcher.slot, Counter::Lookups, 1);
    take_name(probe, kind::LOOKUP);
    let mut rules = matcher.lookup_rules();
    if rules & matcher.policy.name_allow_lists != 0
        && context.is_reverse_name()
        && knows_reversed(probe)
    {
        rules &= !matcher.policy.name_allow_lists;
    }
    let acting = matcher.acting(rules, true);
    if acting != 0 {
        probe.conclude::<false>(acting, Timing::Before);
    }
    probe.report(false);
    // Until the engine has named the resolvers, the daemon decides afterwards which answers to believe.
    let trusted = matcher.slot.config.is_resolver(stream.draft.resolver.get())
        || u32::from(header!(context, policy).get()) == PROVISIONAL;
    if trusted && header!(context, flags).get() & flag::REFUSED == 0 {
        record_query(probe);
    }
}

/// Whether the address in the context's reverse name came from the sandbox's resolver or engine, and so carries no data.
#[inline(never)]
fn knows_reversed(probe: &Probe) -> bool {
    let key = NamedAddress {
        cgroup: header!(probe.context(), cgroup).get(),
        address: probe.context().reversed(),
    };
    NAMED.find(&key).is_some()
        || PEERS.find(&key.address).is_some_and(|owner| owner.get() == key.cgroup)
        || probe.matcher.slot.config.is_resolver(key.address)
}

#[inline(never)]
fn record_query(probe: &Probe) {
    let (stream, key) = (&probe.scratch.stream, exchange(probe));
    stream.draft.name_hash.set(stream.reader.name_hash.get());
    stream.draft.time.set(header!(probe.context(), time).get());
    stream.draft.due.set(QUERIES.find(&key).map_or(0, |earlier| earlier.due.get()).wrapping_add(1));
    shares::set_entry::<{ Table::Queries as usize }, _, _>(probe, &QUERIES, &key, &stream.draft);
}

#[inline(never)]
fn check_answer(probe: &Probe) {
    let (stream, key) = (&probe.scratch.stream, exchange(probe));
    stream.believed.set(0);
    let Some(query) = QUERIES.find(&key) else { return };
    // musl sends one query to all its resolvers at once, and only the last of them is on record.
    let sender = stream.draft.resolver.get();
    if stream.reader.is_answer.get() != 0
        && query.name_hash.get() == stream.reader.name_hash.get()
        && (query.resolver.get() == sender || probe.matcher.slot.config.is_resolver(sender))
        && query.time.get() > probe.matcher.slot.forged.get()
    {
        stream.believed.set(1);
        if query.due.add(u64::MAX) <= 1 {
            let _ = QUERIES.remove(&key);
        }
    }
}

#[inline(always)]
fn note_address(probe: &Probe) {
    report_address(probe);
    // Report first: a reload that has not yet set `next_policy` is then sure to read the event in time.
    if name_is_listed::<false>(probe) {
        name_address::<false>(probe);
    }
    if name_is_listed::<true>(probe) {
        name_address::<true>(probe);
    }
}

#[inline(never)]
fn report_address(probe: &Probe) {
    header!(probe.context(), address).set(probe.scratch.stream.reader.address());
    take_name(probe, kind::ANSWER);
    probe.report(false);
}

/// Matches the context's name against the current policy's domains or, with `NEXT`, the pending policy's. An allow-list
/// of names needs every address recorded, for reverse lookups.
#[inline(never)]
fn name_is_listed<const NEXT: bool>(probe: &Probe) -> bool {
    let (context, mut matcher) = (probe.context(), probe.matcher);
    if NEXT {
        let Some(policy) = POLICIES.find(&matcher.slot.config.next_policy.get()) else {
            return false;
        };
        match ARENAS.find(&policy.generation) {
            Some(arena) if policy.generation != matcher.policy.generation => {
                (matcher.policy, matcher.arena) = (policy, arena);
            }
            _ => return false,
        }
    }
    context.matches.set(matcher.run_on_stems(&matcher.policy.hosts));
    context.matches.get() | matcher.policy.name_allow_lists != 0
}

#[inline(never)]
fn name_address<const NEXT: bool>(probe: &Probe) {
    let context = probe.context();
    let key = NamedAddress {
        cgroup: header!(context, cgroup).get(),
        address: header!(context, address).get(),
    };
    shares::add_entry::<{ Table::Named as usize }, _, _>(probe, &NAMED, &key, &Default::default());
    if let Some(names) = NAMED.find(&key) {
        names[wrap::<2>((probe.matcher.policy.generation ^ u32::from(NEXT)) as usize)]
            .update(|names| names | context.matches.get());
    }
}

enum Resumed {
    Ready,
    /// What came before this packet was not seen, or has been forgotten.
    Lost,
    /// The packet overtook an earlier one. It is dropped, and will be retransmitted.
    Early,
}

#[inline(never)]
fn feed(reader: &Reader, byte: u8) -> Found {
    reader.feed(byte)
}
