//! Seeded, synthetic sandboxes, and a baseline to run them against.

use std::time::Duration;

use fastrand::Rng;
use sidecar_core::config::BaselineSettings;
use sidecar_core::detect::learned::{Baseline, Learning, Tracker};
use sidecar_core::model::Signal::{self, *};
use sidecar_core::model::{Finding, Level, Readings, Tick};

pub const MIB: f64 = 1024.0 * 1024.0;

/// The findings of a run, each with the number of its tick, from 1.
#[derive(Debug, Default)]
pub struct Findings(pub Vec<(u32, Finding)>);

impl Findings {
    pub fn first(&self, level: Level) -> Option<&(u32, Finding)> {
        self.0.iter().find(|(_, finding)| finding.level == level)
    }

    pub fn count(&self, least: Level) -> usize {
        self.0.iter().filter(|(_, finding)| finding.level >= least).count()
    }

    /// The tick of the first critical finding, and the signal that it blames.
    #[track_caller]
    pub fn trip(&self) -> (u32, &str) {
        let (tick, finding) =
            self.first(Level::Critical).unwrap_or_else(|| panic!("no trip: {self:?}"));
        (*tick, finding.cause.name())
    }
}

#[derive(Clone)]
pub struct Bench {
    pub baseline: Baseline,
    pub settings: BaselineSettings,
    pub learning: Learning,
    pub random: Rng,
}

impl Bench {
    pub fn new(settings: &str, seed: u64) -> Self {
        Self {
            baseline: Baseline::default(),
            settings: toml::from_str(settings).unwrap(),
            learning: Learning::default(),
            random: Rng::with_seed(seed),
        }
    }

    /// A baseline that six steady sandboxes have warmed for `seconds` each.
    pub fn steady(settings: &str, seconds: u32, seed: u64) -> Self {
        let mut bench = Self::new(&format!("warmup = '100s'\n{settings}"), seed);
        for _ in 0..6 {
            assert_eq!(bench.run(seconds, steady).count(Level::Warning), 0, "seed {seed}");
        }
        assert!(bench.baseline.warmth(&bench.settings).is_warm());
        bench
    }

    pub fn run(&mut self, ticks: u32, work: impl FnMut(u32, &mut Rng) -> Tick) -> Findings {
        let mut tracker = Tracker::default();
        let findings = self.track(&mut tracker, ticks, work);
        self.baseline.ended(&mut tracker, self.learning);
        findings
    }

    pub fn track(
        &mut self,
        tracker: &mut Tracker,
        ticks: u32,
        mut work: impl FnMut(u32, &mut Rng) -> Tick,
    ) -> Findings {
        let mut findings = Findings::default();
        for number in 1..=ticks {
            let tick = work(number, &mut self.random);
            let found = self.baseline.observe(tracker, &self.settings, &tick, self.learning);
            if let Some(job) = self.baseline.training_due(&self.settings) {
                self.baseline.install(job.run());
            }
            findings.0.extend(found.into_iter().map(|finding| (number, finding)));
        }
        findings
    }
}

/// One second with these values, and zero for the other signals.
pub fn second(values: &[(Signal, f64)]) -> Tick {
    let mut readings: Readings = Signal::ALL.iter().map(|&signal| (signal, 0.0)).collect();
    values.iter().for_each(|&(signal, value)| readings[signal] = Some(value));
    Tick { span: Duration::from_secs(1), readings }
}

pub fn plus(mut tick: Tick, more: &[(Signal, f64)]) -> Tick {
    for &(signal, value) in more {
        tick.readings[signal] = tick.readings[signal].map(|usual| usual + value);
    }
    tick
}

/// A number between two others, evenly spread over their orders of magnitude.
pub fn between(random: &mut Rng, low: f64, high: f64) -> f64 {
    low * (high / low).powf(random.f64())
}

/// A second of a shell loop that runs `pace` times as fast as one that makes 50 opens.
pub fn looping(pace: f64) -> Tick {
    let rates =
        [(Syscalls, 700.0), (FileCalls, 300.0), (ProcessCalls, 60.0), (Opens, 50.0), (Execs, 0.5)];
    let rates = rates.map(|(signal, rate)| (signal, rate * pace));
    plus(second(&rates), &[(Cpu, (0.015 * pace).min(1.0)), (Memory, 3.0 * MIB), (Tasks, 2.0)])
}

/// That loop on a busy machine: a short first tick, a burst at the start, jitter, stalls and catching up.
pub fn steady(number: u32, random: &mut Rng) -> Tick {
    let (span, pace) = match (number, random.u8(..40)) {
        (1, _) => (between(random, 0.02, 1.0), between(random, 5.0, 300.0)),
        (2, _) => (1.0, between(random, 1.0, 50.0)),
        (3, 0..10) => (1.0, between(random, 1.0, 20.0)),
        (_, 0) => (between(random, 1.5, 4.0), between(random, 0.3, 1.0)),
        (_, 1) => (1.0, between(random, 0.1, 0.5)),
        (_, 2) => (1.0, between(random, 1.3, 2.0)),
        _ => (between(random, 0.9, 1.1), between(random, 0.8, 1.2)),
    };
    Tick { span: Duration::from_secs_f64(span), ..looping(pace) }
}

/// A coding agent on a task of its own: a command every few seconds, and now and then a job of minutes.
pub fn agent(random: &mut Rng) -> impl FnMut(u32, &mut Rng) -> Tick + use<> {
    let peaks = [
        (Opens, 23_000.0),
        (Writes, 5_000.0),
        (Deletes, 9_500.0),
        (Forks, 930.0),
        (Requests, 50.0),
        (BytesIn, 50.0 * MIB),
        (DiskWritten, 300.0 * MIB),
        (Memory, 1000.0 * MIB),
    ];
    let habits: Vec<_> = peaks.into_iter().filter(|_| random.u8(..3) == 0).collect();
    let (mut busy_until, mut idle_until, mut command) = (0, 0, Vec::new());
    move |number, random| {
        if number >= idle_until {
            let longest = if random.u8(..60) == 0 { 420.0 } else { 4.0 };
            busy_until = number + between(random, 1.0, longest) as u32;
            idle_until = busy_until + random.u32(3..=8);
            let usual = [(Syscalls, 460_000.0), (Cpu, 2.0)];
            let draw =
                |&(signal, peak): &(Signal, f64)| (signal, between(random, peak / 460.0, peak));
            command = usual.iter().chain(&habits).map(draw).collect();
        }
        let idle = second(&[(Memory, 5.0 * MIB), (Tasks, 1.0)]);
        if number < busy_until { plus(idle, &command) } else { idle }
    }
}
