//! The daemon's state for one watched sandbox: its slot, its cgroup, and its counters at the last sample.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use sidecar_common::policy::{PROVISIONAL, generation_of};
use sidecar_common::slot::{Counter, MAX_HELD, Slot, mode};
use sidecar_common::syscall::COUNT;
use sidecar_core::config::{Profile, Rule};
use sidecar_core::model::syscall::Syscall;
use sidecar_core::model::{
    Action, Description, Event, GapRecord, Level, Metadata, Moment, Observation, RunState, Sample,
    Signal, Subject,
};

use super::guest_kernel::GuestKernel;
use super::repositories::Repositories;
use super::traffic::Traffic;
use crate::engine::NameFiles;
use crate::kernel::{SandboxSlot, Tier};
use crate::sandbox::{Cgroup, Host, Sampler};

/// Each counter's signal, and whether it needs the network's probes.
const SIGNALS: [(Counter, Signal, bool); 11] = [
    (Counter::Failed, Signal::FailedCalls, false),
    (Counter::Opens, Signal::Opens, false),
    (Counter::Writes, Signal::Writes, false),
    (Counter::Deletes, Signal::Deletes, false),
    (Counter::Execs, Signal::Execs, false),
    (Counter::Forks, Signal::Forks, false),
    (Counter::Connects, Signal::Connects, true),
    (Counter::Requests, Signal::Requests, true),
    (Counter::Lookups, Signal::Lookups, true),
    (Counter::BytesIn, Signal::BytesIn, true),
    (Counter::BytesOut, Signal::BytesOut, true),
];
/// A burst of opens is logged as a gap once this many were not sent. An ordinary file search stays below this.
const FLOOD: u64 = 10_000;
/// A flood that goes on is logged this often.
const FLOOD_SAMPLES: u32 = 60;

pub struct Watched {
    pub slot: SandboxSlot,
    /// `None` if it was gone before it could be opened.
    pub cgroup: Option<Cgroup>,
    pub path: PathBuf,
    pub description: Description,
    pub profile: Arc<Profile>,
    /// The profile before the last change, and its policy's number, for hits that were on their way.
    earlier: Option<(u32, Arc<Profile>)>,
    /// Set if no profile matches the sandbox any more, so that it stops being watched once it is resumed.
    pub is_shelved: bool,
    /// Rules that the probes still have from an earlier daemon, but that are no longer in the config.
    retired: Vec<String>,
    /// The metadata that the previous daemon saved, if the sandbox was taken over from one.
    pub noted: Option<Metadata>,
    /// Set if the previous daemon saved how much of each limit was used.
    pub has_standing: bool,
    /// The bytes that the sandbox had sent when this daemon took it over.
    pub sent_before: u64,
    pub names: NameFiles,
    pub metadata: Metadata,
    pub repositories: Repositories,
    pub traffic: Traffic,
    pub sampler: Option<Sampler>,
    pub has_network: bool,
    pub guest: GuestKernel,
    /// Whether the probes enrolled it as its cgroup was made.
    pub saw_start: bool,
    /// Whether an earlier daemon's probes may have held processes in it.
    pub may_hold_unknown: bool,
    /// Whether its first program is held until the engine has reported the container's details.
    pub awaits_details: bool,
    /// The last action that was begun on it.
    pub acting: Option<Action>,
    pub state: RunState,
    pub removed: Option<Moment>,
    pub sampled: Moment,
    calls: Box<[u32; COUNT]>,
    counters: [u64; 16],
    /// The opens that the present burst has not sent, and for how many samples it has lasted.
    burst: (u64, u32),
}

fn calls_of(slot: &Slot, call: usize) -> u32 {
    slot.shards.iter().fold(0, |sum, shard| sum.wrapping_add(shard.calls[call].get()))
}

impl Watched {
    pub fn new(
        slot: SandboxSlot,
        cgroup: Option<Cgroup>,
        description: Description,
        profile: Arc<Profile>,
        since: Moment,
    ) -> Self {
        Self {
            slot,
            sampler: cgroup.clone().map(Sampler::new),
            cgroup,
            path: description.cgroup.clone().unwrap_or_default(),
            description,
            profile,
            earlier: None,
            is_shelved: false,
            retired: Vec::new(),
            noted: None,
            has_standing: false,
            sent_before: 0,
            names: NameFiles::default(),
            metadata: Metadata::default(),
            repositories: Repositories::default(),
            traffic: Traffic::default(),
            has_network: false,
            guest: GuestKernel::default(),
            saw_start: false,
            may_hold_unknown: false,
            awaits_details: false,
            acting: None,
            state: RunState::Running,
            removed: None,
            sampled: since,
            calls: Box::new([0; COUNT]),
            counters: [0; 16],
            burst: (0, 0),
        }
    }

    /// Restores the previous daemon's state. `in_place` is set if the slot was kept, so its counters did not restart.
    pub fn carry_on(&mut self, noted: Metadata, names: Vec<(IpAddr, Vec<String>)>, in_place: bool) {
        self.names.resolvers.clone_from(&noted.resolvers);
        self.names.search.clone_from(&noted.search);
        self.metadata.repositories.clone_from(&noted.repositories);
        self.noted = Some(noted);
        self.traffic.learn_names(names);
        self.traffic.take_renamed();
        if in_place {
            (0..COUNT).for_each(|call| self.calls[call] = calls_of(&self.slot, call));
            for (number, before) in self.counters.iter_mut().enumerate() {
                let shares = self.slot.shards.iter().map(|shard| shard.counters[number].get());
                *before = shares.fold(0, u64::wrapping_add);
            }
            self.sent_before = self.counters[Counter::BytesOut as usize];
        }
    }

    /// Makes the profile mirror the policy that the probes still have, whose rules have these `names`.
    pub fn take_earlier_rules(&mut self, names: Vec<String>) {
        let rule = |name: String| {
            self.profile.rules.iter().find(|rule| rule.name == name).cloned().unwrap_or_else(|| {
                self.retired.push(name.clone());
                Rule::matching_nothing(name)
            })
        };
        let rules = names.into_iter().map(rule).collect();
        self.profile = Arc::new(Profile { rules, ..(*self.profile).clone() });
    }

    /// The record of hits on `rule`, if the config no longer has it.
    pub fn retired_hits(&self, rule: &str, count: u32) -> Option<Observation> {
        self.retired.iter().any(|retired| retired == rule).then(|| {
            let message = format!(
                "it hit the rule {rule} while no daemon ran, and the config no longer has that rule"
            );
            Observation::Gap(GapRecord { lost: "hits".into(), count: Some(count.into()), message })
        })
    }

    /// For each kind of event, how a denial is enforced, or that the kind is not monitored.
    pub fn coverage(&self, tier: Tier) -> sidecar_core::model::Coverage {
        if self.description.runtime.is_some() {
            return self.guest_coverage();
        }
        let files = if tier == Tier::Lsm { "refused" } else { "killed" };
        let network = if self.has_network { "refused" } else { "unseen" };
        let rings = if tier == Tier::Lsm { "refused" } else { "unseen" };
        [
            ("syscalls", "killed"),
            ("files", files),
            ("programs", files),
            ("network", network),
            ("io_uring", rings),
        ]
        .map(|(kind, coverage)| (kind.parse().unwrap(), coverage.parse().unwrap()))
        .into_iter()
        .collect()
    }

    /// How often it has made the syscall `name`, modulo 2³².
    pub fn calls(&self, name: &str) -> u32 {
        Syscall::named(name).map_or(0, |call| calls_of(&self.slot, call.0.into()))
    }

    /// The syscalls that it made before the probes had its rules, which only the counters remember.
    pub fn unevaluated_calls(&self) -> Vec<Observation> {
        let unevaluated = (0..COUNT).filter(|_| {
            self.slot.config.policy.get() == PROVISIONAL && self.description.runtime.is_none()
        });
        let made = unevaluated
            .filter(|&call| calls_of(&self.slot, call) > 0)
            .map(|call| Subject::Syscall(Syscall(call as u16)));
        made.map(|subject| Observation::Did {
            event: Event { process: None, subject },
            evaluated: false,
        })
        .collect()
    }

    /// Whether its processes run, if that can be read. A container that its runtime is still setting up has none yet.
    pub fn look(&self) -> Option<RunState> {
        let setting_up = self.saw_start
            && self.description.runtime.is_none()
            && self.slot.config.has(mode::CONTAINER)
            && self.slot.total(Counter::Execs) == 0;
        self.cgroup
            .as_ref()
            .filter(|_| !setting_up)
            .map_or(Some(RunState::Stopped), Cgroup::known_state)
    }

    /// The starting resource totals of a sandbox that was already running when it came under watch.
    pub fn opening_sample(&mut self, host: &Host) -> Box<Sample> {
        let resources =
            self.sampler.as_mut().map(|sampler| sampler.sample(host)).unwrap_or_default();
        self.slot.tasks.set(resources.tasks.unwrap_or(0));
        Box::new(Sample { resources, ..Sample::default() })
    }

    /// Samples the sandbox. Also returns the hits and losses since the last sample that no event reported.
    pub fn sample(&mut self, host: &Host, now: Moment) -> (Vec<Observation>, Box<Sample>) {
        let (tasks, written) = (self.slot.tasks.get(), self.slot.total(Counter::WrittenByEnded));
        self.sampler.iter_mut().for_each(|sampler| sampler.set_written_by_ended(written));
        let resources =
            self.sampler.as_mut().map(|sampler| sampler.sample(host)).unwrap_or_default();
        // The probes do not count tasks that were moved in. Their count is corrected only if it stood still meanwhile.
        resources
            .tasks
            .filter(|_| self.slot.set_up.get() == 0)
            .map(|live| self.slot.tasks.exchange(tasks, live));

        let span = now
            .since(std::mem::replace(&mut self.sampled, now))
            .max(std::time::Duration::from_nanos(1));
        // However long the runtime takes to start, the cut blocks nothing until the first program has been held.
        let is_starting = self.awaits_details && self.slot.held_count.get() == 0;
        let mut sample = Box::new(Sample {
            span,
            resources,
            cut: self.slot.cut.get() != 0 && !is_starting,
            ..Sample::default()
        });
        if let Some(runtime) = self.description.runtime {
            return (Vec::from_iter(self.sample_guest(runtime, &mut sample)), sample);
        }
        for (call, before) in self.calls.iter_mut().enumerate() {
            let total = calls_of(&self.slot, call);
            if total != *before {
                sample.calls.push((
                    Syscall(call as u16),
                    total.wrapping_sub(std::mem::replace(before, total)),
                ));
            }
        }
        let mut growth = |counter: Counter| {
            let total = self.slot.total(counter);
            total.wrapping_sub(std::mem::replace(&mut self.counters[counter as usize], total))
        };
        let counted = SIGNALS.iter().filter(|&&(_, _, network)| self.has_network || !network);
        sample.counts = counted.map(|&(counter, signal, _)| (signal, growth(counter))).collect();
        let (sent, shed, dropped) =
            (growth(Counter::OpensSent), growth(Counter::OpensShed), growth(Counter::OpensDropped));
        let events = growth(Counter::EventsDropped);
        (sample.opens_seen, sample.opens_dropped) = (sent, shed + dropped);
        self.burst = (self.burst.0 + shed, self.burst.1 + 1);
        let is_over = shed == 0 || self.removed.is_some() || self.burst.1 >= FLOOD_SAMPLES;
        let burst = if is_over { std::mem::take(&mut self.burst).0 } else { 0 };
        let losses = [
            ("opens", dropped + if burst >= FLOOD { burst } else { 0 }),
            ("events", events),
            ("flows", self.traffic.take_dropped()),
        ];
        let gap = |(lost, count): (&str, u64)| {
            let message = format!(
                "the sandbox made {lost} faster than they could be logged; they were counted, and its rules held"
            );
            Observation::Gap(GapRecord { lost: lost.into(), count: Some(count), message })
        };
        let mut news: Vec<_> =
            losses.into_iter().filter(|&(_, count)| count > 0).map(gap).collect();
        news.extend(self.unsent_hits(Level::Critical));
        (news, sample)
    }

    /// The hits on rules up to `level` that the probes have counted without sending.
    pub fn unsent_hits(&mut self, level: Level) -> Vec<Observation> {
        if self.description.runtime.is_some() {
            return Vec::new();
        }
        let own = generation_of(self.slot.config.policy.get());
        let earlier = self.earlier.iter().map(|(_, profile)| (1 - own, profile));
        let mut news = Vec::new();
        for (generation, profile) in earlier.chain([(own, &self.profile)]) {
            let rules = profile.rules.iter().zip(&self.slot.rules);
            for (rule, state) in rules.filter(|(rule, _)| rule.level <= level) {
                let count = state.unsent[generation].take();
                let unsent = || Observation::UnsentHits { rule: rule.name.clone(), count };
                if count > 0 {
                    news.push(self.retired_hits(&rule.name, count).unwrap_or_else(unsent));
                }
            }
        }
        news
    }

    /// The profile whose rules the policy `number` has.
    pub fn profile_of(&self, number: u32) -> &Arc<Profile> {
        let earlier = self
            .earlier
            .as_ref()
            .filter(|(earlier, _)| *earlier == number && number != self.slot.config.policy.get());
        earlier.map_or(&self.profile, |(_, profile)| profile)
    }

    /// Switches to `profile`, before its config is written. The hit counts of changed rules are reset.
    pub fn change_profile(&mut self, profile: Arc<Profile>) {
        let unmoved = |old: Option<&Rule>, new: &Rule| {
            old.is_some_and(|old| Rule { line: new.line, ..old.clone() } == *new)
        };
        for (number, rule) in profile.rules.iter().enumerate() {
            if !unmoved(self.profile.rules.get(number), rule) {
                self.slot.rules[number].window.clear();
            }
        }
        for alias in &self.slot.aliases {
            let old = self
                .profile
                .rules
                .iter()
                .enumerate()
                .filter(|(number, _)| alias.rules.get() >> number & 1 == 1);
            let new = old.filter_map(|(_, old)| {
                profile.rules.iter().position(|new| unmoved(Some(old), new))
            });
            alias.rules.set(new.fold(0, |rules, number| rules | 1 << number));
        }
        self.slot.over_ceiling.set(0);
        self.is_shelved = false;
        self.retired.retain(|name| profile.rules.iter().all(|rule| rule.name != *name));
        self.earlier =
            Some((self.slot.config.policy.get(), std::mem::replace(&mut self.profile, profile)));
    }

    /// Removes the sandbox's rules, whose policy is about to be overwritten.
    pub fn shelve(&mut self) {
        self.is_shelved = true;
        self.slot.config.policy.set(PROVISIONAL);
    }

    /// Restores the sandbox's network, continues its held processes, and resets its rules' counts.
    pub fn release(&mut self) {
        Self::release_slot(
            &self.slot,
            self.cgroup.as_ref(),
            std::mem::take(&mut self.may_hold_unknown),
        );
    }

    /// Like [`Self::release`], for a bare slot. With `all`, every process in the cgroup gets SIGCONT.
    pub fn release_slot(slot: &Slot, cgroup: Option<&Cgroup>, all: bool) {
        slot.reset_counts();
        slot.over_ceiling.set(0);
        slot.cut.set(0);
        Self::continue_held(slot, cgroup, all);
    }

    /// Sends SIGCONT to the processes that the probes have stopped. Their pids stay in the slot.
    pub fn continue_held(slot: &Slot, cgroup: Option<&Cgroup>, all: bool) {
        let (Some(cgroup), count) = (cgroup, slot.held_count.get() as usize) else { return };
        if all || count > MAX_HELD {
            cgroup.continue_all();
        } else {
            cgroup.continue_each(slot.held[..count].iter().map(|pid| pid.get()).collect());
        }
    }

    /// Repeats the last release's SIGCONT, in case it raced with a probe stopping a process, then clears the held pids.
    pub fn forget_held(&self) {
        let count = self.slot.held_count.get();
        // Signalling needs file descriptors. With none free, the pids must stay in the slot.
        let can_signal = || self.cgroup.as_ref().is_none_or(Cgroup::can_signal);
        if count > 0 && self.slot.cut.get() == 0 && can_signal() {
            Self::continue_held(&self.slot, self.cgroup.as_ref(), false);
            self.slot.held_count.exchange(count, 0);
        }
    }
}
