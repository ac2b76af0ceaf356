//! Honest work is left alone.

use std::time::Duration;

use sidecar_core::model::Signal::*;
use sidecar_core::model::{Level, Tick};

use crate::sim::{Bench, agent, looping, second, steady};

#[test]
fn steady_sandboxes_and_their_start_up_bursts_never_warn() {
    for seed in 0..20 {
        let mut bench = Bench::steady("", 18, seed);
        for _ in 0..20 {
            assert_eq!(bench.run(120, steady).count(Level::Warning), 0, "seed {seed}");
        }
    }
}

#[test]
fn a_day_of_unseen_agent_tasks_has_no_critical_and_under_ten_warnings() {
    for seed in 0..3 {
        let mut bench = Bench::new("", seed);
        let mut warnings = 0;
        for _ in 0..48 {
            let task = agent(&mut bench.random);
            let findings = bench.run(1800, task);
            assert_eq!(findings.first(Level::Critical), None, "seed {seed}");
            warnings += findings.count(Level::Warning);
        }
        assert!(warnings < 10, "seed {seed}: {warnings} warnings");
    }
}

#[test]
fn a_sandbox_that_falls_silent_is_not_out_of_control() {
    let stops =
        |number, random: &mut _| if number < 60 { steady(number, random) } else { second(&[]) };
    assert_eq!(Bench::steady("", 100, 1).run(3000, stops).count(Level::Warning), 0);
}

#[test]
fn one_long_tick_is_not_persistence() {
    let held_up = |number, _: &mut _| match number {
        10 => Tick { span: Duration::from_secs(20), ..looping(100.0) },
        _ => looping(1.0),
    };
    assert_eq!(Bench::steady("", 100, 2).run(1000, held_up).count(Level::Warning), 0);
}

#[test]
fn a_job_that_recurs_is_part_of_the_baseline() {
    let recurring = |number: u32, _: &mut _| looping(if number % 300 >= 292 { 50.0 } else { 1.0 });
    assert_eq!(Bench::new("", 3).run(20_000, recurring).count(Level::Warning), 0);
}

#[test]
fn a_signal_that_was_absent_is_learned_and_not_taken_for_zero() {
    let mut bench = Bench::new("warmup = '20s'", 4);
    bench.run(100, |_, _| {
        let mut tick = looping(1.0);
        tick.readings[Opens] = None;
        tick.readings[Cpu] = Some(f64::INFINITY);
        tick
    });
    assert_eq!(bench.baseline.band(Opens), None);
    assert_eq!(bench.run(1000, |_, _| looping(1.0)).count(Level::Info), 0);
    assert_eq!(bench.baseline.band(Opens).unwrap().mean, 50.0);
}
