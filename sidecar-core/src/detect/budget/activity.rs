//! What a sandbox is doing with its time: the limits on idleness and bandwidth, and the guard against a spinning core.

use std::time::Duration;

use super::measure::{Reading, Window};
use super::status::{Breach, LimitStatus};
use crate::config::Limit;
use crate::model::{Level, Resources, RuntimeProperties, Signal, Tick, text};

/// Any of these is work. Syscalls alone are not, since an idle runtime's timers make them all day.
const WORK: [Signal; 8] = [
    Signal::Execs,
    Signal::Forks,
    Signal::Opens,
    Signal::Writes,
    Signal::Deletes,
    Signal::Connects,
    Signal::Requests,
    Signal::Lookups,
];
/// An event loop wakes itself through a descriptor, so a few file calls a second are not work.
const WORKING_FILE_CALLS: f64 = 10.0;
const WORKING_CORES: f64 = 0.02;

/// Any of these shows that a busy sandbox is making progress.
const IO: [Signal; 7] = [
    Signal::FileCalls,
    Signal::Opens,
    Signal::Writes,
    Signal::BytesIn,
    Signal::BytesOut,
    Signal::DiskRead,
    Signal::DiskWritten,
];
/// The share of a core, or of a smaller quota, that counts as spinning.
const BUSY_SHARE: f64 = 0.8;
/// Running or waiting for a core this share of the time is also spinning, as when siblings use up a parent's quota.
const RUNNABLE_SHARE: f64 = 0.9;
/// A spinning process that loses its core for less than this is still spinning.
const LULL: Duration = Duration::from_secs(10);
const BUSY_WARNING: Duration = Duration::from_secs(5 * 60);
const BUSY_CRITICAL: Duration = Duration::from_secs(15 * 60);

/// The wording in the table of limits names this too.
const BANDWIDTH_SECONDS: u8 = 5;

#[derive(Debug, Default)]
pub struct Activity {
    pub runtime: RuntimeProperties,
    /// The cores in use. Missing unless the probes' counts are available too.
    cores: Reading,
    idle: Duration,
    busy: Duration,
    lull: Duration,
    /// The sandbox's CPU quota in cores, if that is under one.
    quota: Option<f64>,
    cpu_wait: Option<Duration>,
    traffic: Reading,
    recent_traffic: Window<BANDWIDTH_SECONDS>,
}

impl Activity {
    pub fn note(&mut self, tick: &Tick, cpu_seconds: Option<f64>, resources: &Resources) {
        let (readings, seconds) = (&tick.readings, tick.span.as_secs_f64());
        let any = |signals: &[Signal]| signals.iter().any(|&signal| readings[signal] > Some(0.0));
        let traffic = readings[Signal::BytesIn].zip(readings[Signal::BytesOut]).map(|(a, b)| a + b);
        self.traffic.note(traffic);
        self.recent_traffic.push(tick.span, traffic.unwrap_or(0.0) * seconds);

        self.quota = resources.room.cpu_quota.filter(|&cores| cores < 1.0);
        let waits =
            resources.cpu_wait.zip(std::mem::replace(&mut self.cpu_wait, resources.cpu_wait));
        let waiting =
            waits.map_or(0.0, |(now, then)| now.saturating_sub(then).as_secs_f64() / seconds);

        // Without both CPU time and the probes' counts, work could go unseen, so the idle and busy timers stop.
        self.cores.note(readings[Signal::Execs].and(cpu_seconds).map(|cpu| cpu / seconds));
        let Some(cores) = self.cores.value else { return };
        let talks = any(&[Signal::BytesIn, Signal::BytesOut])
            && (!self.runtime.has_background_traffic
                || any(&[Signal::NetworkCalls, Signal::FileCalls]));
        let computes = cores >= WORKING_CORES.max(self.runtime.idle_cores);
        let share = cores / self.quota.unwrap_or(1.0);
        // A timer waits for a core too, but uses next to nothing when it gets one.
        let is_starved = share >= WORKING_CORES && cores + waiting >= RUNNABLE_SHARE;
        // An idle runtime can use up a small quota by itself.
        let spins = (share >= BUSY_SHARE || is_starved) && cores >= self.runtime.idle_cores;
        let works = any(&WORK)
            || talks
            || computes
            || spins
            || readings[Signal::FileCalls] >= Some(WORKING_FILE_CALLS);
        self.idle = if works { Duration::ZERO } else { self.idle + tick.span };
        if spins {
            self.busy += tick.span;
            self.lull = Duration::ZERO;
        } else {
            self.lull += tick.span;
        }
        if any(&IO) || self.lull >= LULL {
            self.busy = Duration::ZERO;
        }
    }

    pub fn renew_idle(&mut self) {
        self.idle = Duration::ZERO;
    }

    pub fn renew_busy(&mut self) {
        self.busy = Duration::ZERO;
    }

    pub fn renew_bandwidth(&mut self) {
        self.recent_traffic = Window::default();
    }

    pub fn idle(&self, max: f64) -> LimitStatus {
        let idle = self.idle.as_secs_f64();
        match self.cores.or_status() {
            Err(status) => status,
            Ok(_) if idle < max => LimitStatus::Clear,
            Ok(_) => LimitStatus::Past(Breach::of_limit(Limit::Idle, idle, max)),
        }
    }

    pub fn bandwidth(&self, max: f64) -> LimitStatus {
        let mean = self.recent_traffic.mean();
        match self.traffic.or_status() {
            Err(status) => status,
            Ok(_) if mean.round() <= max => LimitStatus::inside(mean, max),
            Ok(_) => LimitStatus::Past(Breach::of_limit(Limit::Bandwidth, mean, max)),
        }
    }

    pub fn busy(&self) -> LimitStatus {
        if self.busy < BUSY_WARNING {
            return LimitStatus::Clear;
        }
        let what = self.quota.map_or("a core".into(), |cores| {
            format!("its CPU quota of {}", Signal::Cpu.describe(cores))
        });
        LimitStatus::past(
            if self.busy < BUSY_CRITICAL { Level::Warning } else { Level::Critical },
            format!("kept {what} busy for {} with no input or output", text::span(self.busy)),
            format!(
                "some within {}, or a cpu_time limit that allows for a long job",
                text::span(BUSY_CRITICAL)
            ),
        )
    }
}
