//! One event on its way through a probe: its working memory, the enforcement of its rules, and its reporting.

use aya_ebpf::bindings::{
    BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE,
};
use aya_ebpf::helpers::generated as helpers;
use aya_ebpf::maps::RingBuf;
use sidecar_common::bounded::{at, repeat, wrap};
use sidecar_common::event::{Header, MAX_ARGUMENT_BYTES, Ring, flag};
use sidecar_common::header;
use sidecar_common::kinds::NAME_START;
use sidecar_common::matcher::{MatchContext, Matcher};
use sidecar_common::net::Address;
use sidecar_common::slot::{Counter, Slot, mode};

use crate::kernel::{self, Pointer, SIGKILL, follow, place};
use crate::maps::{ARENAS, EVENTS, Find, HITS, POLICIES};
use crate::path::PATH_MAX;
use crate::scratch::{Scratch, with_blank};
use crate::task::holds::hold;
use crate::task::{doom, sandbox};

/// The events sent for one rule of one sandbox in a second. Further hits are only counted.
const HITS_A_SECOND: u16 = 64;

pub struct Probe {
    pub matcher: Matcher<'static>,
    pub scratch: &'static Scratch,
}

/// Whether the hook runs before the operation, so that a denial can still prevent it.
#[derive(Clone, Copy, PartialEq)]
pub enum Timing {
    Before,
    After,
}

/// Runs `body` on an event of `kind` from the sandbox in `slot`.
#[inline(always)]
pub fn with_probe<R>(slot: &'static Slot, kind: u8, body: impl FnOnce(&Probe) -> R) -> Option<R> {
    with_untimed_probe(slot, kind, |probe| {
        probe.stamp();
        body(probe)
    })
}

/// [`with_probe`] without a timestamp, for events seldom sent. Call [`Probe::stamp`] before counting or sending one.
#[inline(always)]
pub fn with_untimed_probe<R>(
    slot: &'static Slot,
    kind: u8,
    body: impl FnOnce(&Probe) -> R,
) -> Option<R> {
    let number = slot.config.policy.get();
    let policy = POLICIES.find(&number)?;
    let arena = ARENAS.find(&policy.generation)?;
    with_blank(|scratch| {
        let context = &scratch.context;
        header!(context, kind).set(kind);
        header!(context, cgroup).set(slot.cgroup.get());
        header!(context, policy).set(number as u16);
        body(&Probe { matcher: Matcher { policy, arena, slot, context }, scratch })
    })
}

#[inline(always)]
fn event_size(context: &MatchContext) -> u64 {
    let data = [
        header!(context, text),
        header!(context, program),
        header!(context, arguments),
        header!(context, cwd),
    ];
    (size_of::<Header>() + wrap::<32768>(data.iter().map(|length| usize::from(length.get())).sum()))
        as u64
}

/// Puts the context's event in `ring`, and says whether there was room.
#[inline(always)]
pub fn output(ring: &RingBuf, context: &MatchContext, wake: bool) -> bool {
    let flags = if wake { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    let (ring, event) = (core::ptr::from_ref(ring) as _, context.header.as_ptr().cast());
    // SAFETY: a `RingBuf` is its map's definition, and the size stays within the header and the data after it.
    unsafe { helpers::bpf_ringbuf_output(ring, event, event_size(context), flags.into()) == 0 }
}

impl Probe {
    #[inline(always)]
    pub fn context(&self) -> &MatchContext {
        &self.scratch.context
    }

    /// Sets the timestamp once, so that the events of one operation share it and can be correlated.
    #[inline(always)]
    pub fn stamp(&self) {
        if header!(self.context(), time).get() == 0 {
            header!(self.context(), time).set(kernel::now());
        }
    }

    #[inline(always)]
    pub fn flag(&self, flag: u16) {
        header!(self.context(), flags).update(|flags| flags | flag);
    }

    #[inline(always)]
    pub fn argument(&self, number: u8) -> u64 {
        at(&self.scratch.arguments, number.into()).get()
    }

    /// What the current syscall returns.
    #[inline(always)]
    pub fn result(&self) -> u64 {
        self.argument(5)
    }

    /// Whether the last operation was refused, or its process killed.
    #[inline(always)]
    pub fn stopped(&self) -> bool {
        header!(self.context(), flags).get() & (flag::REFUSED | flag::KILLED) != 0
    }

    /// Sets the event's kind, address, port and protocol.
    #[inline(always)]
    pub fn set_endpoint(&self, kind: u8, address: Address, port: u16, protocol: u8) {
        let context = self.context();
        header!(context, kind).set(kind);
        header!(context, address).set(address);
        header!(context, number).set(port);
        header!(context, detail).set(protocol);
    }

    /// Adds the current process and its program to the event, after its text.
    #[inline(never)]
    pub fn name_process(&self) {
        let (context, task) = (self.context(), kernel::current_task());
        header!(context, pid).set(follow!(task, task_tgid as u32));
        header!(context, ppid).set(follow!(task, task_parent, task_tgid as u32));
        self.scratch.walk.start_at(place!(follow!(task, task_mm, mm_program as u64), file_path));
        header!(context, program)
            .set(self.scratch.walk.deliver(context, header!(context, text).get().into()));
        header!(context, arguments).set(0);
    }

    /// Tells the matcher the current task's short name, or for `busybox APPLET` that applet.
    #[inline(never)]
    pub fn add_name(&self) {
        let (context, name) = (self.context(), place!(kernel::current_task(), task_name));
        let mut length =
            kernel::copy_short_string(&context.data, NAME_START, Pointer::Kernel(name));
        if kernel::read::<u64>(name) == u64::from_le_bytes(*b"busybox\0") {
            let first = follow!(kernel::current_task(), task_mm, mm_arguments as u64);
            let second =
                first.wrapping_add(self.scratch.walk.fetch(first, PATH_MAX).into()).wrapping_add(1);
            length = kernel::copy_short_string(&context.data, NAME_START, Pointer::User(second));
        }
        context.name_length.set(length.max(0) as u32);
    }

    /// Adds the current process's arguments to the event, after its program.
    #[inline(never)]
    pub fn add_arguments(&self) {
        let (context, memory) = (self.context(), follow!(kernel::current_task(), task_mm as u64));
        let start = follow!(memory, mm_arguments as u64);
        let whole = follow!(memory, mm_arguments_end as u64).wrapping_sub(start);
        let length = whole.min(MAX_ARGUMENT_BYTES as u64 - 1) as u32;
        let position =
            u32::from(header!(context, text).get()) + u32::from(header!(context, program).get());
        let copied = kernel::copy::<MAX_ARGUMENT_BYTES, _, _>(
            &context.data,
            position,
            length,
            Pointer::User(start),
        );
        header!(context, arguments).set(if copied { length as u16 } else { 0 });
        if !copied || whole > length.into() {
            self.flag(flag::ARGUMENTS_SHORTENED);
        }
    }

    /// Sends the event, if the sandbox's share of the ring allows it or it is `urgent`.
    ///
    /// A sandbox may hold half as much of a ring as is still free, so any number of floods leave room for the rest.
    #[inline(always)]
    fn send(&self, map: &RingBuf, ring: Ring, wake: bool, urgent: bool) -> bool {
        let (slot, size) = (self.matcher.slot, event_size(self.context()));
        let (used, capacity) =
            (map.query(BPF_RB_AVAIL_DATA.into()), map.query(BPF_RB_RING_SIZE.into()));
        let held =
            slot.sent[ring as usize].get().wrapping_sub(slot.taken[ring as usize].get()) as i64;
        let fits =
            urgent || held.wrapping_add(size as i64) <= (capacity.wrapping_sub(used) / 2) as i64;
        let sent = fits && output(map, self.context(), wake || used > capacity / 16);
        if sent {
            slot.sent[ring as usize].add(size);
        }
        sent
    }

    /// Sends the event as one that hit no rule, and says whether there was room.
    #[inline(never)]
    pub fn offer(&self, wake: bool) -> bool {
        header!(self.context(), rules).set(0);
        self.send(&EVENTS, Ring::Events, wake, false)
    }

    /// Like [`Self::offer`], but counts the event as dropped if there was no room.
    #[inline(always)]
    pub fn report(&self, wake: bool) {
        if !self.offer(wake) {
            sandbox::count(self.matcher.slot, Counter::EventsDropped, 1);
        }
    }

    #[inline(never)]
    pub fn send_hit(&self, urgent: bool) -> bool {
        self.send(&HITS, Ring::Hits, true, urgent)
    }

    /// Whether any of `rules` denies, and denials are enforced.
    #[inline(always)]
    pub fn denies(&self, rules: u64) -> bool {
        rules & self.matcher.policy.deny != 0 && self.matcher.slot.config.has(mode::DENY)
    }

    /// Denies, holds and reports as the `acting` rules ask, and says whether the operation must be refused.
    ///
    /// `SIGNALS` is whether this kind of program can signal the current process.
    #[inline(never)]
    pub fn conclude<const SIGNALS: bool>(&self, acting: u64, timing: Timing) -> bool {
        let Matcher { policy, slot, context, .. } = self.matcher;
        let is_doomed = &self.scratch.is_doomed;
        is_doomed.set(0);
        if self.denies(acting) {
            if timing == Timing::Before {
                self.flag(flag::REFUSED);
            } else if SIGNALS && !self.stopped() {
                is_doomed.set(doom::begin(slot).into());
                if is_doomed.get() != 0 || kernel::send_signal(SIGKILL) {
                    self.flag(flag::KILLED);
                }
            }
        }
        slot.has_hit.set(1);
        let mut trips = false;
        if acting & policy.critical & !slot.config.muted.get() != 0 && slot.config.has(mode::HOLD) {
            trips = slot.cut.exchange(0, 1);
            if SIGNALS && header!(context, flags).get() & flag::KILLED == 0 {
                hold(slot);
            }
        }

        header!(context, rules).set(acting);
        if !trips {
            repeat(policy.rule_count, move |number| {
                let (rule, state) = (1u64.wrapping_shl(number), at(&slot.rules, number));
                if header!(context, rules).get() & rule != 0
                    && !state.allowance.take(header!(context, time).get(), HITS_A_SECOND)
                {
                    at(&state.unsent, policy.generation).add(1);
                    header!(context, rules).update(|rules| rules & !rule);
                }
                true
            });
        }
        if header!(context, rules).get() != 0 && !self.send_hit(trips) {
            repeat(policy.rule_count, move |number| {
                at(&at(&slot.rules, number).unsent, policy.generation)
                    .add(header!(context, rules).get().wrapping_shr(number) as u32 & 1);
                true
            });
            header!(context, rules).set(0);
        }
        if SIGNALS && is_doomed.get() != 0 {
            doom::stop_or_kill(slot, header!(context, rules).get() & policy.deny != 0);
        }
        header!(context, flags).get() & flag::REFUSED != 0
    }

    /// Reports an exceeded ceiling to the daemon once, and cuts the sandbox off if it is in `HOLD` mode.
    #[inline(always)]
    pub fn pass_ceiling(&self, kind: u8, value: u64) {
        let Matcher { slot, context, .. } = self.matcher;
        if slot.over_ceiling.exchange(0, 1) {
            if slot.config.has(mode::HOLD) {
                slot.cut.set(1);
            }
            header!(context, kind).set(kind);
            header!(context, cookie).set(value);
            self.send_hit(true);
        }
    }
}
