//! What is logged and counted of traffic.

use std::io::Read;
use std::net::TcpListener;

use serde_json::json;
use sidecar_tests::{Run, accept, contains, wait_until};

use crate::world::*;

#[test]
fn each_connect_has_one_record_with_its_exact_bytes() {
    let daemon = guard("exact", "");
    let connects = each(0..50, |_| "tcp 10.9.0.2:81 send=1000 receive=3000 turns=2".into());
    run(engine().container("exact"), &format!("resolve api.test {RESOLVER} + {connects}"))
        .success();
    let totals = totals(&daemon, "exact");
    let (lookup, flows): (Vec<_>, Vec<_>) =
        flows(&daemon, "exact").into_iter().partition(|flow| flow["port"] == 53);
    let expected = json!({
        "domain": "api.test", "address": "10.9.0.2", "port": 81, "protocol": "tcp", "inbound": null,
        "bytes_out": 2000, "bytes_in": 6000, "requests": 2, "process": {"exe": "/bin/workload"},
    });
    assert_eq!((lookup.len(), flows.len()), (1, 50));
    for flow in flows {
        assert!(contains(&flow, &expected) && flow["duration"].as_f64() > Some(0.0), "{flow}");
    }
    // The query has 26 bytes, and its answer 42.
    let expected = json!({"connects": 51, "lookups": 1, "bytes_out": 100_026, "bytes_in": 300_042});
    assert!(contains(&totals, &expected), "{totals}");
    let lookups = daemon.records(json!({"kind": "dns"}));
    let expected = json!({
        "domain": "api.test", "address": "172.30.0.1", "answers": ["10.9.0.2"], "process": {"exe": "/bin/workload"},
    });
    assert!(lookups.len() == 1 && contains(&lookups[0], &expected), "{lookups:?}");
}

#[test]
fn bytes_that_are_sent_again_count_once() {
    let daemon = guard("lossy", "");
    let server = engine().inside(|| TcpListener::bind("10.9.8.2:90")).unwrap();
    let lose = |verb: &str| {
        let rule = "INPUT -d 10.9.8.2 -m length --length 200:65535 -j DROP";
        engine().command("iptables").args(["--wait", verb]).args(words(rule)).run().success();
    };
    lose("-A");
    let counter = engine().count_all_packets([10, 9, 8, 2].into());
    let _container = start(engine().container("lossy"), "tcp 10.9.8.2:90 send=1000 receive=1");
    let mut stream = accept(&server);
    wait_until("the data to be sent again", || counter.packets() > 3);
    lose("-D");
    stream.read_exact(&mut [0; 1000]).unwrap();
    drop(stream);
    assert_eq!(totals(&daemon, "lossy")["bytes_out"], 1000);
    assert_eq!(flows(&daemon, "lossy")[0]["bytes_out"], 1000);
}

#[test]
fn datagrams_count_where_they_are_sent_and_a_bare_connect_does_not() {
    let daemon = guard("datagrams", &allow_list(&["10.9.0.1"]));
    run(
        engine().container("datagrams-none"),
        "udp-connect 10.9.0.3:9 + udp-connect [fd00:5d::1]:9",
    )
    .success();
    assert_eq!(totals(&daemon, "datagrams-none")["connects"].as_u64().unwrap_or(0), 0);
    assert_eq!(
        (flows(&daemon, "datagrams-none"), alerts(&daemon, "datagrams-none")),
        (vec![], vec![])
    );

    run(engine().container("datagrams"), "udp 10.9.0.1:7 10.9.0.1:8 10.9.0.1:9 10.9.0.1:8 send=10")
        .success();
    assert_eq!(totals(&daemon, "datagrams")["connects"], 3);
    let mut flows = flows(&daemon, "datagrams");
    flows.sort_by_key(|flow| flow["port"].as_u64());
    let seen = flows
        .iter()
        .map(|it| json!([it["port"], it["protocol"], it["bytes_out"], it["process"]["exe"]]));
    let expected = [(7, 10), (8, 20), (9, 10)]
        .map(|(port, bytes)| json!([port, "udp", bytes, "/bin/workload"]));
    assert_eq!(seen.collect::<Vec<_>>(), expected);
}

#[test]
fn every_way_to_connect_is_logged_alike_and_a_long_flow_also_at_its_start() {
    let daemon = guard("ways", "");
    let container = engine().container("ways").idle();
    exec(&container, "tcp [::ffff:10.9.0.1]:80 + tcp 10.9.0.1:80 via=uring").success();
    container.exec(&["workload32", "connect", "10.9.0.1:80"]).success();
    let flow = json!({"kind": "connect", "event": "ended", "address": "10.9.0.1", "port": 80});
    let flows = daemon.wait_for_records(3, flow);
    let programs: Vec<_> = flows.iter().map(|flow| &flow["process"]["exe"]).collect();
    assert_eq!(programs, ["/bin/workload", "/bin/workload", "/bin/workload32"]);

    let server = engine().inside(|| TcpListener::bind("10.9.8.3:90")).unwrap();
    container.exec(&["sh", "-c", "/bin/nc 10.9.8.3 90 -e /bin/cat >/dev/null 2>&1 &"]).success();
    let stream = accept(&server);
    daemon.wait_for_record(json!({"kind": "connect", "event": "started", "port": 90}));
    drop(stream);
    let ended = daemon.wait_for_record(json!({"kind": "connect", "event": "ended", "port": 90}));
    assert!(ended["duration"].as_f64() >= Some(1.0), "{ended}");
    assert_eq!(alerts(&daemon, "ways"), NONE);
}
