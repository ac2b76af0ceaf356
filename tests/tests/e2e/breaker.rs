//! The breaker against a real engine, and against one that fails. The faults come from a proxy in front of it.

use serde_json::{Value, json};
use sidecar_tests::*;

use crate::{agents, assert_paused, of, status};

const ALARM: &str = "rule = [{ name = 'alarm', open = '/etc/passwd', level = 'critical' }]";
const TRIP: [&str; 6] = ["workload", "read", "/etc/passwd", "+", "sleep", "600"];

fn is_frozen(engine: &Engine, container: &Container) -> bool {
    let events = format!(
        "{}{}/{}/cgroup.events",
        cgroup_root().display(),
        engine.cgroup_parent("containers"),
        container.id
    );
    std::fs::read_to_string(events).unwrap().contains("frozen 1")
}

#[test]
fn whatever_the_engine_answers_there_is_one_pause_with_its_true_outcome() {
    let engine = Engine::start();
    let proxy = FaultProxy::start(&engine);
    let daemon = Daemon::new().env("DOCKER_HOST", &proxy.host()).config(&agents(ALARM)).start();
    for (number, fault) in
        [Fault::Status(404), Fault::Status(409), Fault::Status(500), Fault::Silence, Fault::HangUp]
            .into_iter()
            .enumerate()
    {
        proxy.heal();
        proxy.fail("/pause", fault);
        let container = engine.container(&format!("agent-{number}")).start(&TRIP);
        let pause = daemon.wait_for_record(of(&container.name, json!({"kind": "response"})));
        assert!(
            contains(&pause, &json!({"action": "pause", "outcome": "done", "means": "cgroup"}))
                && pause["error"].is_string(),
            "{pause}"
        );
        assert!(
            is_frozen(&engine, &container) && status(&daemon, &container.name)["contained"] == true
        );
        assert_eq!(container.stdout(), "");

        daemon.run(&["resume", &container.name]).success();
        container.wait_for_line("root");
        assert_eq!(daemon.records(of(&container.name, json!({"action": "pause"}))).len(), 1);
    }
}

#[test]
fn a_pause_that_comes_too_late_is_failed_and_never_shows_as_contained() {
    let engine = Engine::start();
    let proxy = FaultProxy::start(&engine);
    let config =
        format!("daemon.tier = 'portable'\n{}", agents(&ALARM.replace(" }]", ", deny = true }]")));
    let daemon = Daemon::new().env("DOCKER_HOST", &proxy.host()).config(&config).start();
    proxy.fail("/pause", Fault::Silence);
    engine.container("agent").run(&TRIP).expect_code(Output::KILLED);
    let pause = daemon.wait_for_record(json!({"kind": "response"}));
    assert!(contains(&pause, &json!({"action": "pause", "outcome": "failed"})), "{pause}");
    assert_eq!(status(&daemon, "agent")["contained"], false);
}

#[test]
fn a_contained_container_stays_so_through_an_unpause_a_restart_and_a_new_daemon() {
    let engine = Engine::start();
    let mut daemon = Daemon::new().engine(&engine).config(&agents(ALARM)).start();
    let container = engine.container("agent").start(&TRIP);
    assert_paused(&daemon, &container, json!({"rule": "alarm"}));

    let contained_again = |daemon: &Daemon, times: usize| {
        let alert =
            daemon.wait_for_records(times, json!({"rule": "containment-undone"})).remove(times - 1);
        assert!(alert["message"].as_str().unwrap().contains("`sidecar resume agent`"));
        assert_paused(daemon, &container, json!({"seq": alert["seq"]}));
        assert_eq!(container.stdout(), "");
    };
    engine.docker(&["unpause", "agent"]).success();
    contained_again(&daemon, 1);
    engine.docker(&["restart", "--time", "0", "agent"]).success();
    contained_again(&daemon, 2);

    daemon.crash();
    daemon.restart();
    wait_until("the breaker", || status(&daemon, "agent")["contained"] == true);
    daemon.run(&["resume", "--all", "--mute", "1h"]).success();
    container.wait_for_line("root");

    daemon.run(&["pause", "agent", "--reason", "a look"]).success();
    assert_eq!(container.state(), "paused");
    engine.docker(&["rm", "--force", "agent"]).success();
    wait_until("it to be forgotten", || {
        daemon.run(&["status", "--json"]).json()["sandboxes"] == json!([])
    });
    assert_eq!(daemon.records(json!({"rule": "containment-undone"})).len(), 2);
}

#[test]
fn a_container_that_someone_else_paused_is_left_alone() {
    let engine = Engine::start();
    let daemon = Daemon::new().engine(&engine).config(&agents("")).start();
    let container = engine.container("agent").idle();
    engine.docker(&["pause", "agent"]).success();
    wait_until("the pause to be seen", || status(&daemon, "agent")["state"] == "paused");
    assert!(contains(&status(&daemon, "agent"), &json!({"breaker": "closed", "contained": false})));
    assert!(
        daemon.run(&["resume", "agent"]).expect_code(1).stderr.contains("not contained by sidecar")
    );
    assert!(
        daemon.run(&["pause", "agnet"]).expect_code(2).stderr.contains("did you mean \"agent\"?")
    );
    assert_eq!(container.state(), "paused");
    engine.docker(&["unpause", "agent"]).success();
    wait_until("the unpause to be seen", || status(&daemon, "agent")["state"] == "running");
    assert_eq!(daemon.records(json!({"kind": "response"})), [] as [Value; 0]);
}

#[test]
fn a_dry_run_denies_holds_and_pauses_nothing() {
    let engine = Engine::start();
    let daemon = Daemon::new()
        .engine(&engine)
        .config(&agents(&ALARM.replace(" }]", ", deny = true }]")))
        .args(&["--dry-run"])
        .start();
    let container = engine.container("agent").start(&TRIP);
    container.wait_for_line("root");
    let alert = daemon.wait_for_record(json!({"rule": "alarm", "enforcement": "reported"}));
    daemon.wait_for_record(json!({"action": "pause", "outcome": "dry_run", "alert": alert["seq"]}));
    assert_eq!(daemon.run(&["kill", "agent", "--json"]).json()["outcome"], "dry_run");
    assert_eq!(container.state(), "running");
}
