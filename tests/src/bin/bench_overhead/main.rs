//! Measures what watching costs: `cargo xtask bench overhead [loads [ROUNDS [OTHER_BUILD]] | fleet | flood | tiers]`.
//!
//! `docs/internals/overhead.md` has the method.

mod fleet;
mod flood;
mod loads;
mod monitors;
mod tiers;

use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail};

const ROUNDS: usize = 11;

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => loads::run(ROUNDS, None).and_then(|()| fleet::run()).and_then(|()| flood::run()),
        ["loads"] => loads::run(ROUNDS, None),
        ["loads", rounds, ref other @ ..] if other.len() <= 1 => {
            let rounds = rounds.parse().ok().filter(|&rounds| rounds > 0);
            loads::run(
                rounds.context("the rounds must be a number above 0")?,
                other.first().map(fs::canonicalize).transpose()?,
            )
        }
        ["fleet"] => fleet::run(),
        ["flood"] => flood::run(),
        ["tiers"] => tiers::run(),
        _ => bail!(
            "usage: cargo xtask bench overhead [loads [ROUNDS [OTHER_BUILD]] | fleet | flood | tiers]"
        ),
    }
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

/// The CPU time that the live threads of the process `pid` have used.
fn cpu_time(pid: u32) -> Duration {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let times = threads.flat_map(|thread| fs::read_to_string(thread.path().join("schedstat")));
    Duration::from_nanos(times.filter_map(|line| line.split(' ').next()?.parse::<u64>().ok()).sum())
}

/// The memory of the process `pid` that its status lists as `kind`, in MiB.
fn mebibytes(pid: u32, kind: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix(kind));
    line.and_then(|line| line.split_whitespace().next()?.parse::<f64>().ok()).unwrap_or(f64::NAN)
        / 1024.0
}

/// The time, in nanoseconds since 1970, of the workload's `stamp NAME` in what it `printed`.
fn stamp(printed: &str, name: &str) -> Result<u128> {
    let time = printed.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
    time.with_context(|| format!("the workload printed no time for {name}: {printed}"))
}
