//! Statistics alone catch each accident against a steady baseline.

use fastrand::Rng;
use sidecar_core::model::Signal::{self, *};
use sidecar_core::model::{Level, Tick};

use crate::sim::{Bench, MIB, between, looping, plus, steady};

/// Thirty steady ticks, and then `accident` as well, which is given the ticks since it began.
fn after_a_spell(
    accident: impl Fn(f64) -> Vec<(Signal, f64)>,
) -> impl FnMut(u32, &mut Rng) -> Tick {
    move |number, random| match number.checked_sub(30) {
        Some(since @ 1..) => plus(steady(number, random), &accident(since.into())),
        _ => steady(number, random),
    }
}

#[test]
fn a_sandbox_that_starts_flat_out_is_critical_within_five_ticks() {
    for seed in 0..200 {
        let flat_out =
            |number, random: &mut Rng| Tick { span: steady(number, random).span, ..looping(40.0) };
        let findings = Bench::steady("", 18, seed).run(5, flat_out);
        assert!(findings.trip().0 >= 4, "seed {seed}");
    }
}

#[test]
fn fast_accidents_trip_within_five_ticks_and_blame_the_telling_signal() {
    let accidents: [&[(Signal, f64)]; 8] = [
        &[(Cpu, 0.9)],
        &[(Opens, 9e4), (Syscalls, 9e6), (Cpu, 1.0)],
        &[(Forks, 300.0), (ProcessCalls, 900.0)],
        &[(DiskWritten, 40.0 * MIB), (Cpu, 1.0)],
        &[(Deletes, 2000.0), (FileCalls, 6000.0)],
        &[(Requests, 40.0), (NetworkCalls, 200.0)],
        &[(Connects, 500.0), (FailedCalls, 500.0)],
        &[(BytesOut, 5.0 * MIB)],
    ];
    for seed in 0..20 {
        for accident in accidents {
            let findings = Bench::steady("", 18, seed).run(35, after_a_spell(|_| accident.into()));
            let (tick, blamed) = findings.trip();
            assert!(tick > 33 && blamed == accident[0].0.name(), "seed {seed}: {findings:?}");
        }
    }
}

#[test]
fn an_episode_gives_one_finding_a_level_in_words() {
    let mut bench = Bench::new("warmup = '20s'", 0);
    bench.run(30, |_, _| looping(1.0));
    let findings = bench.run(600, |number, _| {
        plus(looping(1.0), &[(Opens, if number > 10 { 89_950.0 } else { 0.0 })])
    });
    let told: Vec<_> =
        findings.0.iter().map(|(_, found)| (found.level, found.seen.as_str())).collect();
    let seen = ["made 90,000 opens a second for 3s", "made 90,000 opens a second for 4s"];
    assert_eq!(told, [(Level::Warning, seen[0]), (Level::Critical, seen[1])]);
    assert!(findings.0[1].1.expected.starts_with("expected about 50, and at most "));
}

#[test]
fn a_short_warm_up_tells_several_times_from_hundreds_of_times() {
    for seed in 0..20 {
        let mut bench = Bench::new("warmup = '20s'", seed);
        for _ in 0..3 {
            bench.run(7, |_, random| looping(0.9 + random.f64() / 5.0));
        }
        let several = bench.run(60, |_, _| looping(5.0));
        assert_eq!((several.count(Level::Warning), several.count(Level::Critical)), (1, 0));
        assert_eq!(bench.run(5, |_, _| looping(300.0)).trip().0, 4);
    }
}

#[test]
fn a_leak_trips_whether_fast_or_slow() {
    for (per_second, at_most) in [(20.0 * MIB, 200.0 * MIB), (0.02 * MIB, 400.0 * MIB)] {
        let ticks = 30 + (at_most / per_second) as u32;
        let leak = after_a_spell(|since| vec![(Memory, since * per_second)]);
        assert_eq!(Bench::steady("", 100, 1).run(ticks, leak).trip().1, "memory");
    }
}

#[test]
fn a_ramp_trips_however_slow_it_is() {
    for doubling in [20.0, 600.0, 10_000.0] {
        let ramp = |number, _: &mut Rng| looping((f64::from(number) / doubling).exp2());
        let findings = Bench::steady("", 18, 2).run((doubling * 5.3) as u32, ramp);
        assert_eq!(findings.count(Level::Critical), 1, "doubling every {doubling} s");
    }
}

#[test]
fn a_runaway_that_stutters_is_caught_by_its_average() {
    let stutter =
        |number: u32, _: &mut Rng| looping(if number.is_multiple_of(3) { 1.0 } else { 100.0 });
    assert!(Bench::steady("", 100, 3).run(30, stutter).trip().0 <= 25);
}

#[test]
fn one_bursty_signal_does_not_slow_the_others() {
    let mut bench = Bench::new("warmup = '100s'", 5);
    let fetching = |number, random: &mut Rng| {
        plus(steady(number, random), &[(BytesIn, between(random, 1e3, 1e8))])
    };
    bench.run(600, fetching);
    let width = |signal| bench.baseline.band(signal).unwrap().width;
    assert_eq!((width(BytesIn), width(Opens)), (1.0, 0.0));
    let download = bench.run(90, after_a_spell(|_| vec![(BytesIn, 1e10)]));
    assert_eq!(download.count(Level::Warning), 0);
    assert_eq!(bench.run(35, after_a_spell(|_| vec![(Opens, 9e4)])).trip(), (34, "opens"));
}

#[test]
fn one_second_of_mass_deletion_trips_but_a_small_or_known_clean_up_does_not() {
    let deletion = |files: f64| {
        after_a_spell(move |since| if since == 1.0 { vec![(Deletes, files)] } else { Vec::new() })
    };
    let findings = Bench::steady("", 18, 0).run(40, deletion(8000.0));
    assert_eq!(findings.trip(), (31, "deletes"));
    assert_eq!(Bench::steady("", 18, 0).run(40, deletion(1000.0)).count(Level::Warning), 0);

    let mut bench = Bench::new("warmup = '60s'", 0);
    bench.run(100, deletion(8000.0));
    assert_eq!(bench.run(40, deletion(20_000.0)).count(Level::Warning), 0);
}
