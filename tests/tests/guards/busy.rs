//! The guard against spinning, under CPU quotas. It takes a quarter of an hour, so each test measures some seconds
//! of a real container and hands those to the guard again and again.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use sidecar::sandbox::{Hierarchy, Host, Sampler, cgroup_of};
use sidecar_core::config::Config;
use sidecar_core::detect::budget::Budget;
use sidecar_core::model::{Finding, Level, Resources, Signal, Tick};
use sidecar_tests::*;

use crate::{agents, words};

const SPIN: &str = "workload print ready + spin 600";
const SECONDS_MEASURED: usize = 4;

/// What the guards find in an hour of what `container` does now.
fn findings(container: &Container) -> Vec<Finding> {
    container.wait_for_line("ready");
    let cgroup = Hierarchy::find().unwrap().open(cgroup_of(container.pid()).unwrap()).unwrap();
    let mut sampler = Sampler::new(cgroup);
    let sample = |_| {
        thread::sleep(Duration::from_secs(1));
        (Instant::now(), sampler.sample(&Host::read()))
    };
    let samples: Vec<_> = (0..SECONDS_MEASURED + 2).map(sample).collect();

    let config = Config::parse(&agents(""), "test.toml").unwrap();
    let (mut budget, mut found) = (Budget::default(), Vec::new());
    let (mut cpu, mut wait) = (Duration::ZERO, Duration::ZERO);
    for pair in samples[1..].windows(2).cycle().take(3600) {
        let ((then, before), (now, after)) = (pair[0], pair[1]);
        cpu += after.cpu.unwrap() - before.cpu.unwrap();
        wait += after.cpu_wait.zip(before.cpu_wait).map_or(Duration::ZERO, |(to, from)| to - from);
        let tick =
            Tick { span: now - then, readings: [(Signal::Execs, 0.0)].into_iter().collect() };
        let resources = Resources { cpu: Some(cpu), cpu_wait: Some(wait), ..after };
        found.extend(budget.tick(&config.profiles[0], &tick, &resources));
    }
    found.retain(|finding| finding.cause.name() == "guard.busy");
    found
}

#[track_caller]
fn assert_spins(container: &Container, quota: &str) {
    let found = findings(container);
    let levels: Vec<_> = found.iter().map(|finding| finding.level).collect();
    assert_eq!(levels, [Level::Warning, Level::Critical]);
    assert!(found[1].seen.contains(&format!("quota of {quota} of a core")), "{found:?}");
}

/// Limits `cgroup` to a tenth of a core, in whichever tree has the controller.
fn limit_to_a_tenth(cgroup: &str) {
    let v1 = format!("/sys/fs/cgroup/cpu{cgroup}/cpu.cfs_quota_us");
    let v2 = format!("/sys/fs/cgroup{cgroup}/cpu.max");
    fs::write(if Path::new(&v1).exists() { v1 } else { v2 }, "10000").unwrap();
}

#[test]
fn a_loop_that_uses_up_its_quota_trips_and_a_sleeper_does_not() {
    let engine = Engine::start();
    let start = |name, steps| engine.container(name).flags(&["--cpus", "0.1"]).start(&words(steps));
    assert_spins(&start("agent", SPIN), "10%");
    assert_eq!(findings(&start("agent-asleep", "workload print ready + sleep 600")), []);
}

#[test]
fn loops_under_a_parents_quota_trip_alone_and_when_they_share_it() {
    let engine = Engine::start();
    let parent = engine.cgroup_parent("team");
    let start =
        |name| engine.container(name).flags(&["--cgroup-parent", &parent]).start(&words(SPIN));
    let first = start("agent-1");
    limit_to_a_tenth(&parent);
    assert_spins(&first, "10%");
    let second = start("agent-2");
    second.wait_for_line("ready");
    assert_spins(&first, "10%");
}
