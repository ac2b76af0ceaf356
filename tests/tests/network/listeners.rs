//! Listeners, and traffic between sandboxes.

use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use libc::EPERM;
use serde_json::json;
use sidecar_tests::{Container, Daemon, wait_until};

use crate::world::*;

/// Starts a sandbox that listens, and gives where it can be reached.
fn listener(name: &str, step: &str) -> (Container, SocketAddr) {
    let container = start(engine().container(name), step);
    let line = container.wait_for_line("listening on");
    let port = line.rsplit(':').next().unwrap().parse().unwrap();
    let address = SocketAddr::new(container.address(), port);
    (container, address)
}

fn send_datagram(to: SocketAddr) -> UdpSocket {
    let socket = engine().inside(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
    socket.send_to(b"hello", to).unwrap();
    socket
}

fn wait_for_listener(
    daemon: &Daemon,
    kind: &str,
    name: &str,
    protocol: &str,
    port: u16,
) -> serde_json::Value {
    daemon.wait_for_record(json!({
        "kind": kind, "protocol": protocol, "port": port, "address": "0.0.0.0",
        "sandbox": {"name": name}, "process": {"exe": "/bin/workload"},
    }))
}

#[test]
fn listeners_and_what_reaches_them_are_logged() {
    let daemon = guard("heard", &allow_list(&["localhost"]));
    for (protocol, port) in [("tcp", 8080), ("tcp", 0), ("udp", 8080), ("udp", 0)] {
        let name = format!("heard-{protocol}-{port}");
        let (container, address) = listener(&name, &format!("listen-{protocol} 0.0.0.0:{port}"));
        // Answers are no connects, so the allow-list lets them out.
        if protocol == "tcp" {
            let step = format!("tcp {address} send=5 receive=5");
            sidecar_tests::Run::run(engine().command(sidecar_tests::workload()).args(words(&step)))
                .success();
        } else {
            let socket = send_datagram(address);
            socket.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
            assert_eq!(socket.recv(&mut [0; 8]).unwrap(), 5);
        }
        engine().docker(&["kill", &container.id]).success();
        totals(&daemon, &name);
        wait_for_listener(&daemon, "listen", &name, protocol, address.port());
        assert_eq!(daemon.records(json!({"kind": "listen", "sandbox": {"name": name}})).len(), 1);
        daemon.wait_for_record(json!({
            "kind": "connect", "inbound": true, "address": "172.30.0.1", "bytes_in": 5, "bytes_out": 5,
            "sandbox": {"name": name}, "process": {"exe": "/bin/workload"},
        }));
        let alerts = alerts(&daemon, &name);
        assert_eq!(
            alerts.iter().map(|alert| &alert["rule"]).collect::<Vec<_>>(),
            ["open-listener"]
        );
    }
}

#[test]
fn a_denied_listener_is_refused_or_never_reached() {
    let daemon = guard(
        "deaf",
        &rule("open-listener", "listen = '*'; except = ['localhost', '8443']; deny = true"),
    );
    let steps = "try bind 0.0.0.0:80 + try bind [::]:80 + try listen-udp 0.0.0.0:80 + bind 127.0.0.1:80 \
                 + bind 0.0.0.0:8443 + reach api.test:80";
    let printed = run(engine().container("deaf"), steps).success();
    assert!(
        printed.starts_with("bind: errno 1\nbind: errno 1\nlisten-udp: errno 1\n"),
        "{printed}"
    );

    // The kernel picks these ports after the bind has been allowed.
    let (stream, address) = listener("deaf-tcp", "listen-tcp 0.0.0.0:0");
    engine()
        .inside(|| TcpStream::connect_timeout(&address, Duration::from_millis(500)))
        .unwrap_err();
    let alert = wait_for_listener(&daemon, "alert", "deaf-tcp", "tcp", address.port());
    assert_eq!(alert["enforcement"], "refused");
    let (datagrams, address) = listener("deaf-udp", "listen-udp 0.0.0.0:0");
    (0..2).for_each(|_| drop(send_datagram(address)));
    let alert = wait_for_listener(&daemon, "alert", "deaf-udp", "udp", address.port());
    assert_eq!(alert["enforcement"], "refused");
    assert_eq!([stream, datagrams].map(|container| container.stdout().lines().count()), [1, 1]);
}

#[test]
fn traffic_between_sandboxes_is_seen_and_can_be_denied() {
    let config =
        profile("peer-held", &rule("other-sandbox", "connect = '@sandboxes'; deny = true"))
            + &profile("peer", "");
    let daemon = Daemon::new().engine(engine()).config(&config).start();
    let (server, address) = listener("peer-server", "listen-tcp [::]:80");
    let (_stranger, unwatched) = listener("unwatched-server", "listen-tcp [::]:80");
    let v6 = server.inspect()["NetworkSettings"]["GlobalIPv6Address"].take();
    let v6 = format!("[{}]:80", v6.as_str().unwrap());

    let held = engine().container("peer-held").idle();
    for step in [format!("tcp {address}"), format!("tcp {v6}"), format!("udp {address}")] {
        exec(&held, &step).expect_code(EPERM);
    }
    exec(&held, &format!("tcp {unwatched} + bind 0.0.0.0:80 + tcp {}:80", held.address()))
        .success();
    assert!(!server.stdout().contains("accepted"));

    let client = engine().container("peer-client").idle();
    exec(&client, &format!("tcp {address} send=5 receive=5")).success();
    daemon.wait_for_record(json!({"rule": "other-sandbox", "sandbox": {"name": "peer-client"}}));
    for (name, peer) in [("peer-client", "peer-server"), ("peer-server", "peer-client")] {
        wait_until("the flow's record", || {
            flows(&daemon, name).iter().any(|flow| flow["peer"] == peer)
        });
    }
}

#[test]
fn a_config_says_which_profiles_may_talk_to_which() {
    let only = |allowed| allow_list(&[allowed]) + &rule("other-sandbox", "connect = []");
    let [planner, tools, store] = [
        profile("team-planner", &only("@team-tools:80")),
        profile("team-tools", &only("@team-store")),
        profile("team-store", &rule("callback", "connect = '@team-tools'")),
    ];
    let daemon = Daemon::new().engine(engine()).config(&format!("{planner}{tools}{store}")).start();
    let (tool_server, to_tools) = listener("team-tools-1", "listen-tcp [::]:80");
    let (store_server, to_store) = listener("team-store-1", "listen-tcp [::]:80");
    let (_stranger, to_stranger) = listener("team-stranger", "listen-tcp [::]:80");
    let client = engine().container("team-planner-1").idle();

    let check = || {
        exec(&client, &format!("tcp {to_tools} send=5 receive=5")).success();
        exec(&tool_server, &format!("tcp {to_store} send=5 receive=5")).success();
        for to in [to_store, to_stranger, SocketAddr::new(to_tools.ip(), 81)] {
            exec(&client, &format!("tcp {to}")).expect_code(EPERM);
        }
        exec(&tool_server, &format!("tcp {}:80", client.address())).expect_code(EPERM);
    };
    check();
    // The profiles get each other's numbers.
    daemon.write_config(&format!("{store}{planner}{tools}"));
    daemon.run(&["reload"]).success();
    check();

    exec(&store_server, &format!("tcp {to_tools}")).success();
    daemon.wait_for_record(json!({"rule": "callback", "sandbox": {"name": "team-store-1"}}));
}
