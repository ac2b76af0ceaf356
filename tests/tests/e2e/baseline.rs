//! With no rule written for the case, the container that leaves its baseline is contained.

use serde_json::{Value, json};
use sidecar_tests::*;

use crate::{agents, assert_paused, ended, loud_alerts, of, status};

const STEADY: [&str; 5] = ["workload", "opens", "/etc/passwd", "forever", "rate=50"];

fn config(on_critical: &str) -> String {
    agents(&format!("on_critical = '{on_critical}'\nbaseline = {{ warmup = '100s' }}"))
}

/// Starts a container that is steady until `/tmp/go` appears, and sets it going.
fn run_away(engine: &Engine, daemon: &Daemon, name: &str) -> Container {
    let runaway = engine
        .container(name)
        .flags(&["--cpus", "0.3"])
        .start(&[&STEADY[..], &["flat-out-on=/tmp/go"]].concat());
    wait_until("a steady spell", || status(daemon, name)["totals"]["opens"].as_u64() >= Some(100));
    std::fs::write(format!("/proc/{}/root/tmp/go", runaway.pid()), "").unwrap();
    runaway
}

/// Checks, in the detector's own seconds, that the runaway had under 10 of them.
fn assert_prompt(alert: &Value) {
    let wild = |value: &&Value| value.as_f64() > alert["history"]["high"].as_f64();
    assert!(
        alert["history"]["values"].as_array().unwrap().iter().rev().take_while(wild).count() < 10,
        "{alert}"
    );
    assert!(
        alert["value"].as_f64().unwrap() > 10.0 * alert["expected"].as_f64().unwrap()
            && alert["score"].as_f64() > Some(3.0),
        "{alert}"
    );
}

#[test]
fn a_runaway_is_paused_killed_or_only_logged_while_its_neighbours_run_on() {
    let engine = Engine::start();
    let mut daemon = Daemon::new().engine(&engine).config(&config("pause")).start();
    let six: Vec<_> =
        (1..=6).map(|number| engine.container(&format!("agent-{number}")).start(&STEADY)).collect();
    wait_until("a warm baseline", || status(&daemon, "agent-1")["baseline"]["warm"] == true);

    let paused = run_away(&engine, &daemon, "agent-paused");
    let alert = assert_paused(&daemon, &paused, json!({"kind": "alert", "rule": null}));
    assert_prompt(&alert);
    let message = alert["message"].as_str().unwrap();
    assert!(
        message.starts_with("agent-paused ")
            && message.contains("; expected about ")
            && message.contains("is pausing it"),
        "{message}"
    );
    assert!(contains(
        &status(&daemon, "agent-paused"),
        &json!({"breaker": "open", "contained": true, "state": "paused"})
    ));
    daemon.run(&["resume", &paused.id[..10], "--reason", "looked at it", "--mute", "1h"]).success();
    assert_eq!(paused.state(), "running");
    let resume = daemon
        .wait_for_record(json!({"action": "resume", "outcome": "done", "reason": "looked at it"}));
    assert!(resume["by"].as_str().unwrap().contains("uid 0"));
    daemon.wait_for_record(of("agent-paused", json!({"kind": "daemon", "event": "mute"})));
    daemon.run(&["kill", "agent-paused"]).success();

    // The baseline outlives the daemon, so there is no second warm-up.
    daemon.write_config(&config("kill"));
    daemon.restart();
    assert_eq!(status(&daemon, "agent-1")["baseline"]["warm"], true);
    let killed = run_away(&engine, &daemon, "agent-killed");
    assert_prompt(&daemon.wait_for_record(of("agent-killed", json!({"level": "critical"}))));
    daemon.wait_for_record(of("agent-killed", json!({"action": "kill", "outcome": "done"})));
    assert_eq!(killed.wait().code, Output::KILLED);

    let mut daemon = daemon.args(&["--dry-run"]);
    daemon.restart();
    let spared = run_away(&engine, &daemon, "agent-spared");
    let response = daemon.wait_for_record(of("agent-spared", json!({"kind": "response"})));
    assert!(contains(&response, &json!({"action": "kill", "outcome": "dry_run"})));
    daemon.wait_for_record(json!({"seq": response["alert"], "level": "critical"}));
    assert_eq!(
        (spared.state(), status(&daemon, "agent-spared")["breaker"].take()),
        ("running".into(), json!("closed"))
    );

    for steady in &six {
        assert_eq!(steady.state(), "running");
        assert_eq!(loud_alerts(&daemon, of(&steady.name, json!({}))), [] as [Value; 0]);
        assert_eq!(daemon.records(of(&steady.name, json!({"kind": "response"}))), [] as [Value; 0]);
    }
    daemon.stop().expect_code(0);
    assert_eq!(daemon.run(&["log", "verify", "--json"]).json()["verdict"], "intact");
}

#[test]
fn idle_servers_teach_a_baseline_that_pauses_an_api_loop_and_a_sweep_but_no_heavy_job() {
    let engine = Engine::start();
    engine.add_network("10.9.0.1/16");
    let _server = engine.serve(&["listen-tcp", "[::]:80"]);
    let daemon = Daemon::new().engine(&engine).config(&agents("baseline.warmup = '8s'")).start();
    let start = |name: &str, script: &str| {
        engine.container(name).flags(&["--cpus", "0.3"]).start(&["sh", "-c", script])
    };
    let _idle = ["agent-1", "agent-2", "agent-3"].map(|name| start(name, "workload wait-for /job"));
    wait_until("a warm baseline", || status(&daemon, "agent-1")["baseline"]["warm"] == true);

    let looping = start(
        "agent-loop",
        "workload tcp 10.9.0.2:80 send=2000 receive=2000 turns=9999 pause=0.02",
    );
    let ports = "for port in $(seq 1000 9999); do workload tcp 10.9.0.2:$port; usleep 20000; done";
    let sweeping = start("agent-sweep", ports);
    let heavy = start("agent-heavy", "workload spin 8");

    let alert = assert_paused(&daemon, &sweeping, json!({"signal": "destinations"}));
    assert_eq!(alert["address"], "10.9.0.2");
    ended(&daemon, &heavy.name);
    assert_eq!(loud_alerts(&daemon, of(&heavy.name, json!({}))), [] as [Value; 0]);
    let alert = assert_paused(&daemon, &looping, json!({"signal": "requests"}));
    let blamed = json!({"address": "10.9.0.2", "port": 80, "process": {"exe": "/bin/workload"}});
    assert!(contains(&alert, &blamed), "{alert}");
    let message = alert["message"].as_str().unwrap();
    assert!(message.contains("to 10.9.0.2:80 (tcp), with `workload tcp "), "{message}");
    let baseline = daemon.run(&["status", "--json"]).json()["baselines"][0].take();
    assert_eq!(baseline["steady"], false);
    assert_eq!(baseline["destinations"][0]["destination"], "10.9.0.2:80");
}
