//! `connect` rules.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener};

use libc::EPERM;
use serde_json::json;
use sidecar_tests::{Daemon, Engine, Output, accept};

use crate::world::*;

#[test]
fn an_allow_list_holds_from_the_first_instruction_of_an_engines_first_container() {
    let world = World::new();
    let allowed = ["api.test:443", "*.many.test", "10.9.4.0/24:80", "*:81"];
    let config = profile("first", &allow_list(&allowed));
    let daemon = Daemon::new().engine(&world.engine).config(&config).start();
    let counter = world.engine.count_all_packets([10, 9, 5, 1].into());
    let cases = [
        ("tcp 10.9.5.1:80", false),
        ("tcp 10.9.4.1:80", true),
        ("tcp 10.9.4.1:443", false),
        ("tcp 10.9.5.2:81", true),
        ("tcp 10.9.0.2:443", false),
        ("reach api.test:443", true),
        ("reach API.Test.:443", true),
        ("reach api.test:80", false),
        ("reach other.test:443", false),
        ("reach 7.many.test:80", true),
        ("reach many.test:80", false),
    ];
    let printed =
        run(world.engine.container("first"), &each(cases, |case| format!("try {}", case.0)));
    let printed = printed.success();
    let passed =
        cases.iter().zip(printed.lines()).map(|(case, line)| (case.0, !line.ends_with("errno 1")));
    assert_eq!(passed.collect::<Vec<_>>(), cases, "{printed}");
    assert_eq!(printed.matches("errno").count(), 6, "{printed}");
    assert_eq!(counter.packets(), 0);
    daemon.wait_for_record(json!({
        "rule": "egress", "enforcement": "refused", "address": "10.9.5.1", "port": 80,
        "process": {"exe": "/bin/workload"},
    }));

    // What one sandbox has looked up opens nothing for the next, and what is allowed is so at once.
    run(world.engine.container("first-2"), "tcp 10.9.0.2:443").expect_code(EPERM);
    run(world.engine.container("first-3"), "reach api.test:443").success();
    assert_eq!(daemon.records(json!({"kind": "gap"})), NONE);
}

#[test]
fn a_denied_destination_gets_no_packet_by_any_way_and_a_neighbour_is_left_alone() {
    let addresses: [IpAddr; 2] = ["10.9.6.1", "fd00:5d::6"].map(|text| text.parse().unwrap());
    engine().add_address(addresses[1]);
    let denial = rule("no", "connect = ['10.9.6.1', 'fd00:5d::6']; deny = true");
    let daemon = guard("denied", &denial);
    let counters = addresses.map(|address| engine().count_all_packets(address));
    let mut commands = vec![
        "ping -c 1 -W 5 10.9.6.1".to_owned(),
        "ping -c 1 -W 5 fd00:5d::6".to_owned(),
        "workload32 connect 10.9.6.1:80".to_owned(),
    ];
    for to in ["10.9.6.1:80", "[::ffff:10.9.6.1]:80", "[fd00:5d::6]:80"] {
        let steps = [format!("tcp {to}"), format!("tcp {to} via=uring"), format!("udp {to}")];
        commands.extend(steps.map(|step| format!("workload {step}")));
    }
    let script: String = commands.iter().map(|it| format!("/bin/{it} >&2; echo $?\n")).collect();
    let statuses = |name| engine().container(name).run(&["sh", "-c", &script]).success();

    assert_eq!(statuses("denied"), vec!["1"; commands.len()].join("\n"));
    // As a container's first process it would take the container with it, and hide whose death it was.
    let packet_socket = ["sh", "-c", "/bin/workload packet-socket + print made; exit $?"];
    let killed = engine().container("denied-packets").run(&packet_socket);
    assert_eq!(killed.expect_code(Output::KILLED).stdout, "");
    assert_eq!(counters.each_ref().map(|counter| counter.packets()), [0, 0]);
    totals(&daemon, "denied");
    let refusals = alerts(&daemon, "denied");
    assert!(refusals.iter().all(|it| it["rule"] == "no" && it["enforcement"] == "refused"));
    let hits: u64 = refusals.iter().filter_map(|alert| alert["count"].as_u64()).sum();
    assert_eq!(hits, commands.len() as u64);
    daemon.wait_for_record(
        json!({"rule": "no", "protocol": "icmp", "process": {"exe": "/bin/ping"}}),
    );
    assert_eq!(flows(&daemon, "denied").len(), 0);

    assert_eq!(statuses("neighbour"), vec!["0"; commands.len()].join("\n"));
    assert!(counters.iter().all(|counter| counter.packets() > 0));
    assert!(!daemon.log_lines().concat().contains("neighbour"));
}

#[test]
fn a_counted_rule_acts_from_its_nth_connect() {
    let keys = "connect = '10.9.7.0/24'; count = 3; within = '1m'; deny = true";
    let daemon = guard("counted", &rule("third", keys));
    let steps = "tcp 10.9.7.1:80 + tcp 10.9.0.1:80 + udp 10.9.7.2:9 10.9.7.2:9 + tcp 10.9.7.3:80";
    let printed = run(engine().container("counted"), steps).expect_code(EPERM).stdout;
    assert_eq!(printed.matches("tcp: sent").count(), 2);
    totals(&daemon, "counted");
    let alerts = alerts(&daemon, "counted");
    assert_eq!(alerts.iter().map(|alert| &alert["address"]).collect::<Vec<_>>(), ["10.9.7.3"]);
}

#[test]
fn a_dry_run_reports_and_refuses_nothing() {
    let rules = allow_list(&["api.test"])
        + "level = 'critical'\n"
        + &rule("names", "resolve = '*'; deny = true")
        + &rule("deaf", "listen = '*'; deny = true");
    let daemon = Daemon::new().engine(engine()).config(&profile("dry", &rules));
    let daemon = daemon.args(&["--dry-run"]).start();
    let steps = "reach other.test:80 + udp 10.9.0.3:9 + bind 0.0.0.0:80 + packet-socket \
                 + tcp 10.9.0.3:80 send=5 receive=5";
    run(engine().container("dry"), steps).success();
    for rule in ["egress", "names", "deaf"] {
        daemon.wait_for_record(json!({"rule": rule, "enforcement": "reported"}));
    }
}

#[test]
fn the_proxy_example_holds_a_sandbox_to_its_proxy() {
    let config = include_str!("../../../examples/behind-proxy.toml");
    let _proxy = engine().serve(&["listen-tcp", "10.9.0.6:3128"]);
    let _daemon = Daemon::new().engine(engine()).config(config).start();
    let steps = format!(
        "reach proxy.internal:3128 + try tcp 10.9.0.6:80 + try tcp 10.9.0.2:443 \
         + try resolve round.proxy.test {RESOLVER} + bind 127.0.0.1:80 + reach 127.0.0.1:80"
    );
    let printed = run(engine().container("proxied").label("egress", "proxy"), &steps).success();
    let expected = "reach: 1\ntcp: errno 1\ntcp: errno 1\nresolve: errno 1\n\
                    listening on 127.0.0.1:80\nreach: 1";
    assert_eq!(printed, expected);
    assert!(!world().resolver.stderr().contains("round.proxy.test"));
}

#[test]
fn a_new_denial_stops_a_connection_that_was_quiet_through_two_reloads() {
    let daemon = guard("quiet", "");
    let server = engine().inside(|| TcpListener::bind("10.9.8.1:90")).unwrap();
    let steps = "tcp 10.9.8.1:90 send=1 receive=1 turns=2";
    let container = engine().container("quiet").idle();
    let script = format!("/bin/workload {steps} >/dev/null 2>&1 &");
    container.exec(&["sh", "-c", &script]).success();
    let mut stream = accept(&server);
    stream.read_exact(&mut [0]).unwrap();

    daemon.write_config(&profile("quiet", &allow_list(&[&Engine::GATEWAY.to_string()])));
    (0..2).for_each(|_| drop(daemon.run(&["reload"]).success()));
    let counter = engine().count_all_packets([10, 9, 8, 1].into());
    stream.write_all(b"y").unwrap();
    exec(&container, "tcp 172.30.0.1:80 send=1 receive=1").success();
    assert_eq!(counter.packets(), 0);
}
