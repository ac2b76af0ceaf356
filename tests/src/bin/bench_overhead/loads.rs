//! Times five loads in a container, and one outside it, under each monitor in turn.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use sidecar_tests::*;

use crate::monitors::{Monitor, NAMES, SIDECAR};
use crate::{mebibytes, median, stamp};

const CALLS: u64 = 2_000_000;
const OPENS: u64 = 200_000;
const FOLDERS: u64 = 300;
const FILES: u64 = 100;
const RUNS: u64 = 2000;
/// A folder as deep as those of installed packages.
pub const DEEP: &str = "/srv/app/.venv/lib/python3.13/site-packages/urllib3/contrib";
/// A monitor takes in a load's last events within this time.
const AFTERMATH: Duration = Duration::from_millis(150);

struct Load {
    name: &'static str,
    script: String,
    /// How many times it does its one thing.
    times: u64,
    target: &'static str,
}

fn loads() -> [Load; 6] {
    let load = |name, script, times, target| Load { name, script, times, target };
    let files = "for n in 1 2 3; do find /data -type f | xargs cat >/dev/null; done";
    let runs = format!("n=0; while [ $n -lt {RUNS} ]; do /bin/true; n=$((n+1)); done");
    [
        load("getppid", format!("workload syscall getppid {CALLS}"), CALLS, "1.75"),
        load("open + close", format!("workload opens /data/7/7 {OPENS}"), OPENS, "hook + 0.20"),
        load("the same, deep", format!("workload opens {DEEP}/7.py {OPENS}"), OPENS, "-"),
        load("file load", files.into(), 3 * FOLDERS * FILES, "1.08"),
        load("process load", runs, RUNS, "1.08"),
        load("getppid outside", format!("workload syscall getppid {CALLS}"), CALLS, "+20 ns"),
    ]
}

/// The nanoseconds that `load` took for each of its acts, with the monitor's CPU time.
fn time(load: &Load, container: &Container, monitor: &Monitor) -> Result<f64> {
    let before = monitor.cpu_time();
    let script = format!("workload stamp from; {}; workload stamp to", load.script);
    let printed = container.exec(&["sh", "-c", &script]).success();
    std::thread::sleep(AFTERMATH);
    let own = monitor.cpu_time().saturating_sub(before).as_nanos();
    Ok((stamp(&printed, "to")? - stamp(&printed, "from")? + own) as f64 / load.times as f64)
}

/// An `other` build of sidecar takes the place of bpftrace.
pub fn run(rounds: usize, other: Option<PathBuf>) -> Result<()> {
    let engine = Engine::start();
    let last_cpu = (std::thread::available_parallelism()?.get() - 1).to_string();
    let pinned = |name| engine.container(name).flags(&["--cpuset-cpus", &last_cpu]).idle();
    let (sandbox, stranger) = (pinned("sandbox"), pinned("stranger"));
    let make = format!(
        "for d in $(seq {FOLDERS}); do mkdir -p /data/$d; for f in $(seq {FILES}); do echo $d.$f >/data/$d/$f; done; done; \
        mkdir -p {DEEP}; touch {DEEP}/7.py; sync"
    );
    sandbox.exec(&["sh", "-c", &make]).success();
    let loads = loads();
    let container = |number: usize| if number + 1 == loads.len() { &stranger } else { &sandbox };
    time(&loads[3], &sandbox, &Monitor::None)?;

    // By load, then by monitor, then by round.
    let mut times = vec![vec![Vec::new(); NAMES.len()]; loads.len()];
    let mut memory = vec![Vec::new(); NAMES.len()];
    for round in 0..rounds {
        for turn in (0..NAMES.len()).map(|turn| (turn + round) % NAMES.len()) {
            let monitor = Monitor::start(turn, other.as_deref(), &engine, &sandbox)?;
            for (number, load) in loads.iter().enumerate() {
                times[number][turn].push(time(load, container(number), &monitor)?);
            }
            if turn == SIDECAR {
                check_counts(&monitor, &sandbox)?;
            }
            memory[turn].extend(monitor.pid().map(|pid| mebibytes(pid, "VmRSS:")));
            monitor.stop();
        }
    }

    let mut out = stdout();
    writeln!(
        out,
        "Ratios to the unwatched run; medians of {rounds} rounds. Every count was exact."
    )?;
    let [unwatched, hook, sidecar, rival] = NAMES;
    let rival = if other.is_some() { "other build" } else { rival };
    writeln!(out, "{:<18}{unwatched:>13}{hook:>12}{sidecar:>12}{rival:>12}{:>13}", "", "target")?;
    for (load, times) in loads.iter().zip(&times) {
        let ratio =
            |turn: usize| median(times[turn].iter().zip(&times[0]).map(|(one, base)| one / base));
        let (name, base, target) = (load.name, median(times[0].clone()), load.target);
        writeln!(
            out,
            "{name:<18}{base:>10.0} ns{:>12.2}{:>12.2}{:>12.2}{target:>13}",
            ratio(1),
            ratio(2),
            ratio(3)
        )?;
    }
    let outside = &times[loads.len() - 1];
    let extra = median(outside[SIDECAR].iter().zip(&outside[1]).map(|(ours, hook)| ours - hook));
    writeln!(out, "Outside any sandbox, sidecar adds {extra:.0} ns a syscall to the empty hook.")?;
    let [ours, theirs] = [SIDECAR, 3].map(|turn| median(memory[turn].clone()));
    Ok(writeln!(
        out,
        "Resident after the loads: sidecar {ours:.0} MiB, {rival} {theirs:.0} MiB.\n"
    )?)
}

/// Repeats three of the loads with nothing around them, and compares what sidecar counted.
fn check_counts(monitor: &Monitor, sandbox: &Container) -> Result<()> {
    let before = monitor.counted().unwrap_or_default();
    let (calls, opens) = (CALLS.to_string(), OPENS.to_string());
    sandbox
        .exec(&["workload", "syscall", "getppid", &calls, "+", "opens", "/data/7/7", &opens])
        .success();
    let after = monitor.counted().unwrap_or_default();
    for (group, name, made) in
        [("syscalls", "getppid", CALLS), ("totals", "opens", OPENS), ("totals", "execs", 1)]
    {
        let [before, after] = [&before, &after].map(|one| one[group][name].as_u64().unwrap_or(0));
        ensure!(
            after - before == made,
            "{made} of {name} were made, and {} counted",
            after - before
        );
    }
    ensure!(after["breaker"] == "closed", "the loads tripped the breaker");
    Ok(())
}
