//! Times loads in a plain cgroup on each tier. This needs no engine, so it also runs in a guest, which has the LSM tier.

use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use sidecar_tests::*;

use crate::loads::DEEP;
use crate::monitors::Monitor;
use crate::{median, stamp};

const ROUNDS: usize = 7;
const OPENS: u32 = 20_000;
const FILES: u32 = 5000;
const RUNS: u32 = 100;
const MONITORS: [&str; 4] = ["unwatched", "empty hook", "portable", "lsm"];

fn start(name: &str, cgroup: &TestCgroup) -> Result<Monitor> {
    let config = format!(
        "daemon = {{ tier = '{name}' }}\n[[profile]]\nname = 'bench'\nmatch = {{ cgroups = ['{}'] }}",
        cgroup.relative_path()
    );
    Ok(match name {
        "unwatched" => Monitor::None,
        "empty hook" => Monitor::Hook { _link: bpf::empty_hook()? },
        _ => Monitor::Sidecar(Daemon::new().config(&config).start().into()),
    })
}

pub fn run() -> Result<()> {
    let cgroup = TestCgroup::new("tiers");
    let (program, folder) = (workload().display().to_string(), cgroup.files().join("data"));
    let [short, deep] =
        ["data/0", &format!("{}/0", &DEEP[1..])].map(|it| cgroup.files().write(it, ""));
    cgroup.run(&["make-files", &folder, &FILES.to_string()]).success();
    let runs = format!("n=0; while [ $n -lt {RUNS} ]; do {program} sleep 0; n=$((n+1)); done");
    let loads = [
        ("open + close", format!("{program} opens {short} {OPENS}"), OPENS),
        ("the same, deep", format!("{program} opens {deep} {OPENS}"), OPENS),
        ("file load", format!("find {folder} -type f | xargs cat"), FILES),
        ("process load", runs, RUNS),
    ];

    // By load, then by monitor, then by round.
    let mut times = vec![vec![Vec::new(); MONITORS.len()]; loads.len()];
    for round in 0..ROUNDS {
        for turn in (0..MONITORS.len()).map(|turn| (turn + round) % MONITORS.len()) {
            let monitor = start(MONITORS[turn], &cgroup)?;
            for ((_, script, count), times) in loads.iter().zip(&mut times) {
                let script = format!("{program} stamp from; {script}; {program} stamp to");
                let printed = cgroup.command("sh").args(["-c", &script]).run().success();
                let time = stamp(&printed, "to")? - stamp(&printed, "from")?;
                times[turn].push(time as f64 / f64::from(*count));
            }
            if let Some(counted) = monitor.counted() {
                let opens = counted["totals"]["opens"].as_u64();
                ensure!(opens > Some((2 * OPENS + FILES).into()), "too few opens were counted");
            }
            monitor.stop();
        }
    }

    let mut out = stdout();
    writeln!(
        out,
        "Ratios to the unwatched run, without the daemon's CPU; medians of {ROUNDS} rounds."
    )?;
    writeln!(out, "{:<18}{}", "", MONITORS.map(|name| format!("{name:>13}")).concat())?;
    for ((name, ..), times) in loads.iter().zip(&times) {
        write!(out, "{name:<18}{:>10.0} ns", median(times[0].clone()))?;
        for watched in &times[1..] {
            write!(
                out,
                "{:>13.2}",
                median(watched.iter().zip(&times[0]).map(|(it, base)| it / base))
            )?;
        }
        writeln!(out)?;
    }
    Ok(())
}
