//! `reload` and SIGHUP lose no event, and a bad config changes nothing.

use serde_json::json;
use sidecar_tests::*;

use crate::{agents, ended, of};

fn config(name: &str, pattern: &str) -> String {
    // The rule that counts changes its place, and so its bit in the kernel.
    let (own, count) = (
        format!("{{ name = '{name}', open = '{pattern}' }}"),
        "{ name = 'count', open = '/etc/passwd', level = 'info' }",
    );
    agents(&if name.len().is_multiple_of(2) {
        format!("rule = [{own}, {count}]")
    } else {
        format!("rule = [{count}, {own}]")
    })
}

#[test]
fn reloads_under_traffic_lose_nothing_and_the_last_good_config_wins() {
    let engine = Engine::start();
    let mut daemon = Daemon::new().engine(&engine).config(&config("first", "/tmp/first")).start();
    let script = "n=0; while [ ! -e /tmp/stop ]; do workload opens /etc/passwd 200 rate=2000; n=$((n+1)); done; echo $n";
    let traffic = engine.container("agent-traffic").start(&["sh", "-c", script]);
    let probe = engine.container("agent-probe").idle();
    let assert_in_force = |daemon: &Daemon, name: &str| {
        let before = daemon.records(json!({"rule": name})).len();
        probe.exec(&["workload", "create", &format!("/tmp/{name}"), &before.to_string()]).success();
        daemon.wait_for_records(before + 1, json!({"rule": name}));
    };

    daemon.write_config(&config("second", "/tmp/second"));
    daemon.run(&["reload"]).success();
    assert_in_force(&daemon, "second");

    daemon.write_config(&config("broken", "/tmp/broken").replace("level", "levle"));
    let refusal = daemon.run(&["reload"]).expect_code(2).stderr;
    assert!(
        refusal.contains("sidecar.toml:4:") && refusal.contains("the old config stays"),
        "{refusal}"
    );
    // This is how a file looks while an editor writes it.
    daemon.write_config("");
    daemon.signal(libc::SIGHUP);
    daemon.wait_for_records(2, json!({"event": "reload", "outcome": "failed"}));
    assert_in_force(&daemon, "second");

    for name in ["third", "fourth"] {
        daemon.write_config(&config(name, &format!("/tmp/{name}")));
        daemon.signal(libc::SIGHUP);
    }
    wait_until("the last edit", || {
        probe.exec(&["workload", "create", "/tmp/fourth"]).success();
        !daemon.records(json!({"rule": "fourth"})).is_empty()
    });

    std::fs::write(format!("/proc/{}/root/tmp/stop", traffic.pid()), "").unwrap();
    let rounds: u64 = traffic.wait().success().parse().unwrap();
    assert_eq!(ended(&daemon, "agent-traffic")["totals"]["execs"], rounds + 1);
    assert_eq!(
        daemon.records(of("agent-traffic", json!({"kind": "exec"}))).len() as u64,
        rounds + 1
    );
    let alerts = daemon.records(of("agent-traffic", json!({"kind": "alert"})));
    assert!(alerts.iter().all(|alert| alert["rule"] == "count"), "{alerts:#?}");
    assert_eq!(
        alerts.iter().filter_map(|alert| alert["count"].as_u64()).sum::<u64>(),
        rounds * 200
    );
}

#[test]
fn a_reload_takes_on_the_containers_that_now_match_and_lets_the_others_go() {
    let engine = Engine::start();
    let daemon = Daemon::new().engine(&engine).config(&agents("")).start();
    let (old, new) = (engine.container("agent").idle(), engine.container("worker").idle());
    daemon.write_config(
        &agents("rule = [{ name = 'users', open = '/etc/passwd', deny = true }]")
            .replace("agent*", "worker*"),
    );
    daemon.run(&["reload"]).success();
    assert_ne!(new.exec(&["cat", "/etc/passwd"]).code, 0);
    old.exec(&["cat", "/etc/passwd"]).success();
    ended(&daemon, "agent");
    daemon.wait_for_record(of("worker", json!({"kind": "gap", "lost": "start"})));
}
