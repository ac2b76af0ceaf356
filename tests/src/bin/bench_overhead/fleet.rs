//! What 100, 1,000 and 10,000 idle sandboxes cost, and how soon one of them is contained.

use std::fs;
use std::io::{Write, stdout};
use std::thread::sleep;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Result, ensure};
use sidecar_tests::*;

use crate::{cpu_time, mebibytes, median, stamp};

const SIZES: [usize; 3] = [100, 1000, 10_000];
/// The default of `max_sandboxes`, which is raised only for a fleet that needs it.
const PLACES: usize = 1024;
/// Each sandbox's first three samples look for its controllers and disks.
const SETTLING: Duration = Duration::from_secs(15);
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
    let places = format!("daemon = {{ max_sandboxes = {} }}\n", size.max(PLACES));
    let mut daemon = Daemon::new().config(&(places + &config(&patterns)));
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
    let [memory, own] = ["VmRSS:", "RssAnon:"].map(|kind| mebibytes(daemon.pid(), kind));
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
    Ok(vec![memory, own, maps, idle, median(starts), scrape, median(trips), longest, stop])
}

pub fn run() -> Result<()> {
    let [few, many, most] = [measure(SIZES[0])?, measure(SIZES[1])?, measure(SIZES[2])?];
    let rows = [
        ("resident, MiB", "25 at 100; ratio 10"),
        ("  of it anonymous", ""),
        ("maps, MiB", "32 at 1000"),
        ("idle CPU, % of a core", "2 at 1000; ratio 10"),
        ("start to ready, ms", "1000 at 1000"),
        ("a scrape, ms", ""),
        ("to contain, median ms", ""),
        ("to contain, longest ms", "100"),
        ("SIGTERM to exit, ms", ""),
    ];
    let mut out = stdout();
    let sizes: String = SIZES.map(|size| format!("{size:>9}")).concat();
    writeln!(out, "{:<26}{sizes}{:>16}  target", "Idle sandboxes", "last two: ratio")?;
    for (row, (name, target)) in rows.iter().enumerate() {
        let (few, many, most) = (few[row], many[row], most[row]);
        let ratio = most / many;
        writeln!(out, "{name:<26}{few:>9.2}{many:>9.2}{most:>9.2}{ratio:>16.2}  {target}")?;
    }
    Ok(writeln!(out)?)
}
