//! What a sandbox may use: the limits that its profile declares, and the default guards of the host.
//!
//! A limit states a budget. A guard only protects the host where no budget is stated, so a limit replaces its guard.

mod activity;
mod allowances;
mod disk;
mod measure;
mod memory;
mod tasks;
#[cfg(test)]
mod tests;
mod totals;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use allowances::Allowances;

use crate::config::Profile;
use crate::model::{Finding, Level, Resources, Room, RuntimeProperties, Signal, Tick};

crate::model::named! {
    /// A limit or a guard, by the name that its findings carry.
    pub enum Check {
        /// The limit on memory held.
        Memory = "limit.memory",
        /// The limit on live tasks.
        Tasks = "limit.tasks",
        /// The limit on CPU time.
        CpuTime = "limit.cpu_time",
        /// The limit on bytes written to disk.
        DiskWritten = "limit.disk_written",
        /// The limit on bytes sent.
        BytesSent = "limit.bytes_sent",
        /// The limit on bytes a second.
        Bandwidth = "limit.bandwidth",
        /// The limit on running time.
        Lifetime = "limit.lifetime",
        /// The limit on time without work.
        Idle = "limit.idle",
        /// The guard against running out of memory.
        MemoryGuard = "guard.memory",
        /// The guard against runaway forking.
        TaskGuard = "guard.tasks",
        /// The guard against filling a disk.
        DiskGuard = "guard.disk",
        /// The guard against a spinning core.
        BusyGuard = "guard.busy",
    }
}

/// Whether a sandbox is within one limit or guard, near it, or past it.
enum LimitStatus {
    /// Well within the limit, or the limit does not apply.
    Clear,
    /// Within the limit, but too close to clear an earlier finding, which would then be repeated.
    Near,
    /// Over the limit.
    Past(Breach),
    /// The host or the runtime does not report this measurement.
    Blind(&'static str),
}

struct Breach {
    level: Level,
    seen: String,
    expected: String,
}

impl LimitStatus {
    fn past(level: Level, seen: String, expected: String) -> Self {
        Self::Past(Breach { level, seen, expected })
    }

    /// The status of a `value` that has not exceeded `threshold`.
    fn inside(value: f64, threshold: f64) -> Self {
        if value > threshold * 0.9 { Self::Near } else { Self::Clear }
    }
}

impl Breach {
    /// The breach of a declared limit of `most`.
    fn of_limit(seen: String, most: &str) -> Self {
        Self {
            level: Level::Critical,
            seen,
            expected: format!("at most {most}, its profile's limit"),
        }
    }

    fn finding(self, cause: Check) -> Finding {
        let Self { level, seen, expected } = self;
        Finding::new(level, cause.name(), seen, format!("expected {expected}")).immediate()
    }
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
    disk: disk::Disks,
    /// By cause, the highest level that was reported and has not cleared since.
    raised: BTreeMap<Check, Level>,
    /// The limits that were reported as unenforceable.
    blind: BTreeSet<Check>,
    /// The disk check, while it misses some of the sandbox's writes; then the checks already reported for that.
    disk_shortfall: Option<Check>,
    shortfalls_logged: BTreeSet<Check>,
}

impl Budget {
    /// The budget of a sandbox that has just started.
    pub fn new() -> Self {
        Self::default()
    }

    /// The budget of a sandbox that had run for `age` when it was found.
    pub fn with_age(age: Duration) -> Self {
        Self { totals: totals::Totals::with_age(age), ..Self::default() }
    }

    /// Allows for what `runtime` itself uses.
    pub fn set_runtime(&mut self, runtime: RuntimeProperties) {
        self.activity.runtime = runtime;
    }

    /// Accounts for about a second of running time, and returns the new findings.
    pub fn tick(&mut self, profile: &Profile, tick: &Tick, resources: &Resources) -> Vec<Finding> {
        if tick.span.is_zero() {
            return Vec::new();
        }
        let gauge = |figure: Option<u64>, signal| {
            figure.map(|figure| figure as f64).or(tick.readings[signal])
        };
        self.totals.note(tick, resources);
        self.activity.note(tick, self.totals.cpu.latest(), resources);
        self.memory.note(gauge(resources.memory, Signal::Memory), tick.span, &resources.room);
        self.tasks.note(gauge(resources.tasks, Signal::Tasks), tick.span, profile, &resources.room);
        self.disk.note(self.totals.written.latest(), &resources.room, tick.span);

        let limits = &profile.limits;
        let guarded = |has_limit: bool| profile.default_rules && !has_limit;
        let verdicts = [
            (Check::Memory, limits.memory.map(|most| self.memory.limit(most))),
            (Check::Tasks, limits.tasks.map(|most| self.tasks.limit(most))),
            (Check::CpuTime, limits.cpu_time.map(|most| self.totals.cpu_time(most))),
            (Check::DiskWritten, limits.disk_written.map(|most| self.totals.disk_written(most))),
            (Check::BytesSent, limits.bytes_sent.map(|most| self.totals.bytes_sent(most))),
            (Check::Bandwidth, limits.bandwidth.map(|most| self.activity.bandwidth(most))),
            (Check::Lifetime, limits.lifetime.map(|most| self.totals.lifetime(most))),
            (Check::Idle, limits.idle.map(|most| self.activity.idle(most))),
            (
                Check::MemoryGuard,
                guarded(limits.memory.is_some()).then(|| self.memory.guard(&resources.room)),
            ),
            (
                Check::TaskGuard,
                guarded(limits.tasks.is_some()).then(|| self.tasks.guard(&resources.room)),
            ),
            (Check::DiskGuard, guarded(limits.disk_written.is_some()).then(|| self.disk.guard())),
            (Check::BusyGuard, guarded(limits.cpu_time.is_some()).then(|| self.activity.busy())),
        ];
        self.blind.retain(|check| {
            verdicts.iter().any(|(cause, verdict)| cause == check && verdict.is_some())
        });
        let shortfall = self.check_disk_coverage(profile, resources);
        let findings = verdicts.into_iter().filter_map(|(cause, verdict)| {
            self.report(cause, verdict.unwrap_or(LimitStatus::Clear))
        });
        shortfall.into_iter().chain(findings).collect()
    }

    /// Accounts for an ended sandbox's final tick, and returns findings for totals that newly exceed their limits.
    pub fn end(&mut self, profile: &Profile, tick: &Tick, resources: &Resources) -> Vec<Finding> {
        self.totals.note(tick, resources);
        let limits = &profile.limits;
        let verdicts = [
            (Check::CpuTime, limits.cpu_time.map(|most| self.totals.cpu_time(most))),
            (Check::DiskWritten, limits.disk_written.map(|most| self.totals.disk_written(most))),
            (Check::BytesSent, limits.bytes_sent.map(|most| self.totals.bytes_sent(most))),
        ];
        let passed =
            verdicts.into_iter().filter(|(_, one)| matches!(one, Some(LimitStatus::Past(_))));
        passed.filter_map(|(cause, verdict)| self.report(cause, verdict?)).collect()
    }

    /// The limits and guards that cannot be enforced, or not on all of the sandbox's filesystems.
    pub fn shortfalls(&self) -> impl Iterator<Item = Check> {
        self.blind.iter().copied().chain(self.disk_shortfall)
    }

    /// Says, once, that the disk's limit or guard misses some of what the sandbox can write.
    fn check_disk_coverage(&mut self, profile: &Profile, resources: &Resources) -> Option<Finding> {
        let room = &resources.room;
        let has_limit = profile.limits.disk_written.is_some();
        let is_unmeasured = resources.cpu.is_some() && self.totals.written.added.is_lost();
        let seen = match () {
            () if !has_limit && !profile.default_rules => None,
            () if room.has_uncounted_writes => Some(
                "can write to a filesystem, such as FUSE or a host's tmpfs, whose writes the kernel may not count",
            ),
            () if has_limit => None,
            () if is_unmeasured => Some("has disk writes that its host does not count"),
            () if room.has_unread_space => {
                Some("can write to a filesystem whose free space cannot be read")
            }
            () => None,
        };
        let check = if has_limit { Check::DiskWritten } else { Check::DiskGuard };
        self.disk_shortfall = seen.map(|_| check);
        let seen = seen.filter(|_| self.shortfalls_logged.insert(check))?.into();
        let expected =
            format!("filesystems that can be measured, as {check} cannot hold on others");
        Some(Breach { level: Level::Info, seen, expected }.finding(check))
    }

    /// Keeps a resumed sandbox from tripping again at once: each exhausted allowance restarts, and a gauge over its
    /// limit may stay there or grow a little. Other allowances are unchanged.
    pub fn renew_allowances(&mut self) {
        for (cause, level) in self.raised.iter_mut().filter(|(_, level)| **level == Level::Critical)
        {
            match *cause {
                Check::Memory | Check::MemoryGuard => self.memory.make_room(),
                Check::Tasks | Check::TaskGuard => self.tasks.make_room(),
                Check::CpuTime => self.totals.cpu.renew(),
                Check::DiskWritten => self.totals.written.renew(),
                Check::BytesSent => self.totals.sent.renew(),
                Check::Lifetime => self.totals.age.renew(),
                Check::DiskGuard => self.disk.renew(),
                Check::Bandwidth => self.activity.renew_bandwidth(),
                Check::Idle => self.activity.renew_idle(),
                Check::BusyGuard => self.activity.renew_busy(),
            }
            // Whoever resumed the sandbox knows its usage, so suppress the warning.
            *level = Level::Warning;
        }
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
        profile
            .limits
            .bytes_sent
            .map(|most| most.saturating_sub(self.totals.sent.used().round() as u64))
    }

    /// The finding for the probes' report that [`Self::bytes_left`] is used up. No tick repeats it.
    pub fn bytes_passed(&mut self, profile: &Profile) -> Finding {
        self.raised.insert(Check::BytesSent, Level::Critical);
        self.totals.bytes_passed(profile.limits.bytes_sent).finding(Check::BytesSent)
    }

    fn report(&mut self, cause: Check, verdict: LimitStatus) -> Option<Finding> {
        let breach = match verdict {
            LimitStatus::Clear => {
                self.raised.remove(&cause);
                return None;
            }
            LimitStatus::Past(breach) if self.raised.get(&cause) < Some(&breach.level) => {
                self.raised.insert(cause, breach.level);
                breach
            }
            LimitStatus::Blind(figure) if self.blind.insert(cause) => Breach {
                level: Level::Warning,
                seen: format!(
                    "has a limit on {} that cannot be held",
                    cause.name().trim_start_matches("limit.")
                ),
                expected: format!(
                    "a measure of {figure}, which its host or its runtime does not give"
                ),
            },
            _ => return None,
        };
        Some(breach.finding(cause))
    }
}
