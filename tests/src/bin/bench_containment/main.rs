//! Measures how soon a container is contained: `cargo xtask bench containment [ROUNDS]`.
//!
//! In each round a fresh container opens a file that a critical rule without `deny` names. The clock starts in the
//! container, just before the open. It stops when another of its processes, which sends a datagram every 0.2 ms, is
//! first refused, and when the engine's client has told this program of the pause. Sidecar's own times are not used.

use std::io::{BufRead, BufReader, Write, stdout};
use std::net::UdpSocket;
use std::process::Stdio;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use sidecar_tests::{Daemon, Engine, wait_for};

const ROUNDS: usize = 200;
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);
const TARGET_MS: f64 = 50.0;
const CONFIG: &str = r#"
[[profile]]
name = "bench"
match = { names = ["round-*"] }

[[profile.rule]]
name = "key"
open = "/etc/group"
level = "critical"
"#;

fn main() -> Result<()> {
    let rounds = env::args().nth(1).map_or(Ok(ROUNDS), |rounds| rounds.parse());
    let rounds = rounds.ok().filter(|&rounds| rounds > 0);
    let rounds = rounds.context("the one argument is the number of rounds")?;
    let engine = Engine::start();
    let _daemon = Daemon::new().engine(&engine).config(CONFIG).start();
    let sink = engine.inside(|| UdpSocket::bind((Engine::GATEWAY, 0)))?;

    let mut events = engine.client();
    events.args(["events", "--since=1", "--filter=event=pause", "--format={{.Actor.ID}}"]);
    let mut events = events.stdout(Stdio::piped()).spawn()?;
    let lines = BufReader::new(events.stdout.take().context("no pipe from the client")?).lines();
    let (sender, pauses) = mpsc::channel();
    thread::spawn(move || lines.map_while(Result::ok).try_for_each(|id| sender.send((id, now()))));
    let times: Result<Vec<_>> = (0..rounds).map(|n| round(&engine, &sink, &pauses, n)).collect();
    events.kill()?;
    events.wait()?;
    let (cuts, pauses) = times?.into_iter().unzip();

    let heading = format!("ms from the act, {rounds} rounds");
    writeln!(
        stdout(),
        "{heading:<30} {:>8} {:>8} {:>8} {:>11}",
        "p50",
        "p99",
        "max",
        "p99 target"
    )?;
    print_row("network cut", cuts, "-")?;
    print_row("container seen paused", pauses, &TARGET_MS.to_string())
}

fn now() -> u128 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos()
}

/// Gives the milliseconds to the cut and to the pause.
fn round(
    engine: &Engine,
    sink: &UdpSocket,
    pauses: &Receiver<(String, u128)>,
    number: usize,
) -> Result<(f64, f64)> {
    let script = format!(
        "/bin/workload print sending + udp-until-refused {} + stamp cut & \
         /bin/workload wait-for /go + stamp act + read /etc/group + sleep 900",
        sink.local_addr()?
    );
    let container = engine.container(&format!("round-{number}")).start(&["sh", "-c", &script]);
    container.wait_for_line("sending");
    fs::write(format!("/proc/{}/root/go", container.pid()), "")?;
    let (id, paused) = pauses.recv_timeout(WAIT_TIMEOUT).context("the container was not paused")?;
    ensure!(id == container.id && container.state() == "paused", "{id} was paused in its place");

    let stamp = |printed: &str, name: &str| -> Option<u128> {
        printed.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
    };
    let act = wait_for("the act's time", || stamp(&container.stdout(), "act"));
    // A sender that was frozen before its next turn shows only that the cut came by then.
    let cut = stamp(&container.stdout(), "cut").unwrap_or(paused);
    ensure!(cut >= act, "the network was cut before the act");
    engine.docker(&["rm", "--force", &container.id]).success();
    let since = |time: u128| time.saturating_sub(act) as f64 / 1e6;
    Ok((since(cut), since(paused)))
}

fn print_row(name: &str, mut times: Vec<f64>, target: &str) -> Result<()> {
    times.sort_by(f64::total_cmp);
    let [p50, p99, max] = [50, 99, 100].map(|rank| times[(times.len() * rank).div_ceil(100) - 1]);
    Ok(writeln!(stdout(), "{name:<30} {p50:>8.2} {p99:>8.2} {max:>8.2} {target:>11}")?)
}
