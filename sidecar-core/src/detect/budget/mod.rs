//! What a sandbox may use: the limits that its profile declares, and the default guards of the host.
//!
//! A limit states a budget. A guard only protects the host where no budget is stated, so a limit replaces its guard.

mod activity;
mod disk;
mod guard;
mod measure;
mod memory;
mod spend;
mod status;
mod tasks;
#[cfg(test)]
mod tests;
mod totals;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use guard::Guard;
use serde::{Deserialize, Serialize};
use status::{Breach, LimitStatus};

use crate::config::{Limit, Measure, Profile};
use crate::model::{
    Finding, Level, RequestRecord, Resources, Room, RuntimeProperties, Signal, SpendCeiling, Tick,
    text,
};

/// What has been used of each allowance, and what resumes have granted. It is stored for the next daemon, which cannot
/// read it back from the cgroup.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Allowances {
    /// For each total, in the order of the table of limits: the sum, and the point from which the allowance counts.
    totals: Vec<(f64, f64)>,
    /// The memory and the task count that a resume has allowed, even if they exceed the limits.
    leeway: [f64; 2],
    /// The limits and guards that have tripped, whose allowances a resume renews.
    spent: Vec<String>,
    /// While any has tripped: the memory and the task count, for which a resume makes room. A paused sandbox has no ticks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    held: Option<(Option<f64>, f64)>,
}

/// One sandbox's use of its limits and guards.
///
/// Use is counted whether or not a limit is set, so a limit that a reload adds counts from the sandbox's start.
#[derive(Debug, Default)]
pub struct Budget {
    totals: totals::Totals,
    activity: activity::Activity,
    memory: memory::MemoryUse,
    tasks: tasks::Tasks,
    disk: disk::DiskUse,
    spending: spend::Spending,
    /// By cause, the highest level that was reported and has not cleared since.
    raised: BTreeMap<&'static str, Level>,
    /// The limits that were reported as unenforceable.
    unmeasured: BTreeSet<Limit>,
    /// The disk's limit or guard, while it misses some of the sandbox's writes.
    disk_shortfall: Option<&'static str>,
    disk_shortfalls_logged: BTreeSet<&'static str>,
}

impl Budget {
    /// The budget of a sandbox that had run for `age` when it was found.
    pub fn with_age(age: Duration) -> Self {
        let mut budget = Self::default();
        budget.totals[Limit::Lifetime].note(None, Some(age.as_secs_f64()));
        budget
    }

    /// Allows for what the sandbox's runtime itself uses.
    pub fn set_runtime(&mut self, runtime: RuntimeProperties) {
        self.activity.runtime = runtime;
    }

    /// Accounts for about a second of running time, and returns the new findings.
    pub fn tick(&mut self, profile: &Profile, tick: &Tick, resources: &Resources) -> Vec<Finding> {
        if tick.span.is_zero() {
            return Vec::new();
        }
        let room = &resources.room;
        let gauge = |figure: Option<u64>, signal| {
            figure.map(|figure| figure as f64).or(tick.readings[signal])
        };
        self.totals.note(tick, resources);
        self.activity.note(tick, self.totals[Limit::CpuTime].latest(), resources);
        self.memory.note(gauge(resources.memory, Signal::Memory), tick.span, room);
        self.tasks.note(gauge(resources.tasks, Signal::Tasks), tick.span, profile, room);
        self.disk.note(self.totals[Limit::DiskWritten].latest(), room, tick.span);

        self.unmeasured.retain(|&limit| profile.limits.get(limit).is_some());
        let mut findings = Vec::from_iter(self.check_disk_coverage(profile, resources));
        for &limit in Limit::ALL {
            let status = self.check_limit(limit, profile);
            let is_unmeasured = matches!(status, LimitStatus::Unmeasured) && !resources.is_vacant;
            if is_unmeasured && self.unmeasured.insert(limit) {
                findings.push(Breach::unmeasured(limit).finding(limit.name()));
            }
            // The gateway refuses its calls already, and a client that retries would die of the cut.
            let pauses_first = matches!(limit.row().measure, Measure::Spend);
            let finding = self.report(limit.name(), status);
            findings.extend(finding.map(|finding| Finding { pauses_first, ..finding }));
        }
        for &guard in Guard::ALL {
            let status = self.check_guard(guard, profile, room);
            findings.extend(self.report(guard.name(), status));
        }
        findings
    }

    /// Accounts for an ended sandbox's final tick, and returns findings for totals that newly exceed their limits.
    pub fn end(&mut self, profile: &Profile, tick: &Tick, resources: &Resources) -> Vec<Finding> {
        self.totals.note(tick, resources);
        let mut findings = Vec::new();
        for &limit in Limit::ALL {
            if let Measure::Total(_) | Measure::Spend = limit.row().measure {
                let status = self.check_limit(limit, profile);
                findings.extend(self.report(limit.name(), status));
            }
        }
        findings
    }

    fn check_limit(&mut self, limit: Limit, profile: &Profile) -> LimitStatus {
        let Some(max) = profile.limits.get(limit) else { return LimitStatus::Clear };
        match limit.row().measure {
            Measure::Total(_) | Measure::Age => self.totals.check(limit, max),
            Measure::Spend => self.spending.check(limit, max, &mut self.totals),
            Measure::Memory => self.memory.limit(max),
            Measure::Tasks => self.tasks.limit(max),
            Measure::Bandwidth => self.activity.bandwidth(max),
            Measure::Idle => self.activity.idle(max),
        }
    }

    fn check_guard(&mut self, guard: Guard, profile: &Profile, room: &Room) -> LimitStatus {
        match guard {
            _ if !guard.applies_to(profile) => LimitStatus::Clear,
            Guard::Memory => self.memory.guard(room),
            Guard::Tasks => self.tasks.guard(room),
            Guard::Disk => self.disk.guard(),
            Guard::Busy => self.activity.busy(),
        }
    }

    /// The finding for a breach, unless it was already reported at its level.
    fn report(&mut self, cause: &'static str, status: LimitStatus) -> Option<Finding> {
        match status {
            LimitStatus::Clear => {
                self.raised.remove(cause);
                None
            }
            LimitStatus::Past(breach) if self.raised.get(cause) < Some(&breach.level) => {
                self.raised.insert(cause, breach.level);
                Some(breach.finding(cause))
            }
            _ => None,
        }
    }

    /// The names of the limits and guards that cannot be enforced, or not on all of the sandbox's filesystems.
    pub fn shortfalls(&self) -> impl Iterator<Item = &'static str> {
        self.unmeasured.iter().map(|limit| limit.name()).chain(self.disk_shortfall)
    }

    /// Says, once, that the disk's limit or guard misses some of what the sandbox can write.
    fn check_disk_coverage(&mut self, profile: &Profile, resources: &Resources) -> Option<Finding> {
        let room = &resources.room;
        let has_limit = profile.limits.disk_written.is_some();
        let has_guard = Guard::Disk.applies_to(profile);
        let is_unmeasured = resources.cpu.is_some()
            && !resources.is_vacant
            && self.totals[Limit::DiskWritten].added.is_lost();
        let seen = if (has_limit || has_guard) && room.has_uncounted_writes {
            "can write to a filesystem, such as FUSE or a host's tmpfs, whose writes the kernel may not count"
        } else if has_guard && is_unmeasured {
            "has disk writes that its host does not count"
        } else if has_guard && room.has_unread_space {
            "can write to a filesystem whose free space cannot be read"
        } else {
            self.disk_shortfall = None;
            return None;
        };
        let name = if has_limit { Limit::DiskWritten.name() } else { Guard::Disk.name() };
        self.disk_shortfall = Some(name);
        if !self.disk_shortfalls_logged.insert(name) {
            return None;
        }
        let expected = format!("filesystems that can be measured, as {name} cannot hold on others");
        Some(Breach { level: Level::Info, seen: seen.into(), expected }.finding(name))
    }

    /// Keeps a resumed sandbox from tripping again at once: each exhausted allowance restarts, and a gauge over its
    /// limit may stay there or grow a little. Other allowances are unchanged.
    pub fn renew_allowances(&mut self) {
        for &limit in Limit::ALL {
            match limit.row().measure {
                _ if !self.is_spent(limit.name()) => {}
                Measure::Total(_) | Measure::Age => self.totals[limit].renew(),
                Measure::Spend => self.spending.renew(limit, &mut self.totals),
                Measure::Memory => self.memory.make_room(),
                Measure::Tasks => self.tasks.make_room(),
                Measure::Bandwidth => self.activity.renew_bandwidth(),
                Measure::Idle => self.activity.renew_idle(),
            }
        }
        for &guard in Guard::ALL {
            match guard {
                _ if !self.is_spent(guard.name()) => {}
                Guard::Memory => self.memory.make_room(),
                Guard::Tasks => self.tasks.make_room(),
                Guard::Disk => self.disk.renew(),
                Guard::Busy => self.activity.renew_busy(),
            }
        }
        // Whoever resumed the sandbox knows its usage, so suppress the warning.
        for level in self.raised.values_mut() {
            *level = Level::Warning.min(*level);
        }
    }

    fn is_spent(&self, cause: &str) -> bool {
        self.raised.get(cause) == Some(&Level::Critical)
    }

    /// The most live tasks that the sandbox may have, or `u64::MAX`. It can change with each tick and each resume.
    pub fn task_ceiling(&self, profile: &Profile, room: &Room) -> u64 {
        self.tasks.ceiling(profile, room)
    }

    /// The finding for the probes' report that `live` tasks exceed [`Self::task_ceiling`]. No tick repeats it.
    pub fn tasks_passed(&mut self, profile: &Profile, room: &Room, live: u64) -> Finding {
        let (cause, breach) = self.tasks.passed(profile, room, live);
        self.raised.insert(cause, Level::Critical);
        breach.finding(cause)
    }

    /// How many more bytes the sandbox may send after the last tick, if it has such a limit.
    pub fn bytes_left(&self, profile: &Profile) -> Option<u64> {
        let sent = self.totals[Limit::BytesSent].used().round() as u64;
        profile.limits.bytes_sent.map(|max| max.saturating_sub(sent))
    }

    /// The finding for the probes' report that [`Self::bytes_left`] is used up. No tick repeats it.
    pub fn bytes_passed(&mut self, profile: &Profile) -> Finding {
        let limit = Limit::BytesSent;
        // A reload may since have removed the limit.
        let max = profile.limits.get(limit).unwrap_or(self.totals[limit].used());
        self.totals[limit].exhaust(max);
        self.raised.insert(limit.name(), Level::Critical);
        let seen = format!("tried to send more than {}", text::bytes(max));
        Breach { seen, ..Breach::of_limit(limit, max, max) }.finding(limit.name())
    }

    /// Accounts for a call through the gateway. The next tick reports on it.
    pub fn note_request(&mut self, request: &RequestRecord) {
        self.spending.note(request, &mut self.totals);
    }

    /// Where the gateway is to refuse the sandbox's calls to models.
    pub fn spend_ceiling(&self, profile: &Profile) -> SpendCeiling {
        spend::ceiling(&profile.limits, &self.totals)
    }

    /// A snapshot of how much of each limit is used.
    pub fn allowances(&self) -> Allowances {
        let spent = Vec::from_iter(causes().filter(|cause| self.is_spent(cause)).map(String::from));
        Allowances {
            totals: self.totals.save(),
            leeway: [self.memory.held.leeway, self.tasks.live.leeway],
            held: (!spent.is_empty()).then_some((self.memory.held.now.value, self.tasks.peak)),
            spent,
        }
    }

    /// Restores a snapshot made by [`Self::allowances`].
    pub fn restore(&mut self, saved: &Allowances) {
        self.totals.restore(&saved.totals);
        [self.memory.held.leeway, self.tasks.live.leeway] = saved.leeway;
        (self.memory.held.now.value, self.tasks.peak) = saved.held.unwrap_or_default();
        let spent = causes().filter(|cause| saved.spent.iter().any(|spent| spent == cause));
        self.raised = spent.map(|cause| (cause, Level::Critical)).collect();
    }
}

/// The names of all limits and guards.
fn causes() -> impl Iterator<Item = &'static str> {
    let limits = Limit::ALL.iter().map(|limit| limit.name());
    limits.chain(Guard::ALL.iter().map(|guard| guard.name()))
}
