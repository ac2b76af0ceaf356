//! What the log tells of a sandbox that trips with flows open.

use std::fs;

use serde_json::{Value, json};
use sidecar_core::model::text::bytes;
use sidecar_tests::*;

use crate::{agents, paused_for, status, words};

/// An engine on which `api.test` and `other.test` echo on port 80.
fn network() -> (Engine, [Process; 2]) {
    let engine = Engine::start();
    engine.add_network("10.9.0.1/16");
    let resolver =
        engine.resolver(&["--host-record=api.test,10.9.0.2", "--host-record=other.test,10.9.0.3"]);
    let server = engine.serve(&["listen-tcp", "[::]:80"]);
    (engine, [resolver, server])
}

/// Runs `script` beside a slow talk with `other.test`.
fn start(engine: &Engine, name: &str, script: &str) -> Container {
    let resolve = "workload resolve api.test 172.30.0.1:53 + resolve other.test 172.30.0.1:53";
    let talk = "workload tcp 10.9.0.3:80 send=10 receive=10 turns=9999 pause=0.2";
    let script = format!("{resolve}; {talk} & {script}; sleep 600");
    engine.container(name).flags(&words("--cpus 0.3")).start(&["sh", "-c", &script])
}

#[track_caller]
fn assert_blames_the_api(alert: &Value) {
    assert!(
        contains(alert, &json!({"domain": "api.test", "address": "10.9.0.2", "port": 80})),
        "{alert}"
    );
    assert!(alert["message"].as_str().unwrap().contains("api.test (10.9.0.2:80"), "{alert}");
}

/// The records of the open flow from `name` to `api.test` that have amounts, once there are `count`.
#[track_caller]
fn open_flows(daemon: &Daemon, name: &str, count: usize) -> Vec<Value> {
    let flow = json!({"kind": "connect", "event": "started", "domain": "api.test", "sandbox": {"name": name}});
    wait_for("the open flow's amounts", || {
        let mut found = daemon.records(flow.clone());
        found.retain(|flow| flow["bytes_out"].is_u64());
        (found.len() >= count).then_some(found)
    })
}

#[track_caller]
fn assert_report_has(daemon: &Daemon, name: &str, flow: &Value) {
    let page = daemon.files().join(&format!("{}.html", flow["seq"]));
    daemon.run(&["log", "report", name, "--output", &page]).success();
    let amount = |key: &str| bytes(flow[key].as_f64().unwrap());
    let amounts = format!("sent {}, received {}", amount("bytes_out"), amount("bytes_in"));
    assert!(fs::read_to_string(page).unwrap().contains(&amounts), "no {amounts:?} in the report");
}

#[test]
fn a_loop_on_one_connection_is_blamed_on_its_host_and_logged_with_its_amounts() {
    let (engine, _servers) = network();
    let daemon = Daemon::new().engine(&engine).config(&agents("baseline.warmup = '15s'")).start();
    // The shell waits on a pipe, which makes no syscalls.
    let runaway = "mkfifo /tmp/go; read go </tmp/go; workload tcp 10.9.0.2:80 send=100 receive=100 turns=9999999";
    let agent = start(&engine, "agent", runaway);
    wait_until("a warm baseline", || status(&daemon, "agent")["baseline"]["warm"] == true);
    fs::write(format!("/proc/{}/root/tmp/go", agent.pid()), "\n").unwrap();

    assert_blames_the_api(&paused_for(&daemon, &agent, json!({"signal": "requests"})));
    let flow = open_flows(&daemon, "agent", 1).remove(0);
    assert!(flow["requests"].as_u64() > Some(100), "{flow}");
    assert_eq!(
        flow["bytes_out"].as_u64(),
        flow["requests"].as_u64().map(|requests| requests * 100)
    );
    assert_report_has(&daemon, "agent", &flow);

    daemon.run(&["kill", "agent"]).success();
    let ended =
        daemon.wait_for_record(json!({"kind": "connect", "event": "ended", "domain": "api.test"}));
    assert!(ended["socket"].is_u64() && ended["socket"] == flow["socket"], "{ended}");
}

#[test]
fn limits_on_traffic_name_their_host_and_a_second_trip_does_not_count_bytes_twice() {
    let (engine, _servers) = network();
    let profile = |name, limit| {
        format!(
            "[[profile]]\nname = '{name}'\nmatch.names = ['{name}']\nlimits.{name} = '{limit}'\n"
        )
    };
    let config = profile("bytes_sent", "100KB") + &profile("bandwidth", "50KB/s");
    let daemon = Daemon::new().engine(&engine).config(&config).start();
    let talk = "workload tcp 10.9.0.2:80 send=20000 receive=20000 turns=9999 pause=0.05";
    for container in ["bytes_sent", "bandwidth"].map(|name| start(&engine, name, talk)) {
        let name = container.name.as_str();
        assert_blames_the_api(&paused_for(
            &daemon,
            &container,
            json!({"rule": format!("limit.{name}")}),
        ));
        assert_report_has(&daemon, name, &open_flows(&daemon, name, 1)[0]);
    }

    daemon.run(&["resume", "bandwidth"]).success();
    let flows = open_flows(&daemon, "bandwidth", 2);
    assert!(flows[1]["bytes_out"].as_u64() > flows[0]["bytes_out"].as_u64());
    assert_report_has(&daemon, "bandwidth", &flows[1]);
}

#[test]
fn a_rules_trip_logs_the_exact_amounts_of_an_open_flow_in_a_dry_run_too() {
    let (engine, _servers) = network();
    let config = agents("[[profile.rule]]\nname = 'stop'\nopen = '/tmp/stop'\nlevel = 'critical'");
    for (name, flags) in [("agent", &[][..]), ("agent-spared", &["--dry-run"])] {
        let daemon = Daemon::new().engine(&engine).config(&config).args(flags).start();
        let agent =
            start(&engine, name, "workload tcp 10.9.0.2:80 send=1234 receive=1234 pause=600");
        daemon.wait_for_record(
            json!({"kind": "connect", "domain": "api.test", "sandbox": {"name": name}}),
        );
        engine
            .docker(&["exec", "--detach", &agent.id, "workload", "create", "/tmp/stop"])
            .success();
        let flow = open_flows(&daemon, name, 1).remove(0);
        assert!(
            contains(&flow, &json!({"bytes_out": 1234, "bytes_in": 1234, "requests": 1})),
            "{flow}"
        );
        assert_report_has(&daemon, name, &flow);
        daemon.run(&["kill", name]).success();
    }
}
