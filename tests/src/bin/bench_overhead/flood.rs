//! How soon the daemon answers while sandboxes keep every core busy making events.

use std::io::{Write, stdout};
use std::time::{Duration, Instant};

use anyhow::Result;
use sidecar_tests::*;

use crate::fleet::{config, contain};

const ROUNDS: usize = 20;

pub fn run() -> Result<()> {
    let victim = TestCgroup::new("victim");
    let cores = std::thread::available_parallelism()?.get();
    let floods: Vec<_> = (0..2 * cores).map(|n| TestCgroup::new(&format!("flood-{n}"))).collect();
    let paths: Vec<_> = floods.iter().chain([&victim]).map(TestCgroup::relative_path).collect();
    let mut daemon = Daemon::new().config(&config(&paths)).start();
    let sink = std::net::UdpSocket::bind("127.0.0.1:0")?;
    let (program, address) = (workload().display().to_string(), sink.local_addr()?);
    let execs = format!("while :; do {program} udp {address}; done");
    let flood = |cgroup: &TestCgroup| {
        let seen = cgroup.files().write("seen", "");
        [
            cgroup.start(&["opens", &seen, "forever"]),
            cgroup.command("sh").args(["-c", &execs]).start(),
        ]
    };
    let _processes: Vec<_> = floods.iter().map(flood).collect();
    std::thread::sleep(Duration::from_secs(3));

    let mut longest = [0.0_f64; 5];
    let mut time = |row: usize, began: Instant| {
        longest[row] = longest[row].max(began.elapsed().as_secs_f64() * 1e3);
    };
    let mut slowest_trip = 0.0_f64;
    for _ in 0..ROUNDS {
        let began = Instant::now();
        daemon.metrics();
        time(0, began);
        let began = Instant::now();
        daemon.run(&["status"]).success();
        time(1, began);
        let (trip, mut process) = contain(&victim)?;
        slowest_trip = slowest_trip.max(trip);
        let began = Instant::now();
        daemon.run(&["resume", victim.name()]).success();
        time(2, began);
        process.wait();
    }
    let began = Instant::now();
    daemon.stop().expect_code(0);
    time(3, began);
    longest[4] = slowest_trip;

    let mut out = stdout();
    writeln!(
        out,
        "Under a flood from {} sandboxes, longest of {ROUNDS} (target 1000 ms)",
        floods.len()
    )?;
    let rows = ["a scrape", "status", "resume", "SIGTERM to exit (once)", "to contain a neighbour"];
    rows.iter()
        .zip(longest)
        .try_for_each(|(name, time)| Ok(writeln!(out, "{name:<26}{time:>9.1} ms")?))
}
