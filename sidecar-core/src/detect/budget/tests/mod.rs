//! Budgets against made-up seconds of a sandbox's life.

mod guards;
mod limits;

use super::*;
use crate::config::Config;
use crate::model::Runtime;

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const QUIET: [&str; 0] = [];

/// A sandbox on a roomy host, which does nothing unless it is told to.
struct Sandbox {
    budget: Budget,
    profile: Profile,
    resources: Resources,
    absent: Vec<Signal>,
    span: Duration,
    findings: Vec<Finding>,
}

impl Sandbox {
    fn new(limits: &str) -> Self {
        let config = Config::parse(
            &format!("[[profile]]\nname = 'p'\n[profile.limits]\n{limits}"),
            "test.toml",
        )
        .unwrap();
        let room = Room {
            host_memory: Some(16 * GIB),
            host_memory_available: Some(12 * GIB),
            disk_free: Some(500 * GIB),
            ..Room::default()
        };
        let resources = Resources {
            cpu: Some(Duration::ZERO),
            cpu_wait: None,
            memory: Some(40 * MIB),
            tasks: Some(3),
            disk_read: Some(0),
            disk_written: Some(0),
            is_vacant: false,
            room,
        };
        let profile = Profile::clone(&config.profiles[0]);
        Self {
            budget: Budget::default(),
            profile,
            resources,
            absent: Vec::new(),
            span: Duration::from_secs(1),
            findings: Vec::new(),
        }
    }

    /// Runs at `rates` for `ticks`, with `change` made before each. Gives each finding as `TICK LEVEL CAUSE`.
    fn run_with(
        &mut self,
        ticks: u64,
        rates: &[(Signal, f64)],
        mut change: impl FnMut(u64, &mut Resources),
    ) -> Vec<String> {
        let zeroes =
            Signal::ALL.iter().filter(|signal| !signal.is_gauge()).map(|&signal| (signal, 0.0));
        let readings =
            zeroes.chain(rates.iter().copied()).filter(|(signal, _)| !self.absent.contains(signal));
        let tick = Tick { span: self.span, readings: readings.collect() };
        let step = |signal| tick.readings[signal].unwrap_or(0.0) * tick.span.as_secs_f64();
        let mut lines = Vec::new();
        for count in 1..=ticks {
            let now = &mut self.resources;
            now.cpu = now.cpu.map(|cpu| cpu + Duration::from_secs_f64(step(Signal::Cpu)));
            now.disk_written =
                now.disk_written.map(|bytes| bytes + step(Signal::DiskWritten) as u64);
            change(count, now);
            for finding in self.budget.tick(&self.profile, &tick, now) {
                lines.push(format!("{count} {} {}", finding.level, finding.cause.name()));
                self.findings.push(finding);
            }
        }
        lines
    }

    fn run(&mut self, ticks: u64, rates: &[(Signal, f64)]) -> Vec<String> {
        self.run_with(ticks, rates, |_, _| {})
    }

    /// Runs a tick at each of `sizes`, in MiB.
    fn hold(&mut self, sizes: &[u64]) -> Vec<String> {
        self.run_with(sizes.len() as u64, &[], |tick, now| {
            now.memory = Some(sizes[tick as usize - 1] * MIB)
        })
    }

    fn fork(&mut self, counts: &[u64]) -> Vec<String> {
        self.run_with(counts.len() as u64, &[], |tick, now| {
            now.tasks = Some(counts[tick as usize - 1])
        })
    }

    fn ceiling(&self) -> u64 {
        self.budget.task_ceiling(&self.profile, &self.resources.room)
    }

    fn last_words(&self) -> String {
        let finding = self.findings.last().unwrap();
        format!("{}; {}", finding.seen, finding.expected)
    }
}
