//! Huge and odd files get a result or a clear refusal, in 1 GiB of memory.

use sidecar_core::config::Algorithm;

use crate::backtest;

const SIZE: usize = 60_000_000;

fn filled(head: &str, piece: &str) -> String {
    head.to_owned() + &piece.repeat(SIZE / piece.len())
}

fn header(columns: usize) -> String {
    (0..columns).map(|column| format!("m{column}")).collect::<Vec<_>>().join(",") + "\n"
}

#[track_caller]
fn assert_refused(csv: &str, train: Option<&str>, reason: &str) {
    let output = backtest(csv, train, &[]);
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(2) && said.contains(reason), "{}: {said}", output.status);
    assert!(output.stdout.is_empty() && said.len() < 1000, "{said}");
}

#[test]
fn too_many_lines_are_refused() {
    assert_refused(&filled("value\n", "1\n"), None, "over 4,000,000 lines");
}

#[test]
fn too_many_cells_are_refused_however_they_are_laid_out() {
    let sparse = format!("1{}\n", ",".repeat(255));
    for csv in [filled("", ","), filled("", ",,,,,,,\n"), filled(&header(256), &sparse)] {
        assert_refused(&csv, None, "over 16,000,000 cells");
    }
    assert_refused("a\n1\n", Some(&filled("", "1;")), "train.csv: it has over 16,000,000 cells");
}

#[test]
fn an_endless_line_or_cell_is_refused_with_its_place() {
    assert_refused(&"1,".repeat(100_000), None, ":1: the line has 100,001 cells");
    assert_refused(&filled("a,b\n1,2\n3,\"4\n", "5.5,6.6\n"), None, ":3: a cell of over 64 KiB");
    assert_refused(&filled("a\n1\n", "1 "), None, ":3: a cell of over 64 KiB");
    assert_refused(&format!("a\n1\n2\nx{}\n3\n", "y".repeat(60_000)), None, "is not a number");
}

#[test]
fn a_file_of_sparse_columns_within_the_bounds_is_read_whole() {
    let row = |row: usize| format!("{}7{}\n", ",".repeat(row % 256), ",".repeat(255 - row % 256));
    let csv = header(256) + &(0..1000).map(row).collect::<String>();
    let output = backtest(&csv, None, &["--detector", "zscore"]);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(String::from_utf8(output.stdout).unwrap().lines().count(), 1001);
}

#[test]
fn a_long_tail_of_notes_is_named_once() {
    let csv = format!("a,b\n{}{}", "1,2\n".repeat(20), "Total,3\n".repeat(9));
    let said = String::from_utf8(backtest(&csv, None, &[]).stderr).unwrap();
    assert_eq!(
        said,
        "sidecar: metrics.csv: lines 22 to 30 are below the table, and were left out\n"
    );
}

#[test]
fn extreme_values_and_times_give_finite_scores() {
    let values = ["1e308", "-1e308", "0", "5e-324", "", "1"];
    let times = |row: usize| [format!("{row}e-300"), format!("{row}e300"), "0".into()];
    for kind in 0..3 {
        let row = |row: usize| {
            format!("{},{},{},0\n", times(row)[kind], values[row % 6], values[row / 50 % 6])
        };
        let csv = "time,a,b,c\n".to_owned() + &(0..320).map(row).collect::<String>();
        for detector in Algorithm::ALL {
            let output = backtest(&csv, None, &["--json", "--detector", detector.name()]);
            assert!(output.status.success(), "{detector}: {output:?}");
            for line in String::from_utf8(output.stdout).unwrap().lines() {
                let score = line.parse::<serde_json::Value>().unwrap()["anomaly_score"].as_f64();
                assert!(score.is_some_and(|score| score >= 0.0), "{detector}: {line}");
            }
        }
    }
}
