//! Turns the probes' events into observations.

use sidecar_common::event::{Ring, kind};
use sidecar_common::policy::PROVISIONAL;
use sidecar_common::slot::Counter;
use sidecar_common::taint::mark;

use super::Daemon;
use super::orders::Naming;
use crate::config::{Rule, Scope};
use crate::kernel::Event;
use crate::model::syscall::Syscall;
use crate::model::{
    CgroupId, Deed, Enforcement, FilePath, Level, Moment, Observation, Protocol, Signal, Subject,
};

/// The most batches that are taken in before a request is answered, so that a flood cannot hold it up.
const MOST_BATCHES: usize = 16;

impl Daemon {
    /// Takes in one batch of events.
    pub(super) fn take_events(&mut self) {
        let (events, emptied) = self.probes.rings.drain();
        self.backlog = !emptied;
        for event in events {
            let (cgroup, urgent) = (event.cgroup(), event.ring == Ring::Hits);
            match (event.header.kind, self.watched.get_mut(&cgroup)) {
                (kind::CANARY, _) => self.health.hear_canary(&event),
                (kind::MADE, _) => self.made(&event),
                (kind::REMOVED, Some(watched)) => watched.removed = Some(event.time()),
                (kind::REMOVED, None) => {
                    self.provisional
                        .entry(cgroup)
                        .and_modify(|provisional| provisional.removed = Some(event.time()));
                }
                (_, Some(watched)) => {
                    watched.slot.taken[event.ring as usize].add(event.size());
                    self.translate(event);
                }
                (_, None) => self.hold(event),
            }
            if urgent {
                self.apply_effects();
            }
        }
    }

    /// Takes in the events so far.
    pub(super) fn catch_up(&mut self) {
        for _ in 0..MOST_BATCHES {
            self.take_events();
            if !self.backlog {
                break;
            }
        }
        self.apply_effects();
        self.report_open_flows();
    }

    pub(super) fn translate(&mut self, event: Event) {
        let (cgroup, time) = (event.cgroup(), event.time());
        let Some(watched) = self
            .watched
            .get_mut(&cgroup)
            .filter(|watched| !watched.is_shelved && watched.description.runtime.is_none())
        else {
            return;
        };
        let (traffic, cookie) = (&mut watched.traffic, event.header.cookie);
        let (is_hit, judged) =
            (event.ring == Ring::Hits, u32::from(event.header.policy) != PROVISIONAL);
        let process = event.process().or_else(|| traffic.owner(&event));
        let subject = match event.header.kind {
            kind::FILE => event.file(),
            kind::SYSCALL => Some(Subject::Syscall(Syscall(event.header.number))),
            kind::LISTEN => Some(traffic.listen(event.endpoint(), process.as_ref())),
            kind::FLOW if is_hit => Some(traffic.destination(&event, &self.peers)),
            kind::FLOW => traffic.begin(&event, process.clone(), &self.peers),
            kind::LOOKUP => Some(traffic.ask(&event, process.as_ref())),
            kind::SOCKET => return traffic.open_socket(cookie, process),
            kind::BOUND => return traffic.bind(&event, process),
            kind::EXFILTRATION => {
                let deed =
                    Box::new(Deed { process, subject: traffic.destination(&event, &self.peers) });
                let file = FilePath { path: event.text(), resolved: true, shortened: false };
                let critical = u64::from(event.header.slot) & mark::CRITICAL != 0;
                return self.observe(
                    time,
                    cgroup,
                    Observation::Exfiltrated { deed, file, critical },
                );
            }
            kind::CLOSED => return traffic.close_socket(cookie, time),
            kind::ANSWER => {
                let resolvers = (!judged).then_some(&watched.surroundings.resolvers[..]);
                let believed = traffic.answer(&event, resolvers);
                // The probes have noted it too, unless they had no policy, or an older one.
                if believed && u32::from(event.header.policy) != watched.slot.orders.policy.get() {
                    self.name_address(cgroup, event.endpoint().address, Naming::Further);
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
            let deed = Deed { process, subject };
            self.look_for_repository(cgroup, time, &deed);
            if is_hit {
                self.hit(&event, deed)
            } else {
                self.observe(time, cgroup, Observation::Did { deed, judged })
            }
        }
        if crowded {
            self.report_traffic(cgroup, crate::kernel::now(), false);
        }
    }

    fn hit(&mut self, event: &Event, deed: Deed) {
        let (cgroup, time, enforcement) = (event.cgroup(), event.time(), event.enforcement());
        let Some(watched) = self.watched.get_mut(&cgroup) else { return };
        let profile = watched.profile_of(event.header.policy.into()).clone();
        let acting = profile
            .rules
            .iter()
            .enumerate()
            .filter(|(number, _)| event.header.rules >> number & 1 == 1);
        let (excused, mut acting): (Vec<_>, Vec<_>) =
            acting.map(|(_, rule)| rule).partition(|rule| watched.excuses(rule, &deed));
        let is_critical = |rule: &&Rule| rule.level == Level::Critical;
        if !excused.is_empty() {
            acting.extend(
                profile.rules.iter().filter(|rule| rule.is_default && rule.scope == Scope::Work),
            );
            let is_closed =
                self.pipeline.breaker(cgroup).is_some_and(|breaker| breaker.trip().is_none());
            if excused.iter().any(is_critical) && !acting.iter().any(is_critical) && is_closed {
                watched.release();
            }
        }
        // The kernel can only drop a stream's packets, which would leave the asker waiting.
        if let (Subject::Name(resolver), Enforcement::Refused, Some(process), Some(inside)) =
            (&deed.subject, enforcement, &deed.process, &watched.cgroup)
            && resolver.protocol == Protocol::Tcp
        {
            inside.shut_socket(process.pid, event.header.cookie);
        }
        // The lesser hits that came before a trip are logged before it, with their whole count.
        if acting.iter().any(is_critical) {
            self.take_folded(cgroup, Level::Warning, time);
        }
        let rules: Vec<String> = acting.iter().map(|rule| rule.name.clone()).collect();
        let retired = self
            .watched
            .get(&cgroup)
            .into_iter()
            .flat_map(|watched| rules.iter().filter_map(|rule| watched.retired_hits(rule, 1)));
        retired.collect::<Vec<_>>().into_iter().for_each(|gap| self.observe(time, cgroup, gap));
        self.observe(time, cgroup, Observation::Hit { deed, rules, enforcement });
    }

    /// Takes in the hits on a sandbox's rules up to `level` that the probes have only counted.
    pub(super) fn take_folded(&mut self, cgroup: CgroupId, level: Level, now: Moment) {
        let folded = self.watched.get_mut(&cgroup).map(|watched| watched.folded_hits(level));
        folded.into_iter().flatten().for_each(|observation| self.observe(now, cgroup, observation));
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

    /// Logs what the open flows have carried, of the sandboxes that have just tripped.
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
