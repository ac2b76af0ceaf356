//! What 100 and 1,000 idle sandboxes cost, and how soon one of them is contained.

use std::fs;
use std::io::{Write, stdout};
use std::thread::sleep;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Result, ensure};
use sidecar_tests::*;

use crate::{cpu_time, median, resident, stamp};

const SIZES: [usize; 2] = [100, 1000];
const SETTLING: Duration = Duration::from_secs(5);
const IDLE: Duration = Duration::from_secs(60);
const TRIPS: usize = 50;

fn milliseconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64() * 1e3
}

/// The milliseconds from a critical act to its cgroup's being frozen, as this program sees it.
pub fn contain(cgroup: &TestCgroup) -> Result<(f64, Process)> {
    let process = cgroup.start(&["stamp", "act", "+", "read", &cgroup.files().write("alarm", "")]);
    let began = Instant::now();
    while !cgroup.is_frozen() {
        ensure!(began.elapsed() < Duration::from_secs(30), "{} was not paused", cgroup.name());
        sleep(Duration::from_micros(200));
    }
    let frozen = UNIX_EPOCH.elapsed()?.as_nanos();
    Ok((frozen.saturating_sub(stamp(&process.stdout(), "act")?) as f64 / 1e6, process))
}

/// The default rules and one critical one, for the cgroups that `patterns` match.
pub fn config(patterns: &[String]) -> String {
    format!(
        "[[profile]]\nname = 'bench'\nmatch = {{ cgroups = {patterns:?} }}\n\
         rule = [{{ name = 'alarm', open = '**/alarm', level = 'critical' }}, {{ name = 'seen', open = '**/seen' }}]\n"
    )
}

fn measure(size: usize) -> Result<Vec<f64>> {
    let (parent, victim) = (TestCgroup::new("fleet"), TestCgroup::new("victim"));
    let mut sleepers = Vec::new();
    for number in 1..size {
        let cgroup = format!("{}/{number}", parent.path());
        fs::create_dir(&cgroup)?;
        let mut sleeper = std::process::Command::new(workload());
        sleeper.args(["create", &format!("{cgroup}/cgroup.procs"), "0", "+", "sleep", "900"]);
        sleepers.push(sleeper.spawn()?);
    }
    sleep(Duration::from_secs(1));
    let patterns = [format!("{}/*", parent.relative_path()), victim.relative_path()];
    let mut daemon = Daemon::new().config(&config(&patterns));
    let starts: Vec<f64> = (0..5)
        .map(|_| {
            let programs = daemon.is_running().then(|| bpf::held_by(daemon.pid(), "prog_id"));
            if let Some(programs) = programs {
                daemon.stop();
                wait_until("the programs to go", || !programs.keys().any(|&id| bpf::is_loaded(id)));
            }
            milliseconds(|| daemon.restart())
        })
        .collect();
    sleep(SETTLING);
    let before = cpu_time(daemon.pid());
    sleep(IDLE);
    let idle = (cpu_time(daemon.pid()) - before).as_secs_f64() / IDLE.as_secs_f64() * 100.0;
    let memory = resident(daemon.pid());
    let pins = daemon.run(&["status", "--json"]).json();
    ensure!(pins["sandboxes"].as_array().map(Vec::len) == Some(size), "not all are watched");
    let maps = bpf::maps_of(daemon.pid()) as f64 / f64::from(1 << 20);
    let scrape = median((0..5).map(|_| milliseconds(|| drop(daemon.get("/metrics")))));

    let mut trips = Vec::new();
    for _ in 0..TRIPS {
        // The sandboxes are sampled together once a second, and some trips must fall into that.
        sleep(Duration::from_millis(fastrand::u64(..400)));
        let (time, mut process) = contain(&victim)?;
        trips.push(time);
        daemon.run(&["resume", victim.name()]).success();
        process.wait();
    }
    let longest = trips.iter().copied().fold(0.0, f64::max);
    let stop = milliseconds(|| drop(daemon.stop()));
    drop(parent);
    sleepers.iter_mut().try_for_each(|sleeper| sleeper.wait().map(drop))?;
    Ok(vec![memory, maps, idle, median(starts), scrape, median(trips), longest, stop])
}

pub fn run() -> Result<()> {
    let (few, many) = (measure(SIZES[0])?, measure(SIZES[1])?);
    let rows = [
        ("resident, MiB", "30"),
        ("maps, MiB", "32"),
        ("idle CPU, % of a core", "1"),
        ("start to ready, ms", "1000"),
        ("a scrape, ms", "-"),
        ("to contain, median ms", "-"),
        ("to contain, longest ms", "100"),
        ("SIGTERM to exit, ms", "-"),
    ];
    let mut out = stdout();
    writeln!(
        out,
        "{:<26}{:>9}{:>9}{:>9}{:>9}",
        "Idle sandboxes", SIZES[0], SIZES[1], "ratio", "target"
    )?;
    for ((name, target), (few, many)) in rows.iter().zip(few.iter().zip(&many)) {
        writeln!(out, "{name:<26}{few:>9.2}{many:>9.2}{:>9.2}{target:>9}", many / few)?;
    }
    Ok(writeln!(out)?)
}
