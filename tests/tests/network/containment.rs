//! What a tripped breaker does to the network, and what trips it there.

use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};

use serde_json::json;
use sidecar_tests::{Daemon, Fault, FaultProxy, accept, wait_until};

use crate::world::*;

#[test]
fn a_trip_cuts_open_connections_before_the_engine_is_asked_and_a_resume_restores_them() {
    let proxy = FaultProxy::start(engine());
    proxy.fail("/pause", Fault::Silence);
    let config = profile("cut", &rule("key", "open = '/etc/group'; level = 'critical'"));
    let mut daemon = Daemon::new().env("DOCKER_HOST", &proxy.host()).config(&config).start();
    let server = engine().inside(|| TcpListener::bind("10.9.8.4:90")).unwrap();
    // New programs are held while the network is cut, so all three start before.
    let sender = each(0..1500, |_| "try udp 10.9.8.4:90 + sleep 0.04".into());
    let script = format!(
        "/bin/nc 10.9.8.4 90 -e /bin/cat & /bin/workload wait-for /go + read /etc/group & \
         WORKLOAD_STEPS='print sending + {sender}' /bin/workload"
    );
    let _datagrams = engine().inside(|| UdpSocket::bind("10.9.8.4:90")).unwrap();
    let container = engine().container("cut").start(&["sh", "-c", &script]);
    container.wait_for_line("sending");
    let mut stream = accept(&server);
    stream.write_all(b"a").unwrap();
    stream.read_exact(&mut [0]).unwrap();

    // With the daemon stopped, only the kernel can act.
    daemon.signal(libc::SIGSTOP);
    std::fs::write(format!("/proc/{}/root/go", container.pid()), "").unwrap();
    container.wait_for_line("udp: errno 1");
    let counter = engine().count_all_packets([10, 9, 8, 4].into());
    stream.write_all(b"b").unwrap();
    let refusals = || container.stdout().matches("udp: errno 1").count();
    let before = refusals();
    wait_until("the sandbox to run on", || refusals() > before + 3);
    assert_eq!((proxy.requests("/pause"), container.state().as_str()), (0, "running"));
    daemon.signal(libc::SIGCONT);
    daemon.wait_for_record(json!({"kind": "response", "action": "pause", "outcome": "done"}));
    assert_eq!((proxy.requests("/pause"), counter.packets()), (1, 0));

    daemon.run(&["resume", "cut"]).success();
    let mut echo = [0];
    stream.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    stream.read_exact(&mut echo).unwrap();
    assert_eq!(&echo, b"b");
    exec(&container, "reach api.test:80").success();
}

#[test]
fn the_packet_that_hits_a_critical_rule_is_the_first_to_be_cut() {
    let daemon = guard("trip", &rule("never", "connect = '10.9.8.5'; level = 'critical'"));
    let counter = engine().count_all_packets([10, 9, 8, 5].into());
    for protocol in ["tcp", "udp"] {
        let name = format!("trip-{protocol}");
        let container =
            start(engine().container(&name), &format!("try {protocol} 10.9.8.5:80 + sleep 900"));
        container.wait_for_state("paused");
        daemon.wait_for_record(json!({"rule": "never", "sandbox": {"name": name}}));
    }
    assert_eq!(counter.packets(), 0);
}
