//! What a baseline learns and does not, and how settings and people change its evaluation.

use std::time::Duration;

use sidecar_core::detect::learned::{Learning, Tracker};
use sidecar_core::model::Level;
use sidecar_core::model::Signal::*;

use crate::sim::{Bench, looping, second, steady};

#[test]
fn warm_up_counts_active_seconds_over_all_sandboxes() {
    let mut bench = Bench::new("warmup = '100s'", 0);
    bench.run(500, |_, _| second(&[]));
    bench.run(30, |_, _| looping(1.0));
    let early = bench.run(30, |number, _| looping(if number < 10 { 1.0 } else { 500.0 }));
    let warmth = bench.baseline.warmth(&bench.settings);
    assert_eq!((warmth.learned, warmth.is_warm()), (Duration::from_secs(60), false));
    assert_eq!(early.count(Level::Info), 0);
}

#[test]
fn sandboxes_that_end_at_once_make_a_baseline_that_does_not_judge_effort() {
    let mut bench = Bench::new("warmup = '20s'", 0);
    for _ in 0..30 {
        bench.run(1, |_, _| looping(1.0));
    }
    assert!(bench.baseline.warmth(&bench.settings).is_warm());
    assert_eq!(bench.baseline.band(Opens).unwrap().mean, 50.0);
    assert_eq!(bench.run(60, |_, _| looping(100.0)).count(Level::Warning), 0);
}

#[test]
fn neither_a_runaway_nor_its_lead_up_is_learned() {
    let mut bench = Bench::steady("", 18, 1);
    let before = bench.baseline.band(Opens).unwrap();
    for _ in 0..50 {
        let mut tracker = Tracker::default();
        assert_eq!(bench.track(&mut tracker, 20, |_, _| looping(100.0)).trip().0, 4);
        bench.track(&mut tracker, 200, steady);
    }
    let after = bench.baseline.band(Opens).unwrap();
    assert!(after.mean < 55.0 && after.critical < before.critical * 1.5, "{before:?} {after:?}");
}

#[test]
fn nothing_is_learned_while_a_rule_is_alerting() {
    let mut bench = Bench::new("", 2);
    bench.learning = Learning::Suspended;
    bench.run(1000, steady);
    assert_eq!(bench.baseline.band(Opens), None);
    assert_eq!(bench.baseline.warmth(&bench.settings).learned.as_nanos(), 0);
}

#[test]
fn a_resumed_runaway_trips_again_unless_it_was_accepted() {
    let (mut bench, mut tracker) = (Bench::steady("", 100, 3), Tracker::default());
    let mut trips = |bench: &mut Bench, pace, accept| {
        let findings = bench.track(&mut tracker, 400, |_, _| looping(pace));
        tracker.resumed();
        if accept {
            bench.baseline.accept(&mut tracker);
        }
        findings.0.last().map(|(tick, finding)| (*tick, finding.level))
    };
    assert_eq!(trips(&mut bench, 50.0, false), Some((4, Level::Critical)));
    assert_eq!(trips(&mut bench, 50.0, true), Some((4, Level::Critical)));
    assert_eq!(trips(&mut bench, 50.0, false), None);
    assert_eq!(trips(&mut bench, 5000.0, false), Some((4, Level::Critical)));
}

#[test]
fn a_second_episode_is_reported_after_a_calm_spell() {
    let twice = |number: u32, _: &mut _| looping(if number % 200 > 190 { 100.0 } else { 1.0 });
    assert_eq!(Bench::steady("", 100, 4).run(400, twice).count(Level::Critical), 2);
}

#[test]
fn thresholds_follow_the_profile() {
    let trip = |settings, pace| {
        let findings = Bench::steady(settings, 18, 5).run(12, |_, _| looping(pace));
        findings.first(Level::Critical).map(|(tick, _)| *tick)
    };
    assert_eq!(trip("", 6.0), None);
    assert_eq!(trip("critical_ratio = 2", 6.0), Some(4));
    assert_eq!(trip("critical_z = 90", 100.0), None);
    assert_eq!(trip("persistence = '10s'", 100.0), Some(10));
    assert_eq!(trip("detectors = []", 100.0), None);
}

#[test]
fn a_smaller_budget_of_false_alerts_raises_the_thresholds() {
    let warning = |budget: f64| {
        let bench = Bench::steady(&format!("false_alerts_per_day = {budget}"), 100, 6);
        bench.baseline.band(Opens).unwrap().warning
    };
    assert!([1000.0, 10.0, 0.1].map(warning).is_sorted_by(|a, b| a * 1.2 < *b));
}

#[test]
fn history_and_score_show_the_departure() {
    let (mut bench, mut tracker) = (Bench::steady("", 100, 7), Tracker::default());
    bench.track(&mut tracker, 102, |number, _| looping(if number > 100 { 10.0 } else { 1.0 }));
    let history = tracker.history(Opens, bench.baseline.band(Opens));
    assert_eq!(history.values[57..], [50.0, 500.0, 500.0]);
    assert!(history.low < 50.0 && (50.0..200.0).contains(&history.high));
    assert!(tracker.score(Opens).unwrap() > 10.0 && tracker.score(Tasks).unwrap().abs() < 1.0);
}
