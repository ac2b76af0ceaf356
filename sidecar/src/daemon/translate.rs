//! Turns the probes' events into observations.

use sidecar_common::event::{Ring, kind};
use sidecar_common::policy::PROVISIONAL;
use sidecar_common::slot::Counter;
use sidecar_common::taint::mark;
use sidecar_core::config::Rule;
use sidecar_core::model::syscall::Syscall;
use sidecar_core::model::{
    CgroupId, Enforcement, Event, FilePath, Level, Moment, Observation, Protocol, Signal, Subject,
};

use super::Daemon;
use super::sandbox_config::Naming;
use crate::kernel::RawEvent;

/// The most batches processed before a request is answered, so that a flood cannot delay it.
const MAX_BATCHES: usize = 16;

impl Daemon {
    /// Processes one batch of events.
    pub(super) fn take_events(&mut self) {
        let (events, emptied) = self.probes.rings.drain();
        self.backlog = !emptied;
        for raw in events {
            let (cgroup, urgent) = (raw.cgroup(), raw.ring == Ring::Hits);
            match (raw.header.kind, self.watched.get_mut(&cgroup)) {
                (kind::CANARY, _) => self.health.handle_canary(&raw),
                (kind::MADE, _) => self.made(&raw),
                (kind::REMOVED, Some(watched)) => watched.removed = Some(raw.time()),
                (kind::REMOVED, None) => {
                    self.provisional
                        .entry(cgroup)
                        .and_modify(|provisional| provisional.removed = Some(raw.time()));
                }
                (_, Some(watched)) => {
                    watched.slot.taken[raw.ring as usize].add(raw.size());
                    self.translate(raw);
                }
                (_, None) => self.hold(raw),
            }
            if urgent {
                self.apply_effects();
            }
        }
    }

    /// Processes the queued events, up to `MAX_BATCHES` batches.
    pub(super) fn catch_up(&mut self) {
        for _ in 0..MAX_BATCHES {
            self.take_events();
            if !self.backlog {
                break;
            }
        }
        self.apply_effects();
        self.report_open_flows();
    }

    pub(super) fn translate(&mut self, raw: RawEvent) {
        let (cgroup, time) = (raw.cgroup(), raw.time());
        let Some(watched) = self
            .watched
            .get_mut(&cgroup)
            .filter(|watched| !watched.is_shelved && watched.description.runtime.is_none())
        else {
            return;
        };
        let (traffic, cookie) = (&mut watched.traffic, raw.header.cookie);
        let (is_hit, evaluated) =
            (raw.ring == Ring::Hits, u32::from(raw.header.policy) != PROVISIONAL);
        let process = raw.process().or_else(|| traffic.owner(&raw));
        let subject = match raw.header.kind {
            kind::FILE => raw.file(),
            kind::SYSCALL => Some(Subject::Syscall(Syscall(raw.header.number))),
            kind::LISTEN => Some(traffic.listen(raw.endpoint(), process.as_ref())),
            kind::FLOW if is_hit => Some(traffic.destination(&raw, &self.peers)),
            kind::FLOW => traffic.begin(&raw, process.clone(), &self.peers),
            kind::LOOKUP => Some(traffic.ask(&raw, process.as_ref())),
            kind::SOCKET => return traffic.open_socket(cookie, process),
            kind::BOUND => return traffic.bind(&raw, process),
            kind::EXFILTRATION => {
                let event =
                    Box::new(Event { process, subject: traffic.destination(&raw, &self.peers) });
                let file = FilePath { path: raw.text(), resolved: true, shortened: false };
                let critical = u64::from(raw.header.slot) & mark::CRITICAL != 0;
                return self.observe(
                    time,
                    cgroup,
                    Observation::Exfiltrated { event, file, critical },
                );
            }
            kind::CLOSED => return traffic.close_socket(cookie, time),
            kind::ANSWER => {
                let resolvers = (!evaluated).then_some(&watched.metadata.resolvers[..]);
                let believed = traffic.answer(&raw, resolvers);
                // The probes have recorded the answer too, unless they had no policy, or an older one.
                if believed && u32::from(raw.header.policy) != watched.slot.config.policy.get() {
                    self.name_address(cgroup, raw.endpoint().address, Naming::Further);
                }
                return self.note_names(cgroup);
            }
            kind::TASK_CEILING => {
                return self.observe(
                    time,
                    cgroup,
                    Observation::Passed { signal: Signal::Tasks, value: cookie, process },
                );
            }
            kind::BYTE_CEILING => {
                // The alert names a host, and the limit can be spent within one sample.
                if let Some(carried) = traffic.catch_up(&self.probes.tables) {
                    self.observe(time, cgroup, carried);
                }
                return self.observe(
                    time,
                    cgroup,
                    Observation::Passed { signal: Signal::BytesOut, value: cookie, process: None },
                );
            }
            _ => None,
        };
        let crowded = traffic.is_crowded();
        if let Some(subject) = subject {
            let event = Event { process, subject };
            self.look_for_repository(cgroup, time, &event);
            if is_hit {
                self.hit(&raw, event)
            } else {
                self.observe(time, cgroup, Observation::Did { event, evaluated })
            }
        }
        if crowded {
            self.report_traffic(cgroup, crate::kernel::now(), false);
        }
    }

    fn hit(&mut self, raw: &RawEvent, event: Event) {
        let (cgroup, time, enforcement) = (raw.cgroup(), raw.time(), raw.enforcement());
        let Some(watched) = self.watched.get(&cgroup) else { return };
        let profile = watched.profile_of(raw.header.policy.into()).clone();
        let acting = profile
            .rules
            .iter()
            .enumerate()
            .filter(|(number, _)| raw.header.rules >> number & 1 == 1);
        let acting: Vec<&Rule> = acting.map(|(_, rule)| rule).collect();
        // The kernel can only drop a stream's packets, which would leave the client waiting.
        if let (Subject::Name(resolver), Enforcement::Refused, Some(process), Some(inside)) =
            (&event.subject, enforcement, &event.process, &watched.cgroup)
            && resolver.protocol == Protocol::Tcp
        {
            inside.shut_socket(process.pid, raw.header.cookie);
        }
        // Lower-level hits that came before a trip are logged before it, with their full count.
        if acting.iter().any(|rule| rule.level == Level::Critical) {
            self.take_unsent_hits(cgroup, Level::Warning, time);
        }
        let rules: Vec<String> = acting.iter().map(|rule| rule.name.clone()).collect();
        let retired = self
            .watched
            .get(&cgroup)
            .into_iter()
            .flat_map(|watched| rules.iter().filter_map(|rule| watched.retired_hits(rule, 1)));
        retired.collect::<Vec<_>>().into_iter().for_each(|gap| self.observe(time, cgroup, gap));
        self.observe(time, cgroup, Observation::Hit { event, rules, enforcement });
    }

    /// Processes the hits on a sandbox's rules up to `level` that the probes counted but did not send.
    pub(super) fn take_unsent_hits(&mut self, cgroup: CgroupId, level: Level, now: Moment) {
        let unsent = self.watched.get_mut(&cgroup).map(|watched| watched.unsent_hits(level));
        unsent.into_iter().flatten().for_each(|observation| self.observe(now, cgroup, observation));
    }

    /// Logs a sandbox's flows and lookups that are over, or `all` of them.
    pub(super) fn report_traffic(&mut self, cgroup: CgroupId, now: Moment, all: bool) {
        let Some(watched) = self.watched.get_mut(&cgroup) else { return };
        let bytes = watched
            .slot
            .total(Counter::BytesOut)
            .wrapping_add(watched.slot.total(Counter::BytesIn));
        for (time, observation) in watched.traffic.sweep(&mut self.probes.tables, now, all, bytes) {
            self.observe(time, cgroup, observation);
        }
    }

    /// Logs the open flows of the sandboxes whose breakers have just tripped.
    pub(super) fn report_open_flows(&mut self) {
        for cgroup in self.pipeline.take_tripped() {
            let Some(watched) = self.watched.get_mut(&cgroup) else { continue };
            let carried = watched.traffic.catch_up(&self.probes.tables);
            let carried = carried.map(|carried| (crate::kernel::now(), carried));
            for (time, observation) in watched.traffic.open_flows().into_iter().chain(carried) {
                self.observe(time, cgroup, observation);
            }
            self.apply_effects();
        }
    }
}
