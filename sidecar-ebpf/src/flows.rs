//! Evaluates destinations and listeners, and opens flows.

use sidecar_common::Shared;
use sidecar_common::bounded::wrap;
use sidecar_common::event::{flag, kind};
use sidecar_common::header;
use sidecar_common::net::{Address, DNS_PORT, Flow, NamedAddress, TCP, UDP};
use sidecar_common::share::Table;
use sidecar_common::slot::Counter;

use crate::maps::{FLOWS, Find, NAMED, PEERS};
use crate::probe::{Probe, Timing};
use crate::{kernel, sandbox};

/// A flow's key and value, built here to spare the stack.
#[repr(C)]
pub struct Draft {
    key: Shared<sidecar_common::net::FlowKey>,
    value: Flow,
}

macro_rules! key {
    ($draft:expr, $field:ident) => {
        $draft.key.field::<{ core::mem::offset_of!(sidecar_common::net::FlowKey, $field) }, _>(
            |key| key.$field,
        )
    };
}

impl Draft {
    #[inline(always)]
    pub fn set_key(&self, cookie: u64, address: Address, port: u16) {
        key!(self, cookie).set(cookie);
        key!(self, address).set(address);
        key!(self, port).set(port.into());
    }

    #[inline(always)]
    fn key(&self) -> &sidecar_common::net::FlowKey {
        // SAFETY: the scratch buffer is this probe's alone, and the key is not written while a helper reads it.
        unsafe { &*self.key.as_ptr() }
    }

    #[inline(always)]
    pub fn find(&self) -> Option<&'static Flow> {
        FLOWS.find(self.key())
    }

    #[inline(always)]
    pub fn remove(&self) -> bool {
        FLOWS.remove(self.key()).is_ok()
    }
}

/// The port that a sandbox asked for, whatever NAT has made of it.
#[inline(always)]
pub fn asked_port(address: Address, port: u16) -> u16 {
    if address == Address::EMBEDDED_RESOLVER { DNS_PORT } else { port }
}

impl Probe {
    /// Makes the act one of `kind` on this address and port.
    #[inline(always)]
    pub fn aim(&self, kind: u8, address: Address, port: u16, protocol: u8) {
        let context = self.context();
        header!(context, kind).set(kind);
        header!(context, address).set(address);
        header!(context, number).set(port);
        header!(context, detail).set(protocol);
    }

    /// The `connect` rules that act on the context's destination. With `count`, this counts as a hit.
    #[inline(never)]
    pub fn connect_rules(&self, count: bool) -> u64 {
        let (context, matcher) = (self.context(), &self.matcher);
        let (cgroup, address) = (header!(context, cgroup).get(), header!(context, address).get());
        // DNS on a raw socket cannot be read, so only TCP and UDP sockets are let off.
        let readable = header!(context, detail).get() == UDP
            || header!(context, flags).get() & flag::STREAM != 0;
        if header!(context, number).get() == DNS_PORT
            && readable
            && matcher.slot.config.is_resolver(address)
        {
            return 0;
        }
        let names = NAMED.find(&NamedAddress { cgroup, address }).map_or(0, |names| {
            names[2].set(1);
            names[wrap::<2>(matcher.policy.generation as usize)].get()
        });
        let peer = PEERS.find(&address).is_some_and(|owner| owner.get() != cgroup);
        matcher.acting(matcher.endpoint_rules(matcher.policy.connect, names, peer), count)
    }

    /// Evaluates the context's destination, and opens a flow to it under the draft's key unless it is refused.
    #[inline(always)]
    pub fn connect(&self) -> bool {
        let acting = self.connect_rules(true);
        if acting != 0 && self.conclude::<false>(acting, Timing::Before) {
            return false;
        }
        sandbox::count(self.matcher.slot, Counter::Connects, 1);
        self.open_flow();
        true
    }

    /// Stands for the present config. A policy's number alone comes back with every second reload.
    #[inline(always)]
    pub fn revision(&self) -> u32 {
        (self.matcher.slot.config.revision.get() << 16)
            | u32::from(header!(self.context(), policy).get())
    }

    /// Gives the context's datagram socket the role `to`, if it has the role `from`, and says whether it had.
    #[inline(always)]
    pub fn change_role(&self, from: u32, to: u32) -> bool {
        let draft = &self.scratch.flow;
        draft.set_key(header!(self.context(), cookie).get(), Address::NONE, 0);
        draft.find().is_some_and(|socket| socket.speaking.exchange(from, to))
    }

    /// Keeps a flow with the context's far end under the draft's key.
    #[inline(never)]
    pub fn keep_flow(&self) {
        let (context, draft) = (self.context(), &self.scratch.flow);
        kernel::clear(&draft.value);
        draft.value.cgroup.set(header!(context, cgroup).get());
        draft.value.last.set(header!(context, time).get());
        draft.value.address.set(header!(context, address).get());
        draft.value.port.set(header!(context, number).get());
        draft.value.evaluated.set(self.revision());
        draft
            .value
            .passive
            .set((header!(context, flags).get() & (flag::INBOUND | flag::FOUND_OPEN) != 0).into());
        self.set_entry::<{ Table::Flows as usize }, _, _>(&FLOWS, draft.key(), &draft.value);
    }

    /// The same, telling the daemon.
    #[inline(always)]
    pub fn open_flow(&self) {
        self.keep_flow();
        self.report(self.matcher.slot.has_hit.get() != 0);
    }

    /// The `listen` rules that act on the context's address and port. With `count`, this counts as a hit.
    #[inline(always)]
    pub fn listen_rules(&self, count: bool) -> u64 {
        self.matcher
            .acting(self.matcher.endpoint_rules(self.matcher.policy.listen, 0, false), count)
    }

    /// Evaluates and reports the current process's listener at the context's address and port. False if it is refused.
    ///
    /// Unless it is `listening` already, it is a bound socket, which may yet connect: then only denials apply.
    #[inline(always)]
    pub fn listen<const SIGNALS: bool>(&self, listening: bool) -> bool {
        let acting = self.listen_rules(listening);
        if !listening && !self.denies(acting) {
            return true;
        }
        self.name_process();
        self.add_arguments();
        let refused = acting != 0 && self.conclude::<SIGNALS>(acting, Timing::Before);
        if !refused {
            self.report(false);
        }
        !refused
    }

    /// Evaluates a TCP connect by the current process.
    #[inline(always)]
    pub fn connect_stream(&self, cookie: u64, address: Address, port: u16) -> bool {
        let address = address.as_destination();
        self.aim(kind::FLOW, address, asked_port(address, port), TCP);
        self.flag(flag::STREAM);
        header!(self.context(), cookie).set(cookie);
        self.scratch.flow.set_key(cookie, Address::NONE, 0);
        self.name_process();
        self.add_arguments();
        let allowed = self.connect();
        if allowed {
            self.matcher.note_connect();
            self.follow_to_destination();
        }
        allowed
    }
}
