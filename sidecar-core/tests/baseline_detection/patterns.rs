//! The detectors that look at a sandbox's own past, and at all signals at once.

use fastrand::Rng;
use sidecar_core::model::Signal::*;
use sidecar_core::model::{Cause, Finding, Level};

use crate::sim::{Bench, between, looping, plus, second, steady};

fn detector(finding: &Finding) -> &str {
    match &finding.cause {
        Cause::Signal { detector, .. } => detector,
        Cause::Rule { rule } => rule,
    }
}

#[test]
fn a_rise_too_small_for_the_rate_detectors_breaks_the_pattern_and_a_fall_is_only_info() {
    for (pace, level) in [(1.6, Level::Warning), (0.1, Level::Info)] {
        let work = |number, random: &mut Rng| {
            looping(between(random, 0.8, 1.2) * if number > 36_000 { pace } else { 1.0 })
        };
        let findings = Bench::new("", 0).run(37_000, work);
        let (tick, finding) =
            findings.0.iter().find(|(_, found)| detector(found) == "pattern").unwrap();
        assert_eq!((*tick, finding.level), (36_300, level));
        assert_eq!(findings.count(Level::Warning), usize::from(level == Level::Warning));
    }
}

#[test]
fn days_of_steady_work_break_no_pattern() {
    assert_eq!(Bench::new("", 1).run(150_000, steady).count(Level::Warning), 0);
}

#[test]
fn each_trained_model_names_the_signals_of_a_mix_that_it_has_not_seen() {
    for name in ["isolation_forest", "autoencoder"] {
        let mut bench = Bench::new(&format!("warmup = '500s'\ndetectors = ['{name}']"), 2);
        assert_eq!(bench.run(900, steady).count(Level::Info), 0, "{name}");
        let odd = |_, _: &mut Rng| plus(looping(1.0), &[(Deletes, 60.0), (Connects, 12.0)]);
        let findings = bench.run(100, odd);
        let [(5, finding)] = &findings.0[..] else { panic!("{name}: {findings:?}") };
        assert_eq!((finding.level, detector(finding)), (Level::Warning, name));
        assert!(
            finding.seen.contains("60 deletes") && finding.seen.contains("12 connects"),
            "{finding:?}"
        );
    }
}

#[test]
fn the_autoencoder_sees_signals_part_ways_within_their_usual_ranges() {
    let work = |opens, writes| second(&[(Syscalls, 500.0), (Opens, opens), (Writes, writes)]);
    // The warm-up seeds the training. About one network in four misses this mix.
    let mut bench = Bench::new("warmup = '530s'\ndetectors = ['zscore', 'autoencoder']", 3);
    let together = bench.run(600, |_, random| {
        let load = between(random, 20.0, 2000.0);
        plus(work(load, load), &[(Deletes, load), (Forks, load), (Execs, load)])
    });
    assert_eq!(together.count(Level::Warning), 0);
    let apart = bench
        .run(20, |_, _| plus(work(1500.0, 20.0), &[(Deletes, 20.0), (Forks, 20.0), (Execs, 20.0)]));
    let (_, finding) = apart
        .first(Level::Warning)
        .unwrap_or_else(|| panic!("{apart:?} {}", bench.baseline.is_steady()));
    assert_eq!((detector(finding), finding.cause.name()), ("autoencoder", "opens"));
}

#[test]
fn nothing_is_trained_unless_asked_for() {
    let mut bench = Bench::steady("", 100, 4);
    assert!(bench.baseline.training_due(&bench.settings).is_none());
}
