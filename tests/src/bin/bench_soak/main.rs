//! Looks for leaks under churn and load: `cargo xtask soak [MINUTES] [--yield-to FILE]`.
//!
//! `docs/internals/soak.md` has the method.

mod churn;
mod holdings;

use std::env;
use std::fs::File;
use std::io::{Write, stdout};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::churn::Churn;
use crate::holdings::Holdings;

const USAGE: &str = "usage: cargo xtask soak [MINUTES, 2 to 1440] [--yield-to FILE]";
const MINUTES: u32 = 30;
/// Each round has one short container, so half an hour has over 1,000.
const ROUNDS_A_MINUTE: u32 = 34;
/// The daemon opens a sandbox's cgroup files when it first samples it.
const TIME_TO_SAMPLE: Duration = Duration::from_secs(5);
/// The daemon holds on to a flow for 30 s after its last packet, and to an unclaimed cgroup for up to 60 s.
const TIME_TO_SETTLE: Duration = Duration::from_secs(120);

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let words: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let (words, lock) = match &words[..] {
        [rest @ .., "--yield-to", path] | ["--yield-to", path, rest @ ..] => {
            (rest, Some(File::open(path).with_context(|| format!("cannot open {path}"))?))
        }
        rest => (rest, None),
    };
    let minutes = match words {
        [] => Some(MINUTES),
        [minutes] => minutes.parse().ok().filter(|minutes| (2..=1440).contains(minutes)),
        _ => None,
    };
    soak(minutes.context(USAGE)?, lock.as_ref())
}

/// Does `work` once nobody has `lock` to themselves, and adds the time that it waited to `waited`.
fn in_turn<T>(lock: Option<&File>, waited: &mut Duration, work: impl FnOnce() -> T) -> Result<T> {
    let asked = Instant::now();
    lock.map(File::lock_shared).transpose()?;
    *waited += asked.elapsed();
    let result = work();
    lock.map(File::unlock).transpose()?;
    Ok(result)
}

fn soak(minutes: u32, lock: Option<&File>) -> Result<()> {
    let mut churn = in_turn(lock, &mut Duration::default(), Churn::start)?;
    let pins = churn.pins();
    let sample = |churn: &Churn| Holdings::of(churn.daemon.pid(), &pins);
    sleep(TIME_TO_SAMPLE);
    let mut before = Vec::new();
    for _ in 0..5 {
        sleep(Duration::from_secs(1));
        before.push(sample(&churn)?);
    }
    let before = Holdings::least(&before);
    let mut out = stdout();
    writeln!(out, "{:<10}{}\n{:<10}{before}", "", before.heading(), "before")?;

    let (began, mut waited, mut samples) = (Instant::now(), Duration::ZERO, Vec::new());
    for round in 1..=minutes * ROUNDS_A_MINUTE {
        in_turn(lock, &mut waited, || churn.round(round))?;
        let due = waited + Duration::from_secs(60) * round / ROUNDS_A_MINUTE;
        sleep(due.saturating_sub(began.elapsed()));
        samples.push(sample(&churn)?);
        if round % ROUNDS_A_MINUTE == 0 {
            let minute = Holdings::least(&samples[samples.len() - ROUNDS_A_MINUTE as usize..]);
            writeln!(out, "{:<10}{minute}", format!("minute {}", round / ROUNDS_A_MINUTE))?;
        }
    }
    let churned = began.elapsed() - waited;

    // The first quarter is the warm-up.
    let quarters: Vec<_> = samples.chunks(samples.len().div_ceil(4)).map(Holdings::least).collect();
    let (warm, late) = (&quarters[1], &quarters[3]);
    let (rest, settling) = (before.with_memory_of(warm), Instant::now());
    let mut after = sample(&churn)?;
    while !after.beyond(&rest, false).is_empty() && settling.elapsed() < TIME_TO_SETTLE {
        sleep(Duration::from_secs(1));
        after = sample(&churn)?;
    }
    writeln!(out, "\n{:<10}{}", "", before.heading())?;
    for (name, row) in [("before", &before), ("warm", warm), ("late", late), ("after", &after)] {
        writeln!(out, "{name:<10}{row}")?;
    }
    writeln!(out, "\n{} s of churn, and {} s of yielding", churned.as_secs(), waited.as_secs())?;
    writeln!(out, "{}", in_turn(lock, &mut waited, || churn.finish())?)?;

    let grown = late.beyond(warm, true).into_iter().map(|what| format!("{what} after warm-up"));
    let kept = after.beyond(&rest, false).into_iter().map(|what| format!("{what} for good"));
    let leaks: Vec<_> = grown.chain(kept).collect();
    ensure!(leaks.is_empty(), "the daemon leaks:\n  {}", leaks.join("\n  "));
    Ok(writeln!(out, "flat after warm-up, and back to where it began")?)
}
