//! Each limit, passed by a real container.

use serde_json::json;
use sidecar_tests::*;

use crate::{assert_paused, of};

#[test]
fn passing_any_limit_pauses_the_container_and_an_abandoned_one_can_be_killed() {
    let engine = Engine::start();
    let server = format!("{}:7000", Engine::GATEWAY);
    let _server = engine.serve(&["listen-tcp", &server]);
    let cases: [(&str, &str, &[&str]); 9] = [
        ("memory", "'40m'", &["allocate", "60000000"]),
        ("tasks", "10", &["fork", "forever"]),
        ("cpu_time", "'300ms'", &["spin", "60"]),
        ("disk_written", "'4MB'", &["write", "/file", "8000000"]),
        ("bytes_sent", "'100KB'", &["tcp", &server, "send=10000", "receive=10000", "turns=50"]),
        (
            "bandwidth",
            "'50KB/s'",
            &["tcp", &server, "send=20000", "receive=20000", "turns=600", "pause=0.1"],
        ),
        ("requests", "40", &["tcp", &server, "send=10", "receive=10", "turns=50"]),
        ("lifetime", "'3s'", &["opens", "/etc/passwd", "forever", "rate=5"]),
        ("idle", "'3s'", &["print", "done"]),
    ];
    let profile = |name: &str, rest: &str| {
        format!("[[profile]]\nname = '{name}'\nmatch.names = ['{name}*']\n{rest}\n")
    };
    let config: String = cases
        .iter()
        .map(|(limit, value, _)| profile(limit, &format!("limits.{limit} = {value}")))
        .collect();
    let daemon = Daemon::new()
        .engine(&engine)
        .config(&(config + &profile("abandoned", "limits.idle = '2s'\non_critical = 'kill'")))
        .start();

    let busy = engine.container("idle-not").start(&[
        "workload",
        "opens",
        "/etc/passwd",
        "forever",
        "rate=5",
    ]);
    let abandoned = engine.container("abandoned").idle();
    let started = cases.map(|(limit, _, steps)| {
        engine.container(limit).start(&[&["workload"], steps, &["+", "sleep", "600"]].concat())
    });
    for container in &started {
        assert_paused(&daemon, container, json!({"rule": format!("limit.{}", container.name)}));
    }
    assert_eq!(abandoned.wait().code, Output::KILLED);
    assert_eq!(busy.state(), "running");

    daemon.run(&["resume", "lifetime"]).success();
    let pauses =
        daemon.wait_for_records(2, of("lifetime", json!({"action": "pause", "outcome": "done"})));
    let resumed = daemon.wait_for_record(of("lifetime", json!({"action": "resume"})));
    let time = |record: &serde_json::Value| {
        record["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
    };
    assert!(
        time(&pauses[1]).duration_since(time(&resumed)).as_secs_f64() > 2.0,
        "a resume grants the allowance afresh"
    );
}
