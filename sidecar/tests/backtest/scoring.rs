//! The scores are the live detectors', and come from earlier rows only.

use std::time::Duration;

use serde_json::Value;
use sidecar_core::config::{Algorithm, BaselineSettings};
use sidecar_core::detect::learned::{Baseline, Learning, Tracker};
use sidecar_core::model::{Cause, Signal, Tick};

use crate::backtest;

/// Five-minute rows of two metrics, of which `b` is `factor` times as high in the five rows from `at`.
fn rows(count: usize, at: usize, factor: f64) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    let row = |row: usize| {
        let (a, b) = (50.0 + random.f64() * 5.0, 10.0 + random.f64());
        format!(
            "{},{a},{}\n",
            1_767_225_600 + row * 300,
            if (at..at + 5).contains(&row) { b * factor } else { b }
        )
    };
    (0..count).map(row).collect()
}

fn csv(rows: &[String]) -> String {
    format!("time,a,b\n{}", rows.concat())
}

fn scored(csv: &str, train: Option<&str>, detector: Algorithm) -> Vec<Value> {
    let output = backtest(csv, train, &["--json", "--detector", detector.name()]);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().lines().map(|line| line.parse().unwrap()).collect()
}

fn highest(scored: &[Value]) -> usize {
    let score = |row: &usize| scored[*row]["anomaly_score"].as_f64().unwrap();
    (100..scored.len()).max_by(|one, other| score(one).total_cmp(&score(other))).unwrap()
}

#[test]
fn each_detector_finds_a_spike_names_its_column_and_uses_no_later_row() {
    let rows = rows(420, 400, 20.0);
    for &detector in Algorithm::ALL {
        let whole = scored(&csv(&rows), None, detector);
        assert_eq!(whole.len(), 420);
        let peak = highest(&whole);
        assert!(
            (400..412).contains(&peak) && whole[peak]["signals"][0] == "b",
            "{detector}: {peak}"
        );
        assert_eq!(scored(&csv(&rows[..402]), None, detector), whole[..402], "{detector}");
    }
}

#[test]
fn training_rows_count_as_earlier_rows_whatever_their_column_order() {
    let rows = rows(300, 250, 3.0);
    let swap = |row: &String| row.trim().split(',').rev().collect::<Vec<_>>().join(",") + "\n";
    let train = format!("B,A,time\n{}", rows[..200].iter().map(swap).collect::<String>());
    let whole = scored(&csv(&rows), None, Algorithm::Pattern);
    assert_eq!(scored(&csv(&rows[200..]), Some(&train), Algorithm::Pattern), whole[200..]);

    let refused = backtest(&csv(&rows), Some("a\n1\n2\n"), &[]);
    assert_eq!(refused.status.code(), Some(2));
    assert!(
        String::from_utf8_lossy(&refused.stderr).contains("train.csv: it has no numbers for \"b\"")
    );
}

#[test]
fn a_file_with_the_newest_row_first_is_scored_from_the_oldest() {
    let mut rows = rows(200, 150, 3.0);
    let mut forwards = scored(&csv(&rows), None, Algorithm::Pattern);
    rows.reverse();
    forwards.reverse();
    assert_eq!(scored(&csv(&rows), None, Algorithm::Pattern), forwards);
}

#[test]
fn a_daily_job_at_the_wrong_hour_stands_out() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut row = |row: usize| {
        let busy = row % 48 / 4 == if row < 480 { 1 } else { 7 };
        format!(
            "{},{}\n",
            1_767_225_600 + row * 1800,
            random.f64() + if busy { 50.0 } else { 10.0 }
        )
    };
    let csv = format!("time,load\n{}", (0..528).map(&mut row).collect::<String>());
    assert!(highest(&scored(&csv, None, Algorithm::Pattern)[200..]) >= 280);
}

#[test]
fn the_default_score_is_the_one_in_a_live_alert() {
    let (mut baseline, mut tracker, settings) =
        (Baseline::default(), Tracker::default(), BaselineSettings::default());
    let mut csv = Signal::ALL.iter().map(|signal| signal.name()).collect::<Vec<_>>().join(",");
    let (mut random, mut findings) = (fastrand::Rng::with_seed(3), Vec::new());
    for row in 0..=150 {
        let calls = f64::from(random.u32(1000..1100) * if row == 150 { 2 } else { 1 });
        let value = |signal| if signal == Signal::Syscalls { calls } else { 0.0 };
        let readings = Signal::ALL.iter().map(|&signal| (signal, value(signal))).collect();
        let tick = Tick { span: Duration::from_secs(300), readings };
        findings.extend(baseline.observe(&mut tracker, &settings, &tick, Learning::default()));
        csv += &format!("\n{calls}{}", ",0".repeat(Signal::COUNT - 1));
    }
    let [finding] = &findings[..] else { panic!("{findings:?}") };
    let Cause::Signal { score, .. } = finding.cause else { panic!("{finding:?}") };
    let last = &scored(&csv, None, Algorithm::Pattern)[150];
    assert!((last["anomaly_score"].as_f64().unwrap() - score).abs() < 1e-6, "{last} {score}");
    assert_eq!(last["level"], finding.level.name());
}

#[test]
fn extreme_constant_and_missing_values_give_finite_scores() {
    let row = |row: usize| {
        format!(
            "0,7,{},{}\n",
            ["1e300", "-1e300", "1e-300", "0"][row * row % 7 % 4],
            ["", "3"][row / 280]
        )
    };
    let csv = format!("a,b,c,d\n{}", (0..300).map(row).collect::<String>());
    for &detector in Algorithm::ALL {
        assert!(
            scored(&csv, None, detector).iter().all(|row| row["anomaly_score"].is_f64()),
            "{detector}"
        );
    }
}

#[test]
fn the_output_is_csv_with_the_files_own_times() {
    let output = backtest("Time,cpu\n\"Jan 5, 2026 10:00\",1\n", None, &[]);
    let expected = "timestamp,anomaly_score,level,signals\n\"Jan 5, 2026 10:00\",0,,\n";
    assert_eq!(String::from_utf8_lossy(&output.stdout), expected);
}
