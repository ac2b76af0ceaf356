//! One way from a container to the server, and the loads that are sent along it.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use sidecar_tests::gateway::World;
use sidecar_tests::{Container, Plan, Process, Run, go_program, wait_for, wait_until};

const MITMPROXY_PORT: u16 = 9443;
/// mitmproxy would hold an event stream back until its end.
const MITMPROXY_ADDON: &str = "def responseheaders(flow):
    flow.response.stream = 'event-stream' in flow.response.headers.get('content-type', '')
";
/// The unit of the times in `/proc/PID/stat`.
const TICKS_PER_SECOND: f64 = 100.0;

pub struct Route<'a> {
    world: &'a World,
    name: &'static str,
    port: u16,
    /// The process in the middle.
    proxy: Option<u32>,
    mitmproxy: Option<Process>,
    client: Container,
}

/// What the client measured, and the CPU seconds that the process in the middle used meanwhile.
#[derive(Deserialize)]
pub struct Load {
    pub requests: f64,
    pub seconds: f64,
    pub median: f64,
    #[serde(skip)]
    pub cpu: Option<f64>,
}

impl<'a> Route<'a> {
    /// From a container that no profile matches.
    pub fn direct(world: &'a World) -> Self {
        Self::new(world, "direct", 443)
    }

    pub fn sidecar(world: &'a World) -> Self {
        let route = Self::new(world, "watched", 443);
        route.client.exec(&["curl", "-sSf", "https://api.test/unkept/"]).success();
        Self { proxy: Some(wait_for("the gateway", || gateway_of(world.daemon.pid()))), ..route }
    }

    /// As a reverse proxy, which spares it a `CONNECT`.
    pub fn mitmproxy(world: &'a World, program: &str) -> Result<Self> {
        let files = world.daemon.files();
        let mut command = world.engine.command("prlimit");
        command.args(["--nofile=4096", program, "--quiet", "--set=keep_host_header=true"]);
        command.arg(format!("--mode=reverse:https://10.9.0.2@{MITMPROXY_PORT}"));
        command.arg(format!("--scripts={}", files.write("addon.py", MITMPROXY_ADDON)));
        command.arg(format!("--set=confdir={}", files.join("bench")));
        command.arg(format!("--set=ssl_verify_upstream_trusted_ca={}", world.server.ca_file()));
        let mut process = command.start();
        let connect = || std::net::TcpStream::connect(("10.9.0.2", MITMPROXY_PORT)).is_ok();
        wait_until("mitmproxy", || !process.is_running() || world.engine.inside(connect));
        ensure!(process.is_running(), "mitmproxy ended: {}{}", process.stdout(), process.stderr());
        let route = Self::new(world, "mitmproxy", MITMPROXY_PORT);
        Ok(Self { proxy: Some(process.pid()), mitmproxy: Some(process), ..route })
    }

    fn new(world: &'a World, name: &'static str, port: u16) -> Self {
        let client = plan(world, name, "client").start(&["sleep", "900"]);
        Self { world, name, port, proxy: None, mitmproxy: None, client }
    }

    fn url(&self, path: &str) -> String {
        format!("https://api.test:{}/unkept/{path}", self.port)
    }

    /// Posts the file `body` of the benchmark's folder for `seconds`. `mode` is `keep` or `new`.
    pub fn post(
        &self,
        path: &str,
        body: &str,
        mode: &str,
        connections: u32,
        seconds: u32,
    ) -> Result<Load> {
        let [seconds, connections] = [seconds, connections].map(|number| number.to_string());
        let (url, body) = (self.url(path), format!("/bench/{body}"));
        let before = self.proxy.map(cpu_seconds).transpose()?;
        let printed =
            self.client.exec(&["/load", &url, &seconds, &connections, mode, &body]).success();
        let after = self.proxy.map(cpu_seconds).transpose()?;
        let cpu = after.zip(before).map(|(after, before)| after - before);
        Ok(Load { cpu, ..serde_json::from_str(&printed)? })
    }

    /// The resident MiB of the process in the middle, while `count` streams of `kind` are open.
    pub fn memory_with(&self, kind: &str, count: u32) -> Result<Option<f64>> {
        let Some(proxy) = self.proxy else { return Ok(None) };
        let command = ["/load", &self.url(kind), "0", &count.to_string(), kind, "-"];
        let holder = plan(self.world, self.name, kind).start(&command);
        wait_until("the streams", || {
            holder.stdout().contains("open") || holder.state() != "running"
        });
        let status = fs::read_to_string(format!("/proc/{proxy}/status"))?;
        if holder.state() != "running" {
            let said = self.mitmproxy.as_ref().map(Process::stderr).unwrap_or_default();
            anyhow::bail!("{} dropped a stream: {}{said}", self.name, holder.wait().stderr);
        }
        self.world.engine.docker(&["kill", &holder.id]).success();
        let resident = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
        let resident = resident.context("the process has ended")?.trim_end_matches("kB");
        Ok(Some(resident.trim().parse::<f64>()? / 1024.0))
    }
}

fn plan(world: &World, route: &str, job: &str) -> Plan {
    let name = format!("{route}-{job}");
    let plan = match route {
        "mitmproxy" => {
            world.untrusting(&name).flags(&["--env=SSL_CERT_FILE=/bench/mitmproxy-ca-cert.pem"])
        }
        _ => world.sandbox(&name),
    };
    plan.volume(&go_program("src/bin/bench_gateway/load"), "/load:ro")
        .volume(&world.daemon.files().join("bench"), "/bench:ro")
}

/// The fields of `/proc/PID/stat` from the third on.
fn stat(pid: u32) -> Option<Vec<String>> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    Some(text.rsplit_once(") ")?.1.split(' ').map(String::from).collect())
}

fn cpu_seconds(pid: u32) -> Result<f64> {
    let fields = stat(pid).context("the process in the middle has ended")?;
    Ok((fields[11].parse::<f64>()? + fields[12].parse::<f64>()?) / TICKS_PER_SECOND)
}

fn gateway_of(daemon: u32) -> Option<u32> {
    let entries = fs::read_dir("/proc").ok()?.flatten();
    let mut pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.find(|&pid| {
        stat(pid).is_some_and(|fields| fields[1] == daemon.to_string())
            && fs::read_to_string(format!("/proc/{pid}/cmdline"))
                .is_ok_and(|words| words.contains("gateway\0serve"))
    })
}
