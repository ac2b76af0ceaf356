//! Tells steady real work from idling, polling and light commands.
//!
//! Only a baseline that has seen such work knows what effort is too much.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::model::text::base_name;
use crate::model::{Process, Signal};

/// The seconds that are classed together. A service works in each such stretch, and an agent rests in many.
const STRETCH: f64 = 2.0;
/// Silence counts as rest for this many seconds. After that the sandbox is not in use, and says nothing either way.
const MAX_REST: f64 = 10.0;
/// The share of the time, and the least seconds, that a baseline's sandboxes must have worked.
const STEADY_SHARE: f64 = 0.75;
const MIN_SECONDS: f64 = 6.0;
/// The seconds after which old ones count half.
const MEMORY: f64 = 1_048_576.0;
/// The most seconds that an estimate counts for, so that what is then seen soon outweighs it.
const ESTIMATE_WEIGHT: f64 = 60.0;
/// The most command lines that are remembered for one stretch.
const MAX_LINES: usize = 32;
/// What it takes to load a program, and to load `sleep`, in opens. Each open stands for about 30 syscalls.
const PROGRAM_OPENS: f64 = 30.0;
const SLEEP_OPENS: f64 = 2.0;
const CALLS_PER_OPEN: f64 = 30.0;

/// What the signals do not tell about a stretch. Counts are per second.
#[derive(Clone, Copy, Debug, Default)]
struct Habits {
    sleeps: f64,
    /// Starts of the command line that was run most often.
    repeats: f64,
    listed_folders: bool,
    read_files: bool,
}

/// Whether these rates are work. Each bound lies above what polling or a command a second comes to.
fn is_work(rate: impl Fn(Signal) -> f64, habits: Habits) -> bool {
    use Signal::*;
    let programs = (rate(Execs) - habits.sleeps).max(0.0);
    let loading = programs * PROGRAM_OPENS + habits.sleeps * SLEEP_OPENS;
    let only_lists = habits.listed_folders && !habits.read_files;
    let bytes = rate(BytesIn) + rate(BytesOut);
    programs >= 20.0
        || habits.repeats >= 3.0
        || rate(Opens) - loading >= 15.0 && !only_lists
        || rate(Writes) + rate(Deletes) - programs - habits.sleeps >= 8.0
        || rate(Syscalls) - loading * CALLS_PER_OPEN >= 1000.0
        || rate(Cpu) >= 0.1
        || rate(Requests) - rate(Lookups) >= 1.4
        || rate(NetworkCalls) >= 50.0 && bytes > 0.0
        || bytes >= 65_536.0
}

/// How many seconds a baseline's sandboxes have spent at work, and how many at rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WorkShare {
    working: f64,
    resting: f64,
}

impl WorkShare {
    /// For a baseline that was stored without one. `usual` gives what three of its seconds in four reached.
    pub fn estimate(seconds: f64, usual: impl Fn(Signal) -> f64) -> Self {
        let mut share = Self::default();
        share.add(seconds.min(ESTIMATE_WEIGHT), is_work(usual, Habits::default()));
        share
    }

    pub fn is_steady(self) -> bool {
        self.working >= MIN_SECONDS && self.working >= STEADY_SHARE * (self.working + self.resting)
    }

    pub fn is_valid(self) -> bool {
        [self.working, self.resting].iter().all(|seconds| (0.0..=2.0 * MEMORY).contains(seconds))
    }

    pub fn merge(&mut self, other: Self) {
        self.add(other.working, true);
        self.add(other.resting, false);
    }

    fn add(&mut self, seconds: f64, is_work: bool) {
        *if is_work { &mut self.working } else { &mut self.resting } += seconds.min(MEMORY);
        while self.working + self.resting > MEMORY {
            (self.working, self.resting) = (self.working / 2.0, self.resting / 2.0);
        }
    }
}

/// Classes one sandbox's time as work or rest.
#[derive(Clone, Debug, Default)]
pub struct WorkMeter {
    stretches: u32,
    elapsed: f64,
    silent_for: f64,
    sums: [f32; Signal::COUNT],
    habits: Habits,
    /// How often each command line of this stretch was run, by its hash.
    lines: BTreeMap<u64, f64>,
}

impl WorkMeter {
    /// Notes the start of a program.
    pub fn ran(&mut self, process: &Process) {
        if base_name(process.argv.first().unwrap_or(&process.exe)) == "sleep" {
            self.habits.sleeps += 1.0;
            return;
        }
        let mut hasher = DefaultHasher::new();
        (&process.exe, &process.argv).hash(&mut hasher);
        let line = hasher.finish();
        if self.lines.len() < MAX_LINES || self.lines.contains_key(&line) {
            *self.lines.entry(line).or_default() += 1.0;
        }
    }

    /// Notes that the syscall of this name was made.
    pub fn called(&mut self, name: &str) {
        self.habits.listed_folders |= name.starts_with("getdents");
        self.habits.read_files |= name.starts_with("read") || name.starts_with("pread");
    }

    /// Takes a tick, and adds each stretch that it ends to `share`, if that is given.
    pub fn pass(&mut self, seconds: f64, values: &[f64], share: Option<&mut WorkShare>) {
        self.elapsed += seconds;
        for (sum, value) in self.sums.iter_mut().zip(values).filter(|(_, value)| !value.is_nan()) {
            *sum += (value * seconds) as f32;
        }
        if self.elapsed < STRETCH - 0.5 {
            return;
        }
        let (elapsed, sums) = (std::mem::take(&mut self.elapsed), std::mem::take(&mut self.sums));
        let mut habits = std::mem::take(&mut self.habits);
        let repeats = std::mem::take(&mut self.lines).into_values().fold(0.0, f64::max);
        (habits.sleeps, habits.repeats) = (habits.sleeps / elapsed, repeats / elapsed);
        let rate = |signal: Signal| f64::from(sums[signal as usize]) / elapsed;
        let works = is_work(rate, habits);
        let is_silent = !works && rate(Signal::Syscalls) == 0.0;
        self.silent_for = if is_silent { self.silent_for + elapsed } else { 0.0 };
        self.stretches = self.stretches.saturating_add(1);
        // Every sandbox is busy while it starts.
        if let Some(share) = share.filter(|_| self.stretches > 1 && self.silent_for <= MAX_REST) {
            share.add(elapsed, works);
        }
    }

    /// Counts a sandbox that ended as soon as it had started as a light command.
    pub fn finish(&self, share: &mut WorkShare) {
        if self.stretches <= 1 {
            share.add(STRETCH, false);
        }
    }
}
