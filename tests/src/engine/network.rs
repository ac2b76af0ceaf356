//! The engine's network namespace, where tests put servers. Nothing in it has a route out.

use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fs, panic, thread};

use crate::programs::{installed, workload};
use crate::{Engine, Process, Run, sys};

pub(super) const SUBNET_V6: &str = "fd00:5c::/64";

impl Engine {
    /// The bridge's address, where containers reach test servers and look for their resolver.
    pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(172, 30, 0, 1);
    /// An IPv6 address where containers reach test servers.
    pub const GATEWAY_V6: Ipv6Addr = Ipv6Addr::new(0xfd00, 0x5d, 0, 0, 0, 0, 0, 1);

    pub(super) fn prepare_network(&self) {
        // Duplicate address detection would leave the bridge's addresses unusable for a second.
        self.inside(|| fs::write("/proc/sys/net/ipv6/conf/default/accept_dad", "0"))
            .expect("the tests need IPv6");
        self.ip(&["link", "set", "lo", "up"]);
        self.add_address(Self::GATEWAY_V6.into());
    }

    /// Runs `task` inside the namespace. Sockets that it returns stay there.
    pub fn inside<T: Send>(&self, task: impl FnOnce() -> T + Send) -> T {
        let entered = || {
            sys::enter(&self.network).expect("entering the engine's network");
            task()
        };
        thread::scope(|scope| scope.spawn(entered).join())
            .unwrap_or_else(|payload| panic::resume_unwind(payload))
    }

    /// A command that runs inside the namespace, and ends with the engine.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.scratch.command(program);
        sys::start_in_namespace(&mut command, &self.network);
        command
    }

    /// Makes `address` one more on which containers reach test servers.
    #[track_caller]
    pub fn add_address(&self, address: IpAddr) {
        self.ip(&["address", "add", &address.to_string(), "dev", "lo"]);
    }

    /// The same for a whole IPv4 network, such as `10.9.0.1/16`.
    #[track_caller]
    pub fn add_network(&self, network: &str) {
        self.ip(&["address", "add", network, "dev", "lo"]);
    }

    /// Starts one of the workload's `listen-tcp` and `listen-udp` steps, and waits for it.
    #[track_caller]
    pub fn serve(&self, step: &[&str]) -> Process {
        let server = self.command(workload()).args(step).start();
        server.wait_for_line("listening on");
        server
    }

    /// Starts dnsmasq as the containers' resolver. It knows only what `flags` tell it, such as
    /// `--host-record=api.test,172.30.0.1`, and logs queries to its standard error.
    #[track_caller]
    pub fn resolver(&self, flags: &[&str]) -> Process {
        start_dnsmasq(self.command(installed("dnsmasq")), &Self::GATEWAY.to_string(), flags)
    }

    /// Counts the TCP and UDP packets to `destination` that leave any container from now on.
    #[track_caller]
    pub fn count_packets(&self, destination: SocketAddr) -> PacketCounter<'_> {
        let port = destination.port();
        self.count(destination.ip(), &["tcp", "udp"].map(|name| format!("{name} --dport {port}")))
    }

    /// The same for packets of any protocol and port.
    #[track_caller]
    pub fn count_all_packets(&self, address: IpAddr) -> PacketCounter<'_> {
        self.count(address, &["all".into()])
    }

    #[track_caller]
    fn count(&self, address: IpAddr, protocols: &[String]) -> PacketCounter<'_> {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let chain = format!("COUNT-{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let program = if address.is_ipv4() { "iptables" } else { "ip6tables" };
        let counter = PacketCounter { engine: self, program, chain };
        counter.iptables(&format!("-N {}", counter.chain));
        counter.iptables(&format!("-A {} -j RETURN", counter.chain));
        for protocol in protocols {
            let chain = &counter.chain;
            counter.iptables(&format!("-A PREROUTING -d {address} -p {protocol} -j {chain}"));
        }
        counter
    }

    #[track_caller]
    fn ip(&self, arguments: &[&str]) {
        self.command(installed("busybox")).arg("ip").args(arguments).run().success();
    }
}

#[track_caller]
pub(crate) fn start_dnsmasq(mut dnsmasq: Command, address: &str, flags: &[&str]) -> Process {
    let dnsmasq = dnsmasq
        .args(["--keep-in-foreground", "--conf-file=/dev/null", "--pid-file=", "--user=root"])
        .args(["--no-resolv", "--no-hosts", "--local=/#/", "--local-ttl=60"])
        .args(["--log-queries", "--log-facility=-", "--bind-interfaces"])
        .arg(format!("--listen-address={address}"))
        .args(flags)
        .start();
    dnsmasq.wait_for_line("started, version");
    dnsmasq
}

/// See [`Engine::count_packets`].
pub struct PacketCounter<'a> {
    engine: &'a Engine,
    program: &'static str,
    chain: String,
}

impl PacketCounter<'_> {
    /// The packets so far.
    #[track_caller]
    pub fn packets(&self) -> u64 {
        let table = self.iptables(&format!("-L {} --verbose --exact --numeric", self.chain));
        let count = table.lines().last().and_then(|rule| rule.split_whitespace().next());
        count.and_then(|count| count.parse().ok()).expect("a rule begins with its packet count")
    }

    #[track_caller]
    fn iptables(&self, arguments: &str) -> String {
        let mut iptables = self.engine.command(installed(self.program));
        iptables.args(["--wait", "-t", "mangle"]).args(arguments.split(' ')).run().success()
    }
}
