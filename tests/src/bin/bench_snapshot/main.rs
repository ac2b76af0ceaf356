//! Measures snapshots against `cp -a` and `find -ls`: `cargo xtask bench snapshot [FOLDER]`.
//!
//! It works in a scratch folder under `FOLDER`, which is `/var/tmp` by default and needs 10 GB. On a tmpfs neither tree can
//! leave the cache, so that their times compare.

mod operations;
mod project;

use std::collections::HashMap;
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs};

use anyhow::{Result, ensure};

/// How many files the tree that is compared with `cp` and `find` has, and how often it is measured.
const FILES: usize = 50_000;
const RUNS: usize = 5;

/// One timed command.
struct Row {
    name: &'static str,
    seconds: f64,
    /// What the store's own operations say of their memory, and of their reads that missed the cache.
    note: String,
}

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    if let [operation, work, store] = &arguments[..] {
        return operations::run(operation, work.as_ref(), store.as_ref());
    }
    let folder = PathBuf::from(arguments.first().map_or("/var/tmp", String::as_str));
    let mut before = HashMap::new();
    for (files, runs) in [(FILES, RUNS), (10 * FILES, 1)] {
        let scratch = tempfile::Builder::new().prefix("sidecar-bench-").tempdir_in(&folder)?;
        let bytes = project::make(&scratch.path().join("work"), files)?;
        let compares = files == FILES;
        let runs = (0..runs).map(|run| measure(scratch.path(), run, compares));
        let runs: Vec<Vec<Row>> = runs.collect::<Result<_>>()?;
        writeln!(stdout(), "{files} files, {} MB", bytes / 1_000_000)?;
        for (index, Row { name, note, .. }) in runs[0].iter().enumerate() {
            let [_, median, _] = spread(runs.iter().map(|run| run[index].seconds));
            let growth = before
                .insert(*name, median)
                .map(|before| format!("; {:.1} times as long", median / before));
            writeln!(
                stdout(),
                "  {name:<24} {median:>7.3} s  {note}{}",
                growth.unwrap_or_default()
            )?;
        }
        for index in [1, 3].into_iter().filter(|_| compares) {
            let [low, median, high] =
                spread(runs.iter().map(|run| run[index].seconds / run[index - 1].seconds));
            let (own, other) = (runs[0][index].name, runs[0][index - 1].name);
            writeln!(stdout(), "  {own} / {other}: {median:.2} ({low:.2} to {high:.2})")?;
        }
    }
    Ok(())
}

/// The lowest, the median and the highest.
fn spread(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    [0, values.len() / 2, values.len() - 1].map(|index| values[index])
}

/// Copies stay until the end, since deleting them would slow the next run's `cp`.
fn measure(scratch: &Path, run: usize, compares: bool) -> Result<Vec<Row>> {
    let (work, store) = (scratch.join("work"), scratch.join(format!("store-{run}")));
    let own = |name, operation| {
        time(name, Command::new(env::current_exe()?).arg(operation).arg(&work).arg(&store))
    };
    let find = |action: &[&str]| {
        time("find -ls", Command::new("find").arg(&work).args(action).stdout(Stdio::null()))
    };
    let fill_cache = || find(&["-type", "f", "-exec", "cat", "{}", "+"]);
    let mut rows = Vec::new();
    if compares {
        fill_cache()?;
        let copy = scratch.join(format!("copy-{run}"));
        rows.push(time("cp -a", Command::new("cp").arg("-a").arg(&work).arg(copy))?);
    }
    fill_cache()?;
    rows.push(own("first snapshot", "take")?);
    if compares {
        rows.push(find(&["-ls"])?);
    }
    rows.push(own("unchanged snapshot", "take")?);
    fs::remove_dir_all(work.join("0"))?;
    rows.push(own("stop mark", "stop")?);
    rows.push(own("diff, a tenth deleted", "diff")?);
    rows.push(own("undo, a tenth deleted", "undo")?);
    Ok(rows)
}

/// Times a command, with nothing left to write from the one before.
fn time(name: &'static str, command: &mut Command) -> Result<Row> {
    rustix::fs::sync();
    let start = Instant::now();
    let output = command.stderr(Stdio::inherit()).output()?;
    let seconds = start.elapsed().as_secs_f64();
    ensure!(output.status.success(), "{command:?} failed");
    Ok(Row { name, seconds, note: String::from_utf8_lossy(&output.stdout).trim().into() })
}
