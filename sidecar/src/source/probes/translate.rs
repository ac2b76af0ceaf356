//! Turns one sandbox's raw events into observations.

use sidecar_common::event::{Ring, kind};
use sidecar_common::policy::PROVISIONAL;
use sidecar_common::slot::Counter;
use sidecar_common::taint::mark;
use sidecar_core::model::syscall::Syscall;
use sidecar_core::model::{Event, FilePath, Moment, Observation, Signal, Subject};

use super::processes::{self, Execs};
use super::repositories::Repositories;
use super::traffic::{Destination, Traffic};
use super::{hits, turned};
use crate::kernel::{self, Flows, RawEvent};
use crate::registry::{Lifecycle, Registry, Sandbox};
use crate::source::Update;

/// What must be remembered between one sandbox's events.
#[derive(Default)]
pub struct Translator {
    traffic: Traffic,
    repositories: Repositories,
    execs: Execs,
}

fn updates(seen: impl IntoIterator<Item = (Moment, Observation)>) -> Vec<Update> {
    seen.into_iter().map(|(time, observation)| Update::Seen(time, observation)).collect()
}

impl Translator {
    pub fn translate(
        &mut self,
        raw: &RawEvent,
        sandbox: &Sandbox,
        registry: &Registry,
        flows: &Flows,
    ) -> Vec<Update> {
        if sandbox.lifecycle() == Lifecycle::Unmatched || !sandbox.traits().shares_kernel {
            return Vec::new();
        }
        if let Some(updates) = processes::translate(raw) {
            return updates;
        }
        let (time, cookie, policy) = (raw.time(), raw.header.cookie, u32::from(raw.header.policy));
        let (is_hit, evaluated) = (raw.ring == Ring::Hits, policy != PROVISIONAL);
        let process = raw.process().or_else(|| self.traffic.owner(raw));
        let destination = || Destination::of(raw, sandbox, registry);
        let subject = match raw.header.kind {
            kind::FILE => raw.file(),
            kind::SYSCALL => Some(Subject::Syscall(Syscall(raw.header.number))),
            kind::LISTEN => Some(self.traffic.listen(raw.endpoint(), process.as_ref())),
            kind::FLOW if is_hit => Some(destination().into()),
            kind::FLOW => self.traffic.begin(raw, process.clone(), destination()),
            kind::LOOKUP => Some(self.traffic.ask(raw, process.as_ref(), &sandbox.names)),
            kind::SOCKET => {
                self.traffic.open_socket(cookie, process);
                return Vec::new();
            }
            kind::TURNED => {
                let flow = self.traffic.stream(cookie);
                return Vec::from_iter(
                    flow.map(|flow| turned::update(raw, flow, sandbox, registry)),
                );
            }
            kind::BOUND => {
                self.traffic.bind(raw, process);
                return Vec::new();
            }
            kind::CLOSED => {
                self.traffic.close_socket(cookie, time);
                return Vec::new();
            }
            kind::EXFILTRATION => {
                let event = Box::new(Event { process, subject: destination().into() });
                let file = FilePath { path: raw.text(), resolved: true, shortened: false };
                let critical = u64::from(raw.header.slot) & mark::CRITICAL != 0;
                return updates([(time, Observation::Exfiltrated { event, file, critical })]);
            }
            kind::ANSWER => {
                let resolvers = (!evaluated).then_some(&sandbox.metadata.resolvers[..]);
                if !self.traffic.answer(raw, resolvers) {
                    return Vec::new();
                }
                let (name, address) = (raw.text(), raw.endpoint().address);
                let is_in_kernel = policy == sandbox.slot.config.policy.get();
                return vec![Update::Resolved { name, address, is_in_kernel }];
            }
            kind::TASK_CEILING => {
                let passed = Observation::Passed { signal: Signal::Tasks, value: cookie, process };
                return updates([(time, passed)]);
            }
            kind::BYTE_CEILING => {
                // The alert names a host, and the limit can be spent within one sample.
                let carried = self.traffic.catch_up(flows);
                let passed =
                    Observation::Passed { signal: Signal::BytesOut, value: cookie, process: None };
                return updates(carried.into_iter().chain([passed]).map(|it| (time, it)));
            }
            _ => None,
        };
        let mut all = Vec::new();
        if let Some(subject) = subject {
            let event = Event { process, subject };
            if let Some(metadata) = self.repositories.look_for(sandbox, time, &event) {
                all.push(Update::Seen(time, Observation::Placed(metadata)));
            }
            if is_hit {
                all.extend(hits::sent(raw, event, sandbox));
            } else {
                all.extend(self.execs.describe(raw, &event, sandbox));
                all.push(Update::Seen(time, Observation::Did { event, evaluated }));
            }
        }
        if self.traffic.is_crowded() {
            all.extend(self.sweep(sandbox, flows, false));
        }
        all
    }

    /// The flows and lookups that are over, or `all` of them.
    pub fn sweep(&mut self, sandbox: &Sandbox, flows: &Flows, all: bool) -> Vec<Update> {
        let slot = &sandbox.slot;
        let bytes = slot.total(Counter::BytesOut).wrapping_add(slot.total(Counter::BytesIn));
        updates(self.traffic.sweep(flows, kernel::now(), all, bytes))
    }

    /// The open flows, and then each host's traffic.
    pub fn open_flows(&mut self, flows: &Flows) -> Vec<Update> {
        let carried = self.traffic.catch_up(flows).map(|carried| (kernel::now(), carried));
        updates(self.traffic.open_flows().into_iter().chain(carried))
    }

    /// How many flows found no room since the last call.
    pub fn take_dropped_flows(&mut self) -> u64 {
        self.traffic.take_dropped()
    }
}
