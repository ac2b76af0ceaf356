//! `sidecar backtest`, run as a user runs it.

mod bounds;
mod reading;
mod scoring;

use std::process::{Command, Output};

/// Runs it on `csv`, with `train` as the training file if there is one, in 1 GiB of address space.
fn backtest(csv: &str, train: Option<&str>, flags: &[&str]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("metrics.csv"), csv).unwrap();
    std::fs::write(folder.path().join("train.csv"), train.unwrap_or_default()).unwrap();
    Command::new("sh")
        .args(["-c", "ulimit -v 1048576 && exec \"$@\"", "sh", env!("CARGO_BIN_EXE_sidecar")])
        .current_dir(folder.path())
        .args(["backtest", "metrics.csv"])
        .args(train.map(|_| "--train=train.csv"))
        .args(flags)
        .output()
        .unwrap()
}
